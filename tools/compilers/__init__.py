"""Builds two exports into one program under a user's flags, and compares it with the simulator."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgellm.bundle import Export
from edgellm.bundle.options import Options
from edgellm.codegen import firmware
from edgellm.device.emulators import emulator_command
from edgellm.exporter import export
from edgellm.session.simulated import SimulatedDevice
from edgellm.simulator.sampling import Sampler
from edgellm.targets.boards import Board, load_board
from tests.support.models import FEATURES, attention, layer, random_model, tiny
from tools import bare_metal
from tools.compilers.toolchains import Compiler, run

# A board and the kernels to put on it. The portable ones run where unaligned access faults.
TARGETS = {
    "armv6m": ("sim-m0plus", "armv6m"),
    "armv7m": ("sim-m3", "armv7m"),
    "dsp": ("sim-m4", "dsp"),
    "helium": ("sim-m55", "helium"),
    "portable": ("sim-m0plus", "portable"),
    "neon": ("sim-a53", "neon"),
    "dotprod": ("sim-a76", "dotprod"),
    "i8mm": ("jetson-thor", "i8mm"),
    "avx2": ("host", "avx2"),
    "avxvnni": ("host", "avxvnni"),
    "avx512": ("host", "avx512"),
    "avx512vnni": ("host", "avx512vnni"),
}

_HERE = Path(__file__).parent
_PROMPT_TOKENS, _DRAWS = 37, 3
# Between them, they call every routine in assembly.
_LAYERS = layer(attention(4, 2, 8)), layer(attention(head_dim=22))
_MODELS: dict[str, Any] = {
    "narrow": (tiny(*_LAYERS, FEATURES["latent"].layers[0]), {"types": (("*.up", "int8"),)}),
    "wide": (tiny(*_LAYERS, dim=64), {"kv": "int16"}),
}
_GOT = ".got : { image_got = .; *(.got.plt .got) } > region_flash\n    .stack (NOLOAD)"


@dataclass(frozen=True)
class Project:
    board: Board
    exports: tuple[Export, ...]
    expected: list[int]


def board_of(target: str) -> Board:
    name, kernels = TARGETS[target]
    board = load_board(name)
    return replace(board, cpu=replace(board.cpu, kernels=kernels))


def make_project(board: Board, folder: Path) -> Project:
    exports, expected = [], []
    for name, (spec, settings) in _MODELS.items():
        options = Options.of(effort="quick", name=name, context=40, chunk=9, **settings)
        exports.append(export(random_model(spec), board, folder / name, options))
        device = SimulatedDevice(exports[-1])
        device.feed([2 * i for i in range(_PROMPT_TOKENS)])
        for _ in range(_DRAWS):
            device.feed([device.sample(Sampler(3, 0, 0.95, 7))])
            expected.append(device.checksum())
    return Project(board, tuple(exports), expected)


def program_sources() -> tuple[Path, Path, list[str]]:
    """The program, its hooks, and the flags that both need."""
    flags = [f"-DPROMPT_TOKENS={_PROMPT_TOKENS}u", f"-DDRAWS={_DRAWS}", f"-I{bare_metal.FOLDER}"]
    return _HERE / "program.c", _HERE / "hooks.c", flags


def build(project: Project, compiler: Compiler, flags: Sequence[str], folder: Path) -> Path:
    """The libraries and the program get the flags. Raises ToolError with a tool's own words."""
    board = project.board
    program, hooks, own = program_sources()
    compile_c = [*compiler.command(board.cpu, flags), "-c", *own]
    compile_c += [f"-I{made.path / 'include'}" for made in project.exports]
    sources: list[Path] = []
    for made in project.exports:
        sources += [made.path / "src" / f"{made.name}{end}.c" for end in ("", "_weights")]
        compile_c.append(f'-D{made.name.upper()}_WEIGHTS_FILE="{made.path / "weights.bin"}"')
    for source in (*sources, program):
        run([*compile_c, *project.exports[0].cflags, *flags, source], folder)
    run([*compile_c, "-O1", hooks, *write_platform(board, folder)], folder)
    objects = sorted(path.name for path in folder.glob("*.o"))
    run([*compiler.linker(board.cpu, flags, objects), "-o", "program"], folder)
    return folder / "program"


def write_platform(board: Board, folder: Path) -> list[str]:
    """Writes what a program needs on a bare board, and returns the sources among it."""
    if board.cpu.hosted:
        return []
    files = bare_metal.harness_files(board)
    files[firmware.LINKER_SCRIPT] = files[firmware.LINKER_SCRIPT].replace(".stack (NOLOAD)", _GOT)
    for name, text in files.items():
        (folder / name).write_text(text)
    return [name for name in files if name.endswith(".c")]


def printed(board: Board, image: Path) -> list[int]:
    if not board.cpu.hosted:
        text = bare_metal.run_image(image, board, "qemu", timeout_s=120).text
    else:
        command = emulator_command(board, image, "qemu") if board.emulators else [str(image)]
        text = run(command, image.parent)
    return [int(word) for word in text.split()]


def same_bits(project: Project, compiler: Compiler, flags: Sequence[str]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        image = build(project, compiler, flags, Path(folder))
        return printed(project.board, image) == project.expected
