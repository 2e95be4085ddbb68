"""The header of a GGUF file: its metadata, and where each tensor lies.

The `gguf` package's reader makes an array for every string and trusts every count, so a real
vocabulary costs it seconds and a damaged count costs it all memory.
"""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from edgellm.errors import InputError
from edgellm.importers.files import cut_short

MAX_HEADER_BYTES = 64 << 20  # Gemma 3's, with 262,144 tokens, is under 16 MB
MAX_ENTRIES = 1 << 16  # keys, and tensors
MAX_ITEMS = 1 << 21  # in all arrays together: three for each token, and one for each merge
_MAX_AXES = 4
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...]  # slowest axis first, as numpy orders them
    type_code: int
    offset: int  # from the start of the file


def read_header(path: Path) -> tuple[dict[str, Any], list[TensorInfo]]:
    with path.open("rb") as file:
        return _Parser(path, file).header()


class _Parser:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file = path, file
        self.at, self.end = 0, min(path.stat().st_size, MAX_HEADER_BYTES)
        self.n_items = 0

    def header(self) -> tuple[dict[str, Any], list[TensorInfo]]:
        _, version = self.numbers("I", 2)
        if version not in (2, 3):
            kind = f"of version {version}" if version & 0xFFFF else "for big-endian machines"
            raise InputError(
                f"{self.path} is a GGUF file {kind}. Use a little-endian one of version 2 or 3."
            )
        n_tensors, n_keys = (self.count("Q", MAX_ENTRIES, what) for what in ("tensors", "keys"))
        fields: dict[str, Any] = {}
        for _ in range(n_keys):
            if (key := self.string()) in fields:
                raise self.damaged(f"it sets {key!r:.80} twice")
            fields[key] = self.value(key)
        entries = [self.tensor() for _ in range(n_tensors)]
        alignment = fields.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
            raise self.damaged(f"its general.alignment is {alignment!r:.40}")
        start = -(-self.at // alignment) * alignment
        return fields, [TensorInfo(*entry, start + offset) for entry, offset in entries]

    def tensor(self) -> tuple[tuple[str, tuple[int, ...], int], int]:
        name = self.string()
        shape = self.numbers("Q", self.count("I", _MAX_AXES, f"axes in {name!r:.80}"))[::-1]
        if not shape or 0 in shape:
            raise self.damaged(f"its tensor {name!r:.80} is empty")
        return (name, shape, self.number("I")), self.number("Q")

    def value(self, key: str) -> Any:
        kind, count = self.number("I"), None
        if kind == _ARRAY:
            kind = self.number("I")
            count = self.count("Q", MAX_ITEMS, f"entries in {key!r:.80}")
            self.n_items += count
            if self.n_items > MAX_ITEMS:
                raise self.damaged(f"its arrays claim over {MAX_ITEMS:,} entries in all, the limit")
        if kind == _STRING:
            return self.string() if count is None else self.strings(count)
        if kind not in _NUMBERS:
            raise self.damaged(f"{key!r:.80} has type {kind}, which is not a number or a string")
        code = _NUMBERS[kind]
        return self.number(code) if count is None else list(self.numbers(code, count))

    def string(self) -> str:
        return self.strings(1)[0]

    def strings(self, count: int) -> list[str]:
        """A vocabulary has up to a million, so this loop calls no method of ours."""
        read, at, found = self.file.read, self.at, []
        for _ in range(count):
            size_bytes = int.from_bytes(read(8), "little")
            if (at := at + 8 + size_bytes) > self.end:
                break
            found.append(read(size_bytes).decode("utf-8", "replace"))
        self.advance(at - self.at)
        return found

    def count(self, code: str, limit: int, what: str) -> int:
        if (count := self.number(code)) > limit:
            raise self.damaged(f"it claims {count:,} {what}, and the limit is {limit:,}")
        return count

    def number(self, code: str) -> Any:
        return self.numbers(code, 1)[0]

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        layout = f"<{count}{code}"
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def take(self, size_bytes: int) -> bytes:
        self.advance(size_bytes)
        return self.file.read(size_bytes)

    def advance(self, size_bytes: int) -> None:
        self.at += size_bytes
        if self.at > MAX_HEADER_BYTES:
            raise self.damaged(f"its header claims over {MAX_HEADER_BYTES >> 20} MiB, the limit")
        if self.at > self.end:
            raise cut_short(self.path, self.at)

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{self.path} is damaged: {cause}. Download or convert it again.")
