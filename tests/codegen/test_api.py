"""The generated C API, as firmware calls it."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

from edgellm.session.simulated import SimulatedDevice
from edgellm.simulator.sampling import Sampler
from tests.support.exports import quick_export
from tests.support.models import AWKWARD, random_model, random_tokens
from tests.support.native import PARALLEL, PENDING, Library, aligned, words

ARGUMENT, ALIGNMENT, SIZE, WEIGHTS, DAMAGED, TOKEN, FULL, EMPTY, BUSY, UNSUPPORTED = range(
    -1, -11, -1
)
CONTEXT = 48
SPEC = replace(AWKWARD, vocab_size=333, dim=260)
TOKENS = random_tokens(SPEC, CONTEXT)
STOPS = tuple(range(5, 333, 16))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    model = replace(random_model(SPEC), stop_tokens=STOPS)
    out = tmp_path_factory.mktemp("api") / "out"
    return Library(quick_export(model, out, context=CONTEXT, chunk=5, score_rows=9))


@pytest.fixture
def library(built):
    assert built.init() == 0
    return built


@pytest.fixture(scope="module")
def expected(built):
    return built.export.simulator().feed(TOKENS)


def test_sampling_and_log_probabilities_equal_the_simulators(library):
    simulator = library.export.simulator()
    samplers = [Sampler()] + [
        Sampler(temperature, top_k, top_p, seed)
        for temperature in (0.001, 0.8, 6.0)  # the last makes draws land beyond the best 64
        for top_k in (0, 3, 64)
        for top_p in (1.0, 0.85, 0.2)
        for seed in (0, 2**32 - 1)
    ]
    for token in TOKENS[:8]:
        library.feed([token])
        simulator.advance([token])
        assert [library.sample(s) for s in samplers] == [simulator.sample(s) for s in samplers]
        np.testing.assert_array_equal(library.logprobs(range(333)), simulator.logprobs(range(333)))


def test_generate_reports_what_the_simulator_draws_and_ends_at_a_stop_token(library):
    sampler, seen = Sampler(2.0, seed=3), []
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_uint32)
    record = callback(lambda user, token: seen.append(token) or 0)
    library.feed(TOKENS[:2])
    count = library.call("generate", words(sampler.fixed()), 45, record, None)
    simulated = SimulatedDevice(library.export)
    simulated.feed(TOKENS[:2])
    assert seen == list(simulated.generate(sampler, 45))
    assert 0 < count == len(seen) == library.position - 2 < 45
    assert library.sample(sampler) in STOPS
    library.reset()
    library.feed(TOKENS[:2])
    assert library.call("generate", words(sampler.fixed()), 45, callback(lambda *_: 1), None) == 1


@pytest.mark.parametrize("count", [CONTEXT + 1, 10_000])
def test_a_prompt_that_does_not_fit_is_an_error_that_changes_nothing(library, expected, count):
    assert library.call("feed", words([1] * count), count) == FULL
    library.feed(TOKENS[:-1])
    assert library.call("feed", words([1, 2]), 2) == FULL
    assert library.call("feed", words([333]), 1) == TOKEN
    library.feed(TOKENS[-1:])
    assert library.call("feed", words([1]), 1) == FULL
    np.testing.assert_array_equal(library.logits(), expected[-1])
    library.reset()
    library.feed(TOKENS[:3])
    np.testing.assert_array_equal(library.logits(), expected[2])


def test_bad_arguments_are_error_codes(library):
    out = words([0] * 400)
    assert library.call("sample", None, out) == EMPTY
    assert library.call("score_hidden", 0, out, out) == EMPTY
    assert library.call("feed", None, 1) == ARGUMENT
    library.feed([1])
    assert library.call("sample", None, None) == ARGUMENT
    assert library.call("sample", words([1, 65, 0, 0]), out) == ARGUMENT
    assert library.call("logits", 330, 4, out) == TOKEN
    assert library.call("logits", 1, 2**32 - 1, out) == TOKEN
    assert library.call("logprobs", words([333]), 1, out) == TOKEN
    assert library.score([[1] * 5, [2] * 5], "set") == FULL
    assert library.score([[], []], "set") == ARGUMENT
    assert library.score([[1], [2]], "set") == 0
    assert library.call("score_hidden", 2, out, out) == ARGUMENT


def test_any_range_of_logits_can_be_read(library, expected):
    library.feed(TOKENS[:1])
    for first, count in ((0, 0), (1, 1), (3, 260), (331, 2)):
        library.must("logits", first, count, out := np.full(count + 1, 7, np.int32))
        assert out.tolist() == [*expected[0, first : first + count], 7]


def test_init_refuses_memory_that_is_misaligned_short_or_of_another_export(library, tmp_path):
    sizes = [arena.size_bytes for arena in library.export.plan.arenas]
    shifted = aligned(len(library.weights) + 4)[4:]
    shifted[:] = library.weights
    assert library.init(weights=shifted) == ALIGNMENT
    assert library.init(weights=library.weights[:-1]) == SIZE
    assert library.init(arenas=[aligned(size + 8)[8:] for size in sizes]) == ALIGNMENT
    assert library.init(arenas=[aligned(sizes[0]), aligned(sizes[1] - 1)]) == SIZE
    other = quick_export(random_model(SPEC, seed=1), tmp_path / "other", context=CONTEXT)
    foreign = aligned(len(library.weights))
    foreign[:] = np.fromfile(other.path / "weights.bin", np.uint8)
    assert library.init(weights=foreign) == WEIGHTS


@pytest.mark.parametrize("place", [0, 13, 31, 32, 5000, -1])
def test_one_flipped_bit_anywhere_in_the_weights_is_damage(library, place):
    assert library.call("check_weights") == 0
    library.weights[place] ^= 4
    found = library.call("check_weights")
    library.weights[place] ^= 4
    assert found == DAMAGED


def finish(library, budget):
    calls = 1
    while (status := library.call("step", budget)) == PENDING:
        calls += 1
    assert status == 0
    return calls


def test_stepping_within_any_budget_gives_the_same_bits(library, expected):
    prompt, calls, sampler = words(TOKENS[:7]), [], Sampler(6.0, seed=5)
    for budget in (0, 20_000, 200_000):
        library.reset()
        library.must("begin_feed", prompt, len(prompt))
        assert library.call("feed", prompt, 1) == library.call("checksum", words([0])) == BUSY
        calls.append(finish(library, budget))
        np.testing.assert_array_equal(library.logits(), expected[6])
        library.must("begin_sample", words(sampler.fixed()), token := words([0]))
        finish(library, budget)
        assert token[0] == library.sample(sampler)
        assert library.score([[1, 2], [3], [4, 5]], "causal", "begin_score") == 0
        finish(library, budget)
        hidden = library.export.simulator().score([[1, 2], [3], [4, 5]], "causal")[0]
        np.testing.assert_array_equal(library.score_hidden(4)[0], hidden.mantissas[4])
    work = 6 * library.export.plan.weight_bytes  # about the multiply-accumulates of those tokens
    assert calls[0] > calls[1] > calls[2] > work / 200_000


def test_a_reset_drops_a_job_that_is_under_way(library, expected):
    library.must("begin_feed", prompt := words(TOKENS[::-1]), len(prompt))
    assert library.call("step", 900_000) == PENDING
    library.reset()
    library.feed(TOKENS[:4])
    np.testing.assert_array_equal(library.logits(), expected[3])


def test_a_thread_pool_may_run_the_pieces_of_a_step_in_any_order(library, expected):
    counts = []

    def backwards(user, task, job, count):
        counts.append(count)
        for unit in reversed(range(count)):
            task(job, unit, unit + 1)

    library.must("set_parallel", pool := PARALLEL(backwards), None)
    library.feed(TOKENS)
    np.testing.assert_array_equal(library.logits(), expected[-1])
    assert pool and len(set(counts)) > 3


def test_scratch_may_be_lent_to_another_model_between_jobs(library, expected):
    for token in TOKENS[:3]:
        library.feed([token])
        library.arenas[0][: library.export.plan.arenas[0].size_bytes] = 0x5A
    np.testing.assert_array_equal(library.logits(), expected[2])


def test_an_export_says_what_it_cannot_do(tmp_path):
    library = Library(quick_export(random_model(AWKWARD), tmp_path / "out", context=8), ["-O0"])
    assert library.score([[1]], "set") == UNSUPPORTED
