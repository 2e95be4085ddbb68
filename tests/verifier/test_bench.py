import pytest

from edgellm.errors import MismatchError
from edgellm.session.opener import start_device
from edgellm.simulator.sampling import Sampler
from edgellm.verifier.bench import bench
from tests.support import needs
from tests.support.devices import exported, with_faulty_gate

POSITIONS = 12


def measure(export, **options):
    needs.tool(export.board.cpu.gcc)
    with start_device(export, toolchain="gcc", **options) as device:
        return bench(export, device, POSITIONS, profile=True)


@pytest.fixture(scope="module")
def on_m4():
    return measure(exported("sim-m4"))


def test_the_tokens_are_the_simulators_greedy_ones(on_m4):
    simulator = exported("sim-m4").simulator()
    for token, following in zip(on_m4.tokens, on_m4.tokens[1:], strict=False):
        simulator.advance([token])
        assert simulator.sample(Sampler()) == following


def test_both_emulators_count_the_same_instructions(on_m4):
    needs.tool("qemu-system-arm")
    on_qemu = measure(exported("sim-m4"), emulator="qemu")
    assert (on_qemu.decode_ticks, on_qemu.prefill_ticks) == (
        on_m4.decode_ticks,
        on_m4.prefill_ticks,
    )
    assert on_qemu.steps == on_m4.steps


def test_the_profile_adds_up_to_the_total(on_m4):
    summary = on_m4.summary()
    profile, total = summary["profile"], summary["decode_instructions_per_token"]
    assert (summary["measured_on"], profile["unit"]) == ("emulator", "instructions")
    assert sum(profile["ops"].values()) == pytest.approx(total, rel=0.03)
    assert profile["layers"][0] == pytest.approx(profile["layers"][1], rel=0.03)
    assert summary["prefill_instructions_per_token"] < total


def test_planted_work_shows_in_the_total_and_in_its_step(tmp_path, on_m4):
    work = '__asm__ volatile(".rept 1000\\n nop\\n .endr");'
    slower = measure(with_faulty_gate(exported("sim-m4"), tmp_path / "slow", work))
    assert (slower.decode_ticks - on_m4.decode_ticks) / POSITIONS == pytest.approx(2000, abs=150)
    grown = [
        after.name
        for before, after in zip(on_m4.steps, slower.steps, strict=True)
        if after.ticks_per_token > before.ticks_per_token + 900
    ]
    assert grown == ["layers.0.ffn.activation", "layers.1.ffn.activation"]


def test_the_host_is_hardware_and_reports_time():
    summary = measure(exported("host")).summary()
    assert (summary["measured_on"], summary["profile"]["unit"]) == ("hardware", "nanoseconds")
    assert {key for key in summary if "_per_" in key} == {
        "decode_tokens_per_s",
        "prefill_tokens_per_s",
    }


def test_other_firmware_is_not_measured():
    needs.tool("gcc")
    with start_device(exported("host", seed=1), toolchain="gcc") as device:  # noqa: SIM117
        with pytest.raises(MismatchError, match="other firmware"):
            bench(exported("host"), device)
