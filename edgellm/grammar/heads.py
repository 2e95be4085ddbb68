"""What an encoder's heads must say to answer a schema. It depends on the schema alone.

The pooled head makes one choice for each field, among its outcomes. A string or a number has the
outcome "read", and the per-word head then tags the words that it is read from.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from edgellm.errors import InputError
from edgellm.grammar.schema import read_schema
from edgellm.grammar.shapes import AnyOf, Array, Constants, Number, Object, Quote, Shape, Text
from edgellm.tokenizer.words import split_words

ABSENT: Any = object()  # the value of a field that an answer leaves out
IMPLIED = 8  # values of a number that a sentence may mean without saying them, as "no sugar" does
SCOPE = 2  # the first choice is between no command and a command
MAX_SLOTS = 127  # a tag is a byte
MAX_CHOICES = 4096
_LONGEST_QUOTE = 1000  # characters, if the schema does not say: the sentence's end is the limit


class Outcome(NamedTuple):
    kind: Literal["absent", "constant", "empty", "read", "implied"]
    alternative: int = 0  # of an anyOf
    number: int = 0  # of the constant, or of the implied value


@dataclass(frozen=True, eq=False)
class Head:
    """One field of the answer."""

    path: tuple[str, ...]
    shape: Shape
    outcomes: tuple[Outcome, ...]
    first: int  # where its outcomes start among the pooled logits
    slot: int | None  # of a field that is read: its tags are 1 + 2 * slot, and the next for inside

    @property
    def name(self) -> str:
        return ".".join(self.path) or "the answer"

    @cached_property
    def alternatives(self) -> tuple[Shape, ...]:
        return _alternatives(self.shape)

    @cached_property
    def read(self) -> int:
        """The index of that outcome, which only implied values follow."""
        return [outcome.kind for outcome in self.outcomes].index("read")

    @cached_property
    def source(self) -> Shape:
        """The alternative that is read from the sentence."""
        return self.alternatives[self.outcomes[self.read].alternative]

    @cached_property
    def item(self) -> Text | Number:
        item = self.source.item if isinstance(self.source, Array) else self.source
        assert isinstance(item, Text | Number)
        return item

    def value_in(self, answer: Any) -> Any:
        for name in self.path:
            answer = answer.get(name, ABSENT)
        return answer

    def meaning(self, answer: Any) -> Any:
        """Its value, with the words of a quote in place of the quote."""

        def words(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(words, value))
            return [word.text for word in split_words(value)] if isinstance(value, str) else value

        value = self.value_in(answer)
        return value if self.slot is None or isinstance(self.item, Number) else words(value)


@dataclass(frozen=True)
class Heads:
    shape: Shape  # with a Quote for each string
    fields: tuple[Head, ...]

    @property
    def n_choices(self) -> int:
        return SCOPE + sum(len(head.outcomes) for head in self.fields)

    @cached_property
    def slots(self) -> tuple[Head, ...]:
        return tuple(head for head in self.fields if head.slot is not None)

    @cached_property
    def unread(self) -> tuple[int, ...]:
        """The places of the other fields."""
        return tuple(index for index, head in enumerate(self.fields) if head.slot is None)

    def agree(self, found: Any, wanted: Any) -> bool:
        """A quote has its sentence's capitals and punctuation, which an example need not repeat."""
        return found == wanted or (
            wanted is not None
            and all(head.meaning(found) == head.meaning(wanted) for head in self.fields)
        )

    @property
    def n_tags(self) -> int:
        return 1 + 2 * len(self.slots) if self.slots else 0


@lru_cache(maxsize=4)
def heads_from(schema_text: str) -> Heads:
    return heads_of(json.loads(schema_text))


def heads_of(schema: Any) -> Heads:
    """Raises InputError, with the field's name, if the heads cannot express the schema."""
    shape = _quoting(read_schema(schema, _LONGEST_QUOTE))
    fields: list[Head] = []
    first, n_slots = SCOPE, 0
    for path, leaf, required in _leaves(shape, ()):
        outcomes = (*[Outcome("absent")] * (not required), *_outcomes(leaf, path))
        is_read = any(outcome.kind == "read" for outcome in outcomes)
        fields.append(Head(path, leaf, outcomes, first, n_slots if is_read else None))
        first, n_slots = first + len(outcomes), n_slots + is_read
        if n_slots > MAX_SLOTS or first > MAX_CHOICES:
            limits = f"{MAX_SLOTS} strings and numbers, or {MAX_CHOICES:,} enum values"
            raise _refusal(path, f"takes the schema past {limits}", "Use fewer")
    return Heads(shape, tuple(fields))


def _quoting(shape: Shape) -> Shape:
    match shape:
        case Text():
            return Quote(shape.shortest, shape.longest, c_name=shape.c_name)
        case Array():
            return replace(shape, item=_quoting(shape.item))
        case Object():
            return replace(
                shape, fields=tuple(replace(f, shape=_quoting(f.shape)) for f in shape.fields)
            )
        case AnyOf():
            return replace(shape, alternatives=tuple(map(_quoting, shape.alternatives)))
    return shape


def _leaves(shape: Shape, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Shape, bool]]:
    if not isinstance(shape, Object) or not shape.fields:
        remedy = 'Give it "type": "object" and "properties"'
        raise _refusal(path, "is not one object with fields", remedy)
    for field in shape.fields:
        if not isinstance(field.shape, Object):
            yield (*path, field.name), field.shape, field.required
        elif field.required:
            yield from _leaves(field.shape, (*path, field.name))
        else:
            remedy = "Require it, and leave its fields optional"
            raise _refusal((*path, field.name), "is an optional object", remedy)


def _alternatives(shape: Shape) -> tuple[Shape, ...]:
    return shape.alternatives if isinstance(shape, AnyOf) else (shape,)


def _outcomes(shape: Shape, path: tuple[str, ...]) -> Iterator[Outcome]:
    read = []
    for number, each in enumerate(_alternatives(shape)):
        if isinstance(each, Constants):
            yield from (Outcome("constant", number, i) for i in range(len(each.spellings)))
        elif isinstance(each, Object):
            remedy = "Use one object, with an enum for its kind and optional fields"
            raise _refusal(path, "is a choice that holds an object", remedy)
        elif isinstance(each, Array) and not isinstance(each.item, Text | Number):
            remedy = "Use a boolean or an optional field for each item"
            raise _refusal(path, "is an array of something other than strings or numbers", remedy)
        else:
            read.append((number, each))
    if len(read) > 1:
        raise _refusal(path, "may be more than one kind of string, number or array", "Keep one")
    for number, each in read:
        if isinstance(each, Array) and not each.shortest:
            yield Outcome("empty", number)
        yield Outcome("read", number)
        if isinstance(each, Number):
            yield from (Outcome("implied", number, i) for i in range(IMPLIED))


def _refusal(path: tuple[str, ...], problem: str, remedy: str) -> InputError:
    what = f"The schema's field {'.'.join(path)!r:.100}" if path else "The schema"
    return InputError(
        f"{what} {problem}, which a trained encoder cannot answer. {remedy}, or train a decoder, "
        "which takes any schema: `python -m tools.commands.train` in a checkout."
    )
