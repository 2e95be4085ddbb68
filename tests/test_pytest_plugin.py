"""A user's test suite, run by pytest in a process of its own."""

import re
import subprocess
import sys

import pytest
import yaml

from tests.support import needs
from tests.support.devices import Line, exported, host_program
from tests.support.exports import stories_export

GUIDE = (needs.ROOT / "docs" / "testing.md").read_text(encoding="utf-8")
SUITE = """
import pytest

@pytest.mark.parametrize("repeat", range(2))
def test_tokens(edgellm_device, repeat):
    assert edgellm_device.position == 0
    edgellm_device.feed([1, 2, 3])
    assert list(edgellm_device.generate(None, 4)) == {tokens}
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    simulator, tokens = exported("host").simulator(), [3]
    simulator.feed([1, 2])
    while len(tokens) < 5:
        tokens.append(int(simulator.feed(tokens[-1:])[0].argmax()))
    (tmp_path / "test_model.py").write_text(SUITE.format(tokens=tokens[1:]))
    (tmp_path / "pytest.ini").write_text(f"[pytest]\nedgellm_export = {exported('host').path}\n")

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", "-q", *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return result.returncode, result.stdout + result.stderr

    return run


def test_the_simulator_is_the_default(run):
    code, output = run()
    assert code == 0 and "2 passed" in output and "ran on the simulator" in output


def test_the_same_test_runs_in_an_emulator(run):
    code, output = run("--edgellm-device=emulator", "--edgellm-board=pico2")
    assert code == 0 and "ran on pico2, emulated by unicorn as a bare cortex-m33" in output


def test_the_same_test_runs_on_a_port_but_not_on_other_firmware(run):
    with Line(host_program(exported("host"))).running() as line:
        on_board = ("--edgellm-device=board", "--edgellm-no-flash", f"--edgellm-port={line.port}")
        code, output = run(*on_board)
        assert code == 0 and f"ran on host at {line.port}" in output
        code, output = run(*on_board, f"--edgellm-export={exported('host', seed=1).path}")
    assert code == 1 and "runs other firmware" in output and "2 errors" in output
    assert "pytest_plugin.py" not in output


def test_a_device_that_one_test_broke_is_started_again_for_the_next(run, tmp_path):
    needs.tool("gcc")
    breaker = "def test_unplugs(edgellm_device):\n    edgellm_device._link._port.close()\n"
    (tmp_path / "test_a.py").write_text(breaker)
    code, output = run("--edgellm-device=emulator", "--edgellm-toolchain=gcc")
    assert code == 0 and "3 passed" in output


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        (["--edgellm-port=x"], 4, "--edgellm-port needs --edgellm-device=board"),
        (["--edgellm-device=board", "--edgellm-no-flash"], 4, "takes --edgellm-port"),
        (["--edgellm-device=board"], 1, "host is not a real board"),
        (["-o", "edgellm_export="], 1, "Name an export"),
    ],
)
def test_a_setting_that_cannot_work_fails_and_never_skips(run, arguments, code, complaint):
    found, output = run(*arguments)
    assert found == code and complaint in output


def test_pytest_does_not_pay_for_the_plugin_until_it_is_used():
    script = "import sys, edgellm.pytest_plugin; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_test_in_the_guide_passes(run, tmp_path):
    (tmp_path / "test_model.py").write_text(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1])
    stories_export(tmp_path / "build" / "model", context=32)
    code, output = run(*re.search(r"^pytest (\S+)", GUIDE, re.MULTILINE).groups())
    assert code == 0 and "1 passed" in output


def test_the_guides_workflow_parses_and_its_pytest_flags_exist(run):
    workflow = yaml.safe_load(re.search(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)[1])
    assert list(workflow["jobs"]) == ["emulated", "board"]
    flags = re.findall(r"--(?:edgellm|junit)-[\w-]+", GUIDE)
    assert flags and set(flags) <= set(re.findall(r"--[\w-]+", run("--help")[1]))
