"""Loads firmware through a debug probe, with OpenOCD, pyOCD or any GDB server."""

import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path

from edgellm.errors import InputError, ToolError
from edgellm.targets.board_loaders import OpenOcd, Probe
from edgellm.targets.boards import Board

INSTALL = {
    "openocd": "Install OpenOCD 0.12 or later (`apt install openocd`, or `brew install open-ocd`).",
    "pyocd": "Run `pip install pyocd`.",
    "gdb": "Install gdb-multiarch or arm-none-eabi-gdb.",
}

_GDBS = ("gdb-multiarch", "arm-none-eabi-gdb")
_TIME_LIMIT_S = 300  # erasing and writing 2 MiB over a slow probe takes about a minute
_SHOWN_LINES = 12
_PLAIN_SERIAL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_GDB_SERVER = re.compile(r"[\w.\[\]:/-]{1,200}", re.ASCII)
_LOCKED = re.compile(
    r"AP lock engaged|APPROTECT enabled|Device Security Bit Set|RDP level [12]|is (\w+ )?protected",
    re.IGNORECASE,
)
# What the tools say when they give up before they have reached the chip.
_UNKNOWN_TO_OPENOCD = re.compile(
    r"Can't find \S+\.cfg|invalid (subcommand .*|command name .adapter.)"
)
_OPENOCD_VERSION = re.compile(r"Open On-Chip Debugger +v?(\d+)\.(\d+)")
_OPENOCD_NEEDED = (0, 12)  # for `adapter serial` and target/rp2040.cfg
_UNKNOWN_TO_PYOCD = re.compile(r"Target type \S+ not recognized")
_NO_PROBE = re.compile(
    r"No J-Link device found|unable to find a matching CMSIS-DAP device|Error: open failed"
    r"|unable to open ftdi device|No connected debug probe"
)
_NO_PROBE_REMEDIES = {
    "openocd": "Close any debugger that has it open. On Windows, OpenOCD cannot use a J-Link "
    "through SEGGER's driver, but pyOCD can.",
    "pyocd": "Close any debugger that has it open. For a J-Link, install SEGGER's J-Link software.",
}


class Unavailable(Exception):
    """A loader cannot be used and has left the chip alone, so the next one may be tried."""


def find_tool(kind: str) -> list[str] | None:
    """The command that starts openocd, pyocd or gdb."""
    for name in _GDBS if kind == "gdb" else (kind,):
        if path := shutil.which(name):
            return [path]
    if kind == "pyocd" and importlib.util.find_spec("pyocd"):
        return [sys.executable, "-m", "pyocd"]
    return None


def is_plain_serial(serial_number: str) -> bool:
    """Whether it can be given to a tool. An old ST-LINK's is binary."""
    return bool(_PLAIN_SERIAL.fullmatch(serial_number))


def probe_arguments(
    loader: Probe, board: Board, serial_number: str | None, unlock: bool
) -> list[str]:
    """To be run in the images' folder, so that no path needs quoting in OpenOCD's Tcl."""
    if isinstance(loader, OpenOcd):
        commands = [f"{server}_port disabled" for server in ("gdb", "tcl", "telnet")]
        commands += [f"adapter serial {serial_number}"] if serial_number else []
        commands += [f"adapter speed {loader.speed_khz}"] if loader.speed_khz else []
        commands += ["init", loader.unlock] if unlock and loader.unlock else []
        own = any(script in board.files for script in loader.scripts)
        return [
            *(["-s", str(board.folder)] if own else []),
            *(word for script in loader.scripts for word in ("-f", script)),
            *(word for command in commands for word in ("-c", command)),
            *("-c", "program firmware.hex verify reset exit"),
        ]
    return [
        *("flash", "--no-wait", "--target", loader.target, "--erase", "sector"),
        *("-O", f"auto_unlock={str(unlock).lower()}"),  # by default it erases a locked chip
        # It matches part of a serial number, and lists a J-Link's without the zeros in front.
        *(["--uid", serial_number.lstrip("0") or serial_number] if serial_number else []),
        "firmware.hex",
    ]


def load_through_probe(loader: Probe, command: list[str], folder: Path, unlock: bool) -> None:
    code, output = run_tool(loader.kind, command, folder)
    if code == 0:
        return
    if reason := _why_unavailable(loader, output):
        raise Unavailable(reason)
    if not _LOCKED.search(output):
        remedy = "Check the cable, that --board names this board, and that no debugger has it open."
    elif unlock or (isinstance(loader, OpenOcd) and not loader.unlock):
        remedy = "The chip is protected. Remove that with its vendor's tool, which erases it."
    else:
        remedy = "The chip is locked, and was left as it is. To ERASE ALL of it, pass --unlock."
    raise ToolError(f"{loader.kind} could not load the board:\n{last_lines(output)}\n{remedy}")


def _why_unavailable(loader: Probe, output: str) -> str | None:
    if found := _NO_PROBE.search(output):
        return f"It cannot open the probe ({found[0]}). {_NO_PROBE_REMEDIES[loader.kind]}"
    if found := _UNKNOWN_TO_PYOCD.search(output):
        return f"{found[0]}. Run `pip install --upgrade pyocd`, or install the chip's pack."
    if found := _UNKNOWN_TO_OPENOCD.search(output):
        version = _OPENOCD_VERSION.search(output)
        if version and (int(version[1]), int(version[2])) < _OPENOCD_NEEDED:
            needed = ".".join(map(str, _OPENOCD_NEEDED))
            return f"This is OpenOCD {version[1]}.{version[2]}. Install {needed} or later."
        return f"{found[0].strip()}. Check the board file's `scripts`, or install a newer OpenOCD."
    return None


def gdb_arguments(server: str) -> list[str]:
    if not _GDB_SERVER.fullmatch(server):
        raise InputError(f"--gdb takes a server such as localhost:3333, not {server!r}.")
    commands = [
        "set tcp auto-retry off",
        f"target extended-remote {server}",
        "monitor reset halt",
        "load",
        "compare-sections",
        # Servers spell a reset differently, and each passes over the other spelling.
        "monitor reset",
        "monitor system_reset",
        "detach",
    ]
    return ["-batch", "-nx", *(word for each in commands for word in ("-ex", each)), "firmware.elf"]


def load_through_gdb(command: list[str], folder: Path) -> None:
    _, output = run_tool("gdb", command, folder)  # its exit code is that of its last command alone
    # With no server, compare-sections compares the file with itself, so the load must show too.
    loaded = "Transfer rate" in output and ": matched." in output and "MIS-MATCHED" not in output
    if not loaded:
        lines = [line for line in output.splitlines() if not line.endswith(": matched.")]
        raise ToolError(
            f"gdb could not load the board:\n{last_lines(chr(10).join(lines))}\n"
            "Check that the GDB server runs at that address, and is attached to this board."
        )


def run_tool(name: str, command: list[str], folder: Path) -> tuple[int, str]:
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_TIME_LIMIT_S,
        )
    except subprocess.TimeoutExpired:
        raise ToolError(
            f"{name} did not finish in {_TIME_LIMIT_S} s. Plug the board in again, and retry."
        ) from None
    except OSError as error:
        raise ToolError(f"Cannot start {command[0]}: {error.strerror}. Install it again.") from None
    return result.returncode, result.stdout


def last_lines(output: str) -> str:
    return "\n".join(output.strip().splitlines()[-_SHOWN_LINES:])
