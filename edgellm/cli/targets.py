"""The options that choose what an export runs on: the simulator, an emulator or a serial port."""

from collections.abc import Callable
from typing import Any

from edgellm.cli import devices
from edgellm.cli.common import board_option, port_option


def target_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        devices.toolchain_option,
        devices.emulator_option,
        port_option(),
        board_option(),
    ):
        function = option(function)
    return function
