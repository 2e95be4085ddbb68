from dataclasses import replace

import numpy as np
import pytest

from edgellm.bundle.options import Options
from edgellm.lower import lower
from edgellm.quant import quantise, transforms
from edgellm.quant.evaluation import evaluate, fresh_chunks
from edgellm.quant.hessian import Hessian
from edgellm.quant.slices import slices_of
from edgellm.quant.survey import take_survey
from edgellm.quant.transforms import Basis, Skipped, Transform
from edgellm.simulator.reference import FloatRun
from tests.support.models import (
    FEATURES,
    NormSpec,
    attention,
    layer,
    random_model,
    random_tokens,
    tiny,
    with_tensors,
)

SPECS = {name: replace(spec, tied_head=False) for name, spec in FEATURES.items()} | {
    "offset_norms": tiny(layer(norm=NormSpec(unit_offset=True)), tied_head=False),
    "shared_differently": tiny(
        layer(), layer(attention(3, 1, 32), weights_from=0), tied_head=False
    ),
}


def candidates(kind, model):
    rng = np.random.default_rng(0)

    def profile(tensors):
        return rng.lognormal(size=(2, model.tensor(tensors[0]).shape[1]))

    layers = [getattr(each.mixer, "head_dim", 0) and each.mixer for each in model.spec.layers]
    caches = {
        f"layers.{index}.attn.k_cache": rng.lognormal(size=(2, mixer.n_kv_heads, mixer.head_dim))
        for index, mixer in enumerate(layers)
        if mixer
    }
    choices = {
        "residual": lambda: [transforms.rotate_residual(model, 0, keep_hidden=False)],
        "values": lambda: transforms.rotate_values(model, 0),
        "norms": lambda: transforms.balance_norms(model, profile),
        "ffn": lambda: transforms.sort_ffn(model, profile),
        "keys": lambda: transforms.balance_keys(model, caches),
        "value scales": lambda: transforms.balance_values(model, profile),
    }[kind]()
    return [each[-1] if isinstance(each, list) else each for each in choices]


def logit_change(model, changed):
    parts = [random_tokens(model.spec, 24)]
    before, after = (FloatRun(lower(m)).score(parts, "set")[1] for m in (model, changed))
    return np.abs(after - before).max() / np.ptp(before)


# Where each kind does not apply to any layer.
SKIPPED = {
    "residual": {
        "softcaps_and_post_norms",
        "windows_sinks_multipliers",
        "alibi_and_layer_norm",
        "sides_and_shared_caches",
        "shared_differently",
    },
    "values": {"latent", "shared_differently", "delta_rule", "sides_and_shared_caches"},
    "norms": {"shared_differently"},
    "ffn": {"shared_differently"},
    "keys": {"latent", "shared_differently", "delta_rule"},
    "value scales": {"latent", "shared_differently", "delta_rule"},
}


@pytest.mark.parametrize("kind", SKIPPED)
@pytest.mark.parametrize("case", SPECS)
def test_each_transform_leaves_the_float_logits_unchanged(case, kind):
    model = changed = random_model(SPECS[case])
    for transform in candidates(kind, model):
        if not isinstance(transform, Skipped):
            changed = transform.model(changed)
    moved = any(not np.array_equal(model.tensor(n), changed.tensor(n)) for n in model.tensors)
    assert moved == (case not in SKIPPED[kind])
    assert logit_change(model, changed) < 1e-4


@pytest.mark.parametrize("kind", SKIPPED)
def test_half_a_transform_changes_the_logits(kind):
    model = random_model(SPECS["awkward"])
    whole = candidates(kind, model)[0]
    outputs = {name: basis for name, basis in whole.outputs.items() if ".q." not in name}
    assert logit_change(model, replace(whole, inputs={}, outputs=outputs).model(model)) > 0.05


def test_a_transformed_error_costs_the_same():
    rng = np.random.default_rng(0)
    error, x, g = rng.normal(size=(8, 12)), rng.normal(size=(12, 40)), rng.normal(size=(8, 40))

    def basis(size):
        rotation = np.linalg.qr(rng.normal(size=(4, 4)))[0]
        return Basis(rng.lognormal(size=size), rng.permutation(size), rotation)

    transform, cost = Transform("", {"w": basis(8)}, {"w": basis(12)}), Hessian(x @ x.T, g @ g.T)
    after = transform.hessian("w", cost).divergence(transform.weight("w", error))
    assert after == pytest.approx(cost.divergence(error))


def test_the_hessian_predicts_the_divergence_of_an_error():
    model, rng = random_model(tiny(layer(), layer(), tied_head=False)), np.random.default_rng(0)
    graph, tokens = lower(model), rng.integers(96, size=(32, 32))
    slices = slices_of(graph, model.spec)
    measured = take_survey(graph, slices, np.split(tokens, 2), rng, lambda n: None, False).hessians

    def log_p(model):
        logits = FloatRun(lower(model)).feed(tokens).astype(float)
        return logits - np.log(np.exp(logits).sum(axis=-1, keepdims=True))

    wanted = log_p(model)
    for part in slices:
        error = rng.normal(0, 0.004, part.shape).astype(np.float32)
        got = log_p(with_tensors(model, {part.tensor: model.tensor(part.tensor) + error}))
        kl = np.vecdot(np.exp(wanted), wanted - got).mean()
        # Attention averages values over tokens, and the Hessian takes each token alone.
        least = 0.2 if ".v." in part.name or ".out." in part.name else 0.5
        assert least < measured[part.name].divergence(error) / kl < 2, part.name


def outlier_model(**features):
    """Rare huge weights, which is what a rotation is for."""
    model, rng = random_model(tiny(layer(), **features)), np.random.default_rng(0)
    matrices = {name: w for name in model.tensors if (w := model.tensor(name)).ndim == 2}
    spikes = {name: np.where(rng.random(w.shape) < 0.03, 5, 0.5) for name, w in matrices.items()}
    return with_tensors(model, {name: w * spikes[name] for name, w in matrices.items()})


def test_the_residual_is_rotated_where_that_helps_and_is_allowed():
    rotated = quantise(outlier_model(tied_head=False), Options()).report
    kept = quantise(outlier_model(tied_head=False), Options(score_rows=1)).report
    assert "residual rotation" in rotated["applied"]
    assert "residual rotation" not in kept["applied"]
    assert rotated["kl"] < 0.8 * kept["kl"]
    tied = quantise(outlier_model(), Options())
    assert "head.weight" not in tied.graph.constants
    assert any("tied head" in skip["reason"] for skip in tied.report["skipped"])


def planted(model, where):
    """Some channels are 40 times as large, and what reads them as much smaller."""
    first, factors = "layers.0.", np.ones(model.spec.layers[0].mixer.head_dim, np.float32)
    factors[[1, 1 + len(factors) // 2]] = 40  # one rotary pair
    larger, smaller = {
        "keys": (["attn.k.weight"], ["attn.q.weight"]),
        "normed keys": (["attn.k_norm.weight"], ["attn.q_norm.weight"]),
        "values": (["attn.v.weight"], ["attn.out.weight"]),
        "activations": (["ffn_norm.weight"], ["ffn.gate.weight", "ffn.up.weight"]),
        "hidden": (["ffn.up.weight"], ["ffn.down.weight"]),
    }[where]
    changes = {}
    for name in larger + smaller:
        tensor = model.tensor(first + name)
        by_rows = name in larger or "keys" in where
        scales = np.resize(factors, tensor.shape[0 if by_rows else 1]) ** (
            1 if name in larger else -1
        )
        changes[first + name] = (tensor.T * scales).T if by_rows else tensor * scales
    return with_tensors(model, changes)


@pytest.mark.parametrize("where", ["keys", "normed keys", "values", "activations", "hidden"])
def test_planted_outliers_cost_nothing_even_at_quick(where, monkeypatch):
    norm = NormSpec() if where == "normed keys" else None
    model = random_model(tiny(layer(attention(qk_norm=norm)), tied_head=False))
    spiky, options = planted(model, where), Options(effort="quick", weights="int8")
    assert logit_change(model, spiky) < 1e-4
    chunks = fresh_chunks(lower(model), None, (2, 48))

    def kl(model):
        return evaluate(quantise(model, options).graph, lower(model), chunks).kl

    usual, balanced = kl(model), kl(spiky)
    monkeypatch.setattr("edgellm.quant.search.Search._settle", lambda *arguments: None)
    assert balanced < 1.3 * usual < kl(spiky) / 4
