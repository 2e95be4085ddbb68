"""Encoders as real firmware: every score and every answer, on every core."""

import subprocess

import pytest

import edgellm
from edgellm.device.build import build_firmware
from edgellm.device.launch import serve
from edgellm.session.opener import start_device
from edgellm.verifier import verify
from tests.codegen.test_review import failing_alone
from tests.e2e.test_every_core import check_image_against_plan
from tests.support import encoders, needs
from tests.support.devices import SIM_BOARDS, copy_of
from tests.support.exports import quick_export
from tests.support.native import STRICT

CHECKS = ("sentences", "slices", "full context", "answer", "errors", "self-test")


@pytest.mark.parametrize("board", SIM_BOARDS)
def test_every_core_gives_the_simulators_answers_within_its_plan(tmp_path, board):
    toolchain = "zig" if board == "sim-m4" else "gcc"
    needs.tool("arm-none-eabi-gcc")
    needs.tool("qemu-system-arm")
    export = quick_export(encoders.random_encoder(), tmp_path / "out", board)
    with start_device(export, toolchain=toolchain) as device:
        result = verify(export, device)
        painted = device.health().stack_bytes
    assert (result.problem, result.positions, result.passed[2:]) == (None, 37, CHECKS)
    assert not [item for item in result.not_covered if "set_parallel" not in item]
    assert painted < export.plan.stack_bytes + export.board.firmware_stack_bytes
    check_image_against_plan(build_firmware(export, toolchain), export.plan)


@pytest.mark.parametrize(
    ("schema", "settings"),
    [
        ("LEVELS", {"weights": "int4"}),
        ("INTENTS", {"weights": "int8"}),
        ("HOSTILE", {"context": 2}),
    ],
)
def test_other_schemas_verify_on_the_host_and_compile_without_a_warning(tmp_path, schema, settings):
    model = encoders.random_encoder(getattr(encoders, schema), n_layers=1)
    export = quick_export(model, tmp_path / "out", **settings)
    sources = ["src/model.c", "src/model_self_test.c", "verify/model_verify.c"]
    strict = [needs.tool("gcc"), *STRICT, *export.cflags, "-Iinclude", "-fsyntax-only", *sources]
    subprocess.run(strict, cwd=export.path, check=True)
    assert edgellm.flash(export, toolchain="gcc").passed[2:] == CHECKS
    assert edgellm.verify(export, edgellm.simulate(export)).passed == ("firmware", "sentences")


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    needs.tool("gcc")
    out = tmp_path_factory.mktemp("faults") / "out"
    return quick_export(encoders.random_encoder(n_layers=1), out, portable=True)


def test_a_whole_verify_is_clean_under_sanitizers_and_each_header_compiles_alone(intact):
    flags = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    runner = build_firmware(intact, "gcc", more_flags=flags)
    with serve([runner, intact.path / "weights.bin", "--threads", "1"]) as device:
        assert verify(intact, device).problem is None
    assert not failing_alone(intact, ["gcc"])


FAULTS = {
    "sentences, an op": ("el_neighbours.h", "row - taps / 2u", "row - taps / 2u + (row == 12)"),
    "sentences, the words": ("el_words.h", "0x410, 0x42F", "0x410, 0x42E"),
    "sentences, the search": ("el_tagging.h", "- slot->doubt", "- slot->doubt / 2"),
    "slices": ("el_job.h", "job->budget = budget;", "job->budget = EL_UNLIMITED;"),
    "full context": ("el_sentence.h", "size > EL_TEXT_BYTES", "size >= EL_TEXT_BYTES"),
    "answer": ("el_numbers.h", "mark == '.' ? run : 0u", "mark == '.' ? run - (run == 3u) : 0u"),
    "sentences, the header": ("include/model.h", "MODEL_VALUE_MODE_10", "MODEL_VALUE_MODE_10 = 1"),
    "errors": ("el_sentence.h", "ctx->cursor && !ctx->scored_rows", "ctx->cursor != 0"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(intact, tmp_path, name):
    file, right, wrong = FAULTS[name]
    path = file if "/" in file else f"src/runtime/{file}"
    faulty = copy_of(
        intact, tmp_path / "copy", path, lambda c: c.replace(right.encode(), wrong.encode())
    )
    runner = build_firmware(faulty, "gcc", more_flags=["-O0"])
    with serve([runner, faulty.path / "weights.bin", "--threads", "1"]) as device:
        result = verify(intact, device)
    assert result.failed == name.partition(",")[0]
    assert "an op" not in name or result.first_mismatch.op == "layers.0.ffn.neighbours"
