import numpy as np
import pytest

from edgellm.errors import InputError
from edgellm.graph import tables
from edgellm.graph.constants import Constant, encode
from edgellm.simulator.sampling import ONE, Sampler, logprobs

EXP2 = encode(Constant("table", (257,)), tables.table("exp2")).values


def logits(count, spread, seed=0):
    return np.rint(np.random.default_rng(seed).normal(0, spread, count) * ONE).astype(np.int32)


def softmax(row, temperature=1.0):
    weights = np.exp((row - row.max()) / ONE / temperature)
    return weights / weights.sum()


def shares(row, draws=3000, **settings):
    picks = [
        Sampler(seed=n // 50, **settings).pick(row, len(row), n % 50, EXP2) for n in range(draws)
    ]
    return np.bincount(picks, minlength=len(row)) / draws


def chi_square_per_bin(found, expected, draws=3000):
    common = expected * draws > 5
    return np.mean((found - expected)[common] ** 2 / expected[common]) * draws


@pytest.mark.parametrize(("count", "spread", "temperature"), [(12, 2, 0.7), (200, 0.5, 1.3)])
def test_draws_follow_the_softmax_also_beyond_the_best_64(count, spread, temperature):
    row = logits(count, spread)
    found = shares(row, temperature=temperature)
    assert chi_square_per_bin(found, softmax(row, temperature)) < 2
    assert chi_square_per_bin(found, softmax(row, temperature / 2)) > 2


def test_top_k_and_top_p_keep_exactly_the_tokens_that_they_name():
    row = logits(100, 1.5)
    order = np.argsort(-row)
    assert set(np.flatnonzero(shares(row, 600, temperature=1, top_k=5))) == set(order[:5])
    nucleus = order[: np.searchsorted(np.cumsum(softmax(row)[order]), 0.5) + 1]
    assert set(np.flatnonzero(shares(row, 600, temperature=1, top_p=0.5))) == set(nucleus)


def test_a_nucleus_of_over_64_tokens_keeps_the_likeliest_and_drops_the_rest():
    row = np.concatenate([logits(150, 0.05), logits(150, 0.05) - 3 * ONE])
    found = shares(row, 1500, temperature=1, top_p=0.9)
    assert np.count_nonzero(found[:150]) > 140
    assert not found[150:].any()


@pytest.mark.parametrize(
    "sampler", [Sampler(), Sampler(1e-4), Sampler(1, top_k=1), Sampler(1, top_p=0)]
)
def test_every_way_of_asking_for_the_best_token_gives_it(sampler):
    row = logits(300, 30)
    assert {sampler.pick(row, 300, position, EXP2) for position in range(20)} == {row.argmax()}


def test_spare_rows_are_never_sampled_and_ties_go_to_the_lower_id():
    row = np.array([0, 5, 5, 90]) * ONE
    assert Sampler().pick(row, 3, 0, EXP2) == 1
    assert {Sampler(2.0, seed=seed).pick(row, 3, 0, EXP2) for seed in range(200)} == {0, 1, 2}


@pytest.mark.parametrize("spread", [0.01, 3, 40])
def test_log_probabilities_match_the_float_log_softmax(spread):
    row = logits(5000, spread)
    expected = (row - row.max()) / ONE + np.log(softmax(row).max())
    np.testing.assert_allclose(logprobs(row, range(5000), EXP2) / ONE, expected, 1e-5, 3e-4)


@pytest.mark.parametrize(
    "settings",
    [{"temperature": -1}, {"temperature": float("nan")}, {"top_k": 65}, {"top_p": 2}, {"seed": -1}],
)
def test_a_setting_out_of_range_is_refused_by_name(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Sampler(**settings)
