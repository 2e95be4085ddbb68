"""A sentence's words and numbers, what the heads can express, and the files that feed them."""

import json
import random
from fractions import Fraction

import pytest

import edgellm
from edgellm.device import sentences
from edgellm.grammar.examples import read_examples
from edgellm.grammar.heads import heads_of
from edgellm.grammar.numbers import NUMBER_WORDS, find_numbers, spell
from edgellm.grammar.sentence_struct import SentenceStruct
from edgellm.tokenizer.words import split_words
from edgellm.verifier.run import Run
from edgellm.verifier.sentences import _compare
from tests.support import cafe, encoders, needs
from tests.support.exports import quick_export
from tests.support.schemas import array, integer, record, text


def numbers_in(sentence):
    found = find_numbers([word.text for word in split_words(sentence)])
    return [None if n.digits is None else Fraction(n.digits, 10**n.places) for n in found]


def test_words_keep_their_places_and_lose_their_capitals():
    sentence = "Don’t set ZOË's r&b to -3.5, at 9:30pm… 日本"
    words = split_words(sentence)
    assert (
        " ".join(word.text for word in words) == "don 't set zoë 's r & b to -3.5 at 9:30 pm 日 本"
    )
    assert sentence[words[3].start : words[7].end] == "ZOË's r&b"


@pytest.mark.parametrize(
    ("sentence", "numbers"),
    [
        ("at nine thirty pm", [9, 30]),
        ("twenty-one and a half degrees", [21.5]),
        ("a hundred and five, or 1,250.75", [105, 1250.75]),
        ("minus two point two five and 3 thousand", [-2.25, 3000]),
        ("the twenty third for a thirty second timer", [23, 30]),
        ("10-20 at 9:30 or 1,23", [10, 20, None, None]),
        ("two point twenty", [None]),
        ("1" * 13, [None]),
    ],
)
def test_numbers_are_read_as_people_say_them_or_not_at_all(sentence, numbers):
    assert numbers_in(sentence) == numbers


def test_every_spelled_number_reads_back():
    rng = random.Random(0)
    for value in *range(-20, 1200), *(rng.randrange(10**9) for _ in range(300)):
        assert numbers_in(" ".join(spell(value))) == [value]


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        (array({"enum": ["a", "b"]}, 2), "an array of something other"),
        ({"anyOf": [text(3), integer(0, 3)]}, "more than one kind"),
        ({"anyOf": [record(a=text(3)), {"type": "null"}]}, "holds an object"),
    ],
)
def test_what_the_heads_cannot_express_is_refused_by_name(field, cause):
    with pytest.raises(edgellm.InputError, match=f"'outer.odd'.*{cause}.*tools.commands.train"):
        heads_of(record(outer=record(odd=field)))


def test_a_string_takes_a_few_bytes_of_the_struct():
    names = [f"slot_{n}" for n in range(39)]
    schema = record(names, intent={"enum": list("abcdefg")}, **dict.fromkeys(names, text(60)))
    assert SentenceStruct(heads_of(schema)).size_bytes == 244


def test_c_and_python_agree_on_random_sentences_and_invent_nothing(tmp_path):
    needs.tool("gcc")
    export = quick_export(encoders.random_encoder(n_layers=1, threshold=0), tmp_path / "out")
    rng = random.Random(0)
    parts = [*NUMBER_WORDS, *"0123456789.,:-'’ \"\\\n\0éÉΣЖ×日🙂" * 3, "set", ",000", "x" * 25]
    with edgellm.start(export, toolchain="gcc") as device:
        run = Run(export, device, export.context, False, edgellm.Progress())
        for seed in range(150):
            sentence = "".join(each + " " * rng.randrange(2) for each in rng.choices(parts, k=12))
            request = sentences.Request(sentences.Mode.STEERED, seed=rng.getrandbits(32))
            reply = _compare(run, sentence, request if seed % 3 else sentences.Request(1))
            given = export.answerer.layout.unpack(reply.struct, sentence)
            assert all(each in sentence for each in given.value["guests"])


def test_c_and_python_read_the_same_numbers(tmp_path):
    needs.tool("gcc")
    schema = record(n={"type": "number", "minimum": -1e10, "maximum": 1e10})
    export = quick_export(encoders.random_encoder(schema, n_layers=1), tmp_path / "out")
    rng, values = random.Random(0), set()
    rare = ["hundred", "thousand", "million", "and", "point", "and a half", "7", "1,200.5", "-3"]
    with edgellm.start(export, toolchain="gcc") as device:
        run = Run(export, device, export.context, False, edgellm.Progress())
        for _ in range(250):
            sentence = " ".join(rng.choices([*NUMBER_WORDS, *rare * 7], k=rng.randint(1, 6)))
            raised = [(0, 1), (0, 2), (rng.randint(1, len(sentence.split())), 1)]
            reply = _compare(
                run, sentence, sentences.Request(sentences.Mode.STEERED, raised=raised)
            )
            given = export.answerer.layout.unpack(reply.struct, sentence)
            if given.accepted:
                assert Fraction(repr(given.value["n"])) in numbers_in(sentence)
                values.add(given.value["n"])
    assert len(values) > 60


def test_damaged_files_are_read_or_refused_with_a_message(tmp_path):
    rng, shape = random.Random(0), heads_of(cafe.SCHEMA).shape
    edgellm.save_model(encoders.random_encoder(encoders.LEVELS, n_layers=1), tmp_path / "model")
    described, examples = tmp_path / "model/commands.json", cafe.write(tmp_path, cafe.rows(5))
    stored, intact, n_refused = json.loads(described.read_text()), examples.read_bytes(), 0
    oddities = [None, True, -1, 2**70, 0.5, "", "a b", [], [[]], [[2**70]], [1] * 31, {}]
    for key in stored:
        for oddity in oddities:
            described.write_text(json.dumps(stored | {key: oddity}))
            try:
                edgellm.plan(tmp_path / "model", "host", context=1)
            except edgellm.InputError:
                n_refused += 1
    for _ in range(500):
        at = rng.randrange(len(intact))
        noise = rng.choice([b"", b"null", b"[", b'"', b"1e999", b"\\ud800", rng.randbytes(1)])
        examples.write_bytes(intact[:at] + noise + intact[at + rng.randrange(9) :])
        try:
            read_examples(examples, shape)
        except edgellm.InputError:
            n_refused += 1
    assert n_refused > 300
