"""Fuzz the reader of board files: python -m tools.fuzz.boards --seeds 0 20000

A damaged board file must be refused with an InputError that names it, or give a board whose
firmware files and load commands can be written, with none of the file's free text in them.
"""

import random
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import click

from edgellm.codegen import firmware
from edgellm.device.hardware import Hardware, LoadOptions
from edgellm.errors import InputError
from edgellm.files import resources
from edgellm.targets.boards import BOARD_FILE, Board, load_board
from tools.fuzz.damage import report

_MARK = "; INJECTED"
_VALUES = (
    *("0", "-1", "1", "16", "0xFFFFFFFF", "0x100000000", "9" * 30, "9" * 5000, "1.5", "nan"),
    *("true", "1979-05-27", '""', '" "', '"é"', '"\\u0000"', '"../x.c"', '"/x.cfg"', '"-x"'),
    *(
        '"ram"',
        '"flash"',
        '"host"',
        '"uf2"',
        '"mps3"',
        '"openocd"',
        f'"a{_MARK}"',
        f'"a\\n{_MARK}"',
    ),
    *("[]", "[[]]", "[1]", '[""]', "[{}]", f'["a.cfg{_MARK}"]', f'["{_MARK}.c"]', "[" * 3000),
    *("{}", "{ a = 1 }", f'{{ "{_MARK}" = 1 }}', '["rp2.c", "rp2.c"]', '["port.h"]'),
)
_RARE_LINES = [
    'kernels = "portable"',
    *(
        f"compiler.{key} = {value}"
        for key in ("gcc", "gcc_flags", "zig_target")
        for value in _VALUES
    ),
]


def damage(text: str, others: list[str], rng: random.Random) -> bytes:
    lines = text.splitlines()
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(lines))
        key = lines[index].partition("=")[0].strip("[] ")
        lines[index : index + 1] = rng.choice(
            [
                *[[f"{key} = {rng.choice(_VALUES)}"]] * 4,
                [""],
                [re.sub(r'(\w)"', rf'\1{_MARK}"', lines[index], count=1)],
                [lines[index], rng.choice(others)],
                [f"[{key}]"],
                [f"[[{key}]]"],
                [lines[index][: rng.randrange(len(lines[index]) + 1)]],
            ]
        )
    data = bytearray("\n".join(lines).encode())
    if rng.random() < 0.05:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data)


def generated_text(board: Board) -> str:
    files = firmware.platform_files(board, 1024)
    load_steps = Hardware(board, None, LoadOptions()).steps()[:-1]  # the last one shows `wiring`
    compiler = [board.cpu.name, board.cpu.gcc, *board.cpu.gcc_flags, *board.cpu.zig_flags]
    return "\n".join([*files, *files.values(), *load_steps, *compiler])


def fuzz(seeds: Iterable[int]) -> tuple[list[str], int]:
    """What went wrong, and how many of the files were accepted."""
    originals = sorted(resources.BOARDS.glob(f"*/{BOARD_FILE}"))
    texts = [path.read_text(encoding="utf-8") for path in originals]
    others = [line for text in texts for line in text.splitlines()] + _RARE_LINES
    faults, accepted = [], 0
    with tempfile.TemporaryDirectory() as scratch:
        boards = Path(shutil.copytree(resources.BOARDS, Path(scratch) / "boards"))
        for seed in seeds:
            rng = random.Random(seed)
            choice = rng.randrange(len(texts))
            path = boards / originals[choice].parent.name / BOARD_FILE
            path.write_bytes(damage(texts[choice], others, rng))
            try:
                if _MARK in generated_text(load_board(path)):
                    faults.append(f"seed {seed}: free text reached C or a command")
                accepted += 1
            except InputError as error:
                named = re.search(r"`.+`|TOML|UTF-8", str(error), re.DOTALL)
                if str(path.parent) not in str(error) or not named or len(str(error)) > 1500:
                    faults.append(f"seed {seed}: an unclear message: {str(error)[:200]}")
            except Exception as error:
                faults.append(f"seed {seed}: {error!r}"[:300])
    return faults, accepted


@click.command()
@click.option("--seeds", nargs=2, type=int, default=(0, 20000), help="The first, and the end.")
def main(seeds: tuple[int, int]) -> None:
    faults, accepted = fuzz(range(*seeds))
    click.echo(f"{accepted} files were accepted.")
    report(faults)


if __name__ == "__main__":
    main()
