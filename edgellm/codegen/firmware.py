"""The firmware around an export's library: its files, and the flags that build them."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from edgellm.bundle.memory_plan import Plan
from edgellm.codegen.render import render
from edgellm.codegen.steering import firmware_biases
from edgellm.errors import InputError
from edgellm.files import resources
from edgellm.files.textfiles import read_text
from edgellm.targets import protocol
from edgellm.targets.boards import Board, Cpu

Toolchain = Literal["zig", "gcc"]
TOOLCHAINS: tuple[Toolchain, ...] = ("zig", "gcc")

FOLDER = "firmware"
LINKER_SCRIPT = "firmware.ld"

_TEMPLATES = resources.TEMPLATES / FOLDER
_SERVER = ("frame.[ch]", "protocol.h", "server.[ch]", "commands*.[ch]", "terminal.h")
_RUNNER = ("main_hosted.c", "hosted/*.[ch]")


def firmware_files(
    name: str, board: Board, plan: Plan, cflags: Sequence[str] = ()
) -> dict[str, str]:
    """The text of each file, by its path inside the export's `firmware` folder."""
    files = platform_files(
        board,
        stack_bytes=plan.stack_bytes + board.firmware_stack_bytes,
        arena_regions=[arena.region for arena in plan.arenas],
        copy_regions=[copies.region for copies in plan.copies],
        weights_region=plan.weights_region,
        weights_offset=plan.weights_offset,
        weights_section=weights_section(name, plan),
    )
    entry = _copy("terminal.c", *(_RUNNER if board.cpu.hosted else ("main_bare_metal.c",)))
    own = server_files(name, board, plan) | entry
    _join(files, own, board)
    files["Makefile"] = _render(
        "Makefile",
        name=name,
        board=board,
        image=image_name(board.cpu),
        sources=firmware_sources(name, board.cpu, files),
        flags=[*firmware_flags(board.cpu), *cflags, *plan.firmware_cflags],
        zig_flags=target_flags(board.cpu, "zig"),
        gcc_flags=target_flags(board.cpu, "gcc"),
    )
    return files


def weights_section(name: str, plan: Plan) -> str:
    """Weights with their own address must escape the linker script's pattern for constants."""
    return f".{'rodata' if plan.weights_offset is None else 'weights'}.{name}_weights"


def server_files(name: str, board: Board, plan: Plan) -> dict[str, str]:
    """The device's end of the protocol. It needs the functions of port.h."""
    served = _render(
        "served_model.h",
        name=name,
        kernels=plan.kernels,
        arenas=plan.arenas,
        score_rows=plan.score_rows,
        snapshots=plan.snapshots,
        biases=firmware_biases(board.cpu),
        buffer_words=protocol.base_buffer_words(board.firmware_ram_bytes),
    )
    return _copy(*_SERVER) | {"served_model.h": served}


def platform_files(
    board: Board,
    stack_bytes: int,
    arena_regions: Sequence[str] = (),
    weights_region: str | None = None,
    weights_section: str = ".weights",
    copy_regions: Sequence[str] = (),
    weights_offset: int | None = None,
) -> dict[str, str]:
    """What any program needs on the board: its port, start-up code and linker script."""
    port = {source: read_text(board.port_path(source)) for source in board.port}
    fragments = [port.pop(source) for source in list(port) if source.endswith(".ld")]
    files = _copy("port.h") | {"board.h": _render("board.h", board=board)}
    if not board.cpu.hosted:
        first = {region.kind: region.name for region in reversed(board.regions)}
        files |= _copy("startup.[ch]")
        files[LINKER_SCRIPT] = _render(
            LINKER_SCRIPT,
            board=board,
            flash=first["flash"],
            ram=first["ram"],
            stack_bytes=stack_bytes // 8 * 8,  # the procedure call standard's alignment
            arena_regions=arena_regions,
            copy_regions=copy_regions,
            weights_region=weights_region or first["flash"],
            weights_section=weights_section,
            weights_offset=weights_offset,
            fragments=fragments,
        )
    _join(files, port, board)
    return files


def image_name(cpu: Cpu) -> str:
    return "firmware" if cpu.hosted else "firmware.elf"


def firmware_sources(name: str, cpu: Cpu, firmware_names: Iterable[str]) -> list[str]:
    """What to compile, relative to the export, given the names in its `firmware` folder."""
    own = sorted(f"{FOLDER}/{file}" for file in firmware_names if file.endswith((".c", ".S")))
    library = [f"src/{name}.c"] + ([] if cpu.hosted else [f"src/{name}_weights.c"])
    if f"{FOLDER}/commands_jobs.c" in own:  # an export of 0.1.0 has neither
        library.append(f"src/{name}_self_test.c")
    return library + own


def firmware_flags(cpu: Cpu) -> list[str]:
    """The flags that both compilers take, with paths relative to the export."""
    flags = ["-std=c99", "-O2", "-I.", "-Iinclude", f"-I{FOLDER}"]
    return [*flags, "-pthread"] if cpu.hosted else [*flags, "-T", f"{FOLDER}/{LINKER_SCRIPT}"]


def target_flags(cpu: Cpu, toolchain: Toolchain) -> list[str]:
    """The flags that choose the processor and its run-time environment."""
    if toolchain == "gcc":
        flags, bare_metal = [*cpu.gcc_flags], ["-nostartfiles"]
    else:
        flags = [*cpu.zig_flags, "-fno-sanitize=all", "-fomit-frame-pointer"]
        flags += ["-g0"] * cpu.hosted  # as with GCC; it saves a quarter of a runner's build time
        # zig's freestanding targets turn builtins off, which makes every small memcpy a call.
        bare_metal = ["-fbuiltin", "-fhosted", "-fno-stack-protector", "-Wl,--entry=reset_handler"]
    if cpu.hosted:
        return flags
    return [*flags, *bare_metal, "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]


def _join(files: dict[str, str], more: dict[str, str], board: Board) -> None:
    if clashes := sorted(files.keys() & more.keys()):
        raise InputError(
            f"The port of {board.name} has a file called {clashes[0]}, and so has the firmware. "
            f"Rename it in {board.folder}."
        )
    files |= more


def _copy(*patterns: str) -> dict[str, str]:
    paths = sorted(path for pattern in patterns for path in _TEMPLATES.glob(pattern))
    return {path.name: read_text(path) for path in paths}


def _render(file: str, **values: Any) -> str:
    return render(f"{FOLDER}/{file}", **values)
