"""The C API on a GPU, through the shim: sampling, rings, large sizes, failures and barriers."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

from edgellm.codegen.cuda import memory
from edgellm.simulator.sampling import Sampler
from edgellm.spec import ConvSpec, FfnSpec, IndexerSpec
from tests.support.cuda import (
    ERROR_GPU,
    GpuLibrary,
    assert_same_logits,
    assert_same_steps,
    gpu_export,
    lines_of,
    passes_without,
)
from tests.support.models import (
    FEATURES,
    attention,
    layer,
    random_model,
    random_tokens,
    tiny,
    with_tensors,
)
from tests.support.native import OBSERVER, Library, words

LAYERS = layer(ConvSpec(taps=3), FfnSpec(width=288)), layer(attention(2, 1, 40))
SPEC = replace(tiny(*LAYERS, vocab_size=300), max_context=200)
TOKENS = random_tokens(SPEC)
SAMPLERS = [
    Sampler(),
    Sampler(repetition_penalty=8),
    Sampler(0.7, top_k=5),
    Sampler(1.5, top_k=64, top_p=0.8, repetition_penalty=1.3),
    Sampler(3, top_p=0.9),
    Sampler(20, repetition_penalty=2),  # most draws are past the best 64
]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    model = random_model(SPEC)
    embedding = model.tensors["embed.weight"]
    model = with_tensors(model, {"embed.weight": np.tile(embedding[:150], (2, 1))})  # ties
    folder = tmp_path_factory.mktemp("gpu")
    return GpuLibrary(gpu_export(model, folder, context=200, chunk=40, score_rows=4))


@pytest.fixture
def library(built):
    built.counts.failing_call = 0
    built.must("stop_gpu")
    assert built.start()[0] == 0
    return built


def assert_same_samples(library, tokens, seeds):
    simulator = library.export.simulator()
    logits = simulator.feed(tokens)[-1]
    library.reset()
    library.feed(tokens)
    samplers = [replace(sampler, seed=seed) for sampler in SAMPLERS for seed in seeds]
    expected = [simulator.sample(sampler) for sampler in samplers]
    assert [library.sample(sampler) for sampler in samplers] == expected
    np.testing.assert_array_equal(library.logits(), logits)
    return [np.sum(logits > logits[token]) for token in expected]


def test_every_sampler_draws_the_simulators_token(library):
    best = int(library.export.simulator().feed(TOKENS[:5])[-1].argmax())
    for tokens in (TOKENS[:5], [best, best, *TOKENS[:5]], TOKENS[:70]):
        assert max(assert_same_samples(library, tokens, range(5))) > 64


def test_a_token_is_one_launch_and_its_logits_stay_on_the_gpu(library):
    library.feed(TOKENS[:3])
    counts = library.counts
    before = counts.allocations, counts.launches, counts.downloaded_bytes
    library.feed(TOKENS[3:4])
    assert (counts.allocations, counts.launches) == (before[0], before[1] + 1)
    library.sample(Sampler(0.8, top_k=20))
    assert counts.launches == before[1] + 3  # the head, and the sampler
    assert counts.downloaded_bytes - before[2] < 4 * SPEC.vocab_size
    library.logits()
    assert counts.launches == before[1] + 3


def test_eight_tokens_take_the_launches_and_the_tensor_instructions_of_two(library):
    def cost(count):
        before = library.counts.launches, library.counts.mmas
        library.feed(TOKENS[:count])
        return library.counts.launches - before[0], library.counts.mmas - before[1]

    launches, mmas = cost(2)
    assert cost(8) == (launches, mmas) and cost(16) == (launches, 2 * mmas)
    assert launches == 2 and mmas > 0  # only the last token goes past the last cache


def test_a_heartbeat_keeps_the_one_launch_and_an_observer_sees_every_step(library):
    seen = []
    watcher, before = OBSERVER(lambda user, step: seen.append(step)), library.counts.launches
    library.must("set_heartbeat", watcher, None)
    library.feed(TOKENS[:1])
    body = len(library.export.graph.body)
    assert (seen, library.counts.launches) == ([body - 1], before + 1)
    library.must("set_observer", watcher, None)
    library.feed(TOKENS[1:3])
    library.must("set_observer", None, None)
    assert seen[1:] == list(range(body))
    expected = library.export.simulator().feed(TOKENS[:3])[-1]
    np.testing.assert_array_equal(library.logits(), expected)


def test_any_number_of_empty_questions_may_be_scored(library):
    parts = [TOKENS[:2], *[[]] * 500, TOKENS[2:4]]
    assert library.score(parts, "causal") == 0
    hidden, _ = library.export.simulator().score(parts, "causal")
    np.testing.assert_array_equal(library.score_hidden(3)[0], hidden.mantissas[3])


def test_a_start_that_fails_at_any_call_says_why_leaks_nothing_and_leaves_the_cpu(library):
    library.must("stop_gpu")
    library.feed(TOKENS[:2])
    reports = set()
    for call in range(1, 1000):
        library.counts.failing_call = library.counts.calls + call
        status, report = library.start()
        if status == 0:
            break
        assert (status, library.counts.open_handles, library.position) == (ERROR_GPU, 0, 2)
        reports.add(report)
    assert len(reports) == 3 and all(report.endswith("(a planted fault)") for report in reports)


@pytest.mark.parametrize("call", [1, 2, 3])
@pytest.mark.parametrize("function", ["feed", "sample", "checksum"])
def test_a_gpu_that_fails_gives_errors_until_it_is_stopped(library, function, call):
    arguments = {
        "feed": (words([1]), 1),
        "sample": (words(Sampler(1).fixed()), words([0])),
        "checksum": (words([0]),),
    }
    library.feed(TOKENS[:2])
    library.counts.failing_call = library.counts.calls + call
    assert library.call(function, *arguments[function]) == ERROR_GPU
    assert library.call("reset") == library.call("feed", words([1]), 1) == ERROR_GPU
    library.must("stop_gpu")
    assert library.counts.open_handles == 0
    assert_same_logits(library, TOKENS[:4], [3, 1])


def test_an_error_left_by_the_applications_own_cuda_calls_is_not_a_failure(library):
    left = ctypes.c_bool.in_dll(library.dll, "shim_left_error")
    logits = library.export.simulator().feed(TOKENS[:3])[-1]
    left.value = True
    library.feed(TOKENS[:3])
    left.value = True
    assert library.sample(Sampler()) == logits.argmax()
    left.value = True
    assert library.score([TOKENS[:2]], "causal") == 0
    left.value = True
    library.score_hidden(1)
    assert not left.value


def test_the_library_alone_needs_no_cuda(built):
    assert_same_logits(Library(built.export, ["-O0"]), TOKENS[:4], [3, 1])


def exercise(library):
    assert_same_logits(library, TOKENS[:72], [40, 29, 1, 1, 1])
    simulator = library.export.simulator()
    simulator.advance(TOKENS[:72])
    # Few draws land beside a penalised token, and only those need the statistics' last barrier.
    for seed in range(300):
        sampler = replace(SAMPLERS[-1], seed=seed, repetition_penalty=16)
        assert library.sample(sampler) == simulator.sample(sampler)
    # A head's warps go round a second time.
    assert_same_logits(library, random_tokens(SPEC, 200), [197, 1, 1, 1])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_shim_catches_a_missing_barrier_of_the_delta_rule(tmp_path):
    spec = tiny(FEATURES["delta_rule"].layers[0])
    library = GpuLibrary(gpu_export(random_model(spec), tmp_path / "out", context=16))

    def feed(library):
        assert_same_logits(library, random_tokens(spec)[:6], [5, 1])

    barriers = lines_of(library, "el_delta.cuh", "__sync")
    assert barriers and passes_without(library, "no such file", 1, feed)
    assert [barrier for barrier in barriers if passes_without(library, *barrier, feed)] == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_shim_catches_a_missing_barrier(library):
    # The shim's lanes see each other's writes at once, so it cannot miss what only orders them.
    found = lines_of(library, "*", "__sync(?!.*orders no memory)")
    barriers = [each for each in found if each[0] != "el_delta.cuh"]
    assert passes_without(library, "no such file", 1, exercise)
    assert len(barriers) > 15
    assert [barrier for barrier in barriers if passes_without(library, *barrier, exercise)] == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_shim_catches_a_missing_barrier_of_tvms(tmp_path):
    spec = tiny(layer(ffn=FfnSpec(width=256)), layer())
    library = GpuLibrary(gpu_export(random_model(spec), tmp_path, "sm_72", context=20))

    def feed(library):
        assert_same_logits(library, random_tokens(spec, 20), [20])

    kernel, barriers = "", []  # of the kernel with eight groups, which takes two turns
    matmuls = (library.export.path / "cuda" / "matmul.cuh").read_text()
    for number, line in enumerate(matmuls.splitlines(), 1):
        kernel = line if line.startswith("static") else kernel
        barriers += [("matmul.cuh", number)] * ("x8_" in kernel and "__syncthreads" in line)
    assert len(barriers) == 2 and passes_without(library, "no such file", 1, feed)
    assert [barrier for barrier in barriers if passes_without(library, *barrier, feed)] == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_blocks_see_each_others_results_through_stale_caches_and_need_each_fence(library):
    def feed(library):
        library.counts.has_lazy_memory = 1
        assert_same_logits(library, TOKENS[:36], [1, 5, 1, 28, 1])

    guards = lines_of(library, "el_stages.cuh", r"__threadfence\(|el_poll\(")
    assert len(guards) == 3 and passes_without(library, "no such file", 1, feed)
    assert [guard for guard in guards if passes_without(library, *guard, feed)] == []


def test_an_endless_ring_with_pinned_tokens_wraps_as_the_simulators(tmp_path):
    spec = tiny(
        layer(attention(2, 1, alibi_max_bias=4.0)),
        layer(ConvSpec(taps=2)),
        layer(attention(2, 2, window=7)),
    )
    library = GpuLibrary(
        gpu_export(random_model(spec), tmp_path, context=45, chunk=6, endless=True)
    )
    tokens = random_tokens(spec, 230)
    assert_same_steps(library, library.export.simulator(), tokens[0])
    assert_same_logits(library, tokens, [1, 3, 39, 1, 1, 1, 1, 70, 1, 111, 1])


def test_an_indexer_breaks_ties_towards_the_earlier_key(tmp_path):
    indexer = IndexerSpec(n_heads=1, head_dim=8, top_k=5, rope=None)
    spec = tiny(layer(attention(2, 1, indexer=indexer, window=30)))
    library = GpuLibrary(gpu_export(random_model(spec), tmp_path))
    assert_same_logits(library, [t % 3 for t in random_tokens(spec)], [6, 1, 25, 1, 1, 45, 1])


def test_the_largest_blocks_of_threads_and_a_sliced_upload_give_the_same_bits(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(memory, "_STAGING_BYTES", 50_000)
    spec = tiny(layer(attention(1, 1, 300), FfnSpec(width=4400)), vocab_size=66_000, dim=32)
    library = GpuLibrary(gpu_export(random_model(spec), tmp_path, context=2048, chunk=4))
    source = (library.export.path / "cuda" / "model_gpu.cu").read_text()
    for define in ("EL_THREADS 256", "ATTENTION_WARPS 8"):
        assert define in source
    tokens, simulator = [65_999, 7, 40_000, 3], library.export.simulator()
    assert_same_logits(library, tokens, [3, 1])
    simulator.advance(tokens)
    assert library.sample(Sampler(2, seed=1)) == simulator.sample(Sampler(2, seed=1))
