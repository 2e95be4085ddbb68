import numpy as np
import pytest

from edgellm.importers import load_model
from edgellm.importers.families import FAMILIES
from edgellm.lower import lower
from edgellm.simulator.reference import FloatRun
from tests.support.oracles import ORACLES, TOKENS, TOLERANCE, error, float_logits, saved, with_field

SWITCHES = [(name, field) for name, oracle in ORACLES.items() for field in oracle.off]


def test_every_family_has_an_oracle():
    assert {oracle.model_type for oracle in ORACLES.values()} == set(FAMILIES)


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
