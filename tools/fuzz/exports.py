"""Damage an export at random. The host and the device must then refuse it, or be unaffected.

    python -m tools.fuzz.exports --seeds 0 5000

A case depends on its seed alone. It needs the test extra and gcc.
"""

import random
import shutil
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

import edgellm
from edgellm import bundle
from edgellm.files import resources
from tests.support.native import Library, aligned
from tools.fuzz.damage import damage_bytes, damage_json, report

_FILES = (bundle.MANIFEST, bundle.PROGRAM, bundle.WEIGHTS, "board/host/board.toml")


def _answer(folder: Path) -> int:
    export = edgellm.load(folder)
    assert export.board and export.tokenizer
    device = edgellm.simulate(export)
    device.feed([1, 2, 3])
    return device.checksum()


def _device_refuses(library: Library, weights: bytes) -> bool:
    memory = aligned(len(weights))
    memory[:] = np.frombuffer(weights, np.uint8)
    return library.init(weights=memory) < 0 or library.call("check_weights") < 0


def findings(cases: Iterable[int], folder: Path) -> Iterator[str]:
    made = edgellm.export(resources.DEMO_MODEL, "host", folder / "made", effort="quick", context=8)
    library, expected = Library(made), _answer(made.path)
    work = Path(shutil.copytree(made.path, folder / "work"))
    for case in cases:
        rng = random.Random(case)
        path = work / rng.choice(_FILES)
        original = path.read_bytes()
        (damage_json if path.suffix == ".json" and rng.random() < 0.7 else damage_bytes)(rng, path)
        damaged = path.read_bytes()
        try:
            if path.name == bundle.WEIGHTS and not damaged.startswith(original):
                assert _device_refuses(library, damaged), "the device took damaged weights"
            assert _answer(work) == expected, "a damaged export gave another answer"
        except edgellm.InputError:
            pass
        except Exception:
            yield f"Case {case}, {path.name}:\n{traceback.format_exc()}"
        path.write_bytes(original)


@click.command()
@click.option("--seeds", nargs=2, type=int, default=(0, 5000), help="The first, and the end.")
def main(seeds: tuple[int, int]) -> None:
    with TemporaryDirectory() as folder:
        report(findings(range(*seeds), Path(folder)))


if __name__ == "__main__":
    main()
