"""flash, verify, bench and boards, as a user's script sees them."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from edgellm.cli import run_command
from edgellm.files import resources
from tests.support import needs
from tests.support.devices import Line, exported, host_program, with_faulty_gate


@pytest.fixture
def edgellm(capsys):
    """Gives the exit code, and the JSON object or else the text."""
    needs.tool("gcc")
    needs.tool("arm-none-eabi-gcc")

    def run(*arguments):
        code = run_command([str(word) for word in arguments])
        out, run.errors = capsys.readouterr()
        return code, json.loads(out) if "--json" in arguments else out

    return run


def junit_cases(path):
    suite = ElementTree.parse(path).find("testsuite")
    assert int(suite.get("tests")) == len(suite)
    assert int(suite.get("failures")) == len(suite.findall("*/failure"))
    assert int(suite.get("errors")) == len(suite.findall("*/error"))
    assert int(suite.get("skipped")) == len(suite.findall("*/skipped"))
    return {case.get("name"): case[0].tag if len(case) else "passed" for case in suite}


def test_flash_plans_again_for_another_board_and_says_so(edgellm):
    small = exported("host")
    before = (small.path / "manifest.json").read_bytes()
    code, result = edgellm("flash", small.path, "--board", "sim-m4", "--toolchain", "gcc", "--json")
    assert (code, result["verified"], result["positions"]) == (0, True, 40)
    assert (result["board"], result["first_mismatch"]) == ("sim-m4", None)
    assert "The export is for host" in edgellm.errors
    assert (small.path / "manifest.json").read_bytes() == before
    assert not list(resources.cache_folder().glob("partial-*"))


def test_a_quick_pass_reports_what_it_left_out_as_skipped(edgellm, tmp_path):
    folder, report = exported("host", context=60).path, tmp_path / "quick.xml"
    code, result = edgellm("flash", folder, "--quick", "--junit", report, "--json")
    suite = ElementTree.parse(report).find("testsuite")
    assert code == 0 and suite.get("name") == "host (quick check)"
    assert junit_cases(report)["the whole check"] == "skipped"
    skipped = [each.get("message") for each in suite.findall("*/skipped")]
    assert skipped[1:] == result["not_covered"] != []


def test_flash_without_an_export_uses_the_bundled_model(edgellm):
    code, text = edgellm("flash", "--board", "host", "--toolchain", "gcc", "--positions", 5)
    assert (code, text.splitlines()[0]) == (
        0,
        "Verified on host: every logit equals the simulator's at 5 positions.",
    )


def test_a_mismatch_exits_with_6_and_fills_both_reports(edgellm, tmp_path):
    fault = "if (pass->position >= 5u) out[EL_HEADER + 1] ^= 1 << 27;"
    bad = with_faulty_gate(exported("sim-m4"), tmp_path / "bad", fault)
    report = tmp_path / "reports" / "flash.xml"
    code, result = edgellm("flash", bad.path, "--toolchain", "gcc", "--junit", report, "--json")
    assert (code, result["verified"]) == (6, False)
    assert result["first_mismatch"] == {"position": 5, "op": "layers.0.ffn.activation"}
    assert junit_cases(report) == {"firmware": "passed", "weights": "passed", "decode": "failure"}


def test_a_dry_run_builds_nothing(edgellm, tmp_path, monkeypatch):
    small = exported("host")
    monkeypatch.setenv("EDGELLM_CACHE", str(tmp_path / "cache"))
    code, text = edgellm("flash", small.path, "--board", "sim-m3", "--dry-run")
    assert code == 0
    assert "Boot it in unicorn" in text
    assert not (tmp_path / "cache").exists()


def test_a_board_with_no_loader_gets_its_image_and_the_next_step(edgellm, tmp_path):
    board = shutil.copytree(resources.BOARDS / "sim-m4", tmp_path / "mine")
    flash = ["flash", exported("sim-m4").path, "--board", board, "--toolchain", "gcc", "--json"]
    code, result = edgellm(*flash)
    assert code == 4
    assert result["image"] in result["error"]
    assert edgellm(*flash, "--emulate")[1]["verified"]


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["--board", "sim-m5"], "The boards are"),
        (["--board", "sim-m55", "--emulator", "unicorn"], "--emulator qemu"),
        (["--port", "/dev/null"], "edgellm verify"),
        (["--positions", "41"], "from 1 to 40"),
    ],
)
def test_bad_options_exit_with_2(edgellm, arguments, remedy):
    code, result = edgellm("flash", exported("host").path, *arguments, "--json")
    assert (code, result["verified"]) == (2, False)
    assert remedy in result["error"]


@pytest.mark.parametrize("command", ["flash", "verify", "bench"])
def test_an_empty_port_never_falls_back_to_an_emulator(edgellm, command):
    code, result = edgellm(command, exported("host").path, "--port", "", "--json")
    assert code == 2
    assert "'--port': it is empty" in result["error"]


def test_verify_and_bench_use_a_port(edgellm, tmp_path):
    small, report = exported("host"), tmp_path / "verify.xml"
    with Line(host_program(small)).running() as line:
        code, result = edgellm(
            "verify", small.path, "--port", line.port, "--junit", report, "--json"
        )
        assert (code, result["verified"], result["positions"]) == (0, True, 40)
        assert set(junit_cases(report).values()) == {"passed"}
        assert edgellm("verify", exported("sim-m4").path, "--port", line.port)[0] == 0
        assert edgellm("verify", exported("host", seed=1).path, "--port", line.port)[0] == 6
        code, result = edgellm("bench", small.path, "--port", line.port, "--json")
        assert (code, result["measured_on"], result["positions"]) == (0, "hardware", 40)


def test_a_link_failure_exits_with_5_and_replaces_the_report(edgellm, tmp_path):
    report = tmp_path / "verify.xml"
    report.write_text("an earlier pass")
    code, result = edgellm(
        "verify", exported("host").path, "--port", "loop://", "--junit", report, "--json"
    )
    assert (code, result["verified"], result["first_mismatch"]) == (5, False, None)
    assert "echoes" in result["error"]
    assert junit_cases(report) == {"verify": "error"}


def test_bench_labels_its_figures_and_lists_the_profile(edgellm):
    options = ["--toolchain", "gcc", "--positions", 4, "--profile"]
    code, text = edgellm("bench", exported("sim-m4").path, "--board", "sim-m4", *options)
    assert code == 0
    for expected in ("sim-m4, emulated", "instructions/token", "Attention", "ffn.down", "Layer"):
        assert expected in text


def test_boards_lists_each_with_its_evidence(edgellm):
    boards = {board["name"]: board for board in edgellm("boards", "--json")[1]["boards"]}
    assert (boards["sim-m55"]["cpu"], boards["sim-m55"]["evidence"]) == (
        "cortex-m55",
        "emulated core",
    )
    assert "sim-m0plus" in edgellm("boards")[1]
