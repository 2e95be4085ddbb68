"""Reads schemas as pydantic and function definitions write them, into the same six shapes.

Every answer stays valid. Where that takes a bound or leaves values out, a note says so.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from edgellm.errors import InputError
from edgellm.grammar import patterns
from edgellm.grammar import schema as strict
from edgellm.grammar.combining import (
    SCALAR_KEYWORDS,
    Avoider,
    Contradiction,
    Schema,
    fits,
    merged,
    types_of,
)
from edgellm.grammar.schema import MAX_DEPTH, MAX_LENGTH, NOTES, Place, Reader, any_of
from edgellm.grammar.shapes import Field, Item, Number, Object, Shape, Text

MAX_STRING, MAX_ITEMS = 64, 8

# These say nothing of what is valid, or only allow more.
_IGNORED = {
    *("id", "discriminator", "nullable", "optional", "example", "strict", "$anchor"),
    *("contentMediaType", "contentSchema", "additionalItems", "unevaluatedItems"),
}
_OWN_EXTENSIONS = ("x-c-name", "x-enum-varnames")
_TYPE_NAMES = {"dict": "object", "float": "number", "int": "integer", "tuple": "array"}
_KEYWORDS = {
    name: strict.KEYWORDS[name] | more
    for name, more in {
        "object": {"propertyNames", "patternProperties"},
        "array": {"prefixItems"},
        "string": {"format", "pattern"},
        "number": {"multipleOf"},
    }.items()
}
_PLAIN = {"type", "enum", "const", *_OWN_EXTENSIONS}.union(*_KEYWORDS.values())
_CHOICES = ("anyOf", "oneOf", "not")
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_SCALARS = ["string", "number", "boolean", "null"]

Choices = list[tuple[str, Any]]


@dataclass(frozen=True)
class Note:
    kind: str  # "string" or "array" for a default bound, and otherwise what was left out
    pointer: str


class _Nothing(InputError):
    """No answer can be made for this part."""


def read_wide(document: Any, max_string: int, max_items: int) -> tuple[Shape, tuple[Note, ...]]:
    reader = _WideReader(document, max_string, max_items)
    return strict.within_limit(reader.read(document, Place())), tuple(dict.fromkeys(reader.notes))


class _WideReader(Reader):
    def __init__(self, document: Any, max_string: int, max_items: int) -> None:
        super().__init__(document, None)
        self._max_string, self._max_items = max_string, max_items
        self.notes: list[Note] = []

    def read(self, schema: Any, place: Place) -> Shape:
        if schema is False:
            raise _nothing(place)
        return super().read({} if schema is True else schema, place)

    def _shape(self, schema: Any, place: Place) -> Shape:
        if not isinstance(schema, dict) or place.depth > MAX_DEPTH:
            return super()._shape(schema, place)
        try:
            schema = _tidy(schema, place)
            said = schema.keys() - NOTES
            if said in ({"$ref"}, {"anyOf"}):
                return super()._shape(schema, place)
            if said == {"allOf"} and len(parts := strict.filled_list(schema, "allOf", place)) == 1:
                return self.read(parts[0], place.inside("allOf/0"))
            return self._expand(*self._flatten(schema, place), place)
        except Contradiction:
            raise _nothing(place) from None
        except (TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
            raise place.error("a keyword has a value of the wrong kind. Correct it.") from None

    def _flatten(self, schema: Any, place: Place) -> tuple[Schema, Choices]:
        """Joins it with its $ref and allOf. What has alternatives is kept apart."""
        self._count(1, place)
        if schema is False:
            raise Contradiction
        if place.depth > MAX_DEPTH:
            raise place.error(f"it is nested more than {MAX_DEPTH} deep. Flatten it.")
        own = _tidy({} if schema is True else schema, place)
        choices = [(key, own.pop(key)) for key in _CHOICES if key in own]
        for key in _DEPENDENCIES:
            for name, needs in own.pop(key, {}).items():
                present = (
                    {"required": [name, *needs]}
                    if isinstance(needs, list)
                    else {"required": [name], "allOf": [needs]}
                )
                choices.append(("anyOf", [{"properties": {name: False}}, present]))
        parts = list(own.pop("allOf", []))
        if "$ref" in own:
            parts.append(self._target(own.pop("$ref"), place))
        if "const" in own and own.keys() & {"enum"}:
            parts.append({"enum": own.pop("enum")})
        if "const" in own:
            own["enum"] = [own.pop("const")]
        for part in parts:
            plain, more = self._flatten(part, replace(place, depth=place.depth + 1))
            own, choices = _merged(own, plain, place), choices + more
        return own, choices

    def _expand(self, schema: Schema, choices: Choices, place: Place) -> Shape:
        if not choices:
            return self._plain(schema, place)
        (keyword, branches), *rest = choices
        avoider = Avoider(lambda given: self._flatten(given, place))
        if keyword == "not":
            if shape := avoider.without(self._expand(schema, rest, place), branches):
                return shape
            raise _nothing(place)
        shapes = []
        for index, branch in enumerate(strict.filled_list({keyword: branches}, keyword, place)):
            inside, n_notes = (
                replace(place, pointer=f"{place.pointer}/{keyword}/{index}"),
                len(self.notes),
            )
            try:
                plain, more = self._flatten(branch, inside)
                here = place if schema.keys() - NOTES else inside
                shape = self._expand(_merged(schema, plain, inside), more + rest, here)
            except (Contradiction, _Nothing):
                del self.notes[n_notes:]
                continue
            for other in branches[:index] + branches[index + 1 :] if keyword == "oneOf" else ():
                shape = shape and avoider.without(shape, other)
            if shape:
                shapes.append(
                    replace(shape, c_name=strict.c_name(plain["x-c-name"], inside))
                    if "x-c-name" in plain
                    else shape
                )
            else:
                self.notes.append(
                    Note("is left out, since its answers may fit another branch", inside.pointer)
                )
        if not shapes:
            raise _nothing(place, keyword)
        return any_of(shapes)

    def _plain(self, schema: Schema, place: Place) -> Shape:
        if "enum" in schema:
            if schema.keys() & {"format", *SCALAR_KEYWORDS}:
                listed = strict.filled_list(schema, "enum", place)
                kept = [at for at, value in enumerate(listed) if fits(value, schema)]
                if not kept:
                    raise Contradiction
                lists = {
                    key: [schema[key][at] for at in kept]
                    for key in ("enum", "x-enum-varnames")
                    if len(schema.get(key, ())) == len(listed)
                }
                schema = {
                    k: v
                    for k, v in (schema | lists).items()
                    if k not in {"format", *SCALAR_KEYWORDS}
                }
            return super()._shape(schema, place)
        if "x-enum-varnames" in schema:
            raise place.error(
                "the keyword 'x-enum-varnames' is not supported beside anything but an enum. "
                "Remove it."
            )
        hinted = [name for name, keywords in _KEYWORDS.items() if keywords & schema.keys()]
        if not (types := strict.types(schema, place) or hinted):
            self.notes.append(
                Note(
                    "allows any value, and gets only a string, a number, a boolean or null",
                    place.pointer,
                )
            )
        return any_of([self._typed(name, schema, place) for name in types or _SCALARS])

    def _typed(self, name: str, schema: Schema, place: Place) -> Shape:
        if name == "string":
            return self._string(schema, place)
        if name == "array":
            return self._array(schema, place)
        shape = super()._typed(name, schema, place)
        if isinstance(shape, Number) and "multipleOf" in schema:
            return _stepped(shape, schema, place)
        return shape

    def _string(self, schema: Schema, place: Place) -> Shape:
        form = schema.get("format")
        if (pattern := schema.get("pattern", patterns.FORMATS.get(str(form)))) is None:
            if form is not None:
                self.notes.append(
                    Note(f"has the format {form!r:.40}, which is not enforced", place.pointer)
                )
            return super()._typed("string", self._bounded(schema, "string", place), place)
        shortest, longest = strict.lengths(
            {"maxLength": MAX_LENGTH} | schema, "minLength", "maxLength", place
        )
        most = longest if "maxLength" in schema else max(self._max_string, shortest)
        try:
            tree = patterns.read_pattern(pattern, most)
        except ValueError as error:
            raise place.error(
                f"the 'pattern' is not supported: {error}. Use ASCII, classes, groups and repeats."
            ) from None
        is_open = "pattern" in schema and tree != patterns.read_pattern(pattern, most + 1)
        own = patterns.length(tree, longest=False), patterns.length(tree, longest=True)
        if is_open and "maxLength" not in schema:
            self.notes.append(Note("string", place.pointer))
        shortest, longest = max(shortest, own[0]), min(most if is_open else longest, own[1])
        if shortest > longest:
            raise _nothing(place)
        return Text(shortest, longest, pattern=tree)

    def _array(self, schema: Schema, place: Place) -> Shape:
        key = "items" if isinstance(schema.get("items"), list) else "prefixItems"
        if listed := schema.get(key) if isinstance(schema.get(key), list) else None:
            if schema.get("minItems", 0) > len(listed):
                raise place.error(f"'minItems' is more than {key!r} lists. List them all.")
            kept = enumerate(listed[: schema.get("maxItems")])
            items = (
                Item(f"item_{at}", self.read(each, place.inside(f"{key}/{at}")), True)
                for at, each in kept
            )
            return Object(tuple(items), ends=b"[]")
        schema = {"items": {}} | self._bounded(schema, "array", place)
        if schema["items"] in (False, []):
            schema = schema | {"maxItems": 0}
        return super()._typed("array", schema, place)

    def _bounded(self, schema: Schema, kind: str, place: Place) -> Schema:
        word, default = (
            ("Length", self._max_string) if kind == "string" else ("Items", self._max_items)
        )
        if f"max{word}" in schema:
            return schema
        self.notes.append(Note(kind, place.pointer))
        return schema | {f"max{word}": max(default, schema.get(f"min{word}", 0))}

    def _object(self, schema: Schema, place: Place) -> Object:
        properties, required = schema.get("properties", {}), schema.get("required", [])
        others = schema.get("additionalProperties", True)
        if not isinstance(properties, dict) or not isinstance(required, list):
            return super()._object(schema, place)  # which says what is wrong
        if (properties or required) and (
            keys := sorted(schema.keys() & {"propertyNames", "patternProperties"})
        ):
            raise place.error(
                f"the keyword {keys[0]!r} is not supported beside properties. Remove it."
            )
        unlisted = {name: others for name in required if name not in properties}
        if not (properties or unlisted) and others is not False:
            self.notes.append(Note("lists no properties, so it can only ever be {}", place.pointer))
        fields = []
        for name, each in (properties | unlisted).items():
            self._spelling(name + "", place)
            inside = place.inside(f"properties/{name}")
            try:
                shape = self.read(each, inside)
            except _Nothing:
                if name in required:
                    raise
                if not _forbids(each):
                    self.notes.append(
                        Note("is left out, since no value is sure to fit it", inside.pointer)
                    )
                continue
            fields.append(Field(name, shape, name in required, shape.c_name))
        return Object(tuple(fields))


def _tidy(schema: Schema, place: Place) -> Schema:
    """A copy in today's spelling, without what does not matter."""
    own = {
        key: value
        for key, value in schema.items()
        if key in _OWN_EXTENSIONS or not (key in _IGNORED or key.startswith("x-"))
    }
    if "type" in own and not isinstance(own["type"], str | list):
        strict.types(own, place)
    if names := types_of(own):
        own["type"] = [_TYPE_NAMES.get(name, name) for name in names]
    if own.get("type") == ["any"]:
        del own["type"]
    if isinstance(own.get("required"), bool):  # draft 3, where the parent would not list it
        del own["required"]
    for end in ("Minimum", "Maximum"):  # in draft 4 these are switches
        if (
            isinstance(own.get(f"exclusive{end}"), bool)
            and own.pop(f"exclusive{end}")
            and end.lower() in own
        ):
            own[f"exclusive{end}"] = own.pop(end.lower())
    if own.get("uniqueItems") is False or (own.get("uniqueItems") and own.get("maxItems") == 1):
        del own["uniqueItems"]
    if unknown := sorted(
        own.keys() - NOTES - _PLAIN - {"$ref", "allOf", *_CHOICES, *_DEPENDENCIES}
    ):
        raise place.error(f"the keyword {unknown[0]!r} is not supported. Remove it.")
    return own


def _merged(first: Schema, second: Schema, place: Place) -> Schema:
    try:
        return merged(first, second)
    except ValueError as error:
        raise place.error(f"two schemas that both apply give {str(error)!r}. Keep one.") from None


def _forbids(schema: Any) -> bool:
    return schema is False or (
        isinstance(schema, dict) and any(map(_forbids, schema.get("allOf", ())))
    )


def _nothing(place: Place, keyword: str = "") -> _Nothing:
    cause = (
        f"fit {'exactly one' if keyword == 'oneOf' else 'any'} branch of {keyword!r}"
        if keyword
        else "fit it"
    )
    return _Nothing(str(place.error(f"no value is sure to {cause}. Correct or simplify it.")))


def _stepped(shape: Number, schema: Schema, place: Place) -> Number:
    multiple = schema["multipleOf"]
    if type(multiple) not in (int, float) or not 0 < multiple < math.inf:
        raise place.error("'multipleOf' must be a number above 0.")
    step = (Fraction(repr(multiple)) * 10**shape.decimals).numerator
    low, high = -(-shape.low // step) * step, shape.high // step * step
    if low > high:
        raise _nothing(place)
    return replace(shape, low=low, high=high, step=step)
