import json

import numpy as np
import pytest

from edgellm.errors import InputError
from edgellm.exporter import plan
from edgellm.importers import load_model
from edgellm.importers.families import FAMILIES
from edgellm.lower import lower
from edgellm.simulator.reference import FloatRun
from tests.support.exports import quick_options
from tests.support.oracles import ORACLES, TOKENS, TOLERANCE, error, float_logits, saved, with_field

SWITCHES = [(name, field) for name, oracle in ORACLES.items() for field in oracle.off]


def test_every_family_has_an_oracle():
    """BERT gives no logits, so test_bert.py has its own."""
    assert {oracle.model_type for oracle in ORACLES.values()} | {"bert"} == set(FAMILIES)


@pytest.mark.parametrize("name", ORACLES)
def test_float_logits_match_transformers(name):
    folder, expected = saved(name)
    assert error(float_logits(load_model(folder)), expected) < TOLERANCE


@pytest.mark.parametrize("name", ORACLES)
def test_feeding_in_chunks_matches_transformers(name):
    folder, expected = saved(name)
    run = FloatRun(lower(load_model(folder)))
    logits = [run.feed(chunk) for chunk in np.split(TOKENS, [1, 2, 19, 20, 43])]
    assert error(np.concatenate(logits), expected) < TOLERANCE


@pytest.mark.parametrize(("name", "field"), SWITCHES)
def test_the_match_fails_with_a_feature_switched_off(name, field):
    folder, expected = saved(name)
    model = with_field(load_model(folder), field, ORACLES[name].off[field])
    assert error(float_logits(model), expected) > 10 * TOLERANCE


@pytest.mark.parametrize(
    ("name", "outer", "other_part"),
    [("qwen3_5_text", "qwen3_5", "visual"), ("gemma4_text", "gemma4", "audio_tower")],
)
def test_the_text_model_is_taken_out_of_a_multimodal_checkpoint(copy, name, outer, other_part):
    checkpoint = copy(name)
    text = json.loads((checkpoint.path / "config.json").read_text())
    whole = {"model_type": outer, "text_config": text, "vision_config": {}, "eos_token_id": 7}
    (checkpoint.path / "config.json").write_text(json.dumps(whole))
    tensors = {
        k.replace("model.", "model.language_model.", 1): v for k, v in checkpoint.tensors.items()
    }
    checkpoint.tensors = tensors | {f"model.{other_part}.proj.weight": np.ones((2, 2), np.float32)}
    model = load_model(checkpoint.store())
    assert error(float_logits(model), checkpoint.logits) < TOLERANCE
    assert model.stop_tokens == (2, 7)
    assert "Only the text model" in model.warnings[0]


def test_learned_positions_limit_the_context():
    model = load_model(saved("gpt2")[0])
    assert plan(model, "host", quick_options()).max_context == 128
    for settings, message in [
        ({"context": 129}, "1 to 128 tokens .*table of positions"),
        ({"endless": True}, "learned positions cannot be endless"),
    ]:
        with pytest.raises(InputError, match=message):
            plan(model, "host", quick_options(**settings))
    with pytest.raises(InputError, match="table of positions covers 128 tokens, not 129"):
        float_logits(model, [1] * 129)
