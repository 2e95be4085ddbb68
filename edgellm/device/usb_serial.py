"""The serial port that the firmware itself presents on a board's USB socket."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

import serial
from serial.tools import list_ports

from edgellm.errors import LinkError
from edgellm.targets.boards import Board

PRODUCT = "edgellm"  # as in rp2_usb.c
BAUD_FOR_BOOT_LOADER = 1200
_POLL_S = 0.1

Item = TypeVar("Item")


def matching_ports(board: Board, named: bool = False) -> list[str]:
    """Other firmware has the same USB numbers. `named` asks for ours, which Windows cannot tell."""
    usb = board.usb_serial
    return sorted(
        port.device
        for port in (list_ports.comports() if usb else ())
        if usb and port.vid == usb.vendor and port.pid in usb.products
        if not named or port.product == PRODUCT
    )


def new_port(board: Board, others: Collection[str], wait_s: float) -> str | None:
    """That of the board which has just been loaded. It never chooses among several."""
    found = wait_for(lambda: [p for p in matching_ports(board) if p not in others], wait_s)
    if len(found) > 1:
        raise LinkError(
            f"The firmware is loaded, but not verified, because several boards match: "
            f"{', '.join(found)}. Run `edgellm verify DIR --port PORT`."
        )
    return found[0] if found else None


def restart_in_boot_loader(port: str) -> bool:
    """Returns whether the port could be opened. It vanishes as soon as its rate is set."""
    line = serial.Serial(exclusive=True)
    line.port = port
    try:
        line.open()
    except OSError:
        return False
    with suppress(Exception), line:  # what a vanishing port raises differs by system and call
        line.baudrate = BAUD_FOR_BOOT_LOADER
    return True


def wait_for(look: Callable[[], list[Item]], wait_s: float) -> list[Item]:
    deadline = time.monotonic() + wait_s
    while not (found := look()) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return found
