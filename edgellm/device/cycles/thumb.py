"""Sorts Thumb instructions by what a pipeline cares about: their unit and their registers.

The encodings are those of the Armv8.1-M Architecture Reference Manual. Disassembler libraries
neither know Helium nor say which operand is an accumulator or an address.
"""

import struct
from enum import Enum, auto
from typing import Any, NamedTuple

SP, LR, PC = 1 << 13, 1 << 14, 1 << 15


class Kind(Enum):
    ALU = auto()
    SHIFT = auto()
    SHIFTED = auto()  # arithmetic on a shifted register or a shifted constant
    BITS = auto()  # extend, reverse, bit field, count or saturate
    SIMD = auto()  # parallel arithmetic, pack, or extend and add
    MULTIPLY = auto()
    LONG_MULTIPLY = auto()
    DIVIDE = auto()
    LOAD = auto()
    STORE = auto()
    LOAD_MANY = auto()
    STORE_MANY = auto()
    BRANCH = auto()
    LOOP_END = auto()
    IT = auto()
    SYSTEM = auto()
    FLOAT = auto()
    VECTOR_MEMORY = auto()
    VECTOR_INTEGER = auto()
    VECTOR_MULTIPLY = auto()


class Instruction(NamedTuple):
    """Sets of registers are bit masks."""

    kind: Kind
    writes: int = 0
    reads: int = 0
    early: int = 0  # read for an address, or through the shifter
    late: int = 0  # an accumulator, or what is stored
    updates: int = 0  # a base that is written back
    words: int = 1  # how many it loads or stores
    offset: int | None = None  # from the base; None if that is a register too
    partial: bool = False  # it moves less than a word
    sets_flags: bool = False
    size: int = 2


def decode(code: bytes) -> list[Instruction]:
    halves, found, at = struct.unpack(f"<{len(code) // 2}H", code), [], 0
    while at < len(halves):
        if halves[at] >= 0xE800 and at + 1 < len(halves):
            found.append(_wide(halves[at], halves[at + 1])._replace(size=4))
        else:
            found.append(_narrow(halves[at]))
        at += found[-1].size // 2
    return found


def _single(load: int, data: int, address: int, **more: Any) -> Instruction:
    if load:
        return Instruction(Kind.LOAD, data, early=address, **more)
    return Instruction(Kind.STORE, late=data, early=address, **more)


def _many(load: int, data: int, base: int, updated: int) -> Instruction:
    updates, words = base if updated else 0, data.bit_count()
    if load:
        return Instruction(Kind.LOAD_MANY, data, early=base, updates=updates & ~data, words=words)
    return Instruction(Kind.STORE_MANY, late=data, early=base, updates=updates, words=words)


def _narrow(h: int) -> Instruction:
    low, middle, high, top = (1 << (h >> shift & 7) for shift in (0, 3, 6, 8))
    load = h & 0x800
    if h < 0x1800:
        return Instruction(Kind.SHIFT if h >= 0x40 else Kind.ALU, low, middle, sets_flags=True)
    if h < 0x2000:
        return Instruction(Kind.ALU, low, middle | (0 if h & 0x400 else high), sets_flags=True)
    if h < 0x4000:
        op = h >> 11 & 3
        return Instruction(Kind.ALU, top * (op != 1), top * (op != 0), sets_flags=True)
    if h < 0x4400:
        op = h >> 6 & 15
        kind = Kind.SHIFT if op in (2, 3, 4, 7) else Kind.MULTIPLY if op == 13 else Kind.ALU
        reads = middle | low * (op not in (9, 15))
        return Instruction(kind, low * (op not in (8, 10, 11)), reads, sets_flags=True)
    if h < 0x4800:
        op, first, second = h >> 8 & 3, 1 << (h >> 4 & 8 | h & 7), 1 << (h >> 3 & 15)
        if op == 3 or (first == PC and op != 1):
            return Instruction(Kind.BRANCH, PC, second)
        return Instruction(Kind.ALU, first * (op != 1), second | first * (op != 2))
    if h < 0x5000:
        return _single(1, top, PC, offset=4 * (h & 255))
    if h < 0x6000:
        op = h >> 9 & 7
        return _single(op >= 3, low, middle | high, partial=op not in (0, 4))
    if h < 0x9000:
        scale = {6: 4, 7: 1, 8: 2}[h >> 12]
        return _single(load, low, middle, offset=scale * (h >> 6 & 31), partial=scale < 4)
    if h < 0xA000:
        return _single(load, top, SP, offset=4 * (h & 255))
    if h < 0xB000:
        return Instruction(Kind.ALU, top, SP if load else 0)
    if h < 0xC000:
        return _miscellaneous(h, low, middle)
    if h < 0xD000:
        return _many(load, h & 255, top, 1)
    return Instruction(Kind.SYSTEM) if h >> 9 == 0x6F else Instruction(Kind.BRANCH, PC)


def _miscellaneous(h: int, low: int, middle: int) -> Instruction:
    op = h >> 8 & 15
    if op == 0:
        return Instruction(Kind.ALU, SP, SP)
    if op in (1, 3, 9, 11):
        return Instruction(Kind.BRANCH, PC, late=low)
    if op in (2, 10):
        return Instruction(Kind.BITS, low, middle)
    if op in (4, 5, 12, 13):
        return _many(op & 8, h & 255 | (op & 1) * (PC if op & 8 else LR), SP, 1)
    return Instruction(Kind.IT if op == 15 and h & 15 else Kind.ALU)


def _wide(h: int, g: int) -> Instruction:
    n, t, d, m = 1 << (h & 15), 1 << (g >> 12), 1 << (g >> 8 & 15), 1 << (g & 15)
    if h & 0xEC00 == 0xEC00:
        return _coprocessor(h, g, n, t)
    if h < 0xEA00:
        if not h & 0x40:
            return _many(h & 0x10, g, n, h & 0x20)
        if h & 0x120:
            return _many(h & 0x10, t | d, n, h & 0x20)
        if h & 0xFFF0 == 0xE8D0 and g & 0xE0 == 0:  # a table branch
            return _single(1, PC, n | m)
        return _single(h & 0x10, t, n, offset=0)  # exclusive, acquire or release
    if h < 0xEC00:
        return _on_registers(h, g, n, d, m)
    if h < 0xF800:
        return _control(h, g, n, d) if g & 0x8000 else _on_constant(h, g, n, d)
    if h < 0xFA00:
        partial = h >> 5 & 3 < 2
        data = 0 if partial and t == PC else t  # a preload
        if h & 0x80 or n == PC:
            return _single(h & 0x10, data, n, offset=g & 0xFFF, partial=partial)
        if g & 0x800:
            offset, updates = g & 255 if g & 0x400 else 0, n if g & 0x100 else 0
            return _single(h & 0x10, data, n, offset=offset, updates=updates, partial=partial)
        return _single(h & 0x10, data, n | m, partial=partial)
    if h < 0xFB00:
        if not h & 0x80 and not g & 0x80:
            return Instruction(Kind.SHIFT, d, n | m, sets_flags=bool(h & 0x10))
        if not h & 0x80:
            return Instruction(Kind.BITS, d, m) if n == PC else Instruction(Kind.SIMD, d, 0, m, n)
        if g & 0x80 and h & 0x10:
            return Instruction(Kind.BITS, d, early=m)
        return Instruction(Kind.SIMD, d, n | m)
    if h < 0xFB80:
        return Instruction(Kind.MULTIPLY, d, n | m, late=t & ~PC)
    if g & 0xF0 == 0xF0:
        return Instruction(Kind.DIVIDE, d, n | m)
    return Instruction(Kind.LONG_MULTIPLY, t | d, n | m, late=t | d if h & 0x40 else 0)


def _on_registers(h: int, g: int, n: int, d: int, m: int) -> Instruction:
    op, shifts, flags = h >> 5 & 15, g & 0x70F0, bool(h & 0x10)
    if op == 6:
        return Instruction(Kind.SIMD, d, n, m)
    if op == 2 and n == PC:
        return Instruction(Kind.SHIFT if shifts else Kind.ALU, d, m, sets_flags=flags)
    if shifts:
        return Instruction(Kind.SHIFTED, d & ~PC, n & ~PC, m, sets_flags=flags)
    return Instruction(Kind.ALU, d & ~PC, (n | m) & ~PC, sets_flags=flags)


def _on_constant(h: int, g: int, n: int, d: int) -> Instruction:
    if not h & 0x200:
        rotated = (h & 0x400 or g & 0x4000) and n != PC
        kind = Kind.SHIFTED if rotated else Kind.ALU
        return Instruction(kind, d & ~PC, n & ~PC, sets_flags=bool(h & 0x10))
    if h & 0x100:
        return Instruction(Kind.BITS, d, d if h & 0xF0 == 0x60 else 0, n & ~PC)
    return Instruction(Kind.ALU, d, {0x40: 0, 0xC0: d}.get(h & 0xF0, n & ~PC))


def _control(h: int, g: int, n: int, d: int) -> Instruction:
    if g & 0x5000 == 0x4000:  # low-overhead loops
        if g & 0x2000:
            return Instruction(Kind.ALU, LR, n & ~PC)
        return Instruction(Kind.LOOP_END, PC) if n == PC else Instruction(Kind.BRANCH, PC, late=n)
    if g & 0x5000 == 0 and h & 0x380 == 0x380:
        hint = h & 0xFFF0 == 0xF3A0
        return Instruction(Kind.ALU if hint else Kind.SYSTEM, d if h & 0x60 == 0x60 else 0)
    return Instruction(Kind.BRANCH, PC)


def _coprocessor(h: int, g: int, n: int, t: int) -> Instruction:
    helium = g & 0xE00 == 0xE00
    if not h & 0x200:
        if not h & 0x1A0:  # two registers to or from the extension's
            return Instruction(Kind.VECTOR_INTEGER if helium else Kind.FLOAT)
        if helium:
            return Instruction(Kind.VECTOR_MEMORY)
        kind = Kind.LOAD_MANY if h & 0x10 else Kind.STORE_MANY
        return Instruction(kind, early=n, words=1 + (g >> 8 & 1) if h & 0x120 == 0x100 else g & 255)
    if h & 0x100:
        multiplies = not h & 0x80 and g & 0xF10 in (0x910, 0xB00)
        return Instruction(Kind.VECTOR_MULTIPLY if multiplies else Kind.VECTOR_INTEGER)
    if not helium:
        moved = t & ~PC if g & 0x10 else 0
        if h & 0x90 == 0x80 and g & 0xF10 == 0xB10:  # VDUP
            return Instruction(Kind.VECTOR_INTEGER, reads=moved)
        return Instruction(Kind.FLOAT, *((moved, 0) if h & 0x10 else (0, moved)))
    if h & 0x80:
        if g & 0x40:
            return Instruction(Kind.VECTOR_INTEGER)
        total = 1 << (g >> 12 & (15 if h & 0xF3 in (0xE0, 0xE2) and g & 0x100 else 14))
        return Instruction(Kind.VECTOR_MULTIPLY, total, late=total)  # a sum over the lanes
    multiplies = not g & 0x100 and h & 0x30 != 0x30
    return Instruction(Kind.VECTOR_MULTIPLY if multiplies else Kind.VECTOR_INTEGER)
