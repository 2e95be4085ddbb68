"""The case table through the CUDA source on the shim and any GPU, against the simulator."""

import numpy as np
import pytest

from edgellm.simulator.sampling import Sampler
from edgellm.spec import ConvSpec, FfnSpec
from tests.support.cuda import (
    GPU_LIBRARIES,
    assert_same_logits,
    assert_same_scores,
    assert_same_steps,
    gpu_export,
)
from tests.support.models import (
    CONTEXT,
    FEATURES,
    attention,
    layer,
    random_model,
    random_tokens,
    tiny,
)
from tests.support.native import words

# The cases take turns, since each variant is another compilation.
MIXED = ("*.down", "int8"), ("*.up", "int5"), ("embed.*", "int5")
VARIANTS = (
    {"kv": "int8", "types": (("*.v", "int5"),), "chunk": 35},
    {"kv": "int16", "weights": "int8", "types": (("*.up", "int4"),), "chunk": 13},
    {"kv": "int8", "types": MIXED, "arch": "sm_53", "portable": True, "chunk": 7},
    {"kv": "int8", "types": MIXED, "portable": True, "chunk": 16},
    {"kv": "int16", "types": MIXED, "arch": "sm_72", "chunk": 11},
)


@pytest.mark.parametrize("backend", GPU_LIBRARIES)
@pytest.mark.parametrize("case", FEATURES)
def test_tracing_decoding_prefill_and_scoring_equal_the_simulators(case, backend, tmp_path):
    spec, variant = FEATURES[case], VARIANTS[list(FEATURES).index(case) % len(VARIANTS)]
    export = gpu_export(random_model(spec), tmp_path, context=CONTEXT, score_rows=70, **variant)
    library, tokens = GPU_LIBRARIES[backend](export), random_tokens(spec)
    if export.graph.causal:
        simulator = export.simulator()
        for token in tokens[:2]:
            assert_same_steps(library, simulator, token)
        assert_same_logits(library, tokens, [1, 1, 2, 27, 1, 1, 1, 43, 1, 1, 1])
        library.reset()
        library.feed(tokens[:9])
        assert_same_scores(library, np.split(tokens[:70], [27, 32, 32, 62]), "causal")
    assert_same_scores(library, np.split(tokens[:45], [20, 25, 25]), "set")
    assert_same_scores(library, [[], tokens[:1]], "set")
    if export.graph.causal:
        library.feed(tokens[9:10])
        np.testing.assert_array_equal(library.logits(), export.simulator().feed(tokens[:10])[-1])


@pytest.mark.parametrize("backend", GPU_LIBRARIES)
def test_prefill_is_right_when_tvm_stages_one_group_of_one_tile_at_a_time(backend, tmp_path):
    spec = tiny(layer(ffn=FfnSpec(width=7 * 32)), layer(), dim=16)
    export = gpu_export(random_model(spec), tmp_path, "sm_72", context=20)
    assert_same_logits(GPU_LIBRARIES[backend](export), random_tokens(spec, 20), [20])


@pytest.mark.parametrize("backend", GPU_LIBRARIES)
def test_drafts_change_no_logit_or_token_in_rings_convolutions_and_recurrent_state(
    backend, tmp_path
):
    delta = FEATURES["delta_rule"].layers[0]
    spec = tiny(layer(ConvSpec(taps=3)), delta, layer(attention(window=5)))
    export = gpu_export(random_model(spec), tmp_path, context=20, chunk=16, endless=True)
    library, tokens = GPU_LIBRARIES[backend](export), random_tokens(spec, 75)
    simulator, sampler = export.simulator(), Sampler(1.5, seed=4, repetition_penalty=1.3)
    # Each pass has some real tokens, some right drafts and some wrong ones.
    for real, right, wrong in (1, 3, 0), (1, 0, 7), (3, 2, 2), (1, 15, 0), (1, 9, 4), (2, 1, 1):
        text = tokens[simulator.position :]
        guesses = text[real : real + right + wrong]
        drafts = guesses[:right] + [(token + 1) % spec.vocab_size for token in guesses[right:]]
        for index, piece in enumerate([text[:real], *([token] for token in drafts[:right])]):
            before = library.counts.launches if backend == "shim" else None
            library.must("feed_drafts", words(piece), len(piece), words(drafts), len(drafts))
            np.testing.assert_array_equal(library.logits(), simulator.feed(piece)[-1])
            if backend == "shim" and index:  # a guessed token needs no launch, not even the head's
                assert library.counts.launches == before
            assert library.sample(sampler) == simulator.sample(sampler)
