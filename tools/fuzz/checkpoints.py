"""Damage checkpoints at random. Each must then run, or be refused with an InputError, quickly.

    python -m tools.fuzz.checkpoints --seeds 0 20000

A case depends on its seed alone. It needs the test extra.
"""

import json
import random
import shutil
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from edgellm.errors import InputError
from edgellm.importers import load_model, save_model
from edgellm.lower import lower
from edgellm.simulator.reference import FloatRun
from tests.importers.writers import gguf_contents, write_gguf, write_llama2c
from tests.support.models import FEATURES, random_model
from tests.support.oracles import ORACLES, saved
from tools.fuzz.damage import NUMBERS, VALUES, damage_bytes, damage_json, damage_tree, report

_NOT_IN_GGUF = (
    *("granite_swa", "granitemoehybrid", "laguna", "deepseek_v32"),
    *("gpt2", "gpt_neo", "gpt_neox", "qwen3_5_text", "gemma4_text"),
)


def _upstream(rng: random.Random, scratch: Path) -> Path:
    return Path(shutil.copytree(saved(rng.choice(list(ORACLES)))[0], scratch / "model"))


def _config(rng: random.Random, scratch: Path) -> Path:
    folder = _upstream(rng, scratch)
    damage_json(rng, folder / "config.json")
    return folder


def _safetensors(rng: random.Random, scratch: Path) -> Path:
    path = _upstream(rng, scratch) / "model.safetensors"
    if rng.random() < 0.3:
        damage_bytes(rng, path)
        return path.parent
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(damage_tree(rng, json.loads(data[8:end]), VALUES)).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data[end:])
    return path.parent


def _index(rng: random.Random, scratch: Path) -> Path:
    folder = _upstream(rng, scratch)
    shard = (folder / "model.safetensors").rename(folder / "shard.safetensors")
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": {"model.norm.weight": shard.name}}))
    damage_json(rng, index)
    return folder


def _description(rng: random.Random, scratch: Path) -> Path:
    save_model(random_model(rng.choice(list(FEATURES.values()))), scratch / "model")
    damage_json(rng, scratch / "model" / "edgellm.json")
    return scratch / "model"


def _gguf(rng: random.Random, scratch: Path, by_key: bool) -> Path:
    rows = [name for name, row in ORACLES.items() if row.model_type not in _NOT_IN_GGUF]
    name, keys, tensors = gguf_contents(saved(rng.choice(rows))[0])
    if by_key:
        keys[rng.choice(list(keys))] = rng.choice([*NUMBERS, True, "x", [1, 2], ["x"], [0.5]])
        if rng.random() < 0.3:
            shape = [rng.choice([1, 2, 4, 48]) for _ in range(rng.randint(1, 4))]
            tensors[rng.choice(list(tensors))] = np.ones(shape, np.float32)
    path = write_gguf(scratch / "model.gguf", name, keys, tensors)
    if not by_key:
        damage_bytes(rng, path)
    return path


def _llama2c(rng: random.Random, scratch: Path) -> Path:
    path = write_llama2c(scratch / "model.bin", saved("llama")[0], rng.randrange(3))
    damage_bytes(rng, path, header_bytes=41)
    return path


_CASES: list[Callable[[random.Random, Path], Path]] = [
    *(_config, _config, _config, _safetensors, _index, _description, _description, _llama2c),
    *(partial(_gguf, by_key=True), partial(_gguf, by_key=False)),
]


def fuzz(scratch: Path, seeds: Iterable[int], limit_s: float = float("inf")) -> Iterator[str]:
    """A report of each case that crashed, or that took more CPU time than `limit_s`."""
    for seed in seeds:
        with TemporaryDirectory(dir=scratch) as folder:
            source = _CASES[seed % len(_CASES)](random.Random(seed), Path(folder))
            started = time.process_time()
            try:
                with np.errstate(all="ignore"):  # a damaged weight may well overflow
                    FloatRun(lower(load_model(source))).score([[0, 0], [0]], "set")
            except InputError:
                pass
            except Exception:
                yield f"Case {seed} crashed:\n{traceback.format_exc(limit=-3)}"
            if (spent_s := time.process_time() - started) > limit_s:
                yield f"Case {seed} took {spent_s:.1f} s."


@click.command()
@click.option("--seeds", nargs=2, type=int, default=(0, 2000), help="The first, and the end.")
def main(seeds: tuple[int, int]) -> None:
    with TemporaryDirectory() as scratch:
        report(fuzz(Path(scratch), range(*seeds), limit_s=2))


if __name__ == "__main__":
    main()
