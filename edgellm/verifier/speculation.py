"""Checks that drafts change no result, whether all, some or none of them are right."""

from edgellm.device import Device
from edgellm.simulator.sampling import Sampler
from edgellm.targets.protocol import Command
from edgellm.verifier.run import Run

_WARM = Sampler(temperature=3, seed=5, repetition_penalty=2)
# For each pass: the tokens that it feeds, its drafts, and how many of those are right.
_PASSES = ((1, 3, 1), (1, 15, 15), (1, 15, 0), (2, 2, 1), (3, 7, 4), (1, 1, 1), (1, 5, 2))
_PERIOD = 5


def check_speculation(run: Run) -> None:
    if not (device := run.device_with(Command.FEED_AHEAD, "speculation")):
        return
    n_tokens = run.graph.n_tokens
    tokens = run.seeded_tokens(min(run.positions, 5 if run.quick else 64))
    run.restart()
    at = n_guessed = 0
    for count, n_drafts, n_right in _PASSES * 2:
        if at + count > len(tokens):
            break
        drafts = [*tokens[at + count :], *[0] * n_drafts][:n_drafts]
        drafts[n_right:] = [(token + 1) % n_tokens for token in drafts[n_right:]]
        waiting = _feed(run, device, tokens[at : at + count], drafts)
        right = tokens[at + count :][: min(n_right, waiting)]
        passes, restarts = device.passes, device.restarts
        for part in filter(None, (right[:1], right[1:])):
            _feed(run, device, part, [])
        if (more := device.passes - passes) and device.restarts == restarts:
            run.compare("feed_drafts", more, 0, "For tokens that it has guessed, its passes are")
        at, n_guessed = at + count + len(right), n_guessed + len(right)
    if run.fits(1):  # a plain feed undoes the drafts too
        for feed in device.feed, run.simulator.advance:
            feed(tokens[:1])
        run.compare_state("feed_drafts")
    if not run.quick:
        run.restart()
        for token in (tokens[:_PERIOD] * 3 + tokens[2 : 2 * _PERIOD])[: len(tokens)]:
            device.request(Command.FEED_AHEAD, [device.position, 2**32 - 1, token])
            device.expect([token])
            run.simulator.advance([token])
            run.compare_state("feed_ahead")
    if n_guessed:
        run.covered.append(f"passes with drafts, of which {n_guessed} were right")
    else:
        run.not_covered.append("speculation: no pass had room for a draft")


def _feed(run: Run, device: Device, tokens: list[int], drafts: list[int]) -> int:
    """Returns how many drafts are waiting."""
    words = [device.position, len(drafts), *tokens, *drafts]
    waiting = int(device.request(Command.FEED_AHEAD, words, 1)[0])
    device.expect(tokens)
    run.simulator.advance(tokens)
    run.compare_state("feed_drafts")
    run.compare("feed_drafts", device.sample(_WARM), run.simulator.sample(_WARM), "It draws")
    return waiting
