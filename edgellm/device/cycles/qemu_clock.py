"""The cycle model for a core that only QEMU runs, from its log of blocks.

The log has no data addresses, so this is the pipeline alone.
"""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import pairwise

from edgellm.device.cycles.pipelines import block_cycles

LOG_ITEMS = "in_asm,exec,nochain"

_EXECUTED = re.compile(rb"^Trace \d+: \w+ \[\w+/(\w+)/", re.MULTILINE)
_NOT_EXECUTED = re.compile(rb"^Trace .*\nStopped execution.*\n", re.MULTILINE)
# A block is listed by instruction. Without a disassembler, its bytes follow its one address.
_LISTED = re.compile(rb"^IN:.*\n0x(\w+): ((?:.*\n)*?)\n", re.MULTILINE)
_HALFWORD = re.compile(rb"(?:^|: ) ([0-9a-f]{4})( [0-9a-f]{4}\b)?")
_BYTES = re.compile(rb"^OBJD-T: (\w+)", re.MULTILINE)


class QemuClock:
    def __init__(
        self, core: str, read: Callable[[int, int], bytes], counter: int, sleeping: range
    ) -> None:
        self.marks: list[int] = []
        self._core, self._read, self._sleeping = core, read, sleeping
        self._counter = b"%08x" % counter
        self._sizes: dict[bytes, int] = {}
        self._last, self._rest, self._cycles = b"0", b"", 0
        self._cost = cache(self._edge)

    def add(self, log: bytes) -> None:
        """Takes the log in pieces of any size. Its last block waits for the next piece."""
        text = self._rest + log
        cut = text.rfind(b"\nTrace ") + 1
        text, self._rest = text[:cut], text[cut:]
        for address, listing in _LISTED.findall(text):
            size = sum(len(digits) // 2 for digits in _BYTES.findall(listing))
            size = size or sum(4 if wide else 2 for _, wide in _HALFWORD.findall(listing))
            self._sizes.setdefault(address, size)  # a later one is cut short for a timer
        if b"Stopped execution" in text:
            text = _NOT_EXECUTED.sub(b"", text)
        blocks, start = [self._last, *_EXECUTED.findall(text)], 0
        while start < len(blocks) - 1:
            try:
                end = blocks.index(self._counter, start + 1)
            except ValueError:
                end = len(blocks) - 1
            edges = Counter(pairwise(blocks[start : end + 1]))
            self._cycles += sum(self._cost(*edge) * count for edge, count in edges.items())
            if blocks[end] == self._counter and int(blocks[end - 1], 16) not in self._sleeping:
                self.marks.append(self._cycles)
            start = end
        self._last = blocks[-1]

    def _edge(self, before: bytes, block: bytes) -> int:
        first, second = ((int(each, 16), self._sizes.get(each, 0)) for each in (before, block))
        return block_cycles(self._core, self._read, first, second)
