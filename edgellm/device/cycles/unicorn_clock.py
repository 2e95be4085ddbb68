"""Joins timing.c to a unicorn machine, and notes the time when the firmware reads its counter."""

import ctypes
import os
from enum import IntEnum
from typing import Any

import unicorn

from edgellm.device.cycles.pipelines import PIPELINES, block_cycles
from edgellm.device.unicorn_machine import Machine

HUNDREDTHS = 100
_MARKED, _NO_CACHE, _MAX_MEMORIES = 1 << 31, 255, 16

_Word = ctypes.c_uint32
_Cost = ctypes.CFUNCTYPE(_Word, _Word, _Word, _Word, _Word)
_Mark = ctypes.CFUNCTYPE(None, ctypes.c_uint64)


class Event(IntEnum):
    SEND = 3
    RECEIVE = 4
    STREAM = 5
    STREAM_WAIT = 6


class _Settings(ctypes.Structure):
    _fields_ = (
        ("cost", _Cost),
        ("mark", _Mark),
        ("wrong_guess", _Word),
        ("waking", _Word),
        ("n_memories", _Word),
        ("memories", _Word * 10 * _MAX_MEMORIES),
        ("caches", _Word * 2 * _MAX_MEMORIES),
    )


class Clock:
    """`meter.py` writes the spec, and reads the file of marks."""

    def __init__(self, machine: Machine, spec: dict[str, Any]) -> None:
        self.spec, self.engine = spec, machine.cores[0].engine
        self.marks = os.open(spec["marks"], os.O_WRONLY | os.O_APPEND)
        self.library = ctypes.CDLL(spec["library"])
        self.settings = _Settings(
            cost=_Cost(self._cost),
            mark=_Mark(self._mark),
            wrong_guess=PIPELINES[spec["core"]].wrong_guess,
            waking=spec["waking_cycles"] * HUNDREDTHS,
            n_memories=len(spec["memories"]),
        )
        buses: dict[str, int] = {}
        caches: dict[str, int] = {}
        for index, (origin, size, timing) in enumerate(spec["memories"]):
            costs = ("next_line", "other_line", "next_code_line", "write_line")
            self.settings.memories[index][:] = (
                *(origin, size, timing["line_bytes"]),
                *(round(timing[f"{cost}_cycles"] * HUNDREDTHS) for cost in costs),
                buses.setdefault(timing["bus"], len(buses)),
                *(self._cache(caches, timing, key) for key in ("code_cache", "data_cache")),
            )
        self.library.timing_start(ctypes.byref(self.settings), HUNDREDTHS + spec["sharing_percent"])
        accesses = unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE
        for number, core in enumerate(machine.cores):
            core.hook_natively(unicorn.UC_HOOK_BLOCK, self.library.timing_block, number)
            for origin, size, _ in spec["memories"]:
                last = origin + size - 1
                core.hook_natively(accesses, self.library.timing_access, number, origin, last)

    def _cache(self, caches: dict[str, int], timing: dict[str, Any], key: str) -> int:
        if (cache := timing[key]) is None:
            return _NO_CACHE
        index = caches.setdefault(cache["name"], len(caches))
        sets = cache["size_bytes"] // timing["line_bytes"] // cache["ways"]
        self.settings.caches[index][:] = sets, cache["ways"]
        return index

    def _cost(self, before: int, before_size: int, address: int, size: int) -> int:
        cycles = block_cycles(
            self.spec["core"], self.engine.mem_read, (before, before_size), (address, size)
        )
        first, end = self.spec["sleeping"]
        return cycles | _MARKED * (address == self.spec["counter"] and not first <= before < end)

    def _mark(self, time: int) -> None:
        os.write(self.marks, (time // HUNDREDTHS).to_bytes(8, "little"))
