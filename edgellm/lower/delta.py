"""Lowers a mixer that follows the gated delta rule."""

from dataclasses import replace

import numpy as np

from edgellm.graph import ops
from edgellm.graph.constants import Constant
from edgellm.graph.ops import View
from edgellm.lower.builder import Builder
from edgellm.spec import DeltaSpec

_LENGTH_EPS = 1e-6  # added to the squared length of a query or key
_MOST_LOG_RATE = 20  # any faster rate forgets all within one token too


def lower_delta(build: Builder, spec: DeltaSpec, x: View) -> View:
    """From the normed input to the input of the output projection."""
    x = build.quantize("delta", x)
    parts = build.project("delta", x, ["qkv", "gate"]) | build.project("delta", x, ["beta", "step"])
    mixed = build.convolve("delta.filter", parts["qkv"], spec.taps)
    mixed = build.gate("delta.activation", mixed, spec.activation)
    k_width, v_width = spec.n_key_heads * spec.key_dim, spec.n_heads * spec.value_dim
    units = _to_unit_length(build, mixed.part(0, 2 * k_width), spec.key_dim)
    rate = build.tensor("delta.log_rate", "row", lambda w: np.exp(np.minimum(w, _MOST_LOG_RATE)))
    build.table("log1p")
    out = build.emit(
        ops.Delta,
        "delta.rule",
        v_width,
        q=units.part(0, k_width),
        k=units.part(k_width, k_width),
        v=mixed.part(2 * k_width, v_width),
        beta=build.gate("delta.beta_sigmoid", parts["beta"], "sigmoid"),
        step=parts["step"],
        rate=View(rate, spec.n_heads),
        n_key_heads=spec.n_key_heads,
    )
    # A norm undoes the query's factor of 1 / sqrt(key_dim), except beside its epsilon.
    norm = replace(spec.norm, eps=spec.norm.eps * spec.key_dim)
    out = build.norm("delta.norm", out, norm, spec.n_heads)
    return build.gate("delta.gated", parts["gate"], "silu", out)


def _to_unit_length(build: Builder, x: View, size: int) -> View:
    weight = build.constant(
        f"unit.{size}", Constant("vector", (size,)), lambda: np.full(size, size**-0.5, np.float32)
    )
    build.table("rsqrt")
    heads = {"n_heads": x.width // size, "eps": _LENGTH_EPS / size}
    return build.emit(ops.Norm, "delta.qk_norm", x.width, x=x, weight=weight, **heads)
