"""Every logit of whole sequences, from an export's own C on this computer."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import NDArray

from edgellm.bundle import WEIGHTS, Export
from edgellm.codegen import firmware
from edgellm.device.build import compile_cached, compiler
from edgellm.errors import ToolError
from edgellm.files import resources
from edgellm.graph.numerics import Ints
from edgellm.progress import SILENT, Progress


@contextmanager
def native_logits(
    export: Export, progress: Progress = SILENT
) -> Iterator[Callable[[Ints, int], NDArray[np.int32]]]:
    """Gives a function of (tokens, first): the logits after each token from index `first` on.

    Each call starts from an empty cache. The export must be for the board `host`.
    """
    cpu, folder = export.board.cpu, export.path.resolve()
    own = resources.TEMPLATES / "eval" / "logits.c"
    sources = [str(own), f"src/{export.name}.c", f"{firmware.FOLDER}/pool.c"]
    # Unless the command names the folder, zig reuses what it made of `own` for another export.
    flags = [*firmware.firmware_flags(cpu), *export.cflags, f"-I{folder}"]
    program = compile_cached(
        [*compiler(cpu, "zig"), *flags, *sources],
        folder,
        [own, *sorted(folder.rglob("*.[ch]"))],
        "logits",
        progress,
        "Building the model for this computer",
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([program, folder / WEIGHTS], stdin=pipe, stdout=pipe, stderr=pipe) as run:

        def logits(tokens: Ints, first: int) -> NDArray[np.int32]:
            assert run.stdin and run.stdout and run.stderr
            size_bytes = 4 * (len(tokens) - first) * export.outline.vocab_size
            with suppress(BrokenPipeError):  # its last words say why
                request = np.array([len(tokens), first, *tokens], np.uint32)
                os.write(run.stdin.fileno(), request.tobytes())
            if len(data := run.stdout.read(size_bytes)) != size_bytes:
                said = run.stderr.read().decode(errors="replace").strip()
                raise ToolError(
                    f"The native program stopped with code {run.wait()}. {said} Export again."
                )
            return np.frombuffer(data, np.int32).reshape(len(tokens) - first, -1)

        try:
            yield logits
        finally:
            run.kill()
