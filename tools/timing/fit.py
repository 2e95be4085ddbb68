"""Fits the planner's costs.json to the cycle model's profiles. Run it after changing a kernel.

    python -m tools.timing.fit [BOARD ...]

The models are random, and none has the shape of a model that the docs or the tests estimate.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgellm.bundle import Export
from edgellm.bundle.options import Options
from edgellm.exporter import export
from edgellm.planner import costs
from edgellm.planner.shapes import Shapes
from edgellm.session.opener import start_device
from edgellm.spec import FfnSpec, ModelSpec
from edgellm.targets.kernels import kernels_for
from edgellm.verifier.bench import bench
from tests.support.exports import quick_options
from tests.support.models import attention, layer, random_model, tiny

BOARDS = ("sim-m0plus", "sim-m3", "sim-m4", "sim-m7", "sim-m33", "sim-m55")
# Ops that these models lack are priced as a multiple of one that they have.
_LIKE = {"other": ("add", 1.0), "any_gate": ("gate", 2.5)}


def _model(dim: int, vocab: int, head_dim: int, *layers: tuple[int, int, int]) -> ModelSpec:
    made = (layer(attention(q, kv, head_dim), FfnSpec(width=ffn)) for q, kv, ffn in layers)
    return replace(tiny(*made, vocab_size=vocab, dim=dim), max_context=128)


_WIDE = {"weights": "int8", "kv": "int16"}
MODELS: tuple[tuple[ModelSpec, dict[str, Any]], ...] = (
    (_model(32, 64, 8, (2, 2, 48), (6, 2, 96), (4, 1, 40)), {"context": 96}),
    (_model(96, 200, 16, (4, 4, 144), (6, 2, 64)), {"context": 12}),
    (_model(48, 80, 32, (1, 1, 32), (3, 1, 112)), {"context": 56}),
    (_model(160, 136, 24, (2, 1, 224)), {"context": 6}),
    (_model(40, 72, 8, (3, 3, 80), (4, 2, 32)), {"context": 64, **_WIDE}),
    (_model(112, 104, 32, (2, 2, 128), (4, 1, 48)), {"context": 20, **_WIDE}),
    (_model(48, 40, 16, (2, 2, 128)), {"context": 4, "weights": "int5"}),
)

Sample = tuple[costs.Work, dict[str, float]]


def samples(made: Export) -> Iterator[Sample]:
    """Each step's work and cost. What profiling adds to every step is taken off."""
    with start_device(made, timed=True) as device:
        result = bench(made, device, made.context, profile=True)
    assert result.cycles
    shapes = Shapes(made.graph, kernels_for(made.board.cpu, False), 1, made.context)
    units = {
        "instructions": (result.steps, result.decode_ticks / made.context),
        "cycles": (result.cycles.steps, result.cycles.decode),
    }
    found = {}
    for unit, (steps, total) in units.items():
        each = np.array([step.ticks_per_token for step in steps])
        found[unit] = each - (each.sum() - total) / len(each)
    for index, op in enumerate(made.graph.ops):
        yield (
            costs.work_of(made.board, shapes, op),
            {unit: each[index] for unit, each in found.items()},
        )


def fit(data: list[Sample], unit: str) -> dict[str, float]:
    """Least squares on relative errors. A price that comes out negative is dropped."""
    names = sorted({name for work, _ in data for name in work})
    rows = np.array([[work.get(name, 0) / spent[unit] for name in names] for work, spent in data])
    kept = list(range(len(names)))
    while (found := np.linalg.lstsq(rows[:, kept], np.ones(len(data)))[0]).min() < 0:
        kept.pop(int(found.argmin()))
    prices = {names[index]: float(price) for index, price in zip(kept, found, strict=True)}
    prices |= {name: prices[like] * times for name, (like, times) in _LIKE.items()}
    print(f"  {unit}: worst step {np.abs(rows[:, kept] @ found - 1).max():.0%}", file=sys.stderr)
    return {name: float(f"{price:.4g}") for name, price in sorted(prices.items())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boards", nargs="*", default=BOARDS)
    with tempfile.TemporaryDirectory() as scratch:
        sources = [
            export(random_model(spec), "sim-m4", f"{scratch}/{index}", quick_options(**settings))
            for index, (spec, settings) in enumerate(MODELS)
        ]
        for board in parser.parse_args().boards:
            print(board, file=sys.stderr)
            data: list[Sample] = []
            for source in sources:
                made = export(source, board, Path(f"{source.path}-{board}"), Options())
                data += samples(made)
            table = json.loads(costs.TABLE.read_text())
            table[made.board.cpu.name] = {unit: fit(data, unit) for unit in data[0][1]}
            costs.TABLE.write_text(json.dumps(table, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
