"""The real microcontroller boards, and small images for them."""

import functools
import tempfile
from pathlib import Path

from edgellm.codegen import firmware
from edgellm.device.build import compile_cached, compiler
from edgellm.exporter import export
from edgellm.files import resources
from edgellm.targets.boards import load_board
from tests.support import needs
from tests.support.exports import stories_export

REAL_BOARDS = (
    *("pico", "pico2", "pico-plus-2", "nucleo-f446re", "stm32f4-disco"),
    *("nucleo-h743zi", "nrf52840-dk", "mps3-an547"),
)
# Sends its clock, then echoes. After a question mark it also sends how often bytes were lost.
ECHO = """
#include "port.h"
#include "startup.h"

void firmware_main(void)
{
    const port_clock_info clock = port_clock();
    port_write((const uint8_t *)&clock, sizeof clock);
    for (;;) {
        const int byte = port_read();
        const uint8_t reply[] = {(uint8_t)byte, (uint8_t)port_dropped()};
        port_write(reply, byte < 0 ? 0u : byte == '?' ? 2u : 1u);
    }
}

void firmware_fault(const fault_record *fault)
{
    for ((void)fault;;) {
    }
}
"""
_WARNINGS = ("-Wall", "-Wextra", "-Wconversion", "-Werror")


@functools.cache
def echo_image(board, toolchain="gcc", flags=(), edit=None):
    """`edit` is a text in the port, and what replaces it."""
    needs.tool("arm-none-eabi-gcc")
    board = load_board(board)
    files = firmware.platform_files(board, 1024) | {"echo.c": ECHO}
    if edit:
        (name,) = [name for name, text in files.items() if edit[0] in text]
        files[name] = files[name].replace(*edit)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / firmware.FOLDER
        folder.mkdir()
        for name, text in files.items():
            (folder / name).write_text(text)
        sources = [f"{firmware.FOLDER}/{name}" for name in files if name.endswith((".c", ".S"))]
        command = [*compiler(board.cpu, toolchain), *firmware.firmware_flags(board.cpu)]
        command += [*(() if edit else _WARNINGS), *flags, *sources]
        return compile_cached(command, folder.parent, sorted(folder.iterdir()), "firmware.elf")


@functools.cache
def stories_on(board):
    """stories260K at a context of 128, quantised once."""
    resources.cache_folder().mkdir(parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(dir=resources.cache_folder(), prefix="export-")
    if board == REAL_BOARDS[0]:
        return stories_export(folder, board, context=128)
    return export(stories_on(REAL_BOARDS[0]), board, folder)
