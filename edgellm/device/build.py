"""Compile firmware with zig or GCC, into a cache that several processes may share."""

import hashlib
import importlib.metadata
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edgellm.bundle import Export
from edgellm.codegen import firmware
from edgellm.codegen.firmware import Toolchain
from edgellm.device.compiler_process import run_compiler
from edgellm.errors import InputError, ToolError
from edgellm.files import resources
from edgellm.files.folders import remove_abandoned, scratch_in
from edgellm.progress import SILENT, Progress
from edgellm.targets.boards import Cpu

_KEPT_BUILDS = 200
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n\0]+)', re.MULTILINE)


def build_firmware(
    export: Export,
    toolchain: Toolchain | None = None,
    progress: Progress = SILENT,
    more_flags: Sequence[str] = (),
) -> Path:
    """The image of the export's files as they are on disk: an ELF, or a hosted program."""
    folder, cpu = export.path, export.board.cpu
    inputs = [
        path
        for part in ("include", "src", firmware.FOLDER)
        for path in sorted((folder / part).rglob("*"))
        if path.suffix in (".c", ".h", ".S", ".inc", ".ld") and path.is_file()
    ]
    names = [path.name for path in inputs if path.parent == folder / firmware.FOLDER]
    sources = firmware.firmware_sources(export.name, cpu, names)
    for needed in (*sources, "weights.bin", f"{firmware.FOLDER}/server.c"):
        if not (folder / needed).is_file():
            raise InputError(f"The export {folder} has lost {needed}. Export the model again.")
    flags = [*firmware.firmware_flags(cpu), *export.cflags, *export.plan.firmware_cflags]
    flags += more_flags
    if not cpu.hosted:
        # zig's own cache does not see into an .incbin, so the command must change with it.
        flags.append(f"-DWEIGHTS_STAMP=0x{_digest([folder / 'weights.bin'], [])[:16]}")
    return compile_cached(
        [*compiler(cpu, toolchain or "zig"), *flags, *sources],
        folder,
        _with_includes(inputs, [folder, folder / "include", folder / firmware.FOLDER]),
        firmware.image_name(cpu),
        progress,
        f"Building the firmware for {export.board.name}",
    )


def _with_includes(files: Sequence[Path], searched: Sequence[Path]) -> list[Path]:
    """An edit may include a file of any name, from anywhere."""
    found, seen = list(files), {path.resolve() for path in files}
    for path in found:  # which grows
        for name in _INCLUDE.findall(path.read_bytes()):
            for included in (place / os.fsdecode(name) for place in (path.parent, *searched)):
                if included.is_file() and included.resolve() not in seen:
                    seen.add(included.resolve())
                    found.append(included)
    return found


def compiler(cpu: Cpu, toolchain: Toolchain) -> list[str]:
    """The command that compiles and links for the processor."""
    if toolchain not in firmware.TOOLCHAINS:
        raise InputError(f"There is no toolchain called {toolchain!r}. Use zig or gcc.")
    flags = firmware.target_flags(cpu, toolchain)
    if toolchain == "zig":
        return [*zig_cc(), *flags]
    if found := shutil.which(cpu.gcc):
        return [found, *flags]
    raise ToolError(
        f"{cpu.gcc} is not on the PATH. Install it, or pass --toolchain zig, which needs nothing."
    )


def zig_cc() -> list[str]:
    try:
        package = importlib.metadata.distribution("ziglang")
    except importlib.metadata.PackageNotFoundError:
        raise ToolError(
            "The ziglang package is missing. Run `pip install ziglang`, or pass --toolchain gcc."
        ) from None
    program = Path(str(package.locate_file("ziglang/zig")))
    if os.access(program, os.X_OK):
        return [str(program), "cc"]
    return [sys.executable, "-m", "ziglang", "cc"]


def compile_cached(
    command: Sequence[str],
    folder: Path,
    inputs: Iterable[Path],
    output_name: str,
    progress: Progress = SILENT,
    label: str = "Compiling",
) -> Path:
    """Runs `command -o OUTPUT` in the folder, unless it has run on the same inputs before."""
    tool = Path(command[0]).stat()
    # A native build may use instructions that another machine with the same cache lacks.
    context = [*command, str(tool.st_size), str(tool.st_mtime_ns), platform.node()]
    builds = resources.cache_folder().resolve() / "builds"
    output = builds / _digest(inputs, context)[:24] / output_name
    seal = output.with_name(f".{output_name}.sha256")
    with suppress(OSError):
        if seal.read_bytes() == _digest([output], []).encode():
            with suppress(PermissionError):  # a cache may be read-only
                os.utime(output.parent)
            return output
    with scratch_folder() as scratch:
        partial = scratch / output_name
        with progress.task(label):
            run_compiler([*command, "-o", str(partial)], folder, scratch)
        (scratch / seal.name).write_text(_digest([partial], []))
        output.parent.mkdir(parents=True, exist_ok=True)
        partial.replace(output)
        (scratch / seal.name).replace(seal)
    _drop_oldest(builds)
    return output


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder in the cache, which is removed afterwards."""
    cache = resources.cache_folder().resolve()
    with ExitStack() as stack:
        try:
            cache.mkdir(parents=True, exist_ok=True)
            folder = stack.enter_context(scratch_in(cache, "partial-"))
        except OSError as error:
            raise ToolError(
                f"Cannot write to the cache {cache}: {error.strerror}. "
                "Set EDGELLM_CACHE to a folder that you may write to."
            ) from None
        for pattern in ("partial-*", "quantise/partial-*"):
            remove_abandoned(cache, pattern)
        yield folder


def _digest(files: Iterable[Path], context: Iterable[str]) -> str:
    digest = hashlib.sha256(repr(list(context)).encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _drop_oldest(builds: Path) -> None:
    try:
        by_last_use = sorted(builds.iterdir(), key=lambda path: path.stat().st_mtime)
    except FileNotFoundError:
        return  # another process is tidying up
    for stale in by_last_use[:-_KEPT_BUILDS]:
        shutil.rmtree(stale, ignore_errors=True)
