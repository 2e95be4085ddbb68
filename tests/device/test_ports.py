import errno
import fcntl
import grp
import os
import struct
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import serial

from edgellm.device import ports
from edgellm.device.link import Link, Timing
from edgellm.device.ports import find_ports, open_port
from edgellm.device.process import raw_pseudo_terminal
from edgellm.errors import InputError, LinkError

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc or uses a Linux ioctl")
TIOCGEXCL = 0x80045440


@pytest.fixture
def terminal():
    device_end, host_end = raw_pseudo_terminal()
    yield SimpleNamespace(path=os.ttyname(host_end), host_end=host_end)
    os.close(device_end)
    os.close(host_end)


def refusal(url, error=LinkError, **options):
    with pytest.raises(error) as caught, open_port(url, **options):
        pass
    return str(caught.value)


def fail_at_first(monkeypatch, numbers):
    real, remaining = serial.serial_for_url, list(numbers)

    def flaky(*arguments, **options):
        if remaining:
            raise serial.SerialException(remaining.pop(0), "could not open port")
        return real(*arguments, **options)

    monkeypatch.setattr(serial, "serial_for_url", flaky)


def test_dtr_is_asserted_once_and_a_port_without_it_still_opens(monkeypatch, terminal):
    levels, real = [], serial.Serial._update_dtr_state
    monkeypatch.setattr(
        serial.Serial, "_update_dtr_state", lambda port: levels.append(port.dtr) or real(port)
    )
    with open_port(terminal.path) as port:
        assert (port.baudrate, port.bytesize, port.parity, port.stopbits) == (115200, 8, "N", 1)
    assert levels == [True]


def test_a_new_port_gets_time_to_settle(monkeypatch, terminal):
    fail_at_first(monkeypatch, [errno.ENOENT, errno.EIO, errno.EACCES, errno.EBUSY])
    with open_port(terminal.path, wait_s=60) as port:
        assert port.is_open


def test_a_port_that_appears_late_is_opened(tmp_path, terminal):
    threading.Timer(0.15, (tmp_path / "ttyACM0").symlink_to, [terminal.path]).start()
    with open_port(str(tmp_path / "ttyACM0"), wait_s=60) as port:
        assert port.is_open


@pytest.mark.parametrize(
    ("group", "remedy"),
    [("uucp", "usermod -aG uucp $USER`, then log out"), ("tty", "serial-getty@"), ("root", "udev")],
)
def test_permission_denied_goes_by_the_ports_real_group(monkeypatch, terminal, group, remedy):
    fail_at_first(monkeypatch, [errno.EACCES])
    groups = {os.fstat(terminal.host_end).st_gid: SimpleNamespace(gr_name=group)}
    monkeypatch.setattr(grp, "getgrgid", groups.get)
    assert remedy in refusal(terminal.path)


@pytest.fixture
def holder(terminal):
    """Another program with the port open."""
    with (
        open(
            terminal.path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NOCTTY)
        ) as port,
        subprocess.Popen(["sleep", "600"], stdin=port) as process,
    ):
        yield SimpleNamespace(port=port, process=process)
        assert process.poll() is None
        process.kill()


@linux_only
def test_a_busy_port_names_its_holder_and_leaves_it_running(terminal, holder):
    fcntl.flock(holder.port, fcntl.LOCK_EX)
    assert f"in use. It is open in sleep (process {holder.process.pid})" in refusal(terminal.path)


@linux_only
def test_silence_names_a_program_that_holds_the_port_without_a_lock(terminal, holder):
    with open_port(terminal.path) as port, pytest.raises(LinkError, match="open in sleep"):
        Link(port, Timing(0.01, 0.05)).hello()


@linux_only
def test_an_open_port_has_both_locks_and_gives_them_back(terminal):
    def exclusive():
        return struct.unpack("i", fcntl.ioctl(terminal.host_end, TIOCGEXCL, bytes(4)))[0]

    with open_port(terminal.path):
        assert exclusive()
        assert "in use" in refusal(terminal.path)
    assert not exclusive()


def usb_port(device, serial_number, location, vid=0x0483):
    return SimpleNamespace(
        device=device, vid=vid, pid=0x374B, serial_number=serial_number, location=location
    )


def attach(monkeypatch, *listings):
    """Each look at the system gives the next listing, and the last one stays."""
    remaining = list(listings)
    monkeypatch.setattr(
        ports.list_ports, "comports", lambda: remaining.pop(0) if remaining[1:] else remaining[0]
    )


def test_a_missing_port_lists_the_others(monkeypatch, tmp_path):
    attach(monkeypatch, [usb_port("/dev/ttyACM1", "A", "1-1")])
    assert "This computer has /dev/ttyACM1" in refusal(str(tmp_path / "ttyACM0"))


def test_what_is_not_a_port_is_refused(tmp_path):
    (tmp_path / "file").touch()
    assert "Check that it is a serial port" in refusal(str(tmp_path / "file"))
    assert "pyserial URL" in refusal("nonsense://x", InputError)


@pytest.mark.parametrize("baud", [1200, 134])
def test_rates_that_start_a_boot_loader_are_refused(terminal, baud):
    assert "boot loader" in refusal(terminal.path, InputError, baud=baud)


@pytest.mark.parametrize("key", [{"serial_number": "B"}, {"location": "1-2:1.0"}])
def test_a_board_is_found_again_under_a_new_name(monkeypatch, key):
    other = usb_port("/dev/ttyACM0", "A", "1-1:1.0")
    attach(monkeypatch, [other], [other, usb_port("/dev/ttyACM2", "B", "1-2:1.2")])
    assert find_ports(0x0483, **key) == ["/dev/ttyACM2"]


def test_one_probe_may_have_several_ports_but_two_boards_need_a_choice(monkeypatch):
    probe = [usb_port("/dev/ttyACM1", "A", "1-1:1.2"), usb_port("/dev/ttyACM0", "A", "1-1:1.0")]
    attach(monkeypatch, probe, [*probe, usb_port("/dev/ttyACM2", "B", "1-2:1.0")])
    assert find_ports(0x0483) == ["/dev/ttyACM0", "/dev/ttyACM1"]
    with pytest.raises(LinkError, match=r"ttyACM0 \(serial number A\).*ttyACM2 .*--port"):
        find_ports(0x0483)


def test_the_search_for_a_port_has_a_deadline(monkeypatch):
    attach(monkeypatch, [usb_port("/dev/ttyUSB0", "A", "1-1", vid=0x0403)])
    with pytest.raises(LinkError, match="No serial port of USB vendor 0483"):
        find_ports(0x0483, wait_s=0)


def test_a_raspberry_pi_whose_uart_is_off_is_told_how_to_enable_it(monkeypatch):
    fail_at_first(monkeypatch, [errno.ENOENT] * 2)
    assert "enable_uart=1" in refusal("/dev/serial0")
    assert "enable_uart" not in refusal("/dev/ttyACM7")
