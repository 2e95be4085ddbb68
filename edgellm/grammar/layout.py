"""The C struct that holds an answer: its names, its layout, and how the host reads its bytes.

Every member has a fixed width and its natural alignment, so the layout is the same on every board.
"""

import json
import struct
from dataclasses import dataclass, replace
from typing import Any

from edgellm.errors import InputError
from edgellm.grammar.identifiers import Names, member_name, plain_label, readable_labels, words
from edgellm.grammar.shapes import (
    BOOLEAN,
    NULL,
    AnyOf,
    Array,
    Constants,
    Number,
    Object,
    Quote,
    Shape,
    Text,
)
from edgellm.graph.numerics import round_up

MAX_STRUCT_BYTES = 1 << 22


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
    aliases: tuple[tuple[str, int], ...] = ()  # a constant's earlier name, and its place

    @property
    def kind(self) -> str:
        return "boolean" if self.shape == BOOLEAN else type(self.shape).__name__.lower()

    def member(self, field_name: str) -> Member:
        """Of an object, by its name in the schema."""
        assert isinstance(self.shape, Object)
        return self.members[[each.name for each in self.shape.fields].index(field_name)]

    def parts(self) -> list["CType"]:
        """This type, after all that it is made of."""
        return [*(part for member in self.members for part in member.type.parts()), self]


def tag_of(shape: Shape) -> bytes | None:
    """An object's first constant field, which usually tells it from other alternatives."""
    for field in shape.fields if isinstance(shape, Object) else ():
        if isinstance(field.shape, Constants) and len(field.shape.spellings) == 1:
            return field.shape.spellings[0]
    return None


def _kind_name(shape: Shape) -> str:
    match shape:
        case Constants():
            return "null" if shape == NULL else "boolean" if shape == BOOLEAN else "option"
        case Number():
            return "number" if shape.decimals else "integer"
        case Object():
            return (
                plain_label(tag)
                if (tag := tag_of(shape))
                else "object"
                if shape.ends == b"{}"
                else "tuple"
            )
    return "string" if isinstance(shape, Text) else "array"


def lay_out(root: Shape) -> CType:
    names = Names()
    result = _lay_out(root, names.claim("value"), names)
    if result.size > MAX_STRUCT_BYTES:
        raise InputError(
            f"The schema's struct would take {result.size:,} bytes, and the limit is "
            f"{MAX_STRUCT_BYTES:,}. Lower maxLength or maxItems."
        )
    # Each round of names avoids all earlier ones, so no name ever changes its meaning.
    return _as_given(_made_readable(result, names), result.stem, names)


def _lay_out(shape: Shape, stem: str, names: Names) -> CType:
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
            labels = [names.claim(f"{stem}_{plain_label(text)}") for text in shape.spellings]
            return CType(shape, stem, size, size, constants=tuple(labels))
        case Number():
            size = 4 if shape.low >= -(2**31) and shape.high < 2**31 else 8
            scale = (names.claim(f"{stem}_scale"),) if shape.decimals else ()
            return CType(shape, stem, size, size, constants=scale)
        case Quote():  # a uint16_t offset and length
            return CType(shape, stem, 4, 2)
        case Text():
            return CType(shape, stem, shape.max_text_bytes + 1, 1)
        case Array():  # a uint16_t count, then the items
            item = inner(shape.item, "item")
            items = Member("items", item, round_up(2, item.alignment))
            return record([items], items.offset + item.size * shape.longest, 2)
        case AnyOf():  # a uint16_t kind, then a union
            local = Names()
            labels = [local.claim(member_name(_kind_name(each))) for each in shape.alternatives]
            types = [inner(*pair) for pair in zip(shape.alternatives, labels, strict=True)]
            offset = round_up(2, max(each.alignment for each in types))
            members = [Member(n, each, offset) for n, each in zip(labels, types, strict=True)]
            kinds = tuple(names.claim(f"{stem}_is_{label.rstrip('_')}") for label in labels)
            return record(members, offset + max(each.size for each in types), 2, kinds)
        case Object():
            local, members, end = Names(), [], 0
            labels = [local.claim(member_name(field.name)) for field in shape.fields]
            for field, label in zip(shape.fields, labels, strict=True):
                flag = None if field.required else local.claim(f"has_{label.rstrip('_')}")
                each = inner(field.shape, label)
                offset = round_up(end + (flag is not None), each.alignment)
                members.append(Member(label, each, offset, flag, end))
                end = offset + each.size
            return record(members, end, 1)


def _made_readable(ctype: CType, names: Names) -> CType:
    """Renames constants alone, since C99 has no way to give a member two names."""
    shape, stem, constants = ctype.shape, ctype.stem, list(ctype.constants)
    if isinstance(shape, Constants) and constants:
        for place, label in enumerate(readable_labels(shape.spellings)):
            if label != plain_label(shape.spellings[place]):
                constants[place] = names.claim(f"{stem}_{label}")
    elif isinstance(shape, AnyOf):
        tags = {
            place: tag for place, each in enumerate(shape.alternatives) if (tag := tag_of(each))
        }
        for (place, tag), label in zip(
            tags.items(), readable_labels([*tags.values()]), strict=True
        ):
            if label != plain_label(tag):
                constants[place] = names.claim(f"{stem}_is_{label}")
    members = [replace(each, type=_made_readable(each.type, names)) for each in ctype.members]
    return _renamed(ctype, stem, members, constants)


def _as_given(ctype: CType, stem: str, names: Names) -> CType:
    """With the names that the schema states. `stem` is new if a member that holds it has one."""
    shape, members = ctype.shape, []
    for member, given in zip(ctype.members, _given_members(shape), strict=True):
        inner = member.type.stem
        if given and (name := member_name(given)) != member.name:
            member = replace(member, name=name, flag=member.flag and f"has_{name.rstrip('_')}")
            inner = names.claim(f"{stem}_{name.rstrip('_')}")
        elif stem != ctype.stem:
            inner = names.claim(stem + inner.removeprefix(ctype.stem))
        members.append(replace(member, type=_as_given(member.type, inner, names)))
    seen = Names()
    for name in filter(None, (each for member in members for each in (member.name, member.flag))):
        if seen.claim(name) != name:
            raise InputError(
                f"Two members of the schema's struct {stem} would be called {name!r}. Give one "
                "another x-c-name."
            )
    constants, aliases = list(ctype.constants), set(ctype.aliases)
    for place, (old, given) in enumerate(zip(constants, _given_constants(ctype), strict=True)):
        new = f"{stem}_{given}" if given else stem + old.removeprefix(ctype.stem)
        if new == old or (new, place) in aliases:
            constants[place] = new
        elif given and new in names:
            raise InputError(
                f"The schema names a constant {new.upper()}, and that already stands for something "
                "else. Choose another name in x-enum-varnames or x-c-name."
            )
        else:
            constants[place] = names.claim(new)
    return _renamed(ctype, stem, members, constants)


def _given_members(shape: Shape) -> list[str | None]:
    match shape:
        case Object():
            return [field.c_name for field in shape.fields]
        case AnyOf():
            return [each.c_name for each in shape.alternatives]
    return [None] * isinstance(shape, Array)


def _given_constants(ctype: CType) -> list[str | None]:
    match shape := ctype.shape:
        case Constants() if ctype.constants:
            given = dict(shape.c_names)
            return [words(given.get(spelling, "")) for spelling in shape.spellings]
        case AnyOf():
            return [name and f"is_{words(name)}" for name in _given_members(shape)]
    return [None] * len(ctype.constants)


def _renamed(ctype: CType, stem: str, members: list[Member], constants: list[str]) -> CType:
    known = (*ctype.aliases, *((name, place) for place, name in enumerate(ctype.constants)))
    aliases = tuple((name, place) for name, place in known if name != constants[place])
    return replace(
        ctype, stem=stem, members=tuple(members), constants=tuple(constants), aliases=aliases
    )


def unnamed_fields(root: CType) -> dict[str, str]:
    """The properties whose names leave nothing to name a member by, and what each is called."""
    return {
        field.name: member.name
        for part in root.parts()
        if isinstance(part.shape, Object)
        for field, member in zip(part.shape.fields, part.members, strict=True)
        if member.type.size and not (field.c_name or words(field.name))
    }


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
    return StoredAnswer(logprob, confidence, unpack_value(root, data, 8, Quoted(b"")), text)


class Quoted:
    """A sentence, and the spans that have been read from it."""

    def __init__(self, sentence: bytes) -> None:
        self.sentence = sentence
        self.spans: list[tuple[int, int]] = []

    def take(self, offset: int, length: int) -> str:
        if offset + length > len(self.sentence):
            raise ValueError(f"a span ends at byte {offset + length}, after the sentence")
        self.spans.append((offset, length))
        return self.sentence[offset : offset + length].decode()


def unpack_value(ctype: CType, data: bytes, offset: int, quoted: Quoted) -> Any:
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
        case Quote():
            return quoted.take(*struct.unpack_from("<HH", data, offset))
        case Text():
            return data[offset : data.index(0, offset, offset + ctype.size)].decode()
        case Array():
            [items] = ctype.members
            first, count = offset + items.offset, below(shape.longest + 1, 2)
            return [
                unpack_value(items.type, data, first + i * items.type.size, quoted)
                for i in range(count)
            ]
        case AnyOf():
            chosen = ctype.members[below(len(ctype.members), 2)]
            return unpack_value(chosen.type, data, offset + chosen.offset, quoted)
        case Object():
            values = {
                field.name: unpack_value(member.type, data, offset + member.offset, quoted)
                for field, member in zip(shape.fields, ctype.members, strict=True)
                if field.required or data[offset + member.flag_offset]
            }
            return values if shape.ends == b"{}" else list(values.values())
