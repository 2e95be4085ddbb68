"""Read a JSON Schema into shapes. A keyword that would not be enforced is refused by name.

This is all that a trained encoder takes. wide_schema.py adds what a decoder can also follow.
"""

import math
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any
from urllib.parse import unquote

from edgellm.errors import InputError
from edgellm.grammar.identifiers import MAX_NAME
from edgellm.grammar.shapes import (
    BOOLEAN,
    NULL,
    AnyOf,
    Array,
    Constants,
    Field,
    Number,
    Object,
    Shape,
    Text,
    compact,
)

MAX_DEPTH = 32
MAX_PARTS = 10_000  # schemas and enum values, with each $ref counted where it is used
MAX_TEXT_BYTES = 200_000  # of names and enum values, counted in the same way
MAX_LENGTH = 65_535  # of a string or an array: the device counts in 16 bits
MAX_ANSWER_BYTES = 1 << 20

_NUMBER_STEPS = 1000  # a number gets three decimals, or more until its range has this many steps
_MAX_DECIMALS = 9
_EXACT_IN_A_DOUBLE = 10**15 - 1

NOTES = {
    *("$schema", "$id", "$comment", "$defs", "definitions", "title", "description"),
    *("default", "examples", "deprecated", "readOnly", "writeOnly", "x-c-name"),
}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
KEYWORDS = {
    "object": {"properties", "required", "additionalProperties"},
    "array": {"items", "minItems", "maxItems"},
    "string": {"minLength", "maxLength"},
    "integer": _BOUNDS,
    "number": _BOUNDS,
    "boolean": set(),
    "null": set(),
}
_VARNAMES = "x-enum-varnames"  # as OpenAPI Generator spells it
_SUPPORTED = {"type", "enum", _VARNAMES, "const", "anyOf", "$ref"}.union(*KEYWORDS.values())
_PYTHON_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def read_schema(document: Any, usual_length: int | None = None) -> Shape:
    """`usual_length` stands in for a string's maxLength, where it has none."""
    return within_limit(Reader(document, usual_length).read(document, Place()))


def within_limit(shape: Shape) -> Shape:
    if shape.max_bytes > MAX_ANSWER_BYTES:
        raise InputError(
            f"An answer to the schema could take {shape.max_bytes:,} bytes, and the limit is "
            f"{MAX_ANSWER_BYTES:,}. Lower maxLength or maxItems."
        )
    return shape


@dataclass(frozen=True)
class Place:
    pointer: str = "#"
    depth: int = 0
    references: tuple[str, ...] = ()  # those being expanded

    def inside(self, step: str) -> "Place":
        return Place(f"{self.pointer}/{step}", self.depth + 1, self.references)

    def error(self, message: str) -> InputError:
        pointer = self.pointer if len(self.pointer) < 200 else f"{self.pointer[:200]}..."
        return InputError(f"In the schema at {pointer!r}: {message}")


class Reader:
    def __init__(self, document: Any, usual_length: int | None) -> None:
        self.usual = {} if usual_length is None else {"maxLength": usual_length}
        self.document, self.n_parts, self.text_bytes = document, 0, 0

    def read(self, schema: Any, place: Place) -> Shape:
        shape = self._shape(schema, place)
        if "x-c-name" not in schema:
            return shape
        name = c_name(schema["x-c-name"], place)
        if isinstance(shape, Constants) and len(shape.spellings) == 1:  # which may join an enum
            shape = replace(shape, c_names=((shape.spellings[0], name),))
        return replace(shape, c_name=name)

    def _shape(self, schema: Any, place: Place) -> Shape:
        self._count(1, place)
        if place.depth > MAX_DEPTH:
            raise place.error(f"it is nested more than {MAX_DEPTH} deep. Flatten it.")
        if not isinstance(schema, dict):
            raise place.error('a schema must be an object, such as {"type": "boolean"}.')
        if unknown := sorted(schema.keys() - _SUPPORTED - NOTES):
            raise place.error(
                f"the keyword {unknown[0]!r} is not supported. Remove it, or use "
                f"{', '.join(sorted(_SUPPORTED))}."
            )
        if "$ref" in schema:
            _allow_only(schema, {"$ref"}, "$ref", place)
            return self._reference(schema["$ref"], place)
        if "anyOf" in schema:
            _allow_only(schema, {"anyOf"}, "anyOf", place)
            listed = enumerate(filled_list(schema, "anyOf", place))
            return any_of([self.read(each, place.inside(f"anyOf/{i}")) for i, each in listed])
        for keyword in "const", "enum":
            if keyword in schema:
                _allow_only(schema, {keyword, "type", _VARNAMES}, keyword, place)
                return self._constants(schema, place)
        wanted = types(schema, place)
        if not wanted:
            raise place.error("any value would do. Give it a type, an enum or anyOf.")
        keywords = {"type"}.union(*(KEYWORDS[name] for name in wanted))
        _allow_only(schema, keywords, f"the type {' or '.join(wanted)}", place)
        return any_of([self._typed(name, schema, place) for name in wanted])

    def _count(self, n_parts: int, place: Place) -> None:
        self.n_parts += n_parts
        if self.n_parts > MAX_PARTS:
            raise place.error(f"the schema has more than {MAX_PARTS:,} parts. Simplify it.")

    def _spelling(self, value: Any, place: Place) -> bytes:
        try:
            text = compact(value)
        except (ValueError, TypeError, RecursionError) as error:
            raise place.error(f"a value cannot be written as JSON ({error}). Correct it.") from None
        self.text_bytes += len(text)
        if self.text_bytes > MAX_TEXT_BYTES:
            raise place.error(
                f"its names and enum values pass {MAX_TEXT_BYTES:,} bytes in all. Shorten them."
            )
        return text

    def _reference(self, reference: Any, place: Place) -> Shape:
        target = self._target(reference, place)
        if reference in place.references:
            raise place.error(f"$ref {reference!r} is recursive, so it has no bound. Unroll it.")
        return self.read(target, Place(reference, place.depth + 1, (*place.references, reference)))

    def _target(self, reference: Any, place: Place) -> Any:
        if not isinstance(reference, str) or not (reference + "/").startswith("#/"):
            raise place.error("$ref must point into this file, as '#/$defs/name' does.")
        target = self.document
        for step in unquote(reference).split("/")[1:]:
            name = step.replace("~1", "/").replace("~0", "~")
            try:
                target = target[int(name) if isinstance(target, list) and name.isdigit() else name]
            except (LookupError, TypeError, ValueError):
                raise place.error(f"$ref {reference!r} points to nothing. Correct it.") from None
        return target

    def _constants(self, schema: dict[str, Any], place: Place) -> Constants:
        values = [schema["const"]] if "const" in schema else filled_list(schema, "enum", place)
        self._count(len(values), place)
        spellings = {self._spelling(value, place): type_names(value) for value in values}
        wanted = types(schema, place)
        kept = [text for text, names in spellings.items() if not wanted or names & set(wanted)]
        if not kept:
            raise place.error(f"no listed value has the type {' or '.join(wanted)}. Correct it.")
        if _VARNAMES not in schema:
            return Constants(tuple(kept))
        if len(given := filled_list(schema, _VARNAMES, place)) != len(values):
            raise place.error(
                f"{_VARNAMES!r} has {len(given)} names for {len(values)} values. Give one for each."
            )
        named = [(compact(v), c_name(n, place)) for v, n in zip(values, given, strict=True)]
        return Constants(tuple(kept), tuple(named))

    def _typed(self, name: str, schema: dict[str, Any], place: Place) -> Shape:
        if name == "object":
            return self._object(schema, place)
        if name == "array":
            shortest, longest = lengths(schema, "minItems", "maxItems", place)
            if longest == 0:
                return Constants((b"[]",))
            if "items" not in schema:
                raise place.error("an array needs 'items', the schema of its elements. Add it.")
            return Array(self.read(schema["items"], place.inside("items")), shortest, longest)
        if name == "string":
            shortest, longest = lengths(self.usual | schema, "minLength", "maxLength", place)
            return Text(shortest, longest) if longest else Constants((b'""',))
        if name in ("integer", "number"):
            return _number(schema, name == "integer", place)
        return BOOLEAN if name == "boolean" else NULL

    def _object(self, schema: dict[str, Any], place: Place) -> Object:
        properties, required = schema.get("properties", {}), schema.get("required", [])
        if not isinstance(properties, dict):
            raise place.error("'properties' must be an object of schemas.")
        if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
            raise place.error("'required' must be a list of property names.")
        if missing := [name for name in required if name not in properties]:
            raise place.error(f"{missing[0]!r} is required but not in 'properties'. Add it there.")
        if not isinstance(schema.get("additionalProperties", False), bool):
            raise place.error(
                "'additionalProperties' may only be true or false: a struct has no room for "
                "unnamed fields. List them in 'properties'."
            )
        fields, needed = [], set(required)
        for name, each in properties.items():
            self._spelling(name, place)
            shape = self.read(each, place.inside(f"properties/{name}"))
            fields.append(Field(name, shape, name in needed, shape.c_name))
        return Object(tuple(fields))


def _allow_only(schema: dict[str, Any], keywords: set[str], beside: str, place: Place) -> None:
    if others := sorted(schema.keys() - keywords - NOTES):
        raise place.error(f"the keyword {others[0]!r} is not supported beside {beside}. Remove it.")


def c_name(name: Any, place: Place) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"_*[A-Za-z0-9]\w*", name, re.ASCII):
        raise place.error(f"{name!r:.60} is no name for C. Use ASCII letters, digits and _.")
    if len(name) > MAX_NAME:
        raise place.error(f"the name {name!r:.60} has over {MAX_NAME} characters. Shorten it.")
    return name


def filled_list(schema: dict[str, Any], keyword: str, place: Place) -> list[Any]:
    if not isinstance(schema[keyword], list) or not schema[keyword]:
        raise place.error(f"{keyword!r} must be a list that is not empty.")
    return schema[keyword]


def types(schema: dict[str, Any], place: Place) -> list[str]:
    if "type" not in schema:
        return ["object"] if "properties" in schema else []
    given = schema["type"]
    names = [given] if isinstance(given, str) else filled_list(schema, "type", place)
    for name in names:
        if not isinstance(name, str) or name not in KEYWORDS:
            raise place.error(f"{name!r:.60} is not a type. Use {', '.join(KEYWORDS)}.")
    return list(dict.fromkeys(names))


def type_names(value: Any) -> set[str]:
    if type(value) in _PYTHON_TYPES:
        return {_PYTHON_TYPES[type(value)]}
    return {"number", "integer"} if value == int(value) else {"number"}


def any_of(shapes: list[Shape]) -> Shape:
    """Flattened, and with its enums merged into one. Null and booleans keep their own places."""
    flat = [
        s for each in shapes for s in (each.alternatives if isinstance(each, AnyOf) else [each])
    ]
    enums = [each for each in flat if isinstance(each, Constants) and each not in (NULL, BOOLEAN)]
    merged = Constants(
        tuple(dict.fromkeys(text for each in enums for text in each.spellings)),
        tuple(pair for each in enums for pair in each.c_names),
        c_name=enums[0].c_name if len(enums) == 1 else None,
    )
    replaced = set(enums)
    alternatives = tuple(dict.fromkeys(merged if each in replaced else each for each in flat))
    return AnyOf(alternatives) if len(alternatives) > 1 else alternatives[0]


def lengths(schema: dict[str, Any], least: str, most: str, place: Place) -> tuple[int, int]:
    if most not in schema:
        raise place.error(f"it has no {most!r}, so an answer might never end. Add one.")
    shortest, longest = schema.get(least, 0), schema[most]
    for keyword, length in (least, shortest), (most, longest):
        if type(length) not in (int, float) or not 0 <= length <= MAX_LENGTH or length % 1:
            raise place.error(f"{keyword!r} must be a whole number from 0 to {MAX_LENGTH:,}.")
    if shortest > longest:
        raise place.error(f"{least!r} is above {most!r}, so nothing is valid. Correct them.")
    return int(shortest), int(longest)


def _number(schema: dict[str, Any], whole: bool, place: Place) -> Number:
    bounds: dict[str, Fraction] = {}
    for keyword in sorted(_BOUNDS & schema.keys()):
        bound = schema[keyword]
        if type(bound) is not int and not (type(bound) is float and math.isfinite(bound)):
            raise place.error(f"{keyword!r} must be a finite number.")
        # A validator reads "0.1" as the same double as a bound of 0.1, so take it as written.
        bounds[keyword] = Fraction(bound if whole or type(bound) is int else repr(bound))
    for decimals in [0] if whole else range(3, _MAX_DECIMALS + 1):
        low, high = _scaled_range(bounds, 10**decimals, 2**63 - 1 if whole else _EXACT_IN_A_DOUBLE)
        if high - low >= _NUMBER_STEPS:
            break
    if low > high:
        raise place.error(
            "no number that a struct can hold lies between its minimum and maximum. Widen them."
        )
    return Number(low, high, decimals)


def _scaled_range(bounds: dict[str, Fraction], scale: int, limit: int) -> tuple[int, int]:
    """A missing bound is that of an int32_t, unless the other bound lies beyond it."""
    lows, highs = [], []
    for keyword, bound in bounds.items():
        below, above = math.floor(bound * scale), math.ceil(bound * scale)
        if keyword.endswith("inimum"):
            lows.append(above if keyword == "minimum" else below + 1)
        else:
            highs.append(below if keyword == "maximum" else above - 1)
    default = 2**31 - 1 if all(abs(each) < 2**31 - 1 for each in lows + highs) else limit
    return max(*lows or [-default], -limit), min(*highs or [default], limit)
