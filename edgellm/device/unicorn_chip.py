"""A program: the machine of unicorn_machine.py with the cycle model, an RP2's hardware, or both.

Of an RP2040 or RP2350 it has what the library drives: the second core with its FIFOs and its boot
ROM's launch protocol, and DMA from the flash's stream. A use that the chip would not serve ends
the program.
"""

import json
import sys
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

if __name__ == "__main__":  # it runs by path, and must use the package that it is part of
    sys.path.insert(0, str(Path(__file__).parents[2]))

from edgellm.device.cycles.unicorn_clock import Clock, Event
from edgellm.device.unicorn_machine import PAGE, Core, Machine

SIO, DMA = 0xD0000000, 0x50000000
FIFO_STATUS, FIFO_WRITE, FIFO_READ = 0x50, 0x54, 0x58
STREAM_STATUS, STREAM_ADDRESS, STREAM_COUNT, STREAM_FIFO = 0x08, 0x14, 0x18, 0x1C
SET, CLEAR = 0x2000, 0x3000  # aliases of a register
DMA_IN_RESET = 1 << 2
STALE = b"\xa5"  # what a buffer holds until its transfer is known to have ended


class Rp2(NamedTuple):
    fifo_words: int
    resets: int
    power: int
    core_1: int  # its bit in the power state machine
    xip: int
    stream_port: int
    dma_control: Callable[[int], int]  # for a channel: words from the stream, chained to nothing


CHIPS = {
    "CORTEX_M0": Rp2(
        8, 0x4000C000, 0x40010000, 1 << 16, 0x14000000, 0x50400000,
        lambda channel: 37 << 15 | channel << 11 | 1 << 5 | 2 << 2 | 1 | 1 << 21,
    ),
    "CORTEX_M33": Rp2(
        4, 0x40020000, 0x40018000, 1 << 24, 0x400C8000, 0x50500000,
        lambda channel: 49 << 17 | channel << 13 | 1 << 6 | 2 << 2 | 1 | 1 << 23,
    ),
}  # fmt: skip


class Rp2Machine(Machine):
    def __init__(self, spec: dict[str, Any]) -> None:
        super().__init__(spec)
        self.chip = CHIPS[spec["model"]]
        self.event: Callable[[int, Event, int, int], None] = lambda *_: None
        self.inboxes: tuple[deque[int], ...] = (deque(), deque())
        self.launch: list[int] | None = []  # what core 1's ROM has heard; None once it has left
        self.registers = {self.chip.resets: DMA_IN_RESET}
        self.transfer: tuple[int, int, int] | None = None  # from, to and bytes
        for number, core in enumerate(self.cores):
            core.engine.mmio_map(SIO, PAGE, self._read_sio, number, self._write_sio, number)
        for base in (self.chip.resets, self.chip.power, self.chip.xip, DMA):
            self.cores[0].engine.mmio_map(base, 4 * PAGE, self._read, base, self._write, base)

    def sleep(self, core: Core) -> None:
        if not self.inboxes[self.cores.index(core)]:
            self.awake.remove(core)

    def _read_sio(self, _engine: Any, offset: int, _size: int, core: int) -> int:
        inbox, outbox = self.inboxes[core], self.inboxes[1 - core]
        if offset == FIFO_STATUS:
            return bool(inbox) | (len(outbox) < self.chip.fifo_words) << 1
        if offset == FIFO_READ:
            self._require(bool(inbox), "An empty FIFO was read")
            if self.launch is None:
                self.event(core, Event.RECEIVE, 0, 0)
            elif len(self.launch) == 6:
                self.cores[1].start(*self.launch[3:])
                self.awake.append(self.cores[1])
                self.launch = None
            return inbox.popleft()
        return core if offset == 0 else 0

    def _write_sio(self, _engine: Any, offset: int, _size: int, value: int, core: int) -> None:
        if offset != FIFO_WRITE or len(self.cores) == 1:
            return
        if self.launch is not None:
            expected = (0, 0, 1, value, value, value)[len(self.launch)]
            self.launch = [*self.launch, value] if value == expected else []
            self.inboxes[0].append(value)
            return
        self._require(len(self.inboxes[1 - core]) < self.chip.fifo_words, "A FIFO overflowed")
        self.inboxes[1 - core].append(value)
        self.event(core, Event.SEND, 0, 0)
        if self.cores[1 - core] not in self.awake:
            self.awake.append(self.cores[1 - core])

    def _read(self, _engine: Any, offset: int, _size: int, base: int) -> int:
        if base == self.chip.resets and offset == 8:
            return ~self.registers[base] & 0xFFFFFFFF
        if base == self.chip.xip and offset == STREAM_STATUS:
            return 2  # its FIFO is empty
        if base == DMA and offset % 0x40 == 0xC and self.transfer:  # never busy: time passes
            source, target, size = self.transfer
            engine = self.cores[0].engine
            engine.mem_write(target, bytes(engine.mem_read(source, size)))
            self.event(0, Event.STREAM_WAIT, source, size)
            self.transfer = None
        return self.registers.get(base + offset, 0)

    def _write(self, _engine: Any, offset: int, _size: int, value: int, base: int) -> None:
        address = base + offset % PAGE
        old = self.registers.get(address, 0)
        new = {SET: old | value, CLEAR: old & ~value}.get(offset & CLEAR, value)
        self.registers[address] = new
        if address == self.chip.power + 4 and old & ~new & self.chip.core_1:
            self._restart_core_1()
        elif base == DMA and offset % 0x40 == 0xC:
            self._start_transfer(address - 0xC)

    def _restart_core_1(self) -> None:
        self.launch, self.awake = [], self.cores[:1]
        self.inboxes[1].clear()
        self.inboxes[0].extend([0] * (len(self.cores) - 1))

    def _start_transfer(self, channel: int) -> None:
        port, target, words, control = (self.registers.get(channel + at) for at in (0, 4, 8, 12))
        source = self.registers.get(self.chip.xip + STREAM_ADDRESS, 0)
        self._require(not self.registers[self.chip.resets] & DMA_IN_RESET, "The DMA is in reset")
        self._require(not self.transfer, "A transfer began before the last had ended")
        self._require(
            port == self.chip.stream_port
            and control == self.chip.dma_control((channel - DMA) // 0x40)
            and words == self.registers.pop(self.chip.xip + STREAM_COUNT, None)
            and source >> 24 == 0x10,
            "A DMA channel does not match the flash's stream",
        )
        assert target and words
        self.transfer = (source, target, 4 * words)
        self.cores[0].engine.mem_write(target, STALE * 4 * words)
        self.event(0, Event.STREAM, source, 4 * words)

    def _require(self, condition: bool, fault: str) -> None:
        if not condition:
            sys.exit(f"{fault}.")


def main(spec: dict[str, Any]) -> None:
    machine = Rp2Machine(spec) if spec.get("chip") else Machine(spec)
    clock = Clock(machine, spec["timing"]) if "timing" in spec else None
    if clock and isinstance(machine, Rp2Machine):
        machine.event = clock.library.timing_event
    machine.run()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
