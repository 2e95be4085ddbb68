import itertools
import json
import random
import shutil

import jsonschema
import pytest

from edgellm.files import resources
from edgellm.files.textfiles import read_json
from edgellm.grammar import compile_schema
from edgellm.grammar.shapes import compact
from edgellm.tokenizer import load_tokenizer
from tests.support import needs
from tests.support.schemas import EVERYTHING, HOSTILE, OVERLAPPING, array, integer, record, text
from tools.fuzz.schemas import check_answers, random_schema, walk_in_c

PLAIN_C = ("cc", "-std=c99", "-O1")


@pytest.fixture(autouse=True)
def compiler():
    needs.tool("cc")


def test_ten_thousand_answers_are_valid_bounded_and_read_into_the_struct(compiled, tmp_path):
    grammar = compiled(EVERYTHING)
    values = check_answers(grammar, walk_in_c(grammar, tmp_path, 10_000, cc=PLAIN_C))
    assert len(values) == 10_000
    assert len({json.dumps(value) for value in values}) >= 9_990  # two random walks may coincide
    assert {frozenset(value) & {"urgent", "note", "tags"} for value in values} == {
        frozenset(some)
        for n in range(4)
        for some in itertools.combinations(["urgent", "note", "tags"], n)
    }
    assert {-17, 203} <= {value["offset"] for value in values}


@pytest.mark.parametrize(
    "schema",
    [EVERYTHING, OVERLAPPING, HOSTILE, *(random_schema(random.Random(seed)) for seed in [14])],
    ids=["everything", "overlapping", "hostile", "random"],
)
def test_c_matcher_agrees_with_python_under_sanitizers(compiled, schema, tmp_path):
    grammar = compiled(schema)
    assert len(check_answers(grammar, walk_in_c(grammar, tmp_path, 100))) == 100


def test_a_sentencepiece_vocabulary_works_and_the_c_builds_as_cpp(tmp_path):
    tokenizer = load_tokenizer(needs.shared_file("tok512.bin"))
    grammar = compile_schema(EVERYTHING, tokenizer, [1, 2])
    cpp = (needs.tool("c++"), "-x", "c++", "-O0")
    assert len(check_answers(grammar, walk_in_c(grammar, tmp_path, 100, cc=cpp))) == 100


@pytest.mark.parametrize(
    ("header", "right", "wrong"),
    [
        ("el_matcher.h", "size <= options->room", "size < options->room"),
        ("el_json.h", "negative ? -value : value", "negative ? value : value + 0"),
    ],
)
def test_the_check_catches_a_fault_planted_in_the_c(compiled, tmp_path, header, right, wrong):
    shutil.copytree(resources.TEMPLATES / "runtime" / "grammar", tmp_path, dirs_exist_ok=True)
    source = (tmp_path / header).read_text()
    assert right in source
    (tmp_path / header).write_text(source.replace(right, wrong))
    grammar = compiled(record(a=text(3), b=integer(-5, 5)))
    lines = walk_in_c(grammar, tmp_path, 50, cc=("cc",))
    with pytest.raises(AssertionError):
        check_answers(grammar, lines)


def test_the_check_catches_an_automaton_that_allows_too_much(compiled, tmp_path):
    grammar = compiled(record(a=integer(0, 6)))
    grammar.schema["properties"]["a"]["maximum"] = 5
    with pytest.raises(jsonschema.ValidationError):
        check_answers(grammar, walk_in_c(grammar, tmp_path, 50, cc=("cc",)))


@pytest.mark.parametrize(
    ("schema", "candidates"),
    [
        (integer(-105, 1203), range(-1500, 1500)),
        (integer(37, 37), range(-50, 400)),
        (
            {"type": "number", "minimum": -1.05, "exclusiveMaximum": 10.2},
            [n / 1000 for n in range(-2003, 12_000, 7)] + [-1.05, 10.2, 0, 10, 11],
        ),
        (
            text(2, 1),
            ["".join(c) for n in range(4) for c in itertools.product('a"\\\né温🙂', repeat=n)],
        ),
        (array(integer(0, 1), 3, 2), [[0] * n for n in range(6)]),
        (
            OVERLAPPING,
            [{"a": "x" * n, "b": b} for n in range(7) for b in (0, 3, 3.5, 6, 21, None)]
            + [[item] * n for n in range(6) for item in (1, 9, 50)]
            + [[1, 2, 3], {"a": "ab", "b": None}, 12, 13],
        ),
    ],
    ids=["integer", "one integer", "number", "string", "array", "overlapping"],
)
def test_accepts_exactly_what_jsonschema_accepts(compiled, schema, candidates):
    matcher, validator = compiled(schema).matcher, jsonschema.Draft202012Validator(schema)
    verdicts = [validator.is_valid(value) for value in candidates]
    assert [matcher.accepts(compact(value)) for value in candidates] == verdicts
    assert any(verdicts) and not all(verdicts)


@pytest.mark.parametrize(
    "bad",
    [b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe0\x9f\xbf", b"\x80", b"\xc3", b"\\x"],
)
def test_a_string_takes_no_malformed_utf8_or_escape(compiled, bad):
    assert not compiled(text(4)).matcher.accepts(b'"' + bad + b'"')


def test_forced_text_is_spelt_as_the_tokenizer_spells_it(compiled, tokenizer):
    matcher = compiled(read_json(resources.DEMO_MODEL / "schema.json")).matcher
    place, chosen = matcher.start, []
    for token in tokenizer.encode('{"device":"fan","room":"hall","action":"up"}', start=False):
        options = matcher.options(place)
        assert token in options.tokens and options.forced in (None, token)
        chosen += [] if options.forced else [matcher.texts[token]]
        place = matcher.after(place, token)
    assert chosen == [b"fan", b"hall", b"up", b'"}']
    assert matcher.options(place).tokens.size == 0
