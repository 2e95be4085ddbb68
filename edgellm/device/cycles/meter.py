"""Runs the cycle model beside an emulator, and reads the time at each call of `port_ticks`."""

import os
import select
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

from edgellm.device.build import scratch_folder
from edgellm.device.cycles.qemu_clock import LOG_ITEMS, QemuClock
from edgellm.device.emulators import native_library, qemu_command, unicorn_command
from edgellm.errors import InputError
from edgellm.targets.boards import Board, list_boards

_READ_BYTES = 1 << 20
_BATCH_S = 0.002  # QEMU writes a line at a time


# Gives the cycles at each reading of the counter since it was last called.
Meter = Callable[[], list[int]]


def with_timings(board: Board) -> Board:
    """A built-in board as an export of 0.1.0 holds it has no timings, so it gets today's."""
    for known in list_boards() if not any(region.timing for region in board.regions) else ():
        bare = tuple(replace(region, timing=None) for region in known.regions)
        if (known.name, known.clock_hz, bare) == (board.name, board.clock_hz, board.regions):
            return replace(board, regions=known.regions)
    return board


@contextmanager
def metered(machine: Board, image: Path, emulator: str) -> Iterator[tuple[list[str], Meter]]:
    """The emulator's command, and its meter. QEMU's leaves out the memories' timings."""
    program = _Program(image)
    core = machine.cpu.stand_in
    assert core
    with scratch_folder() as scratch, ExitStack() as stack:
        path = scratch / "marks"
        if emulator == "qemu":
            clock = QemuClock(core, program.read, program.counter, program.sleeping)
            command = [*qemu_command(machine, image), "-d", LOG_ITEMS, "-D", str(path)]
            yield command, stack.enter_context(_LogReader(path, clock)).take
            return
        path.touch()
        timing = {
            "library": str(native_library(Path(__file__).with_name("timing.c"))),
            "marks": str(path),
            "core": core,
            "counter": program.counter,
            "sleeping": (program.sleeping.start, program.sleeping.stop),
            "waking_cycles": machine.cores.waking_cycles,
            "sharing_percent": machine.cores.sharing_percent,
            "memories": [
                (region.origin, region.size_bytes, asdict(region.timing))
                for region in machine.regions
                if region.timing
            ],
        }
        yield unicorn_command(machine, image, timing=timing), _MarksFile(path).take


class _Program:
    def __init__(self, image: Path) -> None:
        from elftools.elf.elffile import ELFFile  # slow to import

        with image.open("rb") as file:
            elf = ELFFile(file)
            self.segments = [(s["p_vaddr"], s.data()) for s in elf.iter_segments("PT_LOAD")]
            functions = {
                symbol.name: range(start := symbol["st_value"] & ~1, start + symbol["st_size"])
                for table in elf.iter_sections("SHT_SYMTAB")
                for symbol in table.iter_symbols()
            }
        if "port_ticks" not in functions:
            raise InputError(
                "The firmware has no symbol port_ticks, which the cycle model needs. Build it "
                "without stripping it, and without link-time optimisation."
            )
        self.counter = functions["port_ticks"].start
        self.sleeping = functions.get("emulated_core_wait", range(0))  # it reads the counter too

    def read(self, address: int, size: int) -> bytes:
        for origin, data in self.segments:
            if 0 <= address - origin < len(data):
                return bytes(data[address - origin :][:size])
        return bytes(size)


class _MarksFile:
    def __init__(self, path: Path) -> None:
        self.path, self.taken = path, 0

    def take(self) -> list[int]:
        with self.path.open("rb") as file:
            file.seek(self.taken)
            data = file.read()
        self.taken += len(data)
        return [mark for (mark,) in struct.iter_unpack("<Q", data)]


class _LogReader:
    """The log is a pipe, since a file would take gigabytes."""

    def __init__(self, path: Path, clock: QemuClock) -> None:
        os.mkfifo(path)
        self.pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self.clock, self.lock, self.ended = clock, threading.Lock(), threading.Event()
        self.thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> "_LogReader":
        self.thread.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self.ended.set()
        self.thread.join()
        os.close(self.pipe)

    def take(self) -> list[int]:
        self._drain()
        marks, self.clock.marks = self.clock.marks, []
        return marks

    def _follow(self) -> None:
        while not self.ended.wait(_BATCH_S):
            if select.select([self.pipe], [], [], 0.1)[0]:
                self._drain()

    def _drain(self) -> None:
        with self.lock, suppress(BlockingIOError):
            self.clock.add(os.read(self.pipe, _READ_BYTES))
