"""What a board file says about time: slow memories, their caches, and a second core."""

import math
from dataclasses import dataclass
from typing import Literal

from edgellm.targets.board_table import IDENTIFIER, REQUIRED, Table

MAX_CACHE_LINES = 32768  # as in the cycle model's timing.c
_MAX_CACHES = 16
_MAX_CYCLES = 100_000


@dataclass(frozen=True)
class Cache:
    name: str
    size_bytes: int
    ways: int
    source: str


@dataclass(frozen=True)
class Timing:
    """The cycles that a core waits for one line of a region, if no cache has it."""

    line_bytes: int
    next_line_cycles: float  # for the line after the last one that the bus fetched
    other_line_cycles: float
    next_code_line_cycles: float  # less, where the chip fetches code ahead
    write_line_cycles: float
    bus: str  # regions with the same one take turns
    code_cache: Cache | None
    data_cache: Cache | None
    external: bool  # behind a serial bus, which two cores must not read by turns
    source: str

    @property
    def cycles_per_byte(self) -> float:
        return self.next_line_cycles / self.line_bytes


@dataclass(frozen=True)
class Cores:
    count: int = 1
    chip: Literal["rp2"] | None = None  # whose second core and flash stream the library can drive
    hand_over_cycles: int = 0  # what splitting a step adds
    waking_cycles: int = 0  # from one core's signal until the other has read it
    sharing_percent: int = 0  # how much slower each core is while both work
    source: str = ""


def read_caches(top: Table) -> dict[str, Cache]:
    tables = top.table("caches", None)
    if len(tables.values) > _MAX_CACHES:
        top.fail("caches", f"has too many entries. {_MAX_CACHES} is the most")
    caches = {}
    for name in tables.values:
        table = tables.table(tables.word(name, name, IDENTIFIER, "xip"), "size_bytes ways source")
        size, ways = table.number("size_bytes", 4, 2**24), table.number("ways", 1, 256)
        caches[name] = Cache(name, size, ways, table.get("source", str))
    return caches


def read_timing(region: Table, name: str, caches: dict[str, Cache]) -> Timing | None:
    if "timing" not in region.values:
        return None
    keys = "line_bytes next_line_cycles other_line_cycles next_code_line_cycles write_line_cycles"
    table = region.table("timing", f"{keys} bus code_cache data_cache external source")
    line_bytes = table.number("line_bytes", 4, 256)
    if line_bytes & (line_bytes - 1):
        table.fail("line_bytes", f"must be a power of two, not {line_bytes}")

    def cycles(key: str, default: float = REQUIRED) -> float:
        value = table.get(key, int if type(table.values.get(key)) is int else float, default)
        if not (math.isfinite(value) and 0 <= value <= _MAX_CYCLES):
            table.fail(key, f"must be from 0 to {_MAX_CYCLES}, not {value}")
        return float(value)

    def cache(key: str) -> Cache | None:
        if key not in table.values:
            return None
        if (found := caches.get(table.get(key, str))) is None:
            table.fail(key, f"names no cache. Add a table [caches.{table.values[key]}]")
        lines, rest = divmod(found.size_bytes, line_bytes)
        if rest or lines % found.ways or not 0 < lines <= MAX_CACHE_LINES:
            table.fail(
                key,
                f"names a cache that is not whole sets of {found.ways} lines of {line_bytes} "
                f"bytes, with at most {MAX_CACHE_LINES} lines. Correct its size_bytes or ways",
            )
        return found

    following = cycles("next_line_cycles")
    other = cycles("other_line_cycles", following)
    if other < following:
        table.fail("other_line_cycles", f"must be at least next_line_cycles, {following:g}")
    return Timing(
        line_bytes=line_bytes,
        next_line_cycles=following,
        other_line_cycles=other,
        next_code_line_cycles=cycles("next_code_line_cycles", following),
        write_line_cycles=cycles("write_line_cycles", other),
        bus=table.word("bus", table.get("bus", str, name), IDENTIFIER, "qspi"),
        code_cache=cache("code_cache"),
        data_cache=cache("data_cache"),
        external=table.get("external", bool, False),
        source=table.get("source", str),
    )


def read_cores(top: Table, cpu: str, hosted: bool) -> Cores:
    if "cores" not in top.values:
        return Cores()
    if hosted:
        top.fail("cores", "must be left out, because the runner counts the processors itself")
    table = top.table("cores", "count chip hand_over_cycles waking_cycles sharing_percent source")
    chip = table.choice("chip", ("rp2",)) if "chip" in table.values else None
    chip = chip if cpu in ("cortex-m0plus", "cortex-m33") else None  # not its RISC-V cores
    return Cores(
        count=table.number("count", 1, 2),
        chip=chip,
        hand_over_cycles=table.number("hand_over_cycles", 1, 10**7),
        waking_cycles=table.number("waking_cycles", 0, _MAX_CYCLES, 0),
        sharing_percent=table.number("sharing_percent", 0, 100, 0),
        source=table.get("source", str),
    )
