"""One suite for the simulator and a device. The oracle is the bare Simulator."""

import inspect
import warnings
from contextlib import contextmanager

import numpy as np
import pytest

import edgellm
from edgellm import InputError, Sampler, Session
from edgellm.files.resources import DEMO_MODEL
from edgellm.graph import numerics
from edgellm.session.opener import open_session
from edgellm.simulator import sampling
from tests.support import models
from tests.support.devices import exported

PARTS = [[1, 2, 3], [4], [5, 6]]


@pytest.fixture(scope="module", params=["simulator", "device"])
def opening(request):
    @contextmanager
    def opened(export):
        with open_session(export, "host" if request.param == "device" else None) as session:
            yield session

    return opened


@pytest.fixture(scope="module")
def small():
    return exported("host", score_rows=8)


@pytest.fixture(scope="module")
def running(opening, small):
    with opening(small) as session:
        yield session


@pytest.fixture
def session(running):
    running.reset()
    return running


def test_every_member_of_the_contract_is_there_with_its_parameters(small, session):
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    members = {name: value for name, value in vars(Session).items() if name[0] != "_"}
    assert len(members) > 10 and session.model_id == small.model_id
    for name, member in members.items():
        found = getattr(type(session), name)
        assert isinstance(member, property) or parameters(found) == parameters(member), name


@pytest.mark.parametrize("size", [1, 3, 12, 13, 40])
def test_feeding_in_any_size_gives_the_same_logits(small, session, size):
    tokens = models.random_tokens(models.tiny(), 40)
    expected = small.simulator().feed(tokens)
    for first in range(0, 40, size):
        session.feed(tokens[first : first + size])
        assert (session.logits() == expected[session.position - 1]).all()
    session.logits()[:] = 0  # the caller's own array
    assert session.checksum() == numerics.checksum(expected[-1])


def test_generation_feeds_what_it_yields(small, session):
    sampler, simulator, expected = Sampler(1.2, top_k=9, seed=5), small.simulator(), []
    simulator.advance([3, 4])
    for _ in range(10):
        expected.append(simulator.sample(sampler))
        simulator.advance(expected[-1:])
    session.feed([3, 4])
    assert list(session.generate(sampler, 10)) == expected
    assert (session.logprobs([0, 95, 7]) == simulator.logprobs([0, 95, 7])).all()


def test_a_stop_token_ends_generation_and_is_not_fed(opening, session):
    sampler = Sampler(1.2, seed=5)
    session.feed([3, 4])
    tokens = list(session.generate(sampler, 6))
    with opening(exported("host", stop_tokens=(tokens[-1],))) as stopping:
        stopping.feed([3, 4])
        kept = list(stopping.generate(sampler, 10))
        assert (kept, stopping.position) == (tokens[: tokens.index(tokens[-1])], 2 + len(kept))


def test_scoring_leaves_the_sequence_alone(small, session):
    simulator = small.simulator()
    hidden, logits = simulator.score(PARTS, "set")
    session.feed([7, 8])
    session.score(PARTS, "set")
    expected = sampling.logprobs(logits[5], [9, 8], simulator.exp2)
    assert (session.score_logprobs(5, [9, 8]) == expected).all()
    mantissas, exponent = session.score_hidden(3)
    assert (mantissas.tolist(), exponent) == (hidden.mantissas[3].tolist(), hidden.exponents[3])
    assert (session.logits() == simulator.feed([7, 8])[-1]).all()


@pytest.mark.parametrize(
    "call",
    [
        lambda session: session.feed([1]),
        lambda session: session.reset(),
        lambda session: session.sample(),
        lambda session: session.logits(),
        lambda session: session.checksum(),
        lambda session: session.logprobs([1]),
    ],
)
def test_a_stale_scored_row_is_refused(session, call):
    session.feed([5])
    session.score(PARTS)
    call(session)
    for read in (session.score_hidden, lambda row: session.score_logprobs(row, [1])):
        with pytest.raises(InputError, match="no result"):
            read(0)


def test_no_tokens_give_no_results_and_change_nothing(session):
    session.score(PARTS)
    session.feed([])
    for empty in (session.logprobs([]), session.score_logprobs(0, [])):
        assert (empty.shape, empty.dtype) == ((0,), np.int32)
    assert session.position == 0 and len(session.score_hidden(0)[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda session: session.feed([1] * 39), "context .* 40 tokens"),
        (lambda session: session.feed([1] * 10_000), "context .* 40 tokens"),
        (lambda session: session.feed([1, 96]), "Token id 96"),
        (lambda session: session.feed([1.5]), "whole numbers"),
        (lambda session: session.logprobs([-1]), "Token id -1"),
        (lambda session: session.score([[1]], "both"), "no mask called"),
        (lambda session: session.score([[1.5]]), "whole numbers"),
        (lambda session: session.score_hidden(0), "no result"),
    ],
)
def test_a_refused_call_changes_nothing(small, session, call, message):
    session.feed([5, 6])
    with pytest.raises(InputError, match=message):
        call(session)
    session.feed([7])
    assert (session.logits() == small.simulator().feed([5, 6, 7])[-1]).all()


def test_nothing_can_be_read_before_a_token_is_fed(session):
    for read in (session.sample, session.logits, session.checksum):
        with pytest.raises(InputError, match="Feed"):
            read()


def test_an_answer_that_fills_the_context_is_taken_back(opening, tmp_path):
    settings = {"effort": "quick", "context": 8, "schema": DEMO_MODEL / "schema.json"}
    export = edgellm.export(DEMO_MODEL, "host", tmp_path / "out", **settings)
    with opening(export) as session:
        session.feed([5] * 6)
        before = session.checksum()
        with pytest.raises(InputError, match="context"):
            session.generate_answer(export.grammar)
        assert (session.position, session.checksum()) == (6, before)


def test_only_the_simulator_scores_past_the_exports_rows_and_it_warns(small):
    session = edgellm.simulate(small)
    with warnings.catch_warnings(action="error"):
        session.score([[1] * 8])
    with pytest.warns(UserWarning, match="device would refuse.*--score-rows 9"):
        session.score([[1] * 9])
    assert len(session.score_hidden(8)[0])


def test_a_session_of_either_kind_verifies_against_its_own_export_alone(small, session):
    assert edgellm.verify(small, session, positions=8).verified
    with pytest.raises(edgellm.MismatchError, match="other firmware"):
        edgellm.verify(exported("host", seed=1), session)


def test_scoring_takes_an_exports_folder(tmp_path):
    export = edgellm.export(DEMO_MODEL, "host", tmp_path / "out", effort="quick", score_rows=32)
    question = "dim the", ["hall"], ["light", "door"]
    from_folder = edgellm.score(str(export.path), *question)
    assert from_folder[0].choices == edgellm.score(export, *question)[0].choices
