"""Measure what a token costs on a device, by the device's own counter."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.bundle import Export
from edgellm.bundle.stored_ops import stored_name
from edgellm.device.client import Device
from edgellm.device.launch import timing_emulator
from edgellm.errors import InputError, MismatchError, ToolError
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
class Cycles:
    """By the cycle model, for each token."""

    clock_hz: int
    decode: float
    prefill: float
    steps: tuple[StepCost, ...] = ()


@dataclass(frozen=True)
class Benchmark:
    info: Info
    tokens: tuple[int, ...]
    decode_ticks: int
    prefill_ticks: int
    stack_bytes: int | None
    steps: tuple[StepCost, ...] = ()
    cycles: Cycles | None = None
    planned_tokens_per_s: float | None = None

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
        return _grouped(self.steps, key, scale)

    def cycles_by(self, key: Callable[[StepCost], Any]) -> dict[Any, int]:
        """The same in estimated cycles; empty without the cycle model."""
        return _grouped(self.cycles.steps if self.cycles else (), key, 1)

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
            if self.cycles:
                cycles = getattr(self.cycles, phase)
                result[f"estimated_{phase}_cycles_per_token"] = round(cycles)
                result[f"estimated_{phase}_tokens_per_s"] = float(
                    f"{self.cycles.clock_hz / cycles:.4g}"
                )
        if self.planned_tokens_per_s:
            result["planned_tokens_per_s"] = self.planned_tokens_per_s
        if self.steps:
            result["profile"] = {"unit": self.unit, **_profile_json(self.cost_by)}
        if self.cycles and self.cycles.steps:
            result["estimated_profile"] = {"unit": "cycles", **_profile_json(self.cycles_by)}
        return result


def _grouped(
    steps: tuple[StepCost, ...], key: Callable[[StepCost], Any], scale: float
) -> dict[Any, int]:
    totals: dict[Any, float] = {}
    for step in steps:
        totals[key(step)] = totals.get(key(step), 0.0) + step.ticks_per_token * scale
    return {group: round(total) for group, total in totals.items()}


def _profile_json(by: Callable[[Callable[[StepCost], Any]], dict[Any, int]]) -> dict[str, Any]:
    layers = by(lambda step: step.layer)
    return {
        "ops": by(lambda step: step.op),
        "layers": [layers[layer] for layer in sorted(layers.keys() - {None})],
        "steps": by(lambda step: step.name),
    }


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
        decode_cycles = _command_cycles(device)

        device.quiet_s = (time.monotonic() - started) * _PATIENCE
        _restart(device)
        with progress.task("Prefilling"):
            device.feed(tokens)
            if device.sample() != last:
                raise MismatchError(
                    "Prefill and decoding gave different tokens. Run `edgellm verify` to see why."
                )
        prefill_ticks, prefill_cycles = device.ticks, _command_cycles(device)
    finally:
        device.quiet_s = None
    if not (decode_ticks and prefill_ticks and device.info.ticks_per_s):
        raise InputError(
            f"The counter of {device.info.board} stands still, so nothing can be measured. "
            "Use a real board, or one of the sim boards."
        )
    steps, step_cycles = _profile(export, device, tokens, progress) if profile else ((), ())
    cycles = None
    if device.meter:
        waiting = _unseen_waiting(export)
        cycles = Cycles(
            export.board.clock_hz,
            decode_cycles / count + waiting,
            prefill_cycles / count + waiting / min(device.info.chunk, count),
            step_cycles,
        )
    stack_bytes = device.health().stack_bytes
    planned = export.plan.estimated_tokens_per_s if device.info.board == export.board.name else None
    return Benchmark(
        device.info, tuple(tokens), decode_ticks, prefill_ticks, stack_bytes, steps, cycles, planned
    )


def _unseen_waiting(export: Export) -> int:
    """QEMU's trace has no data addresses, so its memories' waits are the plan's."""
    if timing_emulator(export.board) != "qemu":
        return 0
    return sum(export.plan.estimated_cycles.get(each.name, 0) for each in export.board.regions)


def _marks(device: Device, readings: int) -> NDArray[np.int64]:
    """The cycle model's times, with a row for each command that reads the counter so often."""
    marks = np.array(device.meter() if device.meter else [], np.int64)
    if len(marks) % readings:
        raise ToolError(
            "The firmware does not read its counter as the cycle model expects. Export it again."
        )
    return marks.reshape(-1, readings)


def _command_cycles(device: Device) -> int:
    """The server reads its counter to plan a keep-alive, and then before and after a command."""
    marks = _marks(device, 3)
    return int((marks[:, 2] - marks[:, 1]).sum())


def _restart(device: Device) -> None:
    device.reset()
    device.ticks = 0
    _marks(device, 1)


def _profile(
    export: Export, device: Device, tokens: list[int], progress: Progress
) -> tuple[tuple[StepCost, ...], tuple[StepCost, ...]]:
    """In the device's ticks, and in the cycle model's cycles if it has a meter."""
    _restart(device)
    totals = np.zeros(len(export.step_names), np.int64)
    with progress.task("Profiling", len(tokens)) as advance:
        for token in tokens:
            totals += device.profile(token)[1]
            advance()
    # Within the command: at the start, then after each step, for a keep-alive, and before the next.
    marks = _marks(device, 4 + 3 * len(totals))[:, 2:-2]
    cycles = (marks[:, 1::3] - marks[:, 0::3]).sum(axis=0)

    def costs(sums: NDArray[np.int64]) -> tuple[StepCost, ...]:
        steps = zip(export.step_names, export.graph.ops, sums.tolist(), strict=True)
        return tuple(_describe(name, op, total / len(tokens)) for name, op, total in steps)

    return costs(totals), costs(cycles) if device.meter else ()


def _describe(name: str, op: Op, ticks_per_token: float) -> StepCost:
    if in_layer := re.fullmatch(r"layers\.(\d+)\.(.+)", name):
        return StepCost(name, stored_name(op), int(in_layer[1]), in_layer[2], ticks_per_token)
    return StepCost(name, stored_name(op), None, name, ticks_per_token)
