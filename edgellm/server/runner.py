"""The native runner behind the server: which program it is, and keeping it alive."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from edgellm.bundle import WEIGHTS, Export, load_export
from edgellm.codegen.firmware import FOLDER, Toolchain
from edgellm.device import Device
from edgellm.device.build import build_firmware, scratch_folder
from edgellm.device.drafter import Drafter, check_draft
from edgellm.device.emulators import is_this_machine
from edgellm.device.launch import serve
from edgellm.device.speculation import set_speculation
from edgellm.errors import EdgellmError, InputError, MismatchError, ToolError
from edgellm.files import resources
from edgellm.progress import Progress
from edgellm.simulator.drafts import MAX_DRAFTS

_CUDA_TOOLS = "/usr/local/cuda/bin"


@contextmanager
def servable(export: Export, progress: Progress) -> Iterator[Export]:
    """The export itself, or a copy with the same weights that runs here and can be steered."""
    board = export.board
    is_native = board.cpu.name == "host" or is_this_machine(board)
    is_encoder = export.outline.pooling is not None
    if is_native and (export.steers or is_encoder):
        yield export
        return
    is_built_in = resources.IS_SMALL_INSTALL or (resources.BOARDS / board.name).is_dir()
    target = "host" if not is_native else board.name if is_built_in else str(board.folder)
    words = [
        "export",
        str(export.path),
        "--board",
        target,
        *["--steering"] * (not is_encoder),
        "-o",
    ]
    cause = "has no steering" if is_native else f"is for {board.name}"
    remedy = f"`edgellm {shlex.join(words)} NEW_DIR`"
    if resources.IS_SMALL_INSTALL:
        raise InputError(f"The export {cause}. Where all of edgellm is installed, run {remedy}.")
    progress.note(f"The export {cause}, so a copy is planned for now. To keep one, run {remedy}.")
    with scratch_folder() as scratch:  # in another process, which takes its memory with it
        command = [sys.executable, "-m", "edgellm", *words, str(scratch / "export")]
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if done.returncode:
            raise InputError(f"{remedy} failed. {done.stderr.strip().rpartition('Error: ')[2]}")
        yield load_export(scratch / "export")


def program_for(export: Export, toolchain: Toolchain | None, progress: Progress) -> Path:
    own = export.path / FOLDER / "firmware"
    if (export.path / "SHA256SUMS").is_file() and own.is_file():  # `flash` has verified this one
        return own
    path = f"{os.environ.get('PATH', '')}{os.pathsep}{_CUDA_TOOLS}"
    if export.manifest.get("cuda_arch") and shutil.which("nvcc", path=path):
        with progress.task("Building the runner with CUDA"):
            command = ["make", "--silent", "-C", str(own.parent)]
            done = subprocess.run(
                command, capture_output=True, text=True, env=os.environ | {"PATH": path}
            )
        if done.returncode:
            raise ToolError(f"`{shlex.join(command)}` failed:\n{done.stderr[-1500:]}")
        return own
    return build_firmware(
        export, toolchain or ("gcc" if resources.IS_SMALL_INSTALL else "zig"), progress
    )


class Runner:
    """Only one thread at a time may use it."""

    def __init__(self, export: Export, program: Path, arguments: Sequence[str], log: Progress):
        self.export, self._log, self._stack = export, log, ExitStack()
        self._command = [str(program), str(export.path.resolve() / WEIGHTS), *arguments]
        self.device: Device | None = None
        self.restarts = 0
        self._max_drafts: int | None = None
        self._draft: Runner | None = None

    def speculate(self, max_drafts: int | None, draft: "Runner | None") -> None:
        """Before it starts. A restart keeps the settings."""
        if draft:
            check_draft(self.export, draft.export, self._log)
        self._max_drafts = MAX_DRAFTS if draft and max_drafts is None else max_drafts
        self._draft = draft

    def alive(self) -> Device:
        """Starts it and its draft, or starts again whichever has died."""
        device = self._own_device()
        if self._draft:
            small = self._draft.alive()
            if not (device.drafter and device.drafter.session is small):
                device.drafter = Drafter(small, self._draft.export, self.export)
        return device

    def _own_device(self) -> Device:
        if self.device:
            try:
                self.device.health()
                return self.device
            except EdgellmError as error:
                self.give_up(error)
        try:
            device = self._stack.enter_context(serve(self._command))
            if device.model_id != self.export.model_id:
                raise MismatchError("The runner has another model than the export. Export again.")
            device.reset()  # which fails if the weights are not its own
            device.outline = self.export.outline
            if self._max_drafts is not None:
                set_speculation(device, self._max_drafts, self._log)
        except BaseException:
            self.close()
            raise
        self.device = device
        return device

    def give_up(self, error: Exception) -> None:
        self._log.warn(f"The runner is restarted. {error}")
        self.restarts += 1
        self.close()

    def close(self) -> None:
        self.device = None
        self._stack.close()
