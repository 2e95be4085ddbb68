"""Measure what a token costs on a device, by the device's own counter."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgellm.bundle import Export
from edgellm.bundle.stored_ops import stored_name
from edgellm.device.client import Device
from edgellm.errors import InputError, MismatchError
from edgellm.graph.ops import Op
from edgellm.progress import SILENT, Progress
from edgellm.session.opener import check_identity
from edgellm.targets.protocol import Info, TickUnit
from edgellm.verifier.checks import count_positions

DEFAULT_POSITIONS = 128

_FIRST_TOKEN = 1  # the start token of most Llama vocabularies; any id costs about the same
_PATIENCE = 10  # times what the same work took before


@dataclass(frozen=True)
class StepCost:
    name: str
    op: str  # its kind, such as "Linear"
    layer: int | None
    role: str  # its name within the layer
    ticks_per_token: float


@dataclass(frozen=True)
class Benchmark:
    info: Info
    tokens: tuple[int, ...]
    decode_ticks: int
    prefill_ticks: int
    stack_bytes: int | None
    steps: tuple[StepCost, ...] = ()

    @property
    def emulated(self) -> bool:
        return self.info.tick_unit == TickUnit.INSTRUCTIONS

    @property
    def unit(self) -> str:
        """What the profile counts."""
        return ("cycles", "instructions", "nanoseconds")[self.info.tick_unit]

    def cost_by(self, key: Callable[[StepCost], Any]) -> dict[Any, int]:
        """`unit`s per token for each group of steps, in the model's order."""
        scale = 1e9 / self.info.ticks_per_s if self.info.tick_unit == TickUnit.TIME else 1
        totals: dict[Any, float] = {}
        for step in self.steps:
            totals[key(step)] = totals.get(key(step), 0.0) + step.ticks_per_token * scale
        return {group: round(total) for group, total in totals.items()}

    def summary(self) -> dict[str, Any]:
        count = len(self.tokens)
        result: dict[str, Any] = {
            "measured_on": "emulator" if self.emulated else "hardware",
            "board": self.info.board,
            "positions": count,
            "prefill_chunk": self.info.chunk,
            "stack_bytes": self.stack_bytes,
        }
        for phase, ticks in (("decode", self.decode_ticks), ("prefill", self.prefill_ticks)):
            if self.info.tick_unit != TickUnit.TIME:
                result[f"{phase}_{self.unit}_per_token"] = round(ticks / count)
            if not self.emulated:
                result[f"{phase}_tokens_per_s"] = round(count * self.info.ticks_per_s / ticks, 2)
        if self.steps:
            layers = self.cost_by(lambda step: step.layer)
            result["profile"] = {
                "unit": self.unit,
                "ops": self.cost_by(lambda step: step.op),
                "layers": [layers[layer] for layer in sorted(layers.keys() - {None})],
                "steps": self.cost_by(lambda step: step.name),
            }
        return result


def bench(
    export: Export,
    device: Device,
    positions: int | None = None,
    profile: bool = False,
    progress: Progress = SILENT,
) -> Benchmark:
    """Decodes greedy tokens from an empty cache, then prefills the same tokens in one call.

    Decoding a token is a feed and a sample. Prefill ends with one sample. The link is not counted.
    """
    count = count_positions(export, positions, DEFAULT_POSITIONS)
    if not export.graph.causal:
        raise InputError("This model is not causal, so it cannot decode. Use `edgellm score`.")
    check_identity(export, device)
    tokens = [min(_FIRST_TOKEN, export.graph.n_tokens - 1)]
    try:
        # Unmeasured: it pages the weights in, and shows how long silent work may take.
        started = time.monotonic()
        _restart(device)
        device.feed(tokens)
        device.sample()
        device.quiet_s = (time.monotonic() - started) * _PATIENCE

        _restart(device)
        with progress.task("Decoding", count) as advance:
            started = time.monotonic()
            for _ in range(count):
                device.feed(tokens[-1:])
                tokens.append(device.sample())
                advance()
        decode_ticks, last = device.ticks, tokens.pop()

        device.quiet_s = (time.monotonic() - started) * _PATIENCE
        _restart(device)
        with progress.task("Prefilling"):
            device.feed(tokens)
            if device.sample() != last:
                raise MismatchError(
                    "Prefill and decoding gave different tokens. Run `edgellm verify` to see why."
                )
        prefill_ticks = device.ticks
    finally:
        device.quiet_s = None
    if not (decode_ticks and prefill_ticks and device.info.ticks_per_s):
        raise InputError(
            f"The counter of {device.info.board} stands still, so nothing can be measured. "
            "Use a real board, or one of the sim boards."
        )
    steps = _profile(export, device, tokens, progress) if profile else ()
    stack_bytes = device.health().stack_bytes
    return Benchmark(device.info, tuple(tokens), decode_ticks, prefill_ticks, stack_bytes, steps)


def _restart(device: Device) -> None:
    device.reset()
    device.ticks = 0


def _profile(
    export: Export, device: Device, tokens: list[int], progress: Progress
) -> tuple[StepCost, ...]:
    device.reset()
    totals = np.zeros(len(export.step_names), np.int64)
    with progress.task("Profiling", len(tokens)) as advance:
        for token in tokens:
            totals += device.profile(token)[1]
            advance()
    return tuple(
        _describe(name, op, total / len(tokens))
        for name, op, total in zip(
            export.step_names, export.graph.ops, totals.tolist(), strict=True
        )
    )


def _describe(name: str, op: Op, ticks_per_token: float) -> StepCost:
    if in_layer := re.fullmatch(r"layers\.(\d+)\.(.+)", name):
        return StepCost(name, stored_name(op), int(in_layer[1]), in_layer[2], ticks_per_token)
    return StepCost(name, stored_name(op), None, name, ticks_per_token)
