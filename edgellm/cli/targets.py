"""Opens what a command runs an export on: the simulator, a board's emulator or a serial port."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from edgellm.bundle import Export
from edgellm.cli import devices
from edgellm.cli.common import Output, board_option, port_option
from edgellm.device import Device, connect, start_device
from edgellm.errors import InputError
from edgellm.session.simulated import SimulatedDevice
from edgellm.verifier import check_identity


def target_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        devices.toolchain_option,
        devices.emulator_option,
        port_option(),
        board_option(),
    ):
        function = option(function)
    return function


@contextmanager
def open_target(
    out: Output, export: Export, board: str | None, port: str | None, **tools: Any
) -> Iterator[Device | SimulatedDevice]:
    if board and port:
        raise InputError("--board starts a device and --port reaches a running one. Give only one.")
    if not board and any(tools.values()):
        raise InputError("--emulator and --toolchain choose how a device starts. Add --board.")
    if board:
        with start_device(export, board, progress=out, **tools) as device:
            yield device
    elif port:
        with connect(port) as device:
            check_identity(export, device)
            device.reset()
            yield device
    else:
        yield SimulatedDevice(export)
