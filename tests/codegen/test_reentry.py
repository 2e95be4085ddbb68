"""Calls from an observer, and models that share their scratch."""

import pytest

from edgellm.targets.protocol import Status
from tests.support.devices import exported
from tests.support.native import OBSERVER, PENDING, Library, words

TOKENS = words([5, 6, 7])


@pytest.fixture(scope="module")
def pair():
    first, second = (Library(exported("host", seed=seed, score_rows=8)) for seed in (0, 1))
    second.arenas[0] = first.arenas[0]
    assert second.init() == 0
    return first, second


@pytest.fixture
def first(pair):
    pair[0].must("set_observer", None, None)
    pair[0].reset()
    return pair[0]


@pytest.fixture
def second(pair):
    pair[1].reset()
    return pair[1]


def is_right(library, tokens):
    return (library.logits() == library.export.simulator().feed(tokens)[-1]).all()


@pytest.mark.parametrize(
    "call", [("step", 1), ("reset",), ("feed", TOKENS, 1), ("checksum", words([0]))]
)
def test_a_call_from_the_observer_is_refused_and_the_job_is_unharmed(first, call):
    results = set()
    observer = OBSERVER(lambda user, step: results.add(first.call(*call)))
    first.must("set_observer", observer, None)
    first.feed(TOKENS)
    assert is_right(first, TOKENS) and results == {Status.BUSY}


def test_models_may_take_turns_in_one_scratch(first, second):
    for token in TOKENS:
        first.feed([token])
        second.feed([token])
    assert is_right(first, TOKENS) and is_right(second, TOKENS)


def test_a_job_whose_scratch_was_used_fails_until_a_reset(first, second):
    first.must("begin_feed", TOKENS, 3)
    assert first.call("step", 100) == PENDING
    second.feed(TOKENS)
    assert [first.call("step", 100) for _ in range(2)] == [Status.SCRATCH] * 2
    assert first.call("feed", TOKENS, 1) == Status.BUSY
    first.reset()
    first.feed(TOKENS)
    assert is_right(first, TOKENS) and is_right(second, TOKENS)


@pytest.mark.parametrize("call", [("feed", TOKENS, 1), ("checksum", words([0]))])
def test_so_does_one_whose_observer_runs_the_other_model(first, second, call):
    first.feed(TOKENS)
    observer = OBSERVER(lambda user, step: second.feed([1]))
    first.must("set_observer", observer, None)
    assert first.call(*call) == Status.SCRATCH


def test_scored_rows_that_the_other_model_overwrote_are_refused(first, second):
    assert first.score([[1, 2]], "set") == 0
    second.feed(TOKENS)
    assert first.call("score_hidden", 0, words([0] * 99), words([0])) == Status.EMPTY
