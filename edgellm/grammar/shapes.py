"""What a schema allows, reduced to six shapes. Each has finitely many spellings."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from edgellm.grammar.patterns import Choice


def compact(value: Any) -> bytes:
    """JSON as a constrained answer spells it: UTF-8, with no space between its parts."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode()


@dataclass(frozen=True)
class _Named:
    """What the schema calls it in C. That changes no answer, so it makes no two shapes differ."""

    c_name: str | None = field(default=None, compare=False, kw_only=True)


@dataclass(frozen=True)
class Constants(_Named):
    """An enum, a const, a boolean or null."""

    spellings: tuple[bytes, ...]
    c_names: tuple[tuple[bytes, str], ...] = field(default=(), compare=False)  # by spelling

    @property
    def max_bytes(self) -> int:
        return max(map(len, self.spellings))


BOOLEAN = Constants((b"false", b"true"))
NULL = Constants((b"null",))


@dataclass(frozen=True)
class Number(_Named):
    """The bounds are inclusive, and count units of 10^-decimals."""

    low: int
    high: int
    decimals: int
    step: int = 1  # both bounds are multiples of it

    @property
    def max_bytes(self) -> int:
        scale, fraction = 10**self.decimals, self.decimals and self.decimals + 1
        return fraction + max((n < 0) + len(str(abs(n) // scale)) for n in (self.low, self.high))


@dataclass(frozen=True)
class Text(_Named):
    """The lengths count characters, each of up to four bytes."""

    shortest: int
    longest: int
    pattern: Choice | None = None  # then they are ASCII

    @property
    def max_text_bytes(self) -> int:
        return (1 if self.pattern else 4) * self.longest

    @property
    def max_bytes(self) -> int:
        return self.max_text_bytes + 2


@dataclass(frozen=True)
class Quote(Text):
    """A string that an encoder finds in the sentence, so that its place is all there is to keep."""


@dataclass(frozen=True)
class Array(_Named):
    item: "Shape"
    shortest: int
    longest: int  # at least 1

    @property
    def max_bytes(self) -> int:
        return self.longest * (self.item.max_bytes + 1) + 1


@dataclass(frozen=True)
class Field:
    name: str
    shape: "Shape"
    required: bool
    c_name: str | None = field(default=None, compare=False)

    @property
    def key(self) -> bytes:
        return compact(self.name) + b":"


@dataclass(frozen=True)
class Item(Field):
    """Of a tuple, which is an object whose fields have no keys."""

    @property
    def key(self) -> bytes:
        return b""


@dataclass(frozen=True)
class Object(_Named):
    """Fields are written in this order."""

    fields: tuple[Field, ...]
    ends: bytes = b"{}"

    @property
    def max_bytes(self) -> int:
        return max(sum(len(each.key) + each.shape.max_bytes + 1 for each in self.fields) + 1, 2)


@dataclass(frozen=True)
class AnyOf(_Named):
    alternatives: tuple["Shape", ...]

    @property
    def max_bytes(self) -> int:
        return max(each.max_bytes for each in self.alternatives)


Shape = Constants | Number | Text | Array | Object | AnyOf


def walk(shape: Shape) -> Iterator[Shape]:
    """The shape and all that it holds."""
    yield shape
    match shape:
        case Array():
            yield from walk(shape.item)
        case Object():
            for each in shape.fields:
                yield from walk(each.shape)
        case AnyOf():
            for alternative in shape.alternatives:
                yield from walk(alternative)


def meaning(shape: Shape) -> str:
    """Text that two shapes share only if they allow the same answers in the same order."""

    def own(part: Shape) -> Any:
        match part:
            case Constants():
                return [text.decode() for text in part.spellings]
            case Number():
                return part.low, part.high, part.decimals, *[part.step] * (part.step > 1)
            case Text(pattern=pattern) if pattern:
                return part.shortest, part.longest, repr(pattern)
            case Object(ends=b"[]"):
                return len(part.fields)
            case Object():
                return [(each.name, each.required) for each in part.fields]
            case AnyOf():
                return len(part.alternatives)
        return part.shortest, part.longest

    return json.dumps([(type(part).__name__, own(part)) for part in walk(shape)])


def indents(depth: int) -> list[int]:
    """The spaces that may follow a line end, inside that many objects and arrays."""
    return sorted({width * min(depth, 8) for width in (0, 2, 4)})


def max_spacing(shape: Shape, depth: int = 0) -> int:
    """The most white space inside a spaced answer."""
    before_part, before_end = (1 + indents(level)[-1] for level in (depth + 1, depth))
    match shape:
        case Array():
            return shape.longest * (before_part + max_spacing(shape.item, depth + 1)) + before_end
        case Object():
            inner = (1 + before_part + max_spacing(each.shape, depth + 1) for each in shape.fields)
            return sum(inner) + before_end
        case AnyOf():
            return max(max_spacing(each, depth) for each in shape.alternatives)
    return 0


def with_spacing(text: bytes, replacement: Callable[[bytes], bytes]) -> bytes:
    """Replaces each piece of punctuation or white space outside the JSON's strings."""
    pieces = rb'("(?:[^"\\]|\\.)*")|[,:{\[\s]'
    return re.sub(pieces, lambda found: found[1] or replacement(found[0]), text)
