"""Refitting a matrix to the errors of those that were rounded before it."""

import numpy as np
import pytest

from edgellm.bundle.options import Options
from edgellm.graph import ops
from edgellm.lower import lower
from edgellm.quant import quantise
from edgellm.quant.evaluation import evaluate, fresh_chunks
from edgellm.quant.grid import round_to_nearest
from edgellm.quant.sweep import Sweep
from edgellm.simulator.reference import FloatRun
from tests.support.models import CONTEXT, FEATURES, layer, random_model, tiny


def samples(graph, count, seed=0):
    return np.random.default_rng(seed).integers(graph.n_tokens, size=(count, CONTEXT))


def target_of(sweep, name):
    if name not in sweep.uses:
        return sweep.graph.reals[name]()
    n_rows = sweep.graph.constants[name].shape[0]
    return sweep.measure(name, np.ones(4, np.float32), np.ones(n_rows, np.float32))[1]


def targets(graph, batches, spoil=lambda name, weight: weight):
    """Each matrix's target, when all are stored in int8 after `spoil`."""
    matrices, found = {}, {}
    halves = [half for batch in batches for half in np.array_split(batch, 2) if half.size]
    sweep = Sweep(graph, halves, matrices.get, refits=True)
    for name, constant in graph.constants.items():
        if constant.is_matrix:
            found[name] = target_of(sweep, name)
            matrices[name] = round_to_nearest(spoil(name, found[name]), "int8")
    return found


def fresh_input(graph, linear):
    results = {}
    FloatRun(graph).feed(samples(graph, 4, seed=1), lambda op, x: results.update({op.out: x}))
    return results[linear.x.tensor]


def change(graph, name, target):
    weight = graph.reals[name]()
    return np.linalg.norm(target - weight) / np.linalg.norm(weight)


@pytest.mark.parametrize("case", FEATURES)
def test_without_earlier_errors_the_weights_stay_as_they_are(case):
    graph = lower(random_model(FEATURES[case]))
    found = targets(graph, [samples(graph, 16)])
    assert max(change(graph, name, target) for name, target in found.items()) < 0.1


@pytest.mark.parametrize("case", ["awkward", "biases_and_qk_norm", "convolutions", "latent"])
def test_it_lowers_the_divergence_on_fresh_samples(case, monkeypatch):
    model = random_model(FEATURES[case])
    refitted = quantise(model, Options())
    monkeypatch.setattr("edgellm.quant.calibration.Calibration.refits", False)
    plain = quantise(model, Options())
    chunks = fresh_chunks(lower(model), None, (4, 48), seed=9)
    after, before = (evaluate(each.graph, lower(model), chunks).kl for each in (refitted, plain))
    assert after < 0.9 * before


def test_the_next_matrix_undoes_most_of_a_planted_linear_error():
    graph = lower(random_model(tiny(layer())))
    values, out = (op for op in graph.ops if isinstance(op, ops.Linear) and "attn" in op.out)

    def halve_values(name, weight):
        if name == values.weight:
            weight = weight.copy()
            weight[-32:] /= 2
        return weight

    target = targets(graph, [samples(graph, 32)], halve_values)[out.weight]
    x = fresh_input(graph, out)
    wanted = x @ graph.reals[out.weight]().T
    assert np.linalg.norm(x / 2 @ target.T - wanted) < 0.4 * np.linalg.norm(wanted / 2)


def test_an_error_that_no_input_predicts_is_mostly_left_alone():
    """A plain least-squares fit on so few tokens would add a fifth of the error's power again."""
    graph, rng = lower(random_model(tiny(layer()))), np.random.default_rng(0)
    down = [op for op in graph.ops if isinstance(op, ops.Linear)][-2]
    matrices = {}
    sweep = Sweep(graph, np.split(samples(graph, 4), 2), matrices.get, refits=True)
    for name, constant in graph.constants.items():
        if constant.is_matrix:
            matrices[name] = round_to_nearest(graph.reals[name](), "int8")
    before = target_of(sweep, down.weight)
    stream = graph.ops[graph.ops.index(down) + 1].a.tensor
    for rounded in sweep.rounded:
        rounded.tensors[stream] += rng.standard_normal(rounded.tensors[stream].shape, np.float32)
    moved = target_of(sweep, down.weight) - before
    assert np.mean((fresh_input(graph, down) @ moved.T) ** 2) < 0.03


def test_a_matrix_with_several_uses_is_not_refitted():
    graph = lower(random_model(FEATURES["shared_layers_and_mask"]))
    uses = [op.weight for op in graph.ops if isinstance(op, ops.Linear | ops.Embed)]
    shared = [name for name in uses if uses.count(name) > 1]
    found = targets(graph, [samples(graph, 16)], lambda name, weight: weight * 0.8)
    assert shared and all(change(graph, name, found[name]) == 0 for name in shared)


def test_chunks_of_any_length_and_dead_inputs_give_finite_weights():
    graph = lower(random_model(tiny(layer())))
    batches = [samples(graph, 1)[:, :1], samples(graph, 1)[:, :5], samples(graph, 1)]
    found = targets(graph, batches, lambda name, weight: weight * ("embed" not in name))
    assert all(np.isfinite(target).all() for target in found.values())
