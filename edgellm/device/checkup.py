"""Looks at this computer's tools, probes and ports. It opens no port and changes nothing."""

import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from serial.tools import list_ports

from edgellm.device import attached, drives, ports, probes
from edgellm.device.build import scratch_folder, zig_cc
from edgellm.errors import ToolError
from edgellm.files import resources
from edgellm.targets.board_loaders import Drive
from edgellm.targets.boards import Board, list_boards

_VERSION_WAIT_S = 20

# The program, what it is for, and its Debian package.
_COMPILERS = (
    ("arm-none-eabi-gcc", "--toolchain gcc for Cortex-M", "gcc-arm-none-eabi"),
    ("aarch64-linux-gnu-gcc", "--toolchain gcc for Linux boards", "gcc-aarch64-linux-gnu"),
)
_EMULATORS = (
    ("qemu-system-arm", "emulating the Cortex-M55 and the STM32F4", "qemu-system-arm"),
    ("qemu-aarch64", "emulating Linux boards", "qemu-user"),
)


@dataclass(frozen=True)
class Finding:
    area: str
    name: str
    # "absent" is something optional; "problem" is something that will stop a command.
    status: Literal["ok", "absent", "problem"]
    detail: str
    fix: str | None = None


def examine(boards: Sequence[Board] | None = None) -> list[Finding]:
    boards = list_boards() if boards is None else boards
    return [*_compilers(), *_emulators(), *_loaders(), *_hardware(boards), *_ports(), _cache()]


def _compilers() -> Iterator[Finding]:
    purpose, fix = "the default compiler", "Run `pip install --force-reinstall ziglang`."
    try:
        yield _tool("compilers", "zig", [*zig_cc()[:-1], "version"], purpose, fix)
    except ToolError:
        yield Finding("compilers", "zig", "problem", f"It is {purpose}.", fix)
    yield from (_program("compilers", *each) for each in _COMPILERS)


def _emulators() -> Iterator[Finding]:
    if importlib.util.find_spec("unicorn"):
        yield Finding("emulators", "unicorn", "ok", importlib.metadata.version("unicorn"))
    else:
        fix = "Run `pip install unicorn`."
        yield Finding("emulators", "unicorn", "problem", "It is the default emulator.", fix)
    yield from (_program("emulators", *each) for each in _EMULATORS)


def _loaders() -> Iterator[Finding]:
    purposes = {"openocd": "debug probes", "pyocd": "debug probes", "gdb": "--gdb"}
    for kind, purpose in purposes.items():
        command = probes.find_tool(kind)
        yield _tool(
            "loaders", kind, command and [*command, "--version"], purpose, probes.INSTALL[kind]
        )
    if ssh := shutil.which("ssh"):
        yield _tool("loaders", "ssh", [ssh, "-V"], "--ssh", "Install openssh-client again.")
    else:
        yield _tool("loaders", "ssh", None, "--ssh", "Install the package openssh-client.")


def _hardware(boards: Sequence[Board]) -> Iterator[Finding]:
    found = []
    for device in attached.usb_devices():
        if names := [board.name for board in boards if board.usb and device.matches(board.usb)]:
            remedy = device.permission_remedy
            detail = f"{'You may not open it. ' * bool(remedy)}It suits {', '.join(names)}."
            found.append(
                Finding("probes", str(device), "problem" if remedy else "ok", detail, remedy)
            )
    for drive in attached.drives():
        for board in boards:
            if any(
                isinstance(each, Drive) and drives.is_drive_of(each, drive)
                for each in board.loaders
            ):
                fix = None if os.access(drive, os.W_OK) else "Mount it again, for writing."
                detail = f"The drive of {board.name}."
                found.append(Finding("probes", str(drive), "problem" if fix else "ok", detail, fix))
    fix = "Plug one in with a data cable; hold BOOTSEL on a Pico. --emulate needs none."
    yield from found or [Finding("probes", "none", "absent", "No known board is attached.", fix)]


def _ports() -> Iterator[Finding]:
    # Linux lists on-board UARTs that lead nowhere, so only USB ports count.
    found = sorted((p for p in list_ports.comports() if p.vid is not None), key=lambda p: p.device)
    for port in found:
        detail = f"{port.description}, serial {port.serial_number}."
        if os.name == "posix" and not os.access(port.device, os.R_OK | os.W_OK):
            detail, fix = f"You may not open it. {detail}", ports.permission_remedy(port.device)
            yield Finding("ports", port.device, "problem", detail, fix)
        else:
            holder = ports.sharing_remedy(port.device)
            yield Finding("ports", port.device, "problem" if holder else "ok", detail, holder)
    if not found:
        fix = "Plug in the board. A Pico or an F4 Discovery also needs a serial adapter."
        yield Finding("ports", "none", "absent", "There is no USB serial port.", fix)


def _cache() -> Finding:
    name = str(resources.cache_folder())
    try:
        with scratch_folder():
            return Finding("cache", name, "ok", "Builds are kept here.")
    except ToolError as error:
        return Finding("cache", name, "problem", "Builds cannot be kept.", str(error))


def _program(area: str, name: str, purpose: str, package: str) -> Finding:
    path = shutil.which(name)
    command = [path, "--version"] if path else None
    return _tool(area, name, command, purpose, f"Install it (on Debian, `apt install {package}`).")


def _tool(area: str, name: str, command: list[str] | None, purpose: str, fix: str) -> Finding:
    if not command:
        return Finding(area, name, "absent", f"Only for {purpose}.", fix)
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_VERSION_WAIT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Finding(area, name, "problem", f"It does not start: {error}", fix)
    first_line = result.stdout.strip().partition("\n")[0]
    if result.returncode:
        return Finding(area, name, "problem", f"It fails: {first_line}", fix)
    return Finding(area, name, "ok", first_line)
