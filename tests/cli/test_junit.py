"""However a run ends, the report of an earlier one does not stand for it."""

import signal
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from edgellm.cli import run_command
from tests.support.devices import exported

PASSED = '<testsuites><testsuite tests="1" failures="0" errors="0"/></testsuites>'


def errors(report):
    return ElementTree.parse(report).find("testsuite").get("errors")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_no_pass(tmp_path, ending):
    (report := tmp_path / "report.xml").write_text(PASSED)
    with socket.create_server(("127.0.0.1", 0)) as silent_device:
        silent_device.settimeout(120)
        port = f"socket://127.0.0.1:{silent_device.getsockname()[1]}"
        arguments = ["verify", exported("host").path, "--port", port, "--junit", report]
        with (
            subprocess.Popen([sys.executable, "-m", "edgellm", *arguments]) as run,
            silent_device.accept()[0],
        ):
            run.send_signal(ending)
            assert run.wait() != 0
    assert errors(report) == "1"


def test_bad_usage_leaves_no_pass_and_harms_no_other_file(tmp_path):
    (report := tmp_path / "report.xml").write_text(PASSED)
    (notes := tmp_path / "notes.txt").write_text("mine")
    assert run_command(["flash", "--junit", str(report), "--help"]) == 0 and errors(report) == "0"
    for path in (report, notes):
        assert run_command(["flash", "--no-such-flag", f"--junit={path}"]) == 2
    assert errors(report) == "1" and notes.read_text() == "mine"
