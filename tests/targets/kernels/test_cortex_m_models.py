"""Whole models on each Cortex-M kernel set: the simulator's bits, and guarded counts."""

import pytest

from edgellm.device.build import build_firmware
from edgellm.exporter import export, plan
from edgellm.session.opener import start_device
from edgellm.verifier import verify
from edgellm.verifier.bench import bench
from tests.support.exports import quick_export, quick_options, stories_export
from tests.support.models import AWKWARD, CONTEXT, FEATURES, random_model
from tests.support.needs import tool
from tools.cortex_m import Matmul, library_bytes, matrix_costs

WIDE = {"kv": "int16", "weights": "int8", "types": (("*.up", "int4"), ("*.down", "int5"))}
CASES = [("sim-m4", case, {}) for case in FEATURES if case != "awkward"] + [
    ("sim-m4", "latent", WIDE),
    ("sim-m0plus", "latent", {}),
    ("sim-m0plus", "windows_sinks_multipliers", WIDE),
    ("sim-m3", "indexer", WIDE),
    ("sim-m55", "latent", {}),
    ("sim-m55", "gates_and_head_counts", WIDE),
    ("sim-m55", "shared_layers_and_mask", {}),
]
# Instructions for each token of stories260K, and for each multiply-accumulate in int4 and int8.
LIMITS = {
    "sim-m0plus": (1_050_000, 2.08, 3.62),
    "sim-m3": (620_000, 1.15, 2.17),
    "sim-m4": (470_000, 1.08, 1.17),
    "sim-m55": (145_000, 0.225, 0.175),
}


@pytest.mark.parametrize(("board", "case", "types"), CASES)
def test_every_feature_gives_the_simulators_bits_within_the_planned_stack(
    board, case, types, tmp_path
):
    tool("qemu-system-arm")
    model = random_model(FEATURES[case])
    made = quick_export(model, tmp_path / "out", board, context=CONTEXT, chunk=7, **types)
    with start_device(made) as device:
        assert verify(made, device, 40, quick=True).problem is None
        assert device.health().stack_bytes < made.plan.stack_bytes + 256  # the server's own


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    return stories_export(tmp_path_factory.mktemp("stories") / "out", context=256)


@pytest.mark.parametrize("board", LIMITS)
def test_stories_stays_within_its_counts_and_near_the_estimate(board, stories, tmp_path):
    tool("qemu-system-arm")
    made = export(stories, board, tmp_path / "out")
    with start_device(made) as device:
        result = bench(made, device).summary()
    decode = result["decode_instructions_per_token"]
    assert decode <= LIMITS[board][0]
    assert result["prefill_instructions_per_token"] <= 0.8 * decode
    assert made.plan.estimated_instructions_per_token == pytest.approx(decode, rel=0.05)


def test_stories_takes_24_kib_of_code_and_128_kib_of_ram_on_the_m4(stories):
    assert 8192 < library_bytes(build_firmware(stories), stories.name) < 24 * 1024
    assert stories.plan.ram_bytes <= 128 * 1024


@pytest.mark.parametrize("board", LIMITS)
def test_a_large_matrix_stays_within_its_counts(board):
    tool("qemu-system-arm")
    costs = matrix_costs(board)
    assert 0.1 < costs[Matmul(4, 768, 288, 1)] <= LIMITS[board][1]
    assert 0.1 < costs[Matmul(8, 768, 288, 1)] <= LIMITS[board][2]


def test_the_estimate_follows_the_clock_and_is_left_out_where_nothing_was_counted():
    model = random_model(AWKWARD)
    slow, fast = (plan(model, board) for board in ("nrf52840-dk", "nucleo-f446re"))
    assert fast.estimated_tokens_per_s / slow.estimated_tokens_per_s == pytest.approx(180 / 64, 0.1)
    assert plan(model, "host").estimated_tokens_per_s is None
    assert plan(model, "sim-m4", quick_options(portable=True)).estimated_tokens_per_s is None
