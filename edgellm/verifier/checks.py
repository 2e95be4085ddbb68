"""Proves that a device computes the simulator's bits, or finds where it first does not.

docs/verification.md describes each check.
"""

from collections.abc import Callable, Iterator
from functools import partial

from edgellm.bundle import Export
from edgellm.device.client import Device, RefusedError
from edgellm.errors import InputError, MismatchError, ToolError
from edgellm.progress import SILENT, Progress
from edgellm.session.contract import Session
from edgellm.session.opener import check_identity
from edgellm.targets.protocol import Info
from edgellm.verifier import (
    answers,
    draws,
    jobs,
    refusals,
    scores,
    sentences,
    sequence,
    speculation,
    steering,
    text,
)
from edgellm.verifier.result import Differs, Verification
from edgellm.verifier.run import Run

QUICK_POSITIONS = 40  # past the first block of keys


def verify(
    export: Export,
    session: Session,
    positions: int | None = None,
    progress: Progress = SILENT,
    quick: bool = False,
) -> Verification:
    """Other firmware, damaged weights, a crash and different output all give a failed result.

    A link failure says nothing about the device, so it raises LinkError.
    """
    count = count_positions(export, positions, QUICK_POSITIONS if quick else None)
    run, passed = Run(export, session, count, quick, progress), []
    failed = problem = mismatch = None
    for name, check in _checks(run):
        n_covered = len(run.covered)
        try:
            check()
        except (MismatchError, InputError, RefusedError) as error:
            if not isinstance(error, MismatchError):
                error = Differs(0, name, f"It refused what the simulator takes: {error}")
            failed, problem = name, str(error)
            mismatch = error.mismatch if isinstance(error, Differs) else None
            break
        if len(run.covered) > n_covered or name == "firmware":
            passed.append(name)
    covered, not_covered = tuple(run.covered), tuple(run.not_covered)
    return Verification(
        run.agreed, tuple(passed), failed, problem, mismatch, quick, covered, not_covered
    )


def count_positions(export: Export, positions: int | None, most: int | None = None) -> int:
    """Counted from the end of any prefix. By default the whole context, but at most `most`."""
    room = export.context - len(export.graph.prefix)
    if positions is None:
        # An endless cache is checked past the point where it wraps.
        whole = 2 * room if export.graph.endless else room
        return min(whole, most or whole)
    if positions < 1 or (positions > room and not export.graph.endless):
        raise InputError(
            f"The export's context has room for {room} tokens, so {positions} positions cannot be "
            f"run. Pass --positions from 1 to {room}."
        )
    return positions


def check_backend(info: Info, progress: Progress, require_gpu: bool = False) -> None:
    """Says whether a board with a GPU is using it."""
    if info.backend == "cuda":
        progress.note(f"{info.board} runs the model on its GPU: {info.backend_detail}.")
    elif require_gpu:
        raise ToolError(
            f"--require-gpu is set, but {info.backend_detail or f'{info.board} has no GPU'}. "
            "Correct that, or leave the flag out."
        )
    elif info.backend_detail:
        progress.warn(f"{info.board} has fallen back to its CPU: {info.backend_detail}.")


def _checks(run: Run) -> Iterator[tuple[str, Callable[[], None]]]:
    export = run.export
    yield "firmware", partial(check_identity, export, run.session)
    if isinstance(run.session, Device):
        yield "weights", partial(_check_weights, run, run.session)
    if run.graph.causal:
        reference = sequence.simulate(export, run.positions, run.progress)
        yield "decode", partial(sequence.check_decode, run, reference)
        yield "prefill", partial(sequence.check_prefill, run, reference)
        yield "full context", partial(refusals.check_full_context, run)
        yield "sampling", partial(draws.check_sampling, run)
        yield "generate", partial(jobs.check_generate, run)
        yield "slices", partial(jobs.check_slices, run)
        if export.steers:
            yield "rewind", partial(steering.check_rewind, run)
            yield "steering", partial(steering.check_steered_draws, run)
        if export.speculates:
            yield "speculation", partial(speculation.check_speculation, run)
    if run.graph.is_encoder:
        yield "sentences", partial(sentences.check_sentences, run)
        yield "slices", partial(sentences.check_sentence_slices, run)
        yield "full context", partial(sentences.check_sentence_limits, run)
        yield "answer", partial(sentences.check_every_outcome, run)
    yield "errors", partial(refusals.check_errors, run)
    if export.tokenizes:
        yield "tokenizer", partial(text.check_text, run)
    if export.grammar:
        yield "answer", partial(answers.check_answers, run)
    if export.plan.score_rows:
        yield "score", partial(scores.check_scores, run)
    yield "self-test", partial(jobs.check_self_test, run)


def _check_weights(run: Run, device: Device) -> None:
    device.check_weights()
    run.covered.append("the CRC of the weights")
