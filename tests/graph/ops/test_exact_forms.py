"""Each op's exact form against its float form, on the very same inputs and weights.

Rounding errors do not pile up here, so the limits are far tighter than a whole model's can be.
"""

from dataclasses import replace

import numpy as np
import pytest

from edgellm.bundle.options import Options
from edgellm.graph import ops
from edgellm.graph.numerics import LOGIT_BITS, Block
from edgellm.graph.ops.cache import CACHE_ABSMAX
from edgellm.quant import quantise
from edgellm.simulator import ExactPass
from edgellm.simulator.matrix_engine import numpy_matmul
from edgellm.simulator.reference import FloatPass
from tests.support.models import (
    FEATURES,
    DeltaSpec,
    FfnSpec,
    attention,
    layer,
    random_model,
    random_tokens,
    tiny,
    with_tensors,
)

# The largest error in a row, as a share of the row's largest value.
LIMITS = {ops.Quantize: 0.008, ops.Store: 0.005, ops.Attention: 0.015, ops.Gate: 0.004}
OTHER_LIMIT = 0.002


def as_float(op, result):
    if isinstance(op, ops.Head):
        return np.ldexp(result, -LOGIT_BITS)[None]
    if isinstance(op, ops.Indexer):
        return result[None]
    if isinstance(op, ops.Store):
        scales = np.ldexp(result.multipliers, result.exponents)
        return (result.values * scales[..., None])[None]
    values = np.ldexp(result.mantissas, result.exponents[:, None])
    if isinstance(op, ops.Quantize):
        values = values.reshape(len(values), op.blocks, -1)[..., : op.columns]
    return values.reshape(1, len(values), -1)


def check_ranges(op, result):
    """What the C relies on."""
    if isinstance(op, ops.Quantize):
        assert np.abs(result.mantissas).max() <= 127 * 255, op.out
    elif isinstance(result, Block):
        assert -(2**30) <= result.mantissas.min() <= result.mantissas.max() < 2**30, op.out
    elif isinstance(op, ops.Store):
        assert np.abs(result.values * result.multipliers[..., None]).max() <= CACHE_ABSMAX, op.out
        assert op.type == "int16" or np.abs(result.values).max() <= 127, op.out


def check_every_op(model, kv="int8", count=80):
    graph = quantise(model, Options(kv=kv, effort="quick")).graph
    tokens = np.array(random_tokens(model.spec, count))
    rows = ops.Rows(tokens, 0, None if graph.causal else np.arange(count) * 3 // count)

    def real(name):
        constant = graph.constants[name]
        if constant.is_matrix:
            return graph.integers[name].to_float(constant.shape[1]).astype(np.float64)
        return graph.reals[name]()

    floats = FloatPass(graph, replace(rows, tokens=tokens[None]), {}, real)

    def compare(op, result):
        check_ranges(op, result)
        wanted, got = op.run_float(floats), as_float(op, result)
        floats.tensors[op.out] = got
        if isinstance(op, ops.Indexer):
            assert np.array_equal(got.sum(axis=-1), wanted.sum(axis=-1)), op.out
            assert (got != wanted).sum() <= 0.002 * wanted.sum(), op.out
            return
        errors = np.abs(got - wanted).max(axis=-1) / (np.abs(wanted).max(axis=-1) + 1e-300)
        assert errors.max() <= LIMITS.get(type(op), OTHER_LIMIT), op.out

    ExactPass(graph, rows, {}, numpy_matmul).run(0, len(graph.ops), compare)


@pytest.mark.parametrize("kv", ["int8", "int16"])
@pytest.mark.parametrize("case", FEATURES)
def test_every_op_follows_its_float_form(case, kv):
    check_every_op(random_model(FEATURES[case]), kv)


@pytest.mark.parametrize(
    ("tensor", "factor"),
    [
        ("embed.weight", 1e-4),  # eps decides the norm
        ("layers.0.ffn.down.weight", 1e9),
        ("layers.0.attn.v.weight", 1e-12),
        ("layers.0.attn.v.weight", 1e12),
        ("layers.0.attn.q.weight", 1e-9),
        ("layers.0.ffn_norm.weight", 1e-6),
        ("layers.0.ffn_norm.weight", 300),
        ("layers.0.mixer_norm.weight", 0),
    ],
)
def test_ops_hold_at_extreme_scales(tensor, factor):
    model = random_model(tiny(layer(attention(n_v_heads=6)), layer(), tied_head=False))
    siblings = [tensor.replace(".v.", f".{x}.").replace(".q.", f".{x}.") for x in "qkv"]
    names = set(siblings) if factor < 1 else {tensor}
    check_every_op(with_tensors(model, {name: model.tensor(name) * factor for name in names}))


@pytest.mark.parametrize("kv", ["int8", "int16"])
def test_attention_holds_over_many_blocks_of_keys(kv):
    check_every_op(random_model(tiny(layer(attention(2, 1, 128, scale=0.01)))), kv, count=700)


def test_wide_rows_stay_within_the_multiplier_budget():
    check_every_op(random_model(tiny(layer(ffn=FfnSpec(width=20000)))), count=4)


def test_a_planted_fault_is_caught(monkeypatch):
    monkeypatch.setattr(ops.Rope, "gain_fixed", (32500, 0))
    with pytest.raises(AssertionError, match="qk_rope"):
        check_every_op(random_model(FEATURES["awkward"]))


def test_the_delta_rule_holds_over_a_long_memory():
    mixer = DeltaSpec(n_heads=2, n_key_heads=1, key_dim=128, value_dim=16, taps=2)
    slow = {
        "layers.0.delta.step.bias": np.float32([-9, -3]),
        "layers.0.delta.log_rate": np.float32([2, -6]),
    }
    check_every_op(with_tensors(random_model(tiny(layer(mixer))), slow), count=1000)
