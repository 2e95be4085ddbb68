"""Checks packed scoring: every row that the export has room for, under both masks."""

import numpy as np

from edgellm.device import Device, calls
from edgellm.graph.numerics import Block
from edgellm.simulator import sampling
from edgellm.simulator.interpreter import Mask
from edgellm.targets.protocol import Command, Status
from edgellm.verifier.jobs import check_budget
from edgellm.verifier.refusals import expect_status
from edgellm.verifier.result import Differs
from edgellm.verifier.run import Run

_MASKS: tuple[Mask, ...] = ("causal", "set")
_QUICK_ROWS = 12
_BUDGET = 7001


def check_scores(run: Run) -> None:
    most = run.export.plan.score_rows
    limit = most if run.positions >= run.room else max(run.positions, _QUICK_ROWS)
    tokens = run.seeded_tokens(min(most, _QUICK_ROWS if run.quick else limit))
    masks = _MASKS if run.graph.causal else _MASKS[1:]
    parts = [part.tolist() for part in np.array_split(tokens, min(len(tokens), 3))]
    run.restart(run.seeded_tokens(1) if run.graph.causal else ())
    with run.progress.task("Comparing scored rows", len(masks)) as advance:
        for mask in masks:
            run.session.score(parts, mask)
            _compare_rows(run, parts, mask, "score")
            advance()
    run.agreed = run.agreed or len(tokens)
    run.covered.append(f"scoring of {len(tokens):,} rows")
    if len(tokens) < most:
        run.not_covered.append(f"scoring of more than {len(tokens):,} rows, of {most:,}")
    if device := run.device_with(Command.SLICED, "scoring in slices"):
        _check_sliced(run, device, tokens[:_QUICK_ROWS], masks[-1])
    if run.graph.causal:
        run.compare_state("score")


def _compare_rows(run: Run, parts: list[list[int]], mask: Mask, op: str) -> None:
    session, (hidden, logits) = run.session, run.simulator.score(parts, mask)
    tokens, last = [token for part in parts for token in part][:_QUICK_ROWS], len(logits) - 1
    for row in sorted({0, last // 2, last}):
        expected = sampling.logprobs(logits[row], tokens, run.simulator.exp2)
        if (session.score_logprobs(row, tokens) != expected).any():
            _compare_hidden(run, hidden, op)
            raise Differs(row, "logprobs")
    _compare_hidden(run, hidden, op)


def _compare_hidden(run: Run, hidden: Block, op: str) -> None:
    for row, expected in enumerate(hidden.mantissas):
        mantissas, exponent = run.session.score_hidden(row)
        if exponent != hidden.exponents[row] or (mantissas != expected).any():
            raise Differs(row, op)


def _check_sliced(run: Run, device: Device, tokens: list[int], mask: Mask) -> None:
    parts = [part for part in (tokens[:1], tokens[1:4], tokens[4:5], tokens[5:]) if part]
    words = [_MASKS.index(mask), len(parts), *map(len, parts), *tokens]
    done = calls.sliced(device, Command.SCORE, words, _BUDGET, splits=False)
    check_budget(run, device, done.n_slices, _BUDGET, len(tokens))
    _compare_rows(run, parts, mask, "step")
    expect_status(run, device, Status.ARGUMENT, Command.SCORE_HIDDEN, [len(tokens)])
    expect_status(run, device, Status.ARGUMENT, Command.SCORE, [2, 1, 1, 0])
    expect_status(run, device, Status.TOKEN, Command.SCORE, [1, 1, 1, run.graph.vocab_size])
    if (rows := run.export.plan.score_rows + 1) + 3 <= device.info.buffer_words:
        expect_status(run, device, Status.FULL, Command.SCORE, [1, 1, rows, *[0] * rows])
    if run.graph.causal:
        device.sample()
    else:
        device.reset()
    expect_status(run, device, Status.EMPTY, Command.SCORE_HIDDEN, [0])
    run.covered.append("scoring in slices")
