"""A board for each kernel set of edgellm.kernels.linux, and ways to start its runner."""

import os
import select
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from edgellm.device.build import build_firmware
from edgellm.device.emulators import emulator_command
from edgellm.device.process import raw_pseudo_terminal
from edgellm.targets.boards import load_board
from edgellm.targets.kernels.linux import host_features, usable_sets
from tests.support import needs

ARM_BOARDS = {"neon": "sim-a53", "dotprod": "sim-a76", "i8mm": "jetson-thor"}
X86_SETS = ("avx2", "avxvnni", "avx512", "avx512vnni")
_X86_MODEL = Path(__file__).with_name("x86_model.h")


def host_with(kernels):
    host = load_board("host")
    return replace(host, cpu=replace(host.cpu, kernels=kernels))


def runs_here(kernels):
    return kernels in [usable.name for usable in usable_sets(host_features())]


def board_with(kernels):
    if kernels in ARM_BOARDS:
        needs.tool("qemu-aarch64")
        needs.tool("aarch64-linux-gnu-gcc")
        return load_board(ARM_BOARDS[kernels])
    needs.tool("gcc")
    if not runs_here(kernels):
        pytest.skip(f"this processor has no {kernels}")
    return host_with(kernels)


def board_or_model(kernels):
    """A board, and GCC's flags that put x86_model.h in place of instructions that are not here."""
    if kernels in ARM_BOARDS or runs_here(kernels):
        return board_with(kernels), ()
    board_with("avx2")  # which the model leaves as it is
    flags = "-include", str(_X86_MODEL), "-I.", "-Isrc/runtime", "-Wno-psabi", "-O0"
    return host_with(kernels), flags


def runner(export, *arguments, toolchain="gcc", flags=()):
    board, image = export.board, build_firmware(export, toolchain, more_flags=flags)
    program = emulator_command(board, image, "qemu") if board.emulators else [image]
    return [*program, export.path / "weights.bin", *arguments]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


@contextmanager
def null_modem():
    """The paths of two pseudo-terminals that are wired together. The first is not made raw."""
    (board_wire, board_end), (host_wire, host_end) = os.openpty(), raw_pseudo_terminal()
    stop, stopping = os.pipe()

    def relay():
        while stop not in (ready := select.select([stop, board_wire, host_wire], [], [])[0]):
            for wire in ready:
                os.write(host_wire if wire == board_wire else board_wire, os.read(wire, 4096))

    thread = threading.Thread(target=relay)
    thread.start()
    try:
        yield os.ttyname(board_end), os.ttyname(host_end)
    finally:
        os.close(stopping)
        thread.join()
        for descriptor in (stop, board_wire, board_end, host_wire, host_end):
            os.close(descriptor)
