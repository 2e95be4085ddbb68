"""The cycle model against silicon, `plan` against the cycle model, and how both are reported."""

import json
from dataclasses import replace

import pytest

from edgellm.cli import run_command
from edgellm.device.cycles.meter import with_timings
from edgellm.device.launch import timing_emulator
from edgellm.session.opener import start_device
from edgellm.spec import FfnSpec
from edgellm.targets.boards import load_board
from edgellm.verifier.bench import bench
from tests.support.devices import exported, with_faulty_gate
from tests.support.models import attention, layer, tiny
from tests.support.needs import tool
from tests.support.real_boards import stories_on
from tools.timing.silicon import compare

MODEL = tiny(*[layer(attention(4, 2, 16), FfnSpec(width=176))] * 3, vocab_size=256, dim=64)
POSITIONS = 8


def timed(export, positions=POSITIONS, profile=False):
    tool("arm-none-eabi-gcc")
    emulator = timing_emulator(export.board)
    with start_device(export, toolchain="gcc", emulator=emulator, timed=True) as device:
        return bench(export, device, positions, profile)


def test_the_model_is_within_6_percent_of_each_one_core_measurement():
    tool("arm-none-eabi-gcc")
    rows = compare()
    assert [row.name for row in rows if row.cores == 1 and abs(row.error) > 0.06] == []
    dense = [row.modelled for row in rows if row.name.startswith("Dense")]
    assert dense[2] > 0.9 * dense[0], "a second core gains next to nothing from flash"


@pytest.mark.parametrize(
    ("board", "settings"),
    [
        ("pico2", {"weights_in": "flash"}),
        ("pico", {"weights_in": "flash", "cores": 1}),
        ("nucleo-f446re", {"weights_in": "flash"}),
        ("nucleo-h743zi", {}),
        ("mps3-an547", {}),
    ],
)
def test_the_plan_is_within_15_percent_of_the_cycle_model(board, settings):
    tool("qemu-system-arm")
    export = exported(board, MODEL, context=POSITIONS, **settings)
    found = timed(export).cycles.decode
    assert export.plan.estimated_cycles_per_token == pytest.approx(found, rel=0.15)


def test_stories_reaches_its_rate_on_a_pico_2():
    stories = stories_on("pico2")
    tool("arm-none-eabi-gcc")
    with start_device(stories, toolchain="gcc", timed=True) as device:
        device.quiet_s = 600
        device.feed(range(1, 63))
        device.meter()
        device.feed([300])  # the middle of 128 positions
        device.sample()
        _, start, end, _, sample_start, sample_end = device.meter()
    rate = 150e6 / (end - start + sample_end - sample_start)
    assert rate >= 360 and stories.plan.estimated_tokens_per_s == pytest.approx(rate, rel=0.06)
    assert stories_on("pico").plan.estimated_tokens_per_s >= 165


def test_slow_instructions_show_in_the_cycles_of_their_step(tmp_path):
    work = '__asm__ volatile(".rept 100\\n udiv r3, r3, r3\\n .endr" : : : "r3");'
    before = timed(exported("sim-m4"), profile=True)
    after = timed(with_faulty_gate(exported("sim-m4"), tmp_path / "slow", work), profile=True)
    assert after.cycles.decode - before.cycles.decode == pytest.approx(2 * 700, abs=200)
    by_op = [result.summary()["estimated_profile"]["ops"] for result in (before, after)]
    assert [op for op in by_op[0] if by_op[1][op] > by_op[0][op] + 500] == ["Gate"]
    assert sum(by_op[0].values()) == pytest.approx(before.cycles.decode, rel=0.05)


def test_bench_and_plan_label_their_figures_as_estimated(capsys):
    tool("qemu-system-arm")
    export = exported("nucleo-f446re", MODEL, context=POSITIONS, weights_in="flash")
    assert run_command(["bench", str(export.path), "--toolchain", "gcc", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["measured_on"] == "emulator" and "decode_tokens_per_s" not in result
    assert result["estimated_decode_tokens_per_s"] == pytest.approx(
        180e6 / result["estimated_decode_cycles_per_token"], rel=1e-3
    )
    assert result["planned_tokens_per_s"] == export.plan.estimated_tokens_per_s
    assert run_command(["plan", str(export.path), "--board", "pico2", "--cores", "1"]) == 0
    said = capsys.readouterr().out
    assert "Estimated speed" in said and "What limits it: waiting for flash" in said


def test_a_built_in_board_as_0_1_0_stored_it_gets_todays_timings():
    today = load_board("pico2")
    stored = replace(today, regions=tuple(replace(each, timing=None) for each in today.regions))
    assert with_timings(stored).regions == today.regions
    assert with_timings(replace(stored, clock_hz=1_000_000)).regions == stored.regions
