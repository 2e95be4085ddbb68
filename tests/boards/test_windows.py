"""What a user of Windows is told. pyserial's messages are those of its serialwin32.py."""

import json
from types import SimpleNamespace

import pytest
import serial

from edgellm.cli import run_command
from edgellm.device import launch, process
from edgellm.device.ports import open_port
from edgellm.errors import LinkError
from tests.support.devices import exported

MISSING = "FileNotFoundError(2, 'The system cannot find the file specified.', None, 2)"
BUSY = "PermissionError(13, 'Zugriff verweigert', None, 5)"
STARTING = "PermissionError(13, 'A device attached to the system is not functioning.', None, 31)"


def failing_with(monkeypatch, *errors):
    real, remaining = serial.serial_for_url, list(errors)

    def windows(url, **options):
        if remaining:
            raise serial.SerialException(f"could not open port {url!r}: {remaining.pop(0)}")
        return real("loop://")

    monkeypatch.setattr(serial, "serial_for_url", windows)


@pytest.mark.parametrize(
    ("error", "diagnosis"),
    [
        (MISSING, "There is no serial port COM7. This computer has COM3."),
        (BUSY, "COM7 is in use. Close the program"),
        ("OSError(22, 'The parameter is incorrect.', None, 87)", "The parameter is incorrect"),
    ],
)
def test_an_error_without_an_errno_gets_its_diagnosis(error, diagnosis, desk, monkeypatch):
    desk.plug(0x0483, 0x374B, "AAA", "COM3")
    failing_with(monkeypatch, error)
    with pytest.raises(LinkError, match=diagnosis), open_port("COM7"):
        pass


def test_a_port_gets_time_to_come_back_after_a_flash(monkeypatch):
    failing_with(monkeypatch, MISSING, STARTING, BUSY)
    with open_port("COM7", wait_s=60) as port:
        assert port.is_open


@pytest.mark.parametrize(
    ("board", "words", "subject"),
    [
        ("host", ["flash"], "Running host"),
        ("host", ["bench"], "Running host"),
        ("rpi5", ["flash", "--emulate"], "Running rpi5"),
        ("rpi5", ["flash", "--dry-run", "--ssh", "board"], "--ssh"),
    ],
)
def test_what_needs_wsl_says_so_before_it_builds(board, words, subject, monkeypatch, capsys):
    export = exported(board)
    monkeypatch.setattr(process, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(launch, "build_firmware", None)
    assert run_command([*words, str(export.path), "--json"]) == 4
    error = json.loads(capsys.readouterr().out)["error"]
    assert error.startswith(subject) and "in WSL" in error
