"""Lowers the part of a layer that brings the token in again."""

from dataclasses import dataclass

from edgellm.graph import ops
from edgellm.graph.ops import View
from edgellm.lower.builder import Builder
from edgellm.spec import SideSpec


@dataclass
class SideLowering:
    builder: Builder
    embedded: View
    _rounded: View | None = None  # once, for all layers

    def lower(self, spec: SideSpec, x: View) -> View:
        """From the residual stream to the residual stream."""
        build = self.builder
        self._rounded = self._rounded or build.quantize("side.embedded", self.embedded)
        projected = build.project("side", self._rounded, ["project"], x.width**-0.5)["project"]
        projected = build.norm("side.norm", projected, spec.norm, scale=0.5**0.5)
        table, scale = build.matrix("side.embed"), (spec.width / 2) ** 0.5
        own = build.emit(ops.Embed, "side.embed", spec.width, weight=table, scale=scale)
        side = build.emit(ops.Add, "side.sum", spec.width, a=projected, b=own)
        h = build.gate("side.activation", build.linear("side", "gate", x), spec.activation, side)
        h = build.norm("side.post_norm", build.linear("side", "out", h), spec.norm)
        return build.emit(ops.Add, "side_residual", x.width, a=x, b=h)
