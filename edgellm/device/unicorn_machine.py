"""A program: a Cortex-M in unicorn, with a UART on standard input and output.

unicorn has a core and memory only, so the UART, the instruction counter and the entry to the
fault handler are modelled here. `emulators.emulator_command` writes its one argument. This file
imports nothing of the package. `unicorn_chip.py` adds the cycle model and an RP2's hardware.
"""

import ctypes
import json
import mmap
import os
import random
import struct
import sys
from collections import deque
from pathlib import Path
from typing import Any

import unicorn
from unicorn import arm_const as arm
from unicorn.unicorn_py3.unicorn import uclib

PAGE = 0x1000
SYSTEM_CONTROL = 0xE000E000
VTOR, CFSR = 0xE000ED08, 0xE000ED28
COUNTER_PAGE = 0xE0043000  # as in emulated_core.c
HARD_FAULT = 3
THUMB_STATE = 1 << 24
WFE, WFI = 0xBF20, 0xBF30
CUT_SHORT = 1  # as in unicorn_hooks.c

# Bits of the fault status register.
BAD_FETCH, BAD_ACCESS, UNDEFINED, NO_COPROCESSOR, UNALIGNED = (1 << n for n in (8, 9, 16, 19, 24))
STATUS_OF_ERROR = {
    unicorn.UC_ERR_INSN_INVALID: UNDEFINED,
    unicorn.UC_ERR_FETCH_UNMAPPED: BAD_FETCH,
    unicorn.UC_ERR_FETCH_PROT: BAD_FETCH,
}
# By QEMU's exception number. Memory that is not there is an error, so an abort means alignment.
STATUS_OF_EXCEPTION = {1: UNDEFINED, 3: BAD_FETCH, 4: UNALIGNED, 17: NO_COPROCESSOR}

# Offsets: the status register, the value it has with a byte waiting, received data, sent data.
UARTS = {"cmsdk": (0x004, 0x2, 0x000, 0x000), "nrf51": (0x108, 0x1, 0x518, 0x51C)}
NRF51_TX_READY = 0x11C


class Region(ctypes.Structure):
    _fields_ = (("memory", ctypes.c_void_p), ("origin", ctypes.c_uint32), ("size", ctypes.c_uint32))


class HookState(ctypes.Structure):
    _fields_ = (
        ("instructions", ctypes.c_void_p),
        ("stop", ctypes.c_void_p),
        ("blocks_left", ctypes.c_uint64),
        ("regions", Region * 16),
        ("cache", ctypes.c_uint64 * 65536),
    )


class Uart:
    def __init__(self, kind: str) -> None:
        self.status, self.byte_waiting, self.receive, self.send = UARTS[kind]
        self.received: deque[int] = deque()

    def read(self, _engine: Any, offset: int, _size: int, _user: None) -> int:
        if offset == self.status:
            return self.byte_waiting if self.received else 0
        if offset == self.receive and self.received:
            return self.received.popleft()
        return int(offset == NRF51_TX_READY)

    def write(self, _engine: Any, offset: int, _size: int, value: int, _user: None) -> None:
        if offset == self.send:
            os.write(sys.stdout.fileno(), bytes([value & 0xFF]))

    def wait(self) -> bool:
        """Sleeps until a byte comes. False if none ever will."""
        if not self.received:
            self.received.extend(os.read(sys.stdin.fileno(), 256))
        return bool(self.received)


class Core:
    """One processor. All of a machine's cores share its memory and its count of instructions."""

    def __init__(self, machine: "Machine", model: str) -> None:
        # Not UC_MODE_MCLASS, which makes every core a Cortex-M33.
        self.engine = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        self.engine.ctl_set_cpu_model(getattr(arm, f"UC_CPU_ARM_{model}"))
        self.engine.ctl_exits_enabled(True)  # and none is set, so no address ends the run
        self.machine = machine
        self.pc = 0
        self.fault: tuple[int, int] | None = None  # its PC and status
        for mapping in machine.mappings:
            self.engine.mem_map_ptr(*mapping)
        self.engine.mem_map(SYSTEM_CONTROL, PAGE, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        uart = machine.uart
        self.engine.mmio_map(machine.spec["uart_base"], PAGE, uart.read, None, uart.write, None)
        self.hook_natively(
            unicorn.UC_HOOK_BLOCK, machine.hooks.on_block, ctypes.addressof(machine.state)
        )
        self.engine.hook_add(
            unicorn.UC_HOOK_INTR,
            lambda _engine, number, _user: self._stop(STATUS_OF_EXCEPTION.get(number, 0)),
        )

    def start(self, vectors: int, sp: int, pc: int) -> None:
        self.store(VTOR, vectors)
        self.engine.reg_write(arm.UC_ARM_REG_SP, sp)
        self.pc = pc

    def run(self) -> int:
        """Until it has to stop. Returns WFI or WFE if that was why, and otherwise 0."""
        try:
            self.engine.emu_start(self.pc | 1, 0)
        except unicorn.UcError as error:
            self._stop(STATUS_OF_ERROR.get(error.errno, BAD_ACCESS))
        self.pc = self.engine.reg_read(arm.UC_ARM_REG_PC)
        if self.fault:
            # unicorn runs a WFE, and then calls it undefined.
            if self.fault[1] == UNDEFINED and self.fetch(self.pc - 2) & 0xFFFF == WFE:
                self.fault = None
                return WFE
            self.pc = self._enter_fault_handler(*self.fault)
            return 0
        return 0 if self.machine.state.blocks_left == CUT_SHORT else WFI

    def hook_natively(
        self, kind: int, function: Any, user: int, first: int = 1, last: int = 0
    ) -> None:
        """By default, at every address."""
        error = uclib.uc_hook_add(
            self.engine._uch,
            ctypes.byref(ctypes.c_size_t()),
            kind,
            ctypes.cast(function, ctypes.c_void_p),
            ctypes.c_void_p(user),
            ctypes.c_uint64(first),
            ctypes.c_uint64(last),
        )
        if error:
            raise unicorn.UcError(error)

    def fetch(self, address: int) -> int:
        return int.from_bytes(self.engine.mem_read(address, 4), "little")

    def store(self, address: int, value: int) -> None:
        self.engine.mem_write(address, value.to_bytes(4, "little"))

    def _enter_fault_handler(self, pc: int, status: int) -> int:
        if self.engine.reg_read(arm.UC_ARM_REG_IPSR) == HARD_FAULT:
            sys.exit(f"The core locked up: its fault handler faulted at {pc:#010x}.")
        self.fault = None
        self.store(CFSR, status)
        sp = (self.engine.reg_read(arm.UC_ARM_REG_SP) - 32) & 0xFFFFFFF8
        regions = self.machine.state.regions
        if any(0 <= sp - region.origin <= region.size - 32 for region in regions):
            self.store(sp + 20, self.engine.reg_read(arm.UC_ARM_REG_LR))
            self.store(sp + 24, pc)
        self.engine.reg_write(arm.UC_ARM_REG_SP, sp)
        self.engine.reg_write(arm.UC_ARM_REG_XPSR, THUMB_STATE)  # leaves any IT block
        self.engine.reg_write(arm.UC_ARM_REG_IPSR, HARD_FAULT)
        return self.fetch(self.fetch(VTOR) + 4 * HARD_FAULT)

    def _stop(self, status: int) -> None:
        self.fault = (self.engine.reg_read(arm.UC_ARM_REG_PC), status)
        self.engine.emu_stop()


class Machine:
    def __init__(self, spec: dict[str, Any]) -> None:
        self.spec = spec
        self.state = HookState(stop=ctypes.cast(uclib.uc_emu_stop, ctypes.c_void_p))
        self.hooks = ctypes.CDLL(spec["hooks"])
        self.uart = Uart(spec["uart"])
        self.memories: list[mmap.mmap] = []
        self.mappings: list[tuple[int, int, int, int]] = []
        for slot, (kind, origin, size) in enumerate(_merged_pages(spec["regions"])):
            access = unicorn.UC_PROT_ALL & ~(unicorn.UC_PROT_WRITE if kind == "flash" else 0)
            self.state.regions[slot] = Region(self._allocate(origin, size, access), origin, size)
        self.state.instructions = self._allocate(COUNTER_PAGE, PAGE, unicorn.UC_PROT_READ) + 8

        self.cores = [Core(self, spec["model"]) for _ in range(spec.get("cores", 1))]
        self.awake = self.cores[:1]
        first = self.cores[0]
        first.store(COUNTER_PAGE, 1)
        self._load(Path(spec["image"]).read_bytes())
        boot = next(origin for kind, origin, _ in spec["regions"] if kind == "flash")
        first.start(boot, first.fetch(boot), first.fetch(boot + 4))

    def run(self) -> None:
        """With a seed, the cores take turns of random length. Without, each runs until it waits."""
        turns = random.Random(self.spec["seed"]) if "seed" in self.spec else None
        while True:
            if not self.awake:
                sys.exit("Every core waits for another.")
            core = turns.choice(self.awake) if turns else self.awake[0]
            self.state.blocks_left = 2 + turns.randint(1, 2 ** turns.randrange(10)) if turns else 0
            if (why := core.run()) == WFE:
                self.sleep(core)
            elif why == WFI and not self.uart.wait():
                return

    def sleep(self, core: Core) -> None:
        """On a chip with one core, nothing could wake it, so WFE does nothing."""

    def _allocate(self, origin: int, size: int, access: int) -> int:
        self.memories.append(mmap.mmap(-1, size))
        address = ctypes.addressof(ctypes.c_char.from_buffer(self.memories[-1]))
        self.mappings.append((origin, size, access, address))
        return address

    def _load(self, elf: bytes) -> None:
        """Reads the program headers directly: importing pyelftools would double the start-up."""
        table, entry_size, count = struct.unpack_from("<I10xHH", elf, 0x1C)
        for entry in range(table, table + count * entry_size, entry_size):
            kind, offset, _, address, size = struct.unpack_from("<5I", elf, entry)
            if kind == 1 and size:
                self.cores[0].engine.mem_write(address, elf[offset : offset + size])


def _merged_pages(regions: list[tuple[str, int, int]]) -> list[tuple[str, int, int]]:
    """The regions in whole pages. Those that then overlap become one."""
    merged: list[tuple[str, int, int]] = []
    for kind, origin, size in sorted(regions, key=lambda region: region[1]):
        start, end = origin // PAGE * PAGE, -(-(origin + size) // PAGE) * PAGE
        if merged and start < merged[-1][1] + merged[-1][2]:
            earlier_kind, start, _ = merged.pop()
            kind = kind if kind == earlier_kind else "ram"
        merged.append((kind, start, end - start))
    return merged


if __name__ == "__main__":
    Machine(json.loads(sys.argv[1])).run()
