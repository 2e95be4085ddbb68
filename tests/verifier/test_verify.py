"""Each planted fault must fail verification, with its own message."""

import pytest

from edgellm.device.launch import serve, start_firmware
from edgellm.errors import InputError, MismatchError
from edgellm.session.opener import start_device
from edgellm.verifier import Mismatch, verify
from tests.support import models, needs
from tests.support.devices import copy_of, exported, host_program, with_faulty_gate


@pytest.fixture(autouse=True)
def compilers():
    needs.tool("gcc")
    needs.tool("arm-none-eabi-gcc")


def verdict(export, flashed, **options):
    with start_device(flashed, toolchain="gcc", **options) as device:
        return verify(export, device)


def test_another_exports_firmware_is_other_firmware():
    ours, theirs = exported("host"), exported("host", seed=1)
    result = verdict(ours, theirs)
    assert (result.failed, result.positions, result.first_mismatch) == ("firmware", 0, None)
    with pytest.raises(MismatchError, match=f"other firmware.*{theirs.model_id}.*{ours.model_id}"):
        result.require()


def flip(at):
    return lambda data: data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]


def test_one_flipped_bit_in_flash_is_damaged_weights(tmp_path):
    good = exported("sim-m4")
    assert verdict(good, good).verified  # so that no cache may serve the good image again
    bad = copy_of(good, tmp_path / "bad", "weights.bin", flip(9000))
    with start_firmware(bad, "gcc") as device:  # start_device would refuse the folder
        result = verify(good, device)
    assert (result.failed, result.first_mismatch) == ("weights", None)
    assert "damaged weights" in result.problem


@pytest.mark.parametrize("damage", [flip(0), flip(9), flip(-2), lambda data: data[:-100]])
def test_damage_anywhere_in_the_weights_is_found(tmp_path, damage):
    good = exported("host")
    (tmp_path / "weights.bin").write_bytes(damage((good.path / "weights.bin").read_bytes()))
    with serve(host_program(good, tmp_path / "weights.bin")) as device:
        assert "damaged weights" in verify(good, device).problem


def test_a_kernel_fault_is_traced_to_its_first_position_and_op(tmp_path):
    good = exported("sim-m4")
    fault = "if (pass->position >= 5u) out[EL_HEADER + 1] ^= 1 << 27;"
    result = verdict(good, with_faulty_gate(good, tmp_path / "bad", fault))
    assert result.first_mismatch == Mismatch(5, "layers.0.ffn.activation")
    assert (result.failed, result.positions) == ("decode", 5)
    assert "position 5, in layers.0.ffn.activation" in result.problem


def test_a_fault_that_only_prefill_meets_is_found(tmp_path):
    good = exported("host")
    fault = "if (pass->end_row > 1u) out[EL_HEADER + 1] ^= 1 << 27;"
    result = verdict(good, with_faulty_gate(good, tmp_path / "bad", fault))
    assert (result.failed, result.first_mismatch.op) == ("prefill", "prefill")


def test_a_fault_that_does_not_repeat_blames_the_hardware(tmp_path):
    good = exported("host")
    fault = "static int calls; if (++calls == 7) out[EL_HEADER + 1] ^= 1 << 27;"
    result = verdict(good, with_faulty_gate(good, tmp_path / "bad", fault))
    assert result.first_mismatch == Mismatch(3, "checksum")
    assert "suspect the hardware" in result.problem


@pytest.mark.parametrize(
    ("old", "new", "check", "op"),
    [
        (b"(model, &sampler,", b"(model, NULL,", "decode", "sample"),
        (b"mask = words[0]", b"mask = 0u", "score", "score"),
    ],
)
def test_faults_in_sampling_and_scoring_are_found(tmp_path, old, new, check, op):
    good = exported("host", score_rows=8)
    file = "firmware/commands_model.c"
    result = verdict(good, copy_of(good, tmp_path / "bad", file, lambda c: c.replace(old, new)))
    assert (result.failed, result.first_mismatch.op) == (check, op)


def test_a_hard_fault_is_reported_with_its_pc(tmp_path):
    needs.tool("qemu-system-arm")
    good = exported("sim-m4")
    bad = with_faulty_gate(good, tmp_path / "bad", "if (pass->position == 2u) __builtin_trap();")
    results = [verdict(good, bad, emulator=emulator) for emulator in ("unicorn", "qemu")]
    assert results[0] == results[1]
    assert (results[0].failed, results[0].positions) == ("decode", 2)
    with pytest.raises(MismatchError, match="hard fault at PC 0x[0-9a-f]{8} in faulty_gate"):
        results[0].require()


def test_positions_beyond_the_context_are_refused():
    with pytest.raises(InputError, match="from 1 to 40"):
        verify(exported("host"), None, 41)


def test_an_endless_export_is_verified_past_the_wrap():
    export = exported("host", endless=True)
    result = verdict(export, export)
    assert (result.problem, result.positions) == (None, 80)
    assert any("past every ring's wrap" in item for item in result.covered)


def test_a_model_that_only_scores_is_verified_by_scoring():
    export = exported("host", models.FEATURES["non_causal"])
    result = verdict(export, export)
    assert (result.problem, result.passed) == (
        None,
        ("firmware", "weights", "errors", "score", "self-test"),
    )
