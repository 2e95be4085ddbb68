"""Each core's cycles for a run of instructions, with no wait states.

docs/cycle-model.md lists the rules and their sources. Where a source gives a range, or a gain that
depends on alignment, the rule takes the middle or leaves the gain out.
"""

from collections.abc import Callable, Sequence

from edgellm.device.cycles.thumb import PC, Instruction, Kind, decode

DIVISION = 7  # from 2 to 12, by the operands

_MEMORY = (Kind.LOAD, Kind.STORE, Kind.LOAD_MANY, Kind.STORE_MANY)
_MANY = (Kind.LOAD_MANY, Kind.STORE_MANY)
_MULTIPLIES = (Kind.MULTIPLY, Kind.LONG_MULTIPLY)
_VECTORS = (Kind.VECTOR_MEMORY, Kind.VECTOR_INTEGER, Kind.VECTOR_MULTIPLY)


class Pipeline:
    wrong_guess = 0  # cycles for a branch that goes where it usually does not

    def __init__(self) -> None:
        self.cycles = 0
        self.last = Instruction(Kind.ALU)

    def run(self, instructions: Sequence[Instruction]) -> int:
        for instruction in instructions:
            self.issue(instruction)
            self.last = instruction
        return self.cycles

    def issue(self, now: Instruction) -> None:
        raise NotImplementedError

    def jump(self, straddles: bool) -> None:
        """The last instruction branched. `straddles` if the next one lies across two words."""
        self.cycles += 1
        self.last = Instruction(Kind.ALU)


class M0Plus(Pipeline):
    def issue(self, now: Instruction) -> None:
        if now.kind in _MEMORY:
            self.cycles += 1 + now.words
        elif now.kind == Kind.SYSTEM:
            self.cycles += 3
        else:
            self.cycles += now.size // 2  # the one wide instruction left is BL


class M4(Pipeline):
    def issue(self, now: Instruction) -> None:
        last, cycles = self.last, 1
        if now.kind in _MANY:
            cycles += now.words
        elif now.kind in _MEMORY:
            waits = now.early & last.writes or (now.updates & last.updates)
            if last.kind == Kind.LOAD and not waits and self.chains(now):
                cycles = int(now.kind == Kind.LOAD or now.offset is None)
            else:
                cycles += now.kind == Kind.LOAD or now.offset is None
                cycles += bool(waits) and (last.kind != Kind.LOAD or bool(now.early & last.writes))
        elif now.kind == Kind.DIVIDE:
            cycles = DIVISION
        elif now.kind in _MULTIPLIES:
            cycles = self.multiplying(now)
        after_store = last.kind == Kind.STORE and last.offset is not None
        self.cycles += cycles + (after_store and now.kind in (Kind.LOAD, Kind.LOAD_MANY))

    def chains(self, now: Instruction) -> bool:
        return True

    def multiplying(self, now: Instruction) -> int:
        return 1

    def jump(self, straddles: bool) -> None:
        indirect = self.last.kind != Kind.BRANCH or bool(self.last.reads)
        self.cycles += indirect + straddles
        super().jump(straddles)


class M3(M4):
    def chains(self, now: Instruction) -> bool:
        return not now.updates

    def multiplying(self, now: Instruction) -> int:
        return (4 if now.kind == Kind.LONG_MULTIPLY else 1) + bool(now.late)


class M33(Pipeline):
    _TWO_STAGES = (Kind.LOAD, Kind.SHIFTED, Kind.SIMD, *_MULTIPLIES)

    def issue(self, now: Instruction) -> None:
        self.cycles += self.waiting(now) + self.executing(now)

    def waiting(self, now: Instruction) -> int:
        last = self.last
        late = last.writes if last.kind in self._TWO_STAGES and not self.takes_two(last) else 0
        if last.kind == Kind.LOAD_MANY:
            late = 1 << last.writes.bit_length() >> 1
        forwarded = now.kind in (*_MULTIPLIES, *_MEMORY)
        return bool(late & (now.reads | now.early | (0 if forwarded else now.late)))

    def executing(self, now: Instruction) -> int:
        return DIVISION if now.kind == Kind.DIVIDE else now.words + self.takes_two(now)

    def takes_two(self, now: Instruction) -> bool:
        constant = now.kind == Kind.SHIFTED and not now.early
        return now.sets_flags and (now.kind == Kind.MULTIPLY or constant)

    def jump(self, straddles: bool) -> None:
        self.cycles += self.last.kind != Kind.BRANCH  # the address comes from a load
        super().jump(straddles)


class M55(M33):
    """Its scalar rules are taken to be the M33's, with two words a cycle."""

    def __init__(self) -> None:
        super().__init__()
        self.free = dict.fromkeys(_VECTORS, 0)
        self.totals: dict[int, int] = {}  # when each sum over lanes reaches its register

    def issue(self, now: Instruction) -> None:
        start = self.cycles + self.waiting(now)
        needs = now.reads | now.early | (0 if now.kind in _VECTORS else now.late)
        start = max([start, *(at for total, at in self.totals.items() if total & needs)])
        if now.kind in _VECTORS:
            start = max(start, self.free[now.kind])
            self.free[now.kind] = start + 2
            self.totals[now.writes] = start + 3
        elif now.kind in _MEMORY:
            start = max(start, self.free[Kind.VECTOR_MEMORY])
        self.cycles = start + self.executing(now)

    def executing(self, now: Instruction) -> int:
        if now.kind == Kind.LOOP_END:
            return 0
        return -(-now.words // 2) if now.kind in _MANY else super().executing(now)

    def jump(self, straddles: bool) -> None:
        if self.last.kind != Kind.LOOP_END:
            self.cycles += 1  # it has one stage more
            super().jump(straddles)


class M7(Pipeline):
    """Two instructions a cycle, in order."""

    wrong_guess = 7
    # From issue until a result serves plain arithmetic, a multiply, and an address or the shifter.
    _LATENCIES = {  # noqa: RUF012
        Kind.ALU: (1, 1, 1),
        Kind.SHIFT: (1, 1, 1),
        Kind.LOAD: (1, 2, 2),
        Kind.LOAD_MANY: (1, 2, 2),
        Kind.MULTIPLY: (2, 2, 3),
        Kind.LONG_MULTIPLY: (2, 2, 3),
    }
    _RIVALS = (
        {Kind.STORE, *_MULTIPLIES},
        {Kind.BITS, Kind.SIMD, Kind.SHIFTED},
        {Kind.BRANCH},
        {Kind.FLOAT},
    )

    def __init__(self) -> None:
        super().__init__()
        self.ready = [(0, 0, 0)] * 16
        self.open = False  # the last cycle has a free slot

    def issue(self, now: Instruction) -> None:
        use = 1 if now.kind in _MULTIPLIES else 0
        start = self.cycles - (self.open and self.pairs(self.last, now))
        for number, ready in enumerate(self.ready[:15]):
            start = max(
                start,
                ready[use] * (now.reads >> number & 1),
                ready[2] * (now.early >> number & 1),
                (ready[0] - 1) * (now.late >> number & 1),
            )
        alone = now.kind in (*_MANY, Kind.DIVIDE, Kind.SYSTEM)
        self.open = start >= self.cycles and not alone
        self.cycles = start + (DIVISION if now.kind == Kind.DIVIDE else -(-now.words // 2))
        latency = (2, 2, 3) if now.partial else self._LATENCIES.get(now.kind, (1, 1, 2))
        for index, number in enumerate(n for n in range(16) if now.writes >> n & 1):
            at = start + index // 2 if now.kind == Kind.LOAD_MANY else self.cycles - 1
            self.ready[number] = (at + latency[0], at + latency[1], at + latency[2])
        if now.updates:
            self.ready[now.updates.bit_length() - 1] = (start + 1,) * 3

    def pairs(self, older: Instruction, younger: Instruction) -> bool:
        kinds = {older.kind, younger.kind}
        if kinds & {*_MANY, Kind.DIVIDE, Kind.SYSTEM} or any(kinds <= own for own in self._RIVALS):
            return False
        if kinds == {Kind.LOAD}:  # only an even word and an odd one
            if older.offset is None or younger.offset is None or older.early != younger.early:
                return False
            return bool((older.offset - younger.offset) & 4)
        shifts_flags = any(x.kind == Kind.SHIFT and x.sets_flags for x in (older, younger))
        return not (shifts_flags and kinds & {*_MULTIPLIES})

    def jump(self, straddles: bool) -> None:
        self.cycles += self.last.kind != Kind.BRANCH
        self.open = False


PIPELINES: dict[str, type[Pipeline]] = {
    "cortex-m0plus": M0Plus,
    "cortex-m3": M3,
    "cortex-m4": M4,
    "cortex-m7": M7,
    "cortex-m33": M33,
    "cortex-m55": M55,
}

Span = tuple[int, int]  # a block's address and size


def block_cycles(core: str, read: Callable[[int, int], bytes], before: Span, block: Span) -> int:
    """What a block adds to the time, when it runs straight after another."""
    pipeline = PIPELINES[core]()
    earlier, code = decode(read(*before)) if before[1] else [], decode(read(*block))
    start = pipeline.run(earlier)
    if earlier and sum(before) != block[0] and earlier[-1].writes & PC:
        pipeline.jump(straddles=block[0] % 4 == 2 and code[0].size == 4)
    return pipeline.run(code) - start
