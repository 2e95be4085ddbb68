"""The float graph against a naive oracle, which also covers what no upstream family has."""

from functools import cache

import numpy as np
import pytest

from edgellm.errors import InputError
from edgellm.importers import load_model
from edgellm.lower import lower
from edgellm.simulator.reference import FloatRun
from edgellm.spec import LatentSpec, NormSpec
from tests.support.models import FEATURES, attention, layer, random_model, random_tokens, tiny
from tests.support.naive import naive_logits, naive_score
from tests.support.oracles import TOKENS, TOLERANCE, error, float_logits, saved, with_field

_NORMED_LATENT = {"latent": LatentSpec(kv_rank=20, rope_dim=8), "qk_norm": NormSpec()}
SPECS = FEATURES | {
    "latent_with_qk_norm": tiny(
        layer(attention(3, 3, **_NORMED_LATENT, qk_norm_after_rope=True)),
    ),
    "softcap_then_mask_then_alibi": tiny(
        layer(attention(softcap=1.0, mask_size=80, alibi_max_bias=4.0, sink_logits=True))
    ),
}
CAUSAL = [name for name in SPECS if name != "non_causal"]


@cache
def case(name, mask):
    """A model, 48 tokens as a state and three questions, and the oracle's results."""
    model = random_model(SPECS[name])
    parts = [part.tolist() for part in np.split(random_tokens(model.spec, 48), [33, 41, 42])]
    return model, parts, naive_score(model, parts, mask)


def score_error(model, parts, mask, expected):
    results = FloatRun(lower(model)).score(parts, mask)
    return max(map(error, results, expected))


@pytest.mark.parametrize("name", ["llama-yarn", "gemma2", "lfm3", "deepseek_v32", "bloom"])
def test_the_oracle_itself_matches_transformers(name):
    folder, expected = saved(name)
    assert error(naive_logits(load_model(folder), TOKENS), expected) < TOLERANCE


@pytest.mark.parametrize("name", CAUSAL)
def test_logits_match_the_oracle(name):
    model = random_model(SPECS[name])
    tokens = random_tokens(model.spec, 48)
    assert error(float_logits(model, tokens), naive_logits(model, tokens)) < TOLERANCE


@pytest.mark.parametrize("name", SPECS)
def test_set_mask_scoring_matches_the_oracle(name):
    model, parts, expected = case(name, "set")
    assert score_error(model, parts, "set", expected) < TOLERANCE


@pytest.mark.parametrize("name", CAUSAL)
def test_causal_scoring_matches_one_masked_pass_and_separate_runs(name):
    model, (state, *questions), expected = case(name, "causal")
    assert score_error(model, [state, *questions], "causal", expected) < TOLERANCE
    separate = [float_logits(model, state + question)[len(state) :] for question in questions]
    assert error(np.concatenate(separate), expected[1][len(state) :]) < TOLERANCE


def test_the_two_masks_differ():
    model, parts, expected = case("awkward", "set")
    assert score_error(model, parts, "causal", expected) > 0.01


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("shared_layers_and_mask", "mask_size", None),
        ("shared_layers_and_mask", "scaling", None),
        ("biases_and_qk_norm", "qk_norm_after_rope", False),
        ("non_causal", "causal", True),
        ("non_causal", "window", 11),
        ("softcap_then_mask_then_alibi", "softcap", None),
    ],
)
def test_the_match_fails_with_a_feature_switched_off(name, field, value):
    model, parts, expected = case(name, "set")
    assert score_error(with_field(model, field, value), parts, "set", expected) > 10 * TOLERANCE


def test_shared_layers_store_their_matrices_once():
    graph = lower(random_model(SPECS["shared_layers_and_mask"]))
    assert not [name for name in graph.constants if name.startswith(("layers.1", "layers.2"))]


def test_latent_attention_refuses_a_qk_norm_before_rope():
    with pytest.raises(InputError, match="qk_norm_after_rope"):
        random_model(tiny(layer(attention(3, 3, **_NORMED_LATENT))))
