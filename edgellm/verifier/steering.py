"""Checks rewinding, snapshots, and every path of the steered sampler."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgellm.device import Device, calls
from edgellm.errors import LinkError
from edgellm.simulator.sampling import MAX_TOP_K, ONE, RECENT_TOKENS, Sampler
from edgellm.targets.protocol import Command, Status
from edgellm.verifier.draws import aimed_at_edges
from edgellm.verifier.refusals import expect_status
from edgellm.verifier.result import Differs
from edgellm.verifier.run import Run

_REPEATS = Sampler(temperature=30, repetition_penalty=16)  # any recent token moves the edges
_N_BEST = 5
_MAX_RESTARTS = 8


def _again_after_a_restart(check: Callable[[Run], None]) -> Callable[[Run], None]:
    """A device that restarts loses its snapshots and settings, which is no fault of the build."""

    def repeated(run: Run) -> None:
        if not isinstance(device := run.session, Device):
            return check(run)
        for _ in range(_MAX_RESTARTS + 1):
            before = device.restarts
            try:
                return check(run)
            except Differs:
                if device.restarts == before:
                    raise
            finally:
                device.forget_steering()
        raise LinkError("The device keeps restarting. Check its power supply, and any watchdog.")

    return repeated


@_again_after_a_restart
def check_rewind(run: Run) -> None:
    """Other tokens overwrite what they can, before each way back."""
    if not (device := run.device_with(Command.REWIND, "rewind, save and restore")):
        return
    rewinds, n_slots, _ = device.limits
    tokens = run.seeded_tokens(min(run.positions, run.room, 4 if run.quick else RECENT_TOKENS + 9))
    kept = tokens[: max(len(tokens) // 2, len(tokens) - 5, 1)]
    others = [token // 2 for token in run.seeded_tokens(min(run.room, run.positions))[len(kept) :]]

    def request(status: Status, command: Command, word: int) -> None:
        expect_status(run, device, status, command, [device.position, word])

    run.restart(kept)
    here = device.position
    for slot in {0, n_slots - 1} if n_slots else ():
        request(Status.OK, Command.SAVE, slot)
        if run.graph.endless:  # its snapshot needs nothing of the arenas
            calls.scramble(device, slot)
        device.feed(others)
        request(Status.OK, Command.RESTORE, slot)
        device.expect(kept, after_reset=True)
        _compare(run, "restore", _REPEATS)
    request(Status.ARGUMENT, Command.SAVE, n_slots)
    if rewinds:
        device.feed(others)
        request(Status.ARGUMENT, Command.REWIND, device.position + 1)
        device.rewind(here)
        if others:
            expect_status(run, device, Status.EMPTY, Command.CHECKSUM, [here])
    else:
        request(Status.UNSUPPORTED, Command.REWIND, here)
    device.feed(tokens[len(kept) :])
    if len(tokens) > len(kept):
        run.simulator.advance(tokens[len(kept) :])
    run.compare_state("rewind")
    _compare(run, "rewind", _REPEATS)
    if n_slots and not run.graph.endless:  # the full caches now hold other tokens
        calls.scramble(device, 1)
        request(Status.SNAPSHOT, Command.RESTORE, 0)
        device.feed([(kept[0] + 1) % run.graph.n_tokens, *kept[1:]])
        request(Status.SNAPSHOT, Command.RESTORE, 0)
    run.covered.append("rewind, save and restore" if rewinds else "save and restore")


@_again_after_a_restart
def check_steered_draws(run: Run) -> None:
    if not (device := run.device_with(Command.DRAW, "sample_steered")):
        return
    run.restart(run.seeded_tokens(1))
    n_tokens, start = run.graph.n_tokens, run.simulator.position
    best = run.simulator.sample(Sampler())
    if run.fits(4):
        for each in (device.feed, run.simulator.advance):
            each([n_tokens - 1, best, n_tokens // 2, best])
    biases = {best: -1.5, 0: 3.25, n_tokens - 1: 7}
    ids = np.arange(run.graph.vocab_size)
    every = Sampler(
        *(6.0, 0, 0.97, 0, 1.3), 0.001, 0.75, -0.5, logit_bias=biases, penalise_from=start + 1
    )
    cases: list[tuple[Sampler, NDArray[np.bool_] | None]] = [
        (every, ids % 7 != 3),
        (Sampler(temperature=1, min_p=0.05), None),
        (Sampler(temperature=1000, min_p=_share_past_the_best(run)), None),
        (Sampler(temperature=3, top_k=20, top_p=0.9, min_p=0.3), ids % 2 == 0),
        (Sampler(temperature=4, presence_penalty=-2), None),
        (Sampler(temperature=4, frequency_penalty=2), None),
        (Sampler(temperature=2), (ids % 97 == 1) | (ids == n_tokens - 1)),
        (Sampler(logit_bias={best: -100}, min_p=1), ids != 0),
        (Sampler(temperature=1), None),
    ]
    count = sum(
        _compare(run, "sample_steered", *case) for case in cases[: 1 if run.quick else None]
    )
    for wrong in ([ONE + 1, 0, 0], [0, 2 * ONE + 1, 0], [0, 0, 2**32 - 2 * ONE - 1]):
        device.request(Command.STEER, [0, 0, 0, 0, 0, *wrong, 0, 0])
        expect_status(run, device, Status.ARGUMENT, Command.DRAW, [device.position, 0, 0])
    run.covered.append(f"{count} draws with min-p, penalties, biases, masks and log-probabilities")


def _compare(run: Run, op: str, sampler: Sampler, allowed: NDArray[np.bool_] | None = None) -> int:
    device, simulator = run.session, run.simulator
    assert isinstance(device, Device)
    if op == "restore":
        run.compare_state(op)
    _, running = simulator.shares(sampler, allowed)
    samplers = aimed_at_edges(sampler, running, simulator.position, run.quick)
    for number, aimed in enumerate(samplers):
        n_best = (None, min(_N_BEST, run.graph.n_tokens), 0)[number % 3]
        found = device.draw(aimed, (), allowed, n_best)
        expected = simulator.draw(aimed, allowed, n_best)
        run.compare(op, found, expected, f"With {replace(aimed, logit_bias={})} it draws")
    return len(samplers)


def _share_past_the_best(run: Run) -> float:
    """At a temperature of 1,000, a min-p that keeps more than the sampler's candidates."""
    logits = np.sort(run.simulator.logits()[: run.graph.n_tokens])[::-1] / ONE
    rank = min((len(logits) + MAX_TOP_K) // 2, len(logits) - 1)
    return float(np.exp((logits[rank] - logits[0]) / 1000))
