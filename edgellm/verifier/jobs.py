"""Checks the library's own loops: generate, jobs in slices, tracing and the self-test."""

from collections.abc import Callable

from edgellm.codegen.golden import GOLDEN_POSITIONS
from edgellm.device import Device, calls
from edgellm.device.calls import NEVER, NO_SAMPLER, UNLIMITED, Outcome
from edgellm.graph.ops import Linear
from edgellm.simulator.sampling import Sampler
from edgellm.targets.protocol import Command, Status
from edgellm.verifier.draws import aim_at
from edgellm.verifier.result import Differs
from edgellm.verifier.run import Run

WARM = Sampler(temperature=1.3, top_k=50, top_p=0.98, seed=11, repetition_penalty=1.2)

_LONG_REPLY = 24
_MOST_SLICED_TOKENS = 11
_LARGEST_TILE_ROWS = 32
_MOST_STOPS = 16
_SELF_TEST_BUDGET = 50_000


def expect_generation(
    run: Run, sampler: Sampler | None, max_tokens: int, halts: Callable[[int], bool]
) -> tuple[Outcome, list[int]]:
    """Runs the simulator as model.h says of generate. Also gives the tokens that it fed."""
    simulator = run.simulator
    tokens: list[int] = []
    while len(tokens) < max_tokens:
        if (token := simulator.sample(sampler or Sampler())) in run.graph.stop_tokens:
            break
        tokens.append(token)
        halted = halts(token)
        if not run.fits(1):
            return Outcome(Status.FULL, simulator.position, tuple(tokens)), tokens[:-1]
        simulator.advance([token])
        if halted:
            break
    return Outcome(len(tokens), simulator.position, tuple(tokens)), tokens


def compare_generation(
    run: Run, device: Device, sampler: Sampler | None, max_tokens: int, halt_after: int = NEVER
) -> None:
    counter = iter(range(1, max_tokens + 1))
    expected, fed = expect_generation(
        run, sampler, max_tokens, lambda token: next(counter) == halt_after
    )
    if not halt_after:
        expected = Outcome(expected.result, expected.position)
    found = calls.generate(device, words_of(sampler), max_tokens, halt_after, fed)
    run.compare("generate", found, expected)
    run.compare_state("generate")


def words_of(sampler: Sampler | None) -> tuple[int, ...]:
    return sampler.fixed() if sampler else NO_SAMPLER


def check_generate(run: Run) -> None:
    if not (device := run.device_with(Command.GENERATE, "generate")):
        return
    run.restart(run.seeded_tokens(1))
    compare_generation(run, device, WARM, 3 if run.quick else _LONG_REPLY)
    if not run.quick:
        for sampler, max_tokens, halt_after in (None, 3, 0), (WARM, 5, 2), (None, 0, NEVER):
            compare_generation(run, device, sampler, max_tokens, halt_after)
    stops = run.graph.stop_tokens[: 1 if run.quick else _MOST_STOPS]
    neighbours = set() if run.quick else {stop + side for stop in stops for side in (-1, 1)}
    run.restart(run.seeded_tokens(1))
    for token in *stops, *sorted(neighbours - set(stops)):
        if sampler := aim_at(run.simulator, token):
            compare_generation(run, device, sampler, 1)
    run.covered.append("generate" + ", to each of its ends" * (not run.quick))


def check_slices(run: Run) -> None:
    if not (device := run.device_with(Command.SLICED, "jobs in slices, and set_parallel")):
        return
    several = min(run.chunk + 3, _MOST_SLICED_TOKENS)
    jobs = [
        (several, 3001, False),
        (1, 1, False),
        (several, UNLIMITED, True),
        (3, 200_003, True),
        (3, UNLIMITED, False),
    ]
    n_splits = 0
    for count, budget, splits in jobs[:1] if run.quick else jobs:
        if budget == jobs[0][1] or not run.fits(count):
            run.restart()
        tokens = run.seeded_tokens(min(count, run.room))
        run.simulator.advance(tokens)
        with run.unobserved(len(tokens), not splits and budget > 1):
            fed = calls.sliced(device, Command.FEED, tokens, budget, splits)
        run.compare_state("step")
        check_budget(run, device, fed.n_slices, budget, len(tokens))
        for sampler in None, aim_at(run.simulator, run.graph.n_tokens * 2 // 3):
            drawn = calls.sliced(device, Command.SAMPLE, words_of(sampler), budget, splits)
            expected = run.simulator.sample(sampler or Sampler())
            run.compare("step", drawn.token, expected, f"With a budget of {budget:,} it draws")
            n_splits += drawn.n_splits
        n_splits += fed.n_splits
    run.covered.append("feeding and sampling in slices" + ", and on a thread pool" * bool(n_splits))
    if not n_splits:
        reason = "" if run.quick else ": no step of this model was large enough to be split"
        run.not_covered.append(f"set_parallel{reason}")
    if not run.quick and run.fits(1):
        traces = (each.trace(run.seeded_tokens(1)[0]) for each in (device, run.simulator))
        for name, found, expected in zip(run.export.step_names, *traces, strict=True):
            run.compare("trace", found, expected, f"For {name} it gives")
        run.covered.append("the observer, and each step's trace")


def check_budget(run: Run, device: Device, n_slices: int, budget: int, n_rows: int) -> None:
    """A watchdog relies on it. One row's matrices alone must take this many slices."""
    matrices = [
        run.graph.constants[op.weight].shape for op in run.graph.body if isinstance(op, Linear)
    ]
    piece = _LARGEST_TILE_ROWS * n_rows * max(columns + 32 for _, columns in matrices)
    work = sum(rows * columns for rows, columns in matrices)
    least = work * (n_rows if run.graph.is_encoder else 1) // max(budget, piece)
    too_many = budget == UNLIMITED and n_slices > 1
    if device.info.backend == "cpu" and (n_slices < least or too_many):
        raise Differs(0, "step", f"With a budget of {budget:,}, a job took {n_slices:,} slices.")


def check_self_test(run: Run) -> None:
    if not (device := run.device_with(Command.SELF_TEST, "self_test")):
        return
    if run.quick or (run.graph.causal and run.positions < min(run.room, GOLDEN_POSITIONS)):
        run.not_covered.append("self_test")
        return
    run.restart()
    with run.progress.task("Running the self-test"):
        status, _ = calls.self_test(device, _SELF_TEST_BUDGET)
    run.compare("self_test", status, Status.OK.value, "It returns")
    run.covered.append("self_test")
