"""The logic of schemas: what fits two of them, and what surely does not fit one."""

import json
import operator
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any

from edgellm.grammar.schema import NOTES, type_names
from edgellm.grammar.shapes import AnyOf, Array, Constants, Number, Object, Shape, Text

Schema = dict[str, Any]
# Gives a schema's plain keywords, and apart from them its anyOf, oneOf and not.
Flatten = Callable[[Any], tuple[Schema, list[tuple[str, Any]]]]

_COMPARISONS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
SCALAR_KEYWORDS = {*_COMPARISONS, "minLength", "maxLength", "multipleOf"}


class Contradiction(Exception):
    """No value fits both."""


def types_of(schema: Schema) -> list[str]:
    given = schema.get("type", [])
    return [given] if isinstance(given, str) else list(given)


def merged(first: Schema, second: Schema) -> Schema:
    """Raises ValueError with the keyword that the two give in ways that cannot be joined."""
    both = second | first
    for key in first.keys() & second.keys() - NOTES:
        a, b = first[key], second[key]
        if key == "type":
            own, other = (
                {*t, *["integer"] * ("number" in t)} for t in map(types_of, (first, second))
            )
            both[key] = [
                t for t in dict.fromkeys(types_of(first) + types_of(second)) if t in own & other
            ]
        elif key == "enum":
            both[key] = [value for value in a if fits(value, {"enum": b})]
        elif key == "required":
            both[key] = [*dict.fromkeys(a + b)]
        elif key in ("items", "additionalProperties"):
            both[key] = a is not False and b is not False and (a == b is True or {"allOf": [a, b]})
        elif key.lower().removeprefix("exclusive")[:3] in ("min", "max"):
            both[key] = (max if "min" in key.lower() else min)(a, b)
        elif key != "properties" and a != b:
            raise ValueError(key)
        if key in ("type", "enum") and not both[key]:
            raise Contradiction
    if "properties" in both:
        both["properties"] = {}
        for name in first.get("properties", {}) | second.get("properties", {}):
            parts = [
                part for each in (first, second) if (part := _property(each, name)) is not True
            ]
            both["properties"][name] = parts[0] if len(parts) == 1 else {"allOf": parts or [{}]}
    return both


def _property(schema: Schema, name: str) -> Any:
    return schema.get("properties", {}).get(name, schema.get("additionalProperties", True))


def fits(value: Any, schema: Schema) -> bool:
    """By its type, its enum and the keywords of numbers and strings. Others are taken to fit."""
    if (types := types_of(schema)) and not type_names(value) & set(types):
        return False
    if "enum" in schema and not any(
        value == each and isinstance(value, bool) == isinstance(each, bool)
        for each in schema["enum"]
    ):
        return False
    if isinstance(value, str):
        return schema.get("minLength", 0) <= len(value) <= schema.get("maxLength", len(value))
    if type(value) not in (int, float):
        return True
    if "multipleOf" in schema and Fraction(repr(value)) % Fraction(repr(schema["multipleOf"])):
        return False
    return all(holds(value, schema[key]) for key, holds in _COMPARISONS.items() if key in schema)


class Avoider:
    def __init__(self, flatten: Flatten) -> None:
        self._flatten = flatten

    def without(self, shape: Shape, given: Any) -> Shape | None:
        """As much of the shape as can be shown not to fit the schema."""
        try:
            schema, choices = self._flatten(given)
        except Contradiction:
            return shape
        if isinstance(shape, AnyOf):
            kept = [each for each in (self.without(s, given) for s in shape.alternatives) if each]
            return replace(shape, alternatives=tuple(kept)) if kept[1:] else next(iter(kept), None)
        ways = self._ways(shape, schema)
        for keyword, branches in choices:
            rest: Shape | None = None if keyword == "not" else shape
            for branch in branches if rest else ():
                rest = rest and self.without(rest, branch)
            ways += [rest] if rest else []
        return shape if shape in ways else next(iter(ways), None)

    def _ways(self, shape: Shape, schema: Schema) -> list[Shape]:
        if isinstance(shape, Constants):
            kept = tuple(text for text in shape.spellings if not fits(json.loads(text), schema))
            return [replace(shape, spellings=kept)] if kept else []
        own = {"string"} if isinstance(shape, Text) else {"number", "integer"}
        own = {"object"} if isinstance(shape, Object) and shape.ends == b"{}" else own
        own = {"array"} if isinstance(shape, Array | Object) and own != {"object"} else own
        listed = {name for value in schema.get("enum", ()) for name in type_names(value)}
        if any(names and not own & names for names in (set(types_of(schema)), listed)):
            return [shape]
        if isinstance(shape, Number):
            low, high = (bound / 10**shape.decimals for bound in (shape.low, shape.high))
            ends = {key: high if "inimum" in key else low for key in _COMPARISONS.keys() & schema}
            return [shape] * any(
                not _COMPARISONS[key](end, schema[key]) for key, end in ends.items()
            )
        return (
            self._object_ways(shape, schema)
            if isinstance(shape, Object) and "object" in own
            else []
        )

    def _object_ways(self, shape: Object, schema: Schema) -> list[Shape]:
        """By lacking a field that the schema requires, or by having one that it does not allow."""
        required, fields = schema.get("required", []), {each.name: each for each in shape.fields}
        ways: list[Shape] = []
        for name in required:
            if name not in fields or not fields[name].required:
                ways.append(replace(shape, fields=tuple(f for f in shape.fields if f.name != name)))
        for name, field in fields.items():
            if rest := self.without(field.shape, _property(schema, name)):
                changed = replace(
                    field, shape=rest, required=field.required or name not in required
                )
                ways.insert(0, replace(shape, fields=tuple((fields | {name: changed}).values())))
        return ways
