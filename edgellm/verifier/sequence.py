"""Checks every logit of one long sequence: token by token, then as prefill."""

import itertools
from dataclasses import dataclass

from edgellm.bundle import Export
from edgellm.codegen.library import cursor_rewind
from edgellm.device import Device
from edgellm.graph.numerics import KEY_BLOCK, checksum
from edgellm.planner.shapes import Shapes
from edgellm.progress import SILENT, Progress
from edgellm.simulator import Simulator
from edgellm.simulator.sampling import Sampler
from edgellm.targets.kernels.kernel_set import PORTABLE
from edgellm.verifier.result import Differs
from edgellm.verifier.run import Run, seeded_tokens

SAMPLERS = (
    Sampler(temperature=0.8, top_k=40, top_p=0.9, seed=1),
    Sampler(),
    Sampler(temperature=1.0, seed=2),
    Sampler(temperature=1.5, top_p=0.7, seed=0xFFFFFFFF, repetition_penalty=1.3),
)
_SIMULATED_ROWS = 32
_SAMPLING_INTERVAL = 32
_LOGITS_PER_READ = 150  # more than a microcontroller computes at once
_MOST_CONTEXTS = 6  # that an endless export is fed to reach the rewind of its cursor


@dataclass(frozen=True)
class Reference:
    """Seeded tokens, and what the simulator makes of them."""

    tokens: list[int]
    checksums: list[int]  # of the logits after each token
    samples: dict[int, tuple[Sampler, int]]  # by position
    simulator: Simulator  # after them all


def simulate(export: Export, positions: int, progress: Progress = SILENT) -> Reference:
    simulator, n_tokens = export.simulator(), export.graph.n_tokens
    tokens = seeded_tokens(export, positions)
    checksums: list[int] = []
    samples = {}
    samplers = itertools.cycle(SAMPLERS)
    with progress.task("Simulating", positions) as advance:
        for first in range(0, positions, _SIMULATED_ROWS):
            rows = simulator.feed(tokens[first : first + _SIMULATED_ROWS])
            for position, row in enumerate(rows, first):
                checksums.append(checksum(row))
                if position < len(SAMPLERS) or position % _SAMPLING_INTERVAL == 0:
                    sampler = next(samplers)
                    fed = [*export.graph.prefix, *tokens[: position + 1]]
                    token = sampler.pick(row, n_tokens, len(fed), simulator.exp2, fed)
                    samples[position] = sampler, token
            advance(len(rows))
    return Reference(tokens, checksums, samples, simulator)


def check_decode(run: Run, reference: Reference) -> None:
    session = run.session
    run.restart()
    with run.progress.task("Comparing every logit", run.positions) as advance:
        for position, token in enumerate(reference.tokens):
            with run.timed(1), run.unobserved(1, position % 2 == 1):
                session.feed([token])
                found = session.checksum()
            if found != reference.checksums[position]:
                raise _locate(run, reference.tokens[: position + 1])
            run.agreed += 1
            if position in reference.samples:
                sampler, expected = reference.samples[position]
                if session.sample(sampler) != expected:
                    raise Differs(position, "sample")
            advance()
    run.simulator = reference.simulator.copy()
    _check_reads(run, reference.tokens)
    if run.graph.endless:
        run.covered.append(f"every logit at {run.positions:,} positions")
    elif run.positions == run.room:
        run.covered.append(f"every logit at all {run.room:,} positions of the context")
    else:
        run.covered.append(f"every logit at the first {run.positions:,} positions")
    if run.positions < run.room:
        run.not_covered.append(f"the other {run.room - run.positions:,} positions of the context")


def _check_reads(run: Run, fed: list[int]) -> None:
    logits, size = run.simulator.logits(), run.graph.vocab_size
    tokens = [*fed[:8], int(logits.argmax()), int(logits.argmin()), size - 1, 0]
    run.compare(
        "logprobs", *(each.logprobs(tokens).tolist() for each in (run.session, run.simulator))
    )
    if isinstance(device := run.session, Device):
        for first in sorted({0, size // 3 | 1, max(size - _LOGITS_PER_READ, 0)} - {size}):
            part = range(first, min(first + _LOGITS_PER_READ, size))
            run.compare("logits", device.logits_of(part).tolist(), logits[part].tolist())


def _locate(run: Run, tokens: list[int]) -> Differs:
    """Traces from the start, since an op can differ some time before a logit does."""
    if not isinstance(device := run.session, Device):
        return Differs(len(tokens) - 1, "checksum")
    run.restart()
    with run.progress.task("Finding the first op that differs", len(tokens)) as advance:
        for position, token in enumerate(tokens):
            steps = zip(device.trace(token), run.simulator.trace(token), strict=True)
            for name, (found, expected) in zip(run.export.step_names, steps, strict=True):
                if found != expected:
                    return Differs(position, name)
            advance()
    return Differs(
        len(tokens) - 1,
        "checksum",
        advice="Every step agreed on a second run, so suspect the hardware: its clock, its flash "
        "wait states, its power, or other code that writes to the model's RAM.",
    )


def check_prefill(run: Run, reference: Reference) -> None:
    """A part of a chunk, one token more than a chunk, then longer and longer calls.

    It leaves the session at the end of the sequence.
    """
    session, chunk, done = run.session, run.chunk, 0
    run.restart()
    sizes = itertools.chain([max(chunk - 1, 2)], (chunk * 2**n + n + 1 for n in itertools.count()))
    with run.progress.task("Comparing prefill", run.positions) as advance:
        while tokens := reference.tokens[done : done + next(sizes)]:
            with run.unobserved(len(tokens), done > 0 and len(tokens) <= 4 * chunk):
                session.feed(tokens)
            done += len(tokens)
            if session.checksum() != reference.checksums[done - 1]:
                raise Differs(done - 1, "prefill")
            advance(len(tokens))
    run.simulator = reference.simulator.copy()
    run.covered.append("the same tokens as prefill")
    if run.graph.endless:
        _check_wrap(run)


def _check_wrap(run: Run) -> None:
    """Every ring wraps, and then the cursor that they share is wound back."""
    plan, fed = run.export.plan, run.simulator.position
    goal = cursor_rewind(Shapes(run.graph, PORTABLE, run.chunk, plan.context))[1] + run.chunk
    most = _MOST_CONTEXTS * (plan.context + KEY_BLOCK + run.chunk)
    if run.quick or run.positions < 2 * run.room:
        run.not_covered.append("an endless run, once its rings have all wrapped")
        return
    tokens = run.seeded_tokens(max(min(goal, most) - fed, 0) + KEY_BLOCK)[::-1]
    with run.progress.task("Comparing past the wrap", len(tokens)) as advance:
        for first in range(0, len(tokens), run.chunk):
            run.session.feed(part := tokens[first : first + run.chunk])
            run.simulator.advance(part)
            run.compare_state("prefill")
            advance(len(part))
    run.covered.append(
        f"an endless run of {run.simulator.position:,} tokens, past every ring's wrap"
    )
    if goal > most:
        run.not_covered.append(f"the cursor's rewind, which takes {goal:,} tokens to reach")
