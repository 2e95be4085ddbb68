import json
import math
import signal
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import edgellm
from edgellm.cli import run_command
from edgellm.grammar.heads import heads_of
from edgellm.lower import lower
from edgellm.simulator.encoder import FloatEncoder
from edgellm.tokenizer.words import split_words
from edgellm.training import recipe
from edgellm.training.fitting import _tag_loss
from edgellm.training.network import Network
from edgellm.training.sizing import choose_shapes, size_of
from tests.grammar.test_tagging import every_tagging
from tests.support import cafe
from tests.support.exports import quick_export

SMALL = ["--teacher", "none", "--max-weight-bytes", "60000"]


def train(capsys, examples, *more, out="model", steps=8):
    folder = examples.parent
    words = ["train", examples, "--schema", folder / "schema.json", "-o", folder / out, *SMALL]
    code = run_command([*map(str, [*words, "--steps", steps, *more]), "--json"])
    said = capsys.readouterr()
    return code, json.loads(said.out), said.err


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cafe")
    settings = {"teacher": None, "max_weight_bytes": 60_000, "steps": 400}
    result = edgellm.train(
        cafe.write(folder, cafe.rows(600)), cafe.SCHEMA, folder / "model", **settings
    )
    return result, quick_export(result.path, folder / "out", "sim-m4")


def test_the_export_answers_sentences_that_it_has_not_seen(trained):
    result, export = trained
    assert result.weight_bytes == export.plan.weight_bytes <= 60_000
    rows = cafe.rows(100, seed=1)
    answers = [edgellm.answer(export, row["text"]) for row in rows]
    acted = [each.value if each.accepted else None for each in answers]
    assert sum(value == row["answer"] for value, row in zip(acted, rows, strict=True)) >= 95
    new = edgellm.answer(export, "A CAFÉ with nine sugars, for Ngozi!")
    assert (new.value, new.spans) == ({"drink": "café", "sugars": 9, "name": "Ngozi"}, ((30, 5),))
    assert edgellm.answer(export, "a tea with no sugars").value == {"drink": "tea", "sugars": 0}
    assert not edgellm.answer(export, "a tea with 90 sugars").accepted


def test_prompts_get_the_same_answers_in_the_simulator_and_on_a_core(trained, tmp_path, capsys):
    lines = ["a tea for Bo", "", "tea " * 41, "what time is it"]
    (path := tmp_path / "p.txt").write_text("\n".join(lines) + "\n", "utf-8-sig", newline="\r\n")

    def answers(model, *more):
        assert run_command(["run", str(model), "--prompts", str(path), "--json", *more]) == 0
        return json.loads(capsys.readouterr().out)["answers"]

    exact = answers(trained[1].path)
    assert [each["accepted"] for each in exact] == [True, False, False, False]
    assert exact[2]["value"] is None and "41 words" in exact[2]["error"]
    assert exact == answers(trained[1].path, "--board", "sim-m4")
    assert (
        answers(trained[0].path)[0]["value"] == exact[0]["value"] == {"drink": "tea", "name": "Bo"}
    )


def test_bench_counts_a_sentence(trained, capsys):
    assert run_command(["bench", str(trained[1].path), "--profile", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    whole, ops = result["instructions_per_sentence"], result["profile"]["ops"]
    assert 0.9 * whole < sum(ops.values()) < 1.1 * whole < 1_000_000
    assert max(ops, key=ops.get) == "Linear"


def test_the_network_is_the_graphs_float_run(trained):
    model = edgellm.load_model(trained[0].path)
    network = Network.of(model.spec, {name: model.tensor(name) for name in model.tensors})
    features = model.commands.vocabulary.encode(split_words("get Zoë 21 cups of tae, please"))
    choices, tags, _ = network(torch.from_numpy(features[None]))
    for own, graphs in zip(
        (choices, tags), FloatEncoder(lower(model)).encode(features), strict=True
    ):
        np.testing.assert_allclose(own[0], graphs, atol=1e-4)


def test_the_tags_loss_is_their_probability_among_all_that_are_allowed():
    scores, wanted = torch.randn(1, 4, 5, generator=torch.Generator().manual_seed(1)), (0, 3, 4, 1)
    weights = {
        tags: math.exp(sum(scores[0, word, tag] for word, tag in enumerate(tags)))
        for tags in every_tagging(4, 2)
    }
    expected = -math.log(weights[wanted] / sum(weights.values()))
    assert float(_tag_loss(scores, torch.tensor([wanted]))) == pytest.approx(expected, abs=1e-4)


def test_a_file_as_people_save_it_gives_the_same_model_and_another_seed_does_not(tmp_path, capsys):
    rows = cafe.rows(60)
    clean = cafe.write(tmp_path, rows)
    turned = [
        json.dumps(
            {"answer": row["answer"] and dict(reversed(row["answer"].items())), "text": row["text"]}
        )
        for row in rows
    ]
    (saved := tmp_path / "my file.jsonl").write_text(
        "\n\n".join(turned), "utf-8-sig", newline="\r\n"
    )
    assert train(capsys, clean, out="a")[0] == train(capsys, saved, out="b")[0] == 0
    assert files(tmp_path / "a") == files(tmp_path / "b")
    assert train(capsys, clean, "--seed", 1, "--dev", clean, out="b")[1]["held_out"] == 60
    assert files(tmp_path / "a") != files(tmp_path / "b")


def test_an_interruption_keeps_the_best_checkpoint_and_any_earlier_model(
    tmp_path, capsys, monkeypatch
):
    examples, honest, calls = cafe.write(tmp_path, cafe.rows(60)), recipe.try_out, []

    def worse_and_then_interrupted(*arguments):
        calls.append(1)
        if len(calls) % 4 == 3:
            raise KeyboardInterrupt
        return [each._replace(is_right=len(calls) % 4 == 1) for each in honest(*arguments)]

    monkeypatch.setattr(recipe, "try_out", worse_and_then_interrupted)
    code, result, _ = train(capsys, examples)
    assert code == 130 and "from step 2 of 8" in result["error"]
    quick_export(result["path"], tmp_path / "out")
    before = files(tmp_path / "model")
    assert train(capsys, examples, "--seed", 1)[1]["path"].endswith("unfinished")
    assert files(tmp_path / "model") == before != files(tmp_path / "model/unfinished")
    monkeypatch.undo()
    assert train(capsys, examples)[0] == 0 and not (tmp_path / "model/unfinished").exists()


def test_an_interruption_before_any_checkpoint_keeps_the_steps_so_far(tmp_path):
    class Impatient(edgellm.Progress):
        def task(self, label, total=None):
            return nullcontext(lambda amount=1: signal.raise_signal(signal.SIGINT))

    examples, settings = cafe.write(tmp_path, cafe.rows(60)), {"max_weight_bytes": 60_000}
    with pytest.raises(edgellm.EdgellmError, match="from step 1 of"):
        edgellm.train(
            examples, cafe.SCHEMA, tmp_path / "m", teacher=None, progress=Impatient(), **settings
        )
    assert edgellm.load_model(tmp_path / "m").commands


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": "a", "answer": {"drink": "beer"}}, "'drink' must be one of"),
        ({"text": "a", "answer": {"drink": "tea", "sugars": 10}}, "from 0 to 9"),
        ({"text": "a", "answer": {"drink": "tea", "ice": 1}}, "no field 'ice'"),
        ({"text": "a", "answer": {"sugars": 1}}, "needs 'drink'"),
        ({"text": "tea for Bo", "answer": {"drink": "tea", "name": "Bob"}}, "only quotes it"),
        ({"text": "a " * 300, "answer": None}, "300 words"),
        ({"text": "a"}, 'needs both "text" and "answer"'),
    ],
)
def test_a_bad_row_is_named_by_its_line_before_anything_is_written(tmp_path, capsys, row, cause):
    code, result, _ = train(capsys, cafe.write(tmp_path, [*cafe.rows(2), row]))
    assert code == 2 and "line 3" in result["error"] and cause in result["error"]
    assert not (tmp_path / "model").exists()


def test_a_scarce_value_is_named_and_one_example_is_enough_to_finish(tmp_path, capsys):
    code, _, said = train(
        capsys, cafe.write(tmp_path, [{"text": "tea", "answer": {"drink": "tea"}}])
    )
    assert code == 0 and "'tea' (1), 'café' (0), 'cocoa' (0)" in said and "null answer" in said
    quick_export(tmp_path / "model", tmp_path / "out")


def test_a_folder_of_other_things_is_left_alone(tmp_path, capsys):
    code, result, _ = train(capsys, cafe.write(tmp_path, cafe.rows(9)), out=".")
    assert code == 2 and "Choose another -o" in result["error"]


def test_the_size_limit_is_kept_and_one_that_cannot_be_is_refused():
    heads = heads_of(cafe.SCHEMA)
    for limit in 50_000, 150_000, 380_000, 1_000_000:
        assert limit - 2000 < size_of(choose_shapes(heads, limit)[0]) <= limit
    with pytest.raises(edgellm.DoesNotFitError, match="at least"):
        choose_shapes(heads, 1000)


def test_a_teacher_loads_from_a_folder_and_a_missing_one_is_named(tmp_path, capsys):
    transformers = pytest.importorskip("transformers")
    rows = cafe.rows(60)
    words = sorted({word.text for row in rows for word in split_words(row["text"])})
    known = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##s", "espresso", *words]
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=len(known), hidden_size=8, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path / "teacher")
    tokenizer = transformers.BertTokenizer({word: index for index, word in enumerate(known)})
    tokenizer.save_pretrained(tmp_path / "teacher")
    examples = cafe.write(tmp_path, rows)
    for out in "ab":
        assert train(capsys, examples, "--teacher", tmp_path / "teacher", out=out)[0] == 0
    assert files(tmp_path / "a") == files(tmp_path / "b")
    assert "espresso" in edgellm.load_model(tmp_path / "a").commands.vocabulary.pieces
    code, result, _ = train(capsys, examples, "--teacher", tmp_path / "a")
    assert code == 2 and "--teacher none" in result["error"]
