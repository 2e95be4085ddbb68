"""Schemas as pydantic and function definitions write them. The oracles are jsonschema and re."""

import datetime
import itertools
import json
import random
import re
import uuid
from typing import Annotated, Any, Literal

import jsonschema
import pydantic
import pytest

import edgellm
from edgellm.cli import run_command
from edgellm.errors import InputError
from edgellm.grammar import Style, compile_schema
from edgellm.grammar.shapes import compact
from tests.support import needs
from tests.support.exports import quick_export
from tests.support.schemas import array, integer, record, text
from tests.support.text import text_model
from tools.schema_coverage import invalid_answers, random_answer


class Light(pydantic.BaseModel):
    kind: Literal["light"]
    level: float = pydantic.Field(ge=5, le=30, multiple_of=0.5)


class Lock(pydantic.BaseModel):
    kind: Literal["lock"]
    code: str = pydantic.Field(pattern=r"^[A-Z]{2}-\d+$", max_length=6)


class Order(pydantic.BaseModel):
    what: Annotated[Light | Lock, pydantic.Field(discriminator="kind")]
    day: datetime.date
    at: datetime.datetime | None = None
    lasts: datetime.timedelta
    key: uuid.UUID
    colour: tuple[int, bool]
    names: list[str]
    more: dict[str, int]
    anything: Any = None


SIDES = {name: integer(0, 1) for name in "abc"}
SHAPE = record("abck", k={"enum": ["x", "y"]}, **SIDES)


def tagged(kind, *required):
    return {"properties": {"k": {"const": kind}}, "required": list(required)}


@pytest.mark.parametrize("spaced", [False, True])
def test_every_answer_to_a_pydantic_model_parses(tokenizer, spaced):
    grammar = compile_schema(Order.model_json_schema(), tokenizer, [1], Style(5, 2, spaced))
    rng = random.Random(0)
    texts = [random_answer(grammar, rng) for _ in range(200)]
    orders = list(map(Order.model_validate_json, texts))
    assert {order.what.kind for order in orders} == {"light", "lock"}
    assert max(len(name) for order in orders for name in order.names) == 5
    assert max(map(len, texts)) <= grammar.max_tokens
    assert {note.pointer.removeprefix("#/properties/") for note in grammar.notes} == {
        "names",
        "names/items",
        "more",
        "anything",
    }


@pytest.mark.parametrize(
    ("schema", "candidates"),
    [
        (integer(-130, 2100) | {"multipleOf": 7}, range(-200, 2200)),
        (
            {"type": "number", "minimum": -1.1, "maximum": 12, "multipleOf": 0.25},
            [n / 8 for n in range(-20, 110)],
        ),
        (
            {"type": "string", "format": "date"},
            [
                f"{y}-{m:02}-{d:02}"
                for y in (1900, 2000, 2023, 2024)
                for m in range(14)
                for d in range(33)
            ],
        ),
        (
            text(5, 3) | {"pattern": "^(ab)+$|^c{2,}$"},
            ["ab" * n for n in range(4)] + ["c" * n for n in range(7)],
        ),
        ({"allOf": [integer(0, 9), {"minimum": 4}, {"enum": [1, 5, 20, "a"]}]}, [*range(22), "a"]),
        ({"enum": ["a", "abc"], "maxLength": 2}, ["a", "abc"]),
        ({"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}, {"type": "null"}]}, [1, 2, 3, None]),
        (SHAPE | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, None),
        (SHAPE | {"required": ["k"], "oneOf": [tagged("x", "a"), tagged("y", "b", "c")]}, None),
        (SHAPE | {"dependencies": {"a": ["b"], "c": tagged("y", "k")}}, None),
        (SHAPE | {"not": {"required": ["b"]}}, None),
    ],
)
def test_it_accepts_exactly_what_jsonschema_accepts(compiled, schema, candidates):
    rows = itertools.product([None, "x", "y"], *[[None, 1]] * 3)
    objects = [{k: v for k, v in zip("kabc", row, strict=True) if v} for row in rows]
    grammar = compiled(schema)
    validator = jsonschema.Draft7Validator(schema, format_checker=jsonschema.FormatChecker())
    verdicts = [validator.is_valid(value) for value in candidates or objects]
    assert [grammar.matcher.accepts(compact(value)) for value in candidates or objects] == verdicts
    assert any(verdicts) and not all(verdicts) and not invalid_answers(grammar, 50)


def test_random_combinations_give_only_valid_answers(compiled):
    rng, n_compiled = random.Random(0), 0

    def part(depth):
        leaves = [
            tagged("x", "a"),
            tagged("y"),
            {"required": rng.sample("abck", 2)},
            {"type": "object"},
        ]
        leaves += [
            {"properties": {"a": {"minimum": 1}}},
            {"properties": {"b": {}}, "additionalProperties": False},
        ]
        if not depth or rng.random() < 0.4:
            return rng.choice(leaves)
        keyword = rng.choice(["anyOf", "oneOf", "oneOf", "allOf", "not"])
        return {
            keyword: part(depth - 1) if keyword == "not" else [part(depth - 1) for _ in range(2)]
        }

    for _ in range(150):
        try:
            grammar = compiled({"allOf": [SHAPE, part(2)]})
        except InputError:
            continue
        n_compiled += 1
        assert not invalid_answers(grammar, 10), grammar.schema
    assert n_compiled > 100


@pytest.mark.filterwarnings("ignore:Possible")
def test_a_random_pattern_is_refused_or_matches_its_answers(compiled):
    rng, n_compiled = random.Random(0), 0
    pieces = [*"ab-.()|*+?[]^$\\", r"\d", r"\W", "{2}", "{1,3}", "[^a]", "[a-c]", "(a|bb)"]
    for _ in range(400):
        pattern = "".join(rng.choices(pieces, k=rng.randint(1, 4)))
        try:
            grammar = compiled(text(4, rng.randrange(4)) | {"pattern": pattern})
        except InputError:
            continue
        n_compiled += 1
        for _ in range(5):
            found = json.loads(random_answer(grammar, rng))
            assert re.fullmatch(pattern, found), pattern
            assert grammar.schema["minLength"] <= len(found) <= 4
    assert n_compiled > 60


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (array(text(1), 2) | {"uniqueItems": True}, "'uniqueItems' is not supported"),
        (text(3) | {"pattern": "(?=a)"}, "'pattern' is not supported"),
        ({"oneOf": [text(3), text(4)]}, "exactly one branch"),
        ({"allOf": [{"$ref": "#"}, {}]}, "nested more than"),
    ],
)
def test_what_cannot_be_enforced_is_still_refused(compiled, schema, cause):
    with pytest.raises(InputError, match=cause):
        compiled(schema)


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"indent": 4}, {"separators": (",", ":")}])
def test_a_spaced_schema_takes_a_valid_answer_in_the_models_own_tokens(tokenizer, layout):
    schema = record(
        room={"enum": ["living room", "hall"]}, note=text(3), levels=array(integer(0, 99), 3, 2)
    )
    matcher = compile_schema(schema, tokenizer, [1], Style(spaced=True)).matcher
    value, place = {"room": "living room", "note": "a b", "levels": [40, 5]}, matcher.start
    for token in tokenizer.encode(json.dumps(value, **layout), start=False):
        assert token in matcher.options(place).tokens and matcher.options(place).forced is None
        place = matcher.after(place, token)
    assert matcher.options(place).tokens.size == 0


def test_a_chat_model_is_spaced_on_the_device_and_told_what_was_narrowed(tmp_path, capsys):
    needs.tool("gcc")
    pair = {"prefixItems": [integer(0, 40) | {"multipleOf": 5}, {"const": "a b"}]}
    schema = record(
        args={"type": "object"}, pair=pair, note={"type": "string"}, code={"pattern": "[A-C]{2}"}
    )
    said = []

    class Notes(edgellm.Progress):
        note = warn = staticmethod(said.append)

    settings = {
        "effort": "quick",
        "context": 200,
        "schema": schema,
        "max_string": 3,
        "portable": True,
    }
    export = edgellm.export(
        text_model("qwen"), "host", tmp_path / "a", progress=Notes(), **settings
    )
    assert "'#/properties/args' lists no properties" in said[0] and "--max-string" in said[1]
    with edgellm.start(export, toolchain="gcc") as device:
        covered = edgellm.verify(export, device, positions=2, quick=True).covered
        answer = edgellm.answer(export, "a", device=device)
    assert any("by their names in C" in item for item in covered)
    assert (
        answer.text.encode()
        == compact(answer.value)
        != export.tokenizer.decode(answer.tokens).encode()
    )

    assert quick_export(export, tmp_path / "b").model_id == export.model_id
    assert not quick_export(export, tmp_path / "c", schema_style="compact").grammar.style.spaced
    for flags in [], ["--chat"]:
        assert run_command(["run", str(export.path), "--prompt", "a", *flags]) == 0
        assert ("Add --chat" in capsys.readouterr().err) == (not flags)
