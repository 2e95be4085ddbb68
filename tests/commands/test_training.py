import json

import pytest
from click.testing import CliRunner

from edgellm.grammar import Answer
from edgellm.importers import load_model
from edgellm.lower import lower
from edgellm.simulator.reference import FloatRun
from edgellm.simulator.sampling import ONE
from tests.support.schemas import integer, record
from tools.commands import generate
from tools.commands.evaluate import Scores, Trial, choose_threshold
from tools.commands.examples import Example

SCHEMA = record(["cups"], drink={"enum": ["tea", "café"]}, cups=integer(1, 4))
ROWS = [
    {"text": "two teas", "answer": {"cups": 2.0, "drink": "tea"}},
    {"text": "un café", "answer": {"drink": "café"}},
    {"text": "what time is it", "answer": None},
]


def train(folder, lines, steps=1, encoding="utf-8"):
    from tools.commands.train import main

    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    (folder / "my examples.jsonl").write_text("\n".join(lines), encoding, newline="\r\n")
    arguments = [folder / "my examples.jsonl", "--schema", folder / "schema.json"]
    arguments += ["-o", folder / "model", "--steps", steps, "--hidden", 32, "--ffn", 32]
    return CliRunner().invoke(main, [*map(str, arguments), "--layers", "1", "--no-vary"])


def test_a_trained_folder_imports_and_gives_its_answers_in_the_schemas_order(tmp_path):
    lines = [json.dumps(row, ensure_ascii=False) for row in ROWS]
    assert train(tmp_path, lines, steps=80, encoding="utf-16").exit_code == 0
    model = load_model(tmp_path / "model")
    replies = ['{"drink":"tea","cups":2}', '{"drink":"café"}', ""]
    for row, reply in zip(ROWS, replies, strict=True):
        prompt, rest = model.tokenizer.encode(row["text"]), model.tokenizer.encode(reply, False)
        logits = FloatRun(lower(model)).feed(prompt + rest)[len(prompt) - 1 :]
        assert logits.argmax(axis=1).tolist() == [*rest, *model.stop_tokens]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"text": "a", "answer": {"drink": "beer"}}', "line 2: the schema does not allow"),
        ('{"text": "a", "answer": {"drink": "tea", "ice": 1}}', "line 2: the schema does not"),
        ('{"text": "a"}', 'line 2 needs both "text" and "answer"'),
        ("{'text': 'a'}", "line 2, column 2"),
        (json.dumps({"text": "7" * 200, "answer": None}), "pass --context"),
    ],
)
def test_a_bad_example_is_refused_by_its_line_before_anything_is_written(tmp_path, line, cause):
    result = train(tmp_path, [json.dumps(ROWS[0]), line])
    assert result.exit_code == 2 and cause in result.output
    assert not (tmp_path / "model").exists()


def test_no_template_is_in_two_splits():
    for section in [*generate.PHRASES["kinds"], generate.PHRASES["unrelated"]]:
        train, dev, test = (set(generate.templates_of(section, split)) for split in generate.SPLITS)
        assert dev and test and train > set(section["train_only"])
        assert len(train | dev | test) == len(train) + len(dev) + len(test)


def test_scores_count_only_confident_answers_that_are_right():
    def trial(wanted, given, confidence):
        return Trial(Example("", wanted), Answer((), "", given, 0, round(confidence * ONE)))

    on, off = {"on": True}, {"on": False}
    commands = [trial(on, on, 0.99), trial(on, on, 0.62), trial(on, on, 0.1), trial(on, off, 0.9)]
    trials = [*commands, trial(None, on, 0.48), trial(None, on, 0.0)]
    assert Scores.of(trials, 0.4) == Scores(exact=0.5, wrong=0.25, rejected=0.5)
    assert choose_threshold(trials) == 0.55
