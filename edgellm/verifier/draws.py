"""Checks every path of the sampler, with seeds that are aimed from the simulator's logits.

Two draws on either side of the edge between two tokens pin the weight before it to 32 bits.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgellm.graph.numerics import Ints
from edgellm.simulator import Simulator
from edgellm.simulator.sampling import MAX_TOP_K, Sampler, seed_for
from edgellm.verifier.run import Run

FLAT = Sampler(temperature=1000)  # every token can be drawn

_SAMPLERS = (
    Sampler(temperature=1.0),
    Sampler(temperature=20, top_p=0.9, repetition_penalty=1.5),  # a nucleus past the best tokens
    Sampler(temperature=0.7, top_k=40, top_p=0.95),
    Sampler(temperature=0.1),  # most tokens are too deep to count
    Sampler(temperature=2, top_k=MAX_TOP_K, repetition_penalty=16),
    Sampler(temperature=3, top_k=1),
    Sampler(temperature=2, top_p=0.3),
    Sampler(temperature=4, top_p=0.99),
    Sampler(temperature=1000, repetition_penalty=1.1),
    Sampler(repetition_penalty=16),
)
_QUICK_SAMPLERS = 3
_WORD = 2**32


def aim(sampler: Sampler, running: Ints, rank: int, position: int) -> Sampler | None:
    """The sampler with the first seed that draws the token of that rank, if any does."""
    random = _edge(running, rank)
    if random >= _edge(running, rank + 1):
        return None
    return replace(sampler, seed=seed_for(random, position))


def aim_at(simulator: Simulator, token: int) -> Sampler | None:
    """A sampler whose next draw is the token."""
    order, running = FLAT.shares(simulator.logits(), simulator.graph.n_tokens, simulator.exp2)
    ranks = np.flatnonzero(order == token)
    return aim(FLAT, running, int(ranks[0]), simulator.position) if ranks.size else None


def check_sampling(run: Run) -> None:
    """From the state that the session is in, and from one whose recent tokens are few."""
    samplers = _SAMPLERS[:_QUICK_SAMPLERS] if run.quick else _SAMPLERS
    with run.progress.task("Comparing draws", len(samplers) + 1) as advance:
        ranks: list[int] = []
        for sampler in samplers:
            ranks += _compare_draws(run, sampler)
            advance()
        if not run.quick:
            run.restart(run.seeded_tokens(1))
            best = run.simulator.sample(Sampler())
            if run.fits(2):  # a likely token is recent, and twice
                run.session.feed([best, best])
                run.simulator.advance([best, best])
            for sampler in _SAMPLERS[-2:]:
                ranks += _compare_draws(run, sampler)
        advance()
    far = sum(rank >= MAX_TOP_K for rank in ranks)
    beyond = f", {far} of them past the best {MAX_TOP_K} tokens" if far else ""
    run.covered.append(f"{len(ranks)} draws with top-k, top-p and a penalty{beyond}")
    if run.quick:
        run.not_covered.append("the sampler's extreme settings")


def _compare_draws(run: Run, sampler: Sampler) -> Iterator[int]:
    simulator = run.simulator
    order, running = sampler.shares(
        simulator.logits(), run.graph.n_tokens, simulator.exp2, simulator.recent
    )
    for aimed in aimed_at_edges(sampler, running, simulator.position, run.quick):
        expected = simulator.sample(aimed)
        run.compare("sample", run.session.sample(aimed), expected, f"With {aimed} it draws")
        yield int(np.flatnonzero(order == expected)[0])


def aimed_at_edges(sampler: Sampler, running: Ints, position: int, quick: bool) -> list[Sampler]:
    """With seeds that draw on either side of a few edges, and at the very end."""
    count = len(running)
    ranks = (1, count // 2) if quick else (1, MAX_TOP_K, count // 2, count - 1)
    edges = [_edge(running, rank) for rank in ranks if rank < count]
    randoms = {_WORD - 1} | {random for edge in edges for random in (edge - 1, edge)}
    words = sorted(random for random in randoms if 0 <= random < _WORD)
    return [replace(sampler, seed=seed_for(random, position)) for random in words]


def _edge(running: Ints, rank: int) -> int:
    """The least random word whose draw passes all the tokens before that rank."""
    return -(-int(running[rank - 1]) * _WORD // int(running[-1])) if rank else 0
