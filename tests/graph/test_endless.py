"""The ring cache with pinned first tokens, and the prefix in flash."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from edgellm.errors import InputError
from edgellm.exporter import plan
from edgellm.files import resources
from edgellm.graph.endless import PINNED_TOKENS, make_endless
from edgellm.importers import load_model
from edgellm.lower import lower
from edgellm.session.simulated import FloatSession
from edgellm.simulator.reference import FloatRun
from edgellm.simulator.sampling import ONE, Sampler
from edgellm.tokenizer import load_tokenizer
from tests.support.exports import quick_export, quick_options, stories_export
from tests.support.models import FEATURES, attention, layer, random_model, random_tokens, tiny
from tests.support.native import Library
from tests.support.needs import shared_file

RING_CASES = [
    "delta_rule",
    "sides_and_shared_caches",
    "biases_and_qk_norm",
    "windows_sinks_multipliers",
    "convolutions",
    "alibi_and_layer_norm",
    "latent",
]
TOKENIZER = load_tokenizer(resources.DEMO_MODEL)
TEXT = (
    "Make the kitchen warmer, then dim the hall lights and lock the back door, would you please? "
)


def with_tokenizer(spec):
    return replace(random_model(replace(spec, vocab_size=TOKENIZER.size)), tokenizer=TOKENIZER)


def text_of(n_tokens):
    texts = ((TEXT * 9)[:end] for end in itertools.count(1))
    return next(text for text in texts if len(TOKENIZER.encode(text)) >= n_tokens)


@pytest.mark.parametrize("mixer", [attention(), attention(rope=None, alibi_max_bias=4.0)])
def test_one_layer_sees_the_pinned_tokens_and_the_window_as_if_they_were_adjacent(mixer):
    spec, context = tiny(layer(mixer)), 24
    graph, tokens = lower(random_model(spec)), random_tokens(spec, 70)
    endless = FloatRun(make_endless(graph, context)).feed(tokens)
    for end in (3, context, context + 1, 70):
        kept = np.delete(tokens[:end], range(PINNED_TOKENS, end - context + PINNED_TOKENS))
        np.testing.assert_allclose(endless[end - 1], FloatRun(graph).feed(kept)[-1], atol=2e-4)
    assert not np.allclose(endless[-1], FloatRun(graph).feed(tokens[-context:])[-1], atol=1e-2)


@pytest.mark.parametrize("case", RING_CASES)
def test_prefill_and_decode_match_the_simulator_across_many_ring_wraps(case, tmp_path):
    spec = FEATURES[case]
    model, tokens = random_model(spec), random_tokens(spec, 330)
    export = quick_export(
        model, tmp_path / "out", context=45, chunk=6, endless=True, weights="int8"
    )
    library, expected = Library(export), export.simulator().feed(tokens)
    for pieces in ([1] * 330, [3, 2, 41, 1, 200, 83]):
        library.reset()
        for piece in np.split(tokens, np.cumsum(pieces)[:-1]):
            library.feed(piece)
            np.testing.assert_array_equal(library.logits(), expected[library.position - 1])
    exact = FloatRun(make_endless(lower(model), 45)).feed(tokens)
    assert np.std(expected / ONE - exact) < 0.08 * np.std(exact)


def test_the_position_may_pass_two_to_the_32(tmp_path):
    spec = tiny(layer())
    export = quick_export(random_model(spec), tmp_path / "out", context=40, endless=True)
    library, tokens = Library(export), random_tokens(spec, 200)
    expected = export.simulator().feed(tokens)
    library.feed(tokens[:100])
    # The position is the first counter of the context. One layer forgets all but its window.
    counters = library.context.view(np.uint32)
    counters[np.flatnonzero(counters == 100)[0]] = 2**32 - 80
    library.feed(tokens[100:])
    assert library.position == 20
    assert np.std(library.logits() - expected[-1]) < 0.05 * np.std(expected[-1])


def test_perplexity_after_20000_tokens_is_that_of_just_after_the_first_wrap(tmp_path):
    export = stories_export(tmp_path / "out", "host", context=128, endless=True)
    writer = FloatSession(lower(load_model(shared_file("stories260K.bin"))))
    writer.feed([1])
    story = [1, *writer.generate(Sampler(0.8, seed=1), 400)]
    library = Library(export, ["-O2"])

    def perplexity():
        library.feed(story[:128])
        total = 0
        for token in story[128:]:
            total += int(library.logprobs([token])[0])
            library.feed([token])
        return np.exp(-total / ONE / len(story[128:]))

    early = perplexity()
    while library.position < 20_000:
        library.feed(story)
    assert len(story) > 200 and 1 < early < 6
    assert perplexity() == pytest.approx(early, rel=0.1)


@pytest.mark.parametrize("case", ["indexer", "shared_layers_and_mask", "non_causal"])
def test_a_model_that_cannot_be_endless_is_refused_with_the_cause(case):
    with pytest.raises(InputError, match="cannot be endless"):
        plan(random_model(FEATURES[case]), "host", quick_options(endless=True))


@pytest.mark.parametrize(
    ("case", "length"),
    [("convolutions", 2), ("softcaps_and_post_norms", 41), ("indexer", 32), ("latent", 19)],
)
def test_a_prefix_gives_the_same_bits_as_feeding_it(case, length, tmp_path):
    model = with_tokenizer(FEATURES[case])
    export = quick_export(model, tmp_path / "prefix", context=80, chunk=4, prefix=text_of(length))
    prefix = model.tokenizer.encode(text_of(length))
    tokens = random_tokens(model.spec, 80 - len(prefix))
    plain = quick_export(model, tmp_path / "plain", context=80)
    expected = plain.simulator().feed([*prefix, *tokens])
    library = Library(export)
    for pieces in ([[token] for token in tokens], [tokens]):
        library.reset()
        assert library.position == len(prefix)
        np.testing.assert_array_equal(library.logits(), expected[len(prefix) - 1])
        for piece in pieces:
            library.feed(piece)
            np.testing.assert_array_equal(library.logits(), expected[library.position - 1])
    np.testing.assert_array_equal(export.simulator().feed(tokens), expected[len(prefix) :])


def test_a_prefix_takes_flash_and_no_cache_ram():
    model = with_tokenizer(FEATURES["awkward"])
    length = len(model.tokenizer.encode(text_of(70)))
    options = {"host_tokenizer": True}  # its token buffer would grow with the context
    without = plan(model, "sim-m4", quick_options(context=64, **options))
    held = plan(model, "sim-m4", quick_options(context=64 + length, prefix=text_of(70), **options))
    assert length > 64 and held.arenas[1] == without.arenas[1]
    assert held.flash_bytes > without.flash_bytes + without.arenas[1].size_bytes


def test_an_endless_export_pins_its_whole_prefix(tmp_path):
    model = with_tokenizer(FEATURES["windows_sinks_multipliers"])
    export = quick_export(model, tmp_path / "out", context=70, prefix=text_of(37), endless=True)
    library, tokens = Library(export), random_tokens(model.spec, 600)
    expected = export.simulator().feed(tokens)
    for end in range(20, 601, 20):
        library.feed(tokens[end - 20 : end])
        np.testing.assert_array_equal(library.logits(), expected[end - 1])
