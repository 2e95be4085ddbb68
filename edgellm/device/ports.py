"""Open and find serial ports, and explain why one cannot be used."""

import errno
import os
import re
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import serial
from serial.tools import list_ports

from edgellm.errors import InputError, LinkError
from edgellm.targets import protocol

if sys.platform == "win32":
    PORT_ERRORS: tuple[type[Exception], ...] = (OSError,)
else:
    import fcntl
    import grp
    import termios

    # pyserial's own exception is an OSError, but some of its calls let termios.error through.
    PORT_ERRORS = (OSError, termios.error)

AFTER_FLASH_WAIT_S = 12.0  # ModemManager holds a new port for about ten seconds

_RETRY_S = 0.1
# A port that has just appeared passes through these while udev and ModemManager see to it.
_PASSING = {errno.ENOENT, errno.EIO, errno.EACCES, errno.EBUSY, errno.EAGAIN}
# On Windows pyserial sets no errno, and ends its message with the repr of the system's error.
_WINDOWS_ERROR = re.compile(r"Error\(\d+, .*, None, (\d+)\)", re.DOTALL)
_WINDOWS_CODES = {
    2: errno.ENOENT,  # ERROR_FILE_NOT_FOUND
    3: errno.ENOENT,  # ERROR_PATH_NOT_FOUND
    5: errno.EBUSY,  # ERROR_ACCESS_DENIED, which for a COM port means that a program has it open
    31: errno.EIO,  # ERROR_GEN_FAILURE
    32: errno.EBUSY,  # ERROR_SHARING_VIOLATION
    121: errno.EIO,  # ERROR_SEM_TIMEOUT
    433: errno.ENOENT,  # ERROR_NO_SUCH_DEVICE
    1167: errno.ENOENT,  # ERROR_DEVICE_NOT_CONNECTED
}
_PI_UART = re.compile(r"/dev/(serial\d|ttyAMA\d|ttyS0)")
_PI_REMEDY = (
    " On a Raspberry Pi, add enable_uart=1 to /boot/firmware/config.txt (on a Pi 5, "
    "dtparam=uart0=on), and reboot."
)
_BOOT_LOADER_RATES = {1200: "a Pico or an Arduino", 134: "a Teensy"}


@contextmanager
def open_port(url: str, baud: int = protocol.BAUD, wait_s: float = 0.0) -> Iterator[serial.Serial]:
    """Opens a raw 8N1 port once, for this process alone, with DTR asserted and never pulsed."""
    if baud in _BOOT_LOADER_RATES:
        raise InputError(
            f"{baud} baud sends {_BOOT_LOADER_RATES[baud]} into its boot loader. "
            f"The firmware uses {protocol.BAUD}."
        )
    with _open_when_ready(url, baud, time.monotonic() + wait_s) as port:
        _keep_others_out(port, True)
        try:
            yield port
        finally:
            _keep_others_out(port, False)
            with suppress(*PORT_ERRORS):
                port.reset_output_buffer()  # or closing would wait for a stalled port to drain


def _open_when_ready(url: str, baud: int, deadline: float) -> serial.Serial:
    while True:
        try:
            return serial.serial_for_url(url, baudrate=baud, exclusive=True)
        except (ValueError, OverflowError, TypeError, KeyError) as error:
            raise InputError(
                f"Cannot use {url!r} as a port: {error}. Give a device such as /dev/ttyACM0 or "
                "COM3, or a pyserial URL such as socket://localhost:5000."
            ) from None
        except PORT_ERRORS as error:
            number = _errno_of(error)
            if number not in _PASSING or time.monotonic() >= deadline:
                raise LinkError(_why_not_open(url, number, error)) from None
        time.sleep(_RETRY_S)


def _errno_of(error: Exception) -> int | None:
    if found := _WINDOWS_ERROR.search(str(error)):
        return _WINDOWS_CODES.get(int(found[1]))
    return getattr(error, "errno", None)


def _keep_others_out(port: serial.Serial, locked: bool) -> None:
    """pyserial's lock stops only programs that lock too; this one stops all but root."""
    if sys.platform != "win32" and isinstance(port, serial.Serial):
        with suppress(*PORT_ERRORS):
            fcntl.ioctl(port.fileno(), termios.TIOCEXCL if locked else termios.TIOCNXCL)


def _why_not_open(url: str, number: int | None, error: Exception) -> str:
    if number == errno.ENOENT:
        present = ", ".join(sorted(port.device for port in list_ports.comports()))
        hint = f"This computer has {present}." if present else "This computer has none."
        on_a_pi = _PI_REMEDY if _PI_UART.fullmatch(url) else ""
        return f"There is no serial port {url}. {hint} Check the cable and the name.{on_a_pi}"
    if number == errno.EACCES:
        return f"You may not open {url}. {permission_remedy(url)}"
    if number in (errno.EBUSY, errno.EAGAIN):
        return f"{url} is in use. {sharing_remedy(url) or 'Close the program that has it open.'}"
    if "://" in url:
        return f"Cannot open {url}: {error}. Check its host and port, and that its server runs."
    return f"Cannot open {url}: {error}. Check that it is a serial port with the board attached."


def permission_remedy(path: str) -> str:
    with suppress(OSError, KeyError):
        if sys.platform != "win32":
            group = grp.getgrgid(Path(path).stat().st_gid).gr_name
            if group == "tty":
                return "Its group is tty, so a login console has it. " + console_remedy(path)
            if group == "root":
                return 'Its group is root. Add a udev rule that sets GROUP="dialout" for it.'
            return f"Run `sudo usermod -aG {group} $USER`, then log out and in again."
    return "Close any program that has it open, and check your rights to it."


def console_remedy(device: str = "PORT") -> str:
    return (
        f"Stop that with `sudo systemctl disable --now serial-getty@{Path(device).name}` "
        "(on a Jetson Nano, `nvgetty`)."
    )


def sharing_remedy(path: str) -> str | None:
    """Names the other processes that have the port open, where /proc shows them."""
    target, holders = os.path.realpath(path), {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if int(process.name) != os.getpid() and any(
                os.path.realpath(file) == target for file in (process / "fd").iterdir()
            ):
                holders[process.name] = (process / "comm").read_text(errors="replace").strip()
    if not holders:
        return None
    names = " and ".join(f"{name} (process {pid})" for pid, name in holders.items())
    if "ModemManager" in holders.values():
        return f"It is open in {names}. {MODEM_MANAGER_REMEDY}"
    return f"It is open in {names}. Close that, and try again."


MODEM_MANAGER_REMEDY = (
    "To keep ModemManager away, add a udev rule for the board that sets "
    'ENV{ID_MM_DEVICE_IGNORE}="1".'
)


def find_ports(
    vendor: int,
    products: Collection[int] = (),
    serial_number: str | None = None,
    location: str | None = None,
    wait_s: float = AFTER_FLASH_WAIT_S,
) -> list[str]:
    """The ports of one USB device, whose names may have changed since it was flashed.

    A debug probe can have several. It never chooses among devices.
    """
    wanted: list[Callable[..., bool]] = [
        lambda port: port.vid == vendor and (not products or port.pid in products),
        lambda port: serial_number in (None, port.serial_number),
        lambda port: location is None or _socket_of(port.location) == _socket_of(location),
    ]
    deadline = time.monotonic() + wait_s
    while not (found := [p for p in list_ports.comports() if all(test(p) for test in wanted)]):
        if time.monotonic() >= deadline:
            raise LinkError(
                f"No serial port of USB vendor {vendor:04x} appeared within {wait_s:g} s. "
                "Check the cable, or name the port with --port."
            )
        time.sleep(_RETRY_S)
    found.sort(key=lambda port: (port.location or "", port.device))
    if len({(port.serial_number, _socket_of(port.location)) for port in found}) > 1:
        listed = ", ".join(f"{port.device} (serial number {port.serial_number})" for port in found)
        raise LinkError(f"Several boards match: {listed}. Choose one with --port.")
    return [port.device for port in found]


def _socket_of(location: str | None) -> str:
    """A USB location without its interface: 1-2.3 for 1-2.3:1.0."""
    return (location or "").partition(":")[0]
