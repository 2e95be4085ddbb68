import functools

import pytest

from edgellm.errors import InputError
from edgellm.grammar import compile_schema
from edgellm.grammar.schema import MAX_DEPTH, read_schema
from edgellm.grammar.shapes import Number
from tests.support.schemas import array, integer, record, text
from tools.fuzz.schemas import check_damaged

MANY = [str(n) for n in range(9000)]


def nested(depth):
    return functools.reduce(lambda inner, _: array(inner, 1), range(depth), text(1))


def doubling(levels):
    """Small as a file, and 2^levels parts once its references are expanded."""
    defs = {
        str(level): record(a={"$ref": f"#/$defs/{level + 1}"}, b={"$ref": f"#/$defs/{level + 1}"})
        for level in range(levels)
    }
    return {"$defs": defs | {str(levels): {"type": "null"}}, "$ref": "#/$defs/0"}


@pytest.mark.parametrize(
    "keyword",
    ["pattern", "format", "oneOf", "allOf", "not", "if", "multipleOf", "uniqueItems", "maxlength"],
)
def test_an_encoders_schema_takes_no_other_keywords(keyword):
    with pytest.raises(InputError, match=f"'#/properties/a/items'.*'{keyword}' is not supported"):
        read_schema(record(a=array(text(3) | {keyword: 1}, 2)))


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (record(a=3), "must be an object"),
        ({"type": "real"}, "'real' is not a type"),
        ({"enum": []}, "not empty"),
        ({"enum": [1], "type": "string"}, "no listed value"),
        ({"enum": ["abc"], "maxLength": 2}, "no value is sure to fit"),
        ({"const": float("nan")}, "cannot be written as JSON"),
        (record(**{"\ud800": text(1)}), "cannot be written as JSON"),
        (integer(5, 4), "no number"),
        (integer(2**70, 2**71), "no number"),
        (integer(True, 4), "'minimum' must be a finite number"),
        (text(1, 2), "'minLength' is above 'maxLength'"),
        (text(10**9), "from 0 to 65,535"),
        (record() | {"required": ["a"]}, "properties/a.*no value is sure"),
        (record(a={"$ref": "#"}), "is recursive"),
        ({"$ref": "other.json"}, "must point into this file"),
        ({"$ref": "#/$defs/gone"}, "points to nothing"),
        (nested(MAX_DEPTH + 1), "nested more than 32 deep"),
        (doubling(15), "more than 10,000 parts"),
        (array(array(text(999), 999), 999), "Lower maxLength or maxItems"),
        (record(MANY, **dict.fromkeys(MANY, integer(0, 1))), "too large for a table"),
        ({"anyOf": [text(n) for n in range(1, 1500)]}, "too large for a table"),
        ({"enum": [f"{n} {'x' * 200}" for n in range(400)]}, "too large for a table"),
        (
            {"$defs": {"a": {"const": "x" * 9000}}, "anyOf": [{"$ref": "#/$defs/a"}] * 3000},
            "bytes in all",
        ),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused_with_its_cause(compiled, schema, cause):
    with pytest.raises(InputError, match=cause):
        compiled(schema)


def test_large_real_schemas_are_within_the_limits(compiled):
    assert compiled(nested(MAX_DEPTH)).automaton.n_counters == MAX_DEPTH + 1
    assert compiled({"enum": [f"city {n}" for n in range(3000)]}).struct.size == 2
    names = [f"setting_{n}" for n in range(60)]
    settings = record(names, **dict.fromkeys(names, integer(0, 255)))
    assert compiled(settings).struct.size == 60 * 8
    assert compiled(record(**{str(n): {"type": "integer"} for n in range(200)})).struct.size == 800


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": "integer"}, Number(1 - 2**31, 2**31 - 1, 0)),
        ({"type": "integer", "minimum": 2**40}, Number(2**40, 2**63 - 1, 0)),
        ({"type": "integer", "exclusiveMinimum": 0.5, "exclusiveMaximum": 3}, Number(1, 2, 0)),
        ({"type": "number", "minimum": 0.1, "exclusiveMaximum": 30}, Number(100, 29_999, 3)),
        ({"type": "number", "minimum": 0, "maximum": 0.01}, Number(0, 1000, 5)),
    ],
)
def test_bounds_become_scaled_integers(schema, expected):
    assert read_schema(schema) == expected


def test_a_schema_needs_a_tokenizer():
    with pytest.raises(InputError, match="--tokenizer"):
        compile_schema(text(1), None, [])


def test_damaged_schemas_compile_or_are_refused(tokenizer):
    assert {check_damaged(seed, tokenizer) for seed in range(150)} == {True, False}
