from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from edgellm.bundle.options import Options
from edgellm.errors import InputError
from edgellm.graph import ops
from edgellm.graph.numerics import LOGIT_BITS, checksum
from edgellm.quant import quantise
from edgellm.simulator import Simulator
from edgellm.simulator.reference import FloatRun
from tests.support.models import (
    AWKWARD,
    CONTEXT,
    FEATURES,
    LOUD,
    FfnSpec,
    layer,
    random_model,
    random_tokens,
    tiny,
    with_tensors,
)

CAUSAL = [case for case in FEATURES if case != "non_causal"]
CLOSE = 0.09  # of the logits' spread. Random weights amplify rounding far more than trained ones


def quantised(model, weights="int8"):
    return quantise(model, Options(weights=weights, effort="quick")).graph


@cache
def graph_of(case, weights="int8"):
    return quantised(random_model(FEATURES[case]), weights)


def distance(got, wanted):
    return np.sqrt(np.mean((got - wanted) ** 2)) / wanted.std()


def error_of(graph, tokens, float_graph=None):
    """Packed scoring of one part serves every model, causal or not."""
    mask = "causal" if graph.causal else "set"
    logits = Simulator(graph, CONTEXT).score([tokens], mask)[1]
    wanted = FloatRun(float_graph or graph).score([tokens], mask)[1]
    return distance(np.ldexp(logits, -LOGIT_BITS), wanted)


@pytest.mark.parametrize("case", FEATURES)
def test_int8_stays_close_to_the_float_run(case):
    assert error_of(graph_of(case), random_tokens(FEATURES[case])) < CLOSE


@pytest.mark.parametrize(
    ("case", "kind", "change"),
    [
        ("rope_scalings", ops.Rope, {"interleaved": False}),
        ("softcaps_and_post_norms", ops.Attention, {"softcap": None}),
        ("softcaps_and_post_norms", ops.Embed, {"scale": 1.0}),
        ("windows_sinks_multipliers", ops.Attention, {"sink_logits": None}),
        ("windows_sinks_multipliers", ops.Attention, {"window": None}),
        ("windows_sinks_multipliers", ops.Head, {"scale": 1.0}),
        ("alibi_and_layer_norm", ops.Attention, {"slopes": None}),
        ("alibi_and_layer_norm", ops.Norm, {"center": False}),
        ("indexer", ops.Attention, {"selection": None}),
        ("shared_layers_and_mask", ops.Attention, {"mask": None}),
    ],
)
def test_dropping_a_feature_is_not_close(case, kind, change):
    graph = graph_of(case)
    faulty = tuple(replace(op, **change) if isinstance(op, kind) else op for op in graph.ops)
    assert error_of(replace(graph, ops=faulty), random_tokens(FEATURES[case]), graph) > CLOSE


@pytest.mark.parametrize("mask", ["causal", "set"])
@pytest.mark.parametrize("case", ["windows_sinks_multipliers", "convolutions", "latent"])
def test_packed_scoring_is_close_and_leaves_the_cache_alone(case, mask):
    graph, tokens = graph_of(case), random_tokens(FEATURES[case])
    parts = [tokens[:35], tokens[35:50], tokens[50:]]
    simulator = Simulator(graph, CONTEXT)
    simulator.advance(tokens[:3])
    hidden, logits = simulator.score(parts, mask)
    float_hidden, float_logits = FloatRun(graph).score(parts, mask)
    assert distance(hidden.to_float(), float_hidden) < CLOSE
    assert distance(np.ldexp(logits, -LOGIT_BITS), float_logits) < CLOSE
    assert np.array_equal(simulator.feed(tokens[3:6]), Simulator(graph, 6).feed(tokens[:6])[3:])


@pytest.mark.parametrize("case", CAUSAL)
def test_any_chunking_equals_decoding(case):
    tokens, simulator = random_tokens(FEATURES[case]), Simulator(graph_of(case, "int4"), CONTEXT)
    decoded = np.concatenate([simulator.feed([token]) for token in tokens])
    for cuts in [], [1, 31, 33, 64], [7, 14, 50, 79]:
        simulator.reset()
        chunks = [simulator.feed(chunk) for chunk in np.split(np.array(tokens), cuts)]
        assert np.array_equal(np.concatenate(chunks), decoded)


@pytest.mark.parametrize("case", ["awkward", "latent"])
def test_tvm_equals_numpy(case, monkeypatch):
    results = []
    for engine in "tvm", "numpy":
        monkeypatch.setenv("EDGELLM_ENGINE", engine)
        results.append(Simulator(graph_of(case, "int4"), 80).feed(random_tokens(FEATURES[case])))
    assert np.array_equal(*results)


def test_advance_and_trace_agree_with_feed():
    graph, tokens = graph_of("awkward"), random_tokens(AWKWARD, 200)
    wanted, simulator = Simulator(graph, 200).feed(tokens), Simulator(graph, 200)
    with pytest.raises(InputError, match="no logits yet"):
        simulator.logits()
    simulator.advance(tokens[:-1])
    assert np.array_equal(simulator.logits(), wanted[-2])
    trace = simulator.trace(tokens[-1])
    assert (len(trace), trace[-1]) == (len(graph.ops), checksum(wanted[-1]))
    assert np.array_equal(simulator.logits(), wanted[-1])
    assert (wanted.dtype, simulator.position) == (np.int32, 200)


@pytest.mark.parametrize("bad", [[1] * 6, [1] * 10_000, [], [3, 131], [-1]])
def test_refused_tokens_leave_the_state_usable(bad):
    graph = graph_of("awkward")
    simulator = Simulator(graph, 8)
    simulator.feed([1, 2, 3])
    with pytest.raises(InputError):
        simulator.feed(bad)
    assert np.array_equal(simulator.feed(range(4, 9)), Simulator(graph, 8).feed(range(1, 9))[3:])


def test_a_non_causal_model_refuses_to_be_fed():
    with pytest.raises(InputError, match="packed scoring"):
        Simulator(graph_of("non_causal"), CONTEXT).feed([1])


def test_a_residual_stream_beyond_float16_gives_the_right_logits():
    graph, tokens, peaks = quantised(random_model(LOUD)), random_tokens(LOUD), []
    FloatRun(graph).feed(tokens, lambda op, x: "residual" in op.out and peaks.append(abs(x).max()))
    assert min(peaks) > 65504
    assert error_of(graph, tokens) < CLOSE


def test_zero_rows_and_vanishing_groups_give_the_right_logits():
    model = random_model(AWKWARD)
    tensors = {name: model.tensor(name).copy() for name in model.tensors}
    for values in tensors.values():
        if values.ndim == 2:
            values[:, 32:64] *= 1e-30
            values[::7] = 0
    graph = quantised(with_tensors(model, tensors))
    tokens = [0, 7, *random_tokens(AWKWARD, 40)]
    assert error_of(graph, tokens) < CLOSE
    logits = Simulator(graph, CONTEXT).feed(tokens)
    assert not logits[:2].any()
    assert not logits[:, ::7].any()


@pytest.mark.parametrize("width", [33, 100, 172])
def test_a_large_weight_in_the_last_column_counts(width):
    model = random_model(tiny(layer(ffn=FfnSpec(width=width))))
    down, tokens = model.tensor("layers.0.ffn.down.weight").copy(), random_tokens(model.spec)
    down[:, -1] *= 20
    graph = quantised(with_tensors(model, {"layers.0.ffn.down.weight": down}))
    assert error_of(graph, tokens) < CLOSE < error_of(graph, tokens, quantised(model))
