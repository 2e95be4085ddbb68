"""A shortlisted head: what it computes, what it costs, and that every backend has its bits."""

from dataclasses import replace

import numpy as np
import pytest

import edgellm
from edgellm.errors import InputError
from edgellm.files.resources import DEMO_MODEL
from edgellm.session.opener import start_device
from edgellm.simulator import Simulator
from edgellm.verifier import verify
from tests.support import needs
from tests.support.exports import quick_export
from tests.support.models import layer, random_model, tiny

TOKENS = [5, 60, 7, 200, 31, 9]


def small(dim=32, **more):
    return random_model(replace(tiny(layer(), vocab_size=341, dim=dim), **more))


def logits(export):
    return Simulator(export.graph, 16).feed(TOKENS) / 2**16


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    model = small(64, logit_scale=0.7, logit_softcap=9.0)
    return quick_export(model, tmp_path_factory.mktemp("shortlist") / "whole", context=48)


@pytest.fixture(scope="module")
def short(whole):
    return edgellm.export(whole, "host", whole.path.with_name("short"), shortlist=60)


def test_the_best_blocks_of_the_screen_are_exact_and_the_rest_are_estimated(whole, short):
    exact, found = logits(whole), logits(short)
    blocks = np.logical_and.reduceat(exact == found, np.arange(0, 341, 16), axis=1)
    assert blocks.sum(axis=1).tolist() == [4] * len(TOKENS)
    assert np.corrcoef(exact.ravel(), found.ravel())[0, 1] > 0.8
    assert short.report["shortlist"]["tokens"] == 64 and short.model_id != whole.model_id


def test_a_screen_of_full_rank_is_wrong_only_by_its_rounding(tmp_path):
    whole = quick_export(small(logit_scale=3.0), tmp_path / "whole", context=16)
    short = edgellm.export(whole, "host", tmp_path / "short", shortlist=16)
    assert 0 < np.std(logits(short) - logits(whole)) < 0.12 * np.std(logits(whole))


def test_the_reported_cost_falls_as_the_list_grows(short, tmp_path):
    longer = edgellm.export(short, "host", tmp_path / "longer", shortlist=300)
    assert 0 < longer.report["shortlist"]["kl"] < short.report["shortlist"]["kl"] / 3


def test_exporting_again_keeps_it_or_drops_it(whole, short, tmp_path):
    kept = edgellm.export(short.path, "sim-m4", tmp_path / "kept")
    assert (kept.model_id, kept.report["shortlist"]) == (short.model_id, short.report["shortlist"])
    dropped = edgellm.export(short.path, "host", tmp_path / "dropped", shortlist=0)
    assert dropped.model_id == whole.model_id and "shortlist" not in dropped.report


@pytest.mark.parametrize(
    ("board", "more"),
    [("host", {"score_rows": 8}), ("sim-m4", {}), ("sim-m55", {"updatable": True})],
)
def test_a_device_has_the_simulators_bits(short, tmp_path, board, more):
    needs.tool("qemu-system-arm")
    made = edgellm.export(short, board, tmp_path / "out", **more)
    with start_device(made) as device:
        assert verify(made, device, 20, quick=True).problem is None


def test_it_shapes_an_answer_with_a_schema_as_the_simulator_does(tmp_path):
    schema = DEMO_MODEL / "schema.json"
    made = quick_export(DEMO_MODEL, tmp_path / "out", context=96, schema=schema, shortlist=32)
    with start_device(made) as device:
        assert verify(made, device, 8, quick=True).problem is None


@pytest.mark.parametrize(
    ("board", "size", "cause"),
    [("host", 341, "only 341 tokens"), ("host", -1, "at least 0"), ("jetson-orin", 16, "CUDA")],
)
def test_a_list_that_cannot_be_used_is_refused(whole, board, size, cause):
    with pytest.raises(InputError, match=cause):
        edgellm.plan(whole, board, shortlist=size)
