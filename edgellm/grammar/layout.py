"""The C struct that holds an answer: its names, its layout, and how the host reads its bytes.

Every member has a fixed width and its natural alignment, so the layout is the same on every board.
"""

import json
import re
import struct
import unicodedata
from dataclasses import dataclass
from typing import Any

from edgellm.errors import InputError
from edgellm.grammar.shapes import (
    BOOLEAN,
    NULL,
    AnyOf,
    Array,
    Constants,
    Number,
    Object,
    Shape,
    Text,
)
from edgellm.graph.numerics import round_up

MAX_STRUCT_BYTES = 1 << 22
_MAX_NAME = 40

# The keywords of C and C++, and the lower-case macros of common compilers and C libraries.
_RESERVED = """
alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class co_await
co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue
decltype default delete do double dynamic_cast else enum errno explicit export extern false far
float for friend goto i386 if imaginary inline int interface linux long mutable namespace near new
noexcept noreturn not not_eq nullptr operator or or_eq private protected public register
reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast
stderr stdin stdout struct switch template this thread_local throw true try typedef typeid typename
typeof typeof_unqual union unix unsigned using virtual void volatile while xor xor_eq
"""


@dataclass(frozen=True)
class Member:
    name: str
    type: "CType"
    offset: int
    flag: str | None = None  # of an optional field: the bool that says it is there
    flag_offset: int = 0


@dataclass(frozen=True)
class CType:
    """A shape in C. One with a single spelling needs no storage, and has a size of 0."""

    shape: Shape
    stem: str  # what follows the model's name in the names of its type and constants
    size: int
    alignment: int
    members: tuple[Member, ...] = ()  # the fields, the items, or the alternatives
    constants: tuple[str, ...] = ()  # the names of an enum's values, or of an anyOf's kinds

    @property
    def kind(self) -> str:
        return "boolean" if self.shape == BOOLEAN else type(self.shape).__name__.lower()

    def parts(self) -> list["CType"]:
        """This type, after all that it is made of."""
        return [*(part for member in self.members for part in member.type.parts()), self]


class _Names:
    """Hands out distinct identifiers, whatever the text that they come from."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted.rstrip('_')}_{self._uses[wanted]}"
        self._uses[name] = 1
        return name


def _words(text: str, fallback: str) -> str:
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", re.sub(r"^-(?=\d)", "minus_", ascii_text))
    return "_".join(re.findall(r"[a-z0-9]+", spaced.lower()))[:_MAX_NAME].rstrip("_") or fallback


def _member_name(text: str) -> str:
    name = _words(text, "field")
    if name[0].isdigit():
        return f"field_{name}"
    return f"{name}_" if name in _RESERVED.split() or name.endswith("_t") else name


def _label(spelling: bytes) -> str:
    value = json.loads(spelling) if spelling.startswith(b'"') else spelling.decode()
    return _words(value, "option")


def _kind_name(shape: Shape) -> str:
    """An object is named by its first constant field, which usually tells it from the others."""
    match shape:
        case Constants():
            return "null" if shape == NULL else "boolean" if shape == BOOLEAN else "option"
        case Number():
            return "number" if shape.decimals else "integer"
        case Object():
            for field in shape.fields:
                if isinstance(field.shape, Constants) and len(field.shape.spellings) == 1:
                    return _label(field.shape.spellings[0])
            return "object"
    return "string" if isinstance(shape, Text) else "array"


def lay_out(root: Shape) -> CType:
    names = _Names()
    result = _lay_out(root, names.claim("value"), names)
    if result.size > MAX_STRUCT_BYTES:
        raise InputError(
            f"The schema's struct would take {result.size:,} bytes, and the limit is "
            f"{MAX_STRUCT_BYTES:,}. Lower maxLength or maxItems."
        )
    return result


def _lay_out(shape: Shape, stem: str, names: _Names) -> CType:
    def inner(part: Shape, name: str) -> CType:
        return _lay_out(part, names.claim(f"{stem}_{name.rstrip('_')}"), names)

    def record(members: list[Member], end: int, least: int, kinds: tuple[str, ...] = ()) -> CType:
        alignment = max([least, *(member.type.alignment for member in members)])
        return CType(shape, stem, round_up(end, alignment), alignment, tuple(members), kinds)

    match shape:
        case Constants() if shape == BOOLEAN:
            return CType(shape, stem, 1, 1)
        case Constants() if len(shape.spellings) == 1:
            return CType(shape, stem, 0, 1)
        case Constants():
            size = 1 if len(shape.spellings) <= 256 else 2
            labels = [names.claim(f"{stem}_{_label(text)}") for text in shape.spellings]
            return CType(shape, stem, size, size, constants=tuple(labels))
        case Number():
            size = 4 if shape.low >= -(2**31) and shape.high < 2**31 else 8
            scale = (names.claim(f"{stem}_scale"),) if shape.decimals else ()
            return CType(shape, stem, size, size, constants=scale)
        case Text():
            return CType(shape, stem, 4 * shape.longest + 1, 1)
        case Array():  # a uint16_t count, then the items
            item = inner(shape.item, "item")
            items = Member("items", item, round_up(2, item.alignment))
            return record([items], items.offset + item.size * shape.longest, 2)
        case AnyOf():  # a uint16_t kind, then a union
            local = _Names()
            labels = [local.claim(_member_name(_kind_name(each))) for each in shape.alternatives]
            types = [inner(*pair) for pair in zip(shape.alternatives, labels, strict=True)]
            offset = round_up(2, max(each.alignment for each in types))
            members = [Member(n, each, offset) for n, each in zip(labels, types, strict=True)]
            kinds = tuple(names.claim(f"{stem}_is_{label.rstrip('_')}") for label in labels)
            return record(members, offset + max(each.size for each in types), 2, kinds)
        case Object():
            local, members, end = _Names(), [], 0
            labels = [local.claim(_member_name(field.name)) for field in shape.fields]
            for field, label in zip(shape.fields, labels, strict=True):
                flag = None if field.required else local.claim(f"has_{label.rstrip('_')}")
                each = inner(field.shape, label)
                offset = round_up(end + (flag is not None), each.alignment)
                members.append(Member(label, each, offset, flag, end))
                end = offset + each.size
            return record(members, end, 1)


@dataclass(frozen=True)
class StoredAnswer:
    """What the bytes of a `<name>_answer` say."""

    logprob: int
    confidence: int
    value: Any
    json: bytes


def answer_bytes(root: CType) -> int:
    """The size of `<name>_answer`: two words, the value, and the JSON with a zero after it."""
    return round_up(8 + root.size + root.shape.max_bytes + 1, max(root.alignment, 4))


def unpack_answer(root: CType, data: bytes) -> StoredAnswer:
    """Raises ValueError if the bytes stand for no answer."""
    if len(data) != answer_bytes(root):
        raise ValueError(f"it has {len(data)} bytes, not {answer_bytes(root)}")
    logprob, confidence = struct.unpack_from("<iI", data)
    text = data[8 + root.size :].partition(b"\0")[0]
    return StoredAnswer(logprob, confidence, _unpack(root, data, 8), text)


def _unpack(ctype: CType, data: bytes, offset: int) -> Any:
    def integer(size: int, signed: bool = False) -> int:
        return int.from_bytes(data[offset : offset + size], "little", signed=signed)

    def below(limit: int, size: int) -> int:
        if integer(size) >= limit:
            raise ValueError(f"{ctype.stem} holds {integer(size)}, and its limit is {limit - 1}")
        return integer(size)

    shape = ctype.shape
    match shape:
        case Constants():
            return json.loads(shape.spellings[below(len(shape.spellings), ctype.size)])
        case Number():
            scaled = integer(ctype.size, signed=True)
            return scaled / 10**shape.decimals if shape.decimals else scaled
        case Text():
            return data[offset : data.index(0, offset, offset + ctype.size)].decode()
        case Array():
            [items] = ctype.members
            first, count = offset + items.offset, below(shape.longest + 1, 2)
            return [_unpack(items.type, data, first + i * items.type.size) for i in range(count)]
        case AnyOf():
            chosen = ctype.members[below(len(ctype.members), 2)]
            return _unpack(chosen.type, data, offset + chosen.offset)
        case Object():
            return {
                field.name: _unpack(member.type, data, offset + member.offset)
                for field, member in zip(shape.fields, ctype.members, strict=True)
                if field.required or data[offset + member.flag_offset]
            }
