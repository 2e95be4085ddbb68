"""Spending spare bytes."""

from itertools import product

import numpy as np
import pytest

from edgellm.bundle.options import Options
from edgellm.exporter import export
from edgellm.graph.constants import weight_bytes
from edgellm.graph.formats import FORMATS
from edgellm.quant import quantise
from edgellm.quant.mixed import choose_types
from edgellm.quant.weight_types import matrix_tensors, shape_graph, typed_graph
from tests.support.exports import quick_options
from tests.support.models import layer, random_model, tiny, with_tensors


@pytest.mark.parametrize("spare", [1500, 4000, 8000])
def test_the_choice_is_close_to_the_best_of_all_that_fit(spare):
    model, rng = random_model(tiny(layer())), np.random.default_rng(spare)
    graph = shape_graph(model, Options())
    names, budget = matrix_tensors(graph), weight_bytes(graph.constants) + spare
    costs = {
        name: {kind: weight / 4.0**each.bits for kind, each in FORMATS.items()}
        for name, weight in zip(names, rng.lognormal(0, 2, len(names)), strict=True)
    }

    def size(types):
        return weight_bytes(typed_graph(model, Options(), types).constants)

    def error(types):
        return sum(costs[name][types[name]] for name in names)

    more = {(n, kind): size({n: kind}) - size({}) for n, kind in product(names, FORMATS)}
    every = [dict(zip(names, kinds, strict=True)) for kinds in product(FORMATS, repeat=len(names))]
    best = min(error(each) for each in every if sum(map(more.get, each.items())) <= spare)
    chosen = choose_types(model, Options(max_weight_bytes=budget), costs, weight_bytes)
    assert size(chosen) <= budget and error(chosen) < 1.2 * best


@pytest.mark.parametrize(("board", "buys_int5"), [("host", True), ("sim-m4", False)])
def test_only_a_board_with_a_fast_kernel_spends_on_int5(board, buys_int5, tmp_path):
    model = random_model(tiny(layer()))
    budget = weight_bytes(shape_graph(model, Options()).constants) + 3000
    made = export(model, board, tmp_path / "out", quick_options(max_weight_bytes=budget))
    kinds = {tensor["type"] for tensor in made.report["tensors"]}
    assert ("int5" in kinds) == buys_int5 and kinds != {"int4"}


@pytest.mark.parametrize("updatable", [False, True])
def test_quick_gives_an_updatable_firmware_the_same_types_for_any_weights(updatable):
    model, down = random_model(tiny(layer())), "layers.0.ffn.down.weight"
    budget = weight_bytes(shape_graph(model, Options()).constants) + 1500
    options = quick_options(max_weight_bytes=budget, updatable=updatable)
    other = with_tensors(model, {down: model.tensor(down) / 100})
    first, second = (quantise(each, options).graph.constants for each in (model, other))
    assert (first == second) == updatable
