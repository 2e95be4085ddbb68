"""`edgellm train` on sentences that people wrote, beside scikit-learn's SVM in the same run.

It needs `pip install "edgellm[train]" scikit-learn`. DATA has the folders clinc and snips, each
with schema.json, train.jsonl, dev.jsonl and test.jsonl; clinc also has train-10.jsonl.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import edgellm
from edgellm.grammar.examples import Example, read_examples
from edgellm.grammar.heads import heads_of
from edgellm.progress import SILENT
from edgellm.session.grading import Grades, Trial
from edgellm.tokenizer.words import split_words
from edgellm.training.labels import label

WORKS = {"clinc": "clinc/train", "clinc-10": "clinc/train-10", "snips": "snips/train"}
BOARD, CORE = "nucleo-f446re", "sim-m4"

Guess = tuple[Any, float, bool]  # a value, its confidence, and whether it is accepted


def command_line(*words: str | Path) -> tuple[dict[str, Any], str]:
    """Its JSON, and what it cost."""
    started = time.monotonic()
    command = [sys.executable, "-m", "edgellm", *map(str, words), "--json"]
    child = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert child.stdout
    result, usage = json.load(child.stdout), os.wait4(child.pid, 0)[2]
    if "error" in result:
        raise click.ClickException(result["error"])
    times = f"{time.monotonic() - started:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU"
    return result, f"{times}, {usage.ru_maxrss / 1e6:.1f} GB"


def _surroundings(words: Sequence[str], intent: str) -> Iterator[dict[str, Any]]:
    padded = ["<", "<", *words, ">", ">"]
    for at, word in enumerate(words):
        near = {str(place): padded[at + place] for place in range(5)}
        pairs = {f"pair {place}": " ".join(padded[at + place :][:2]) for place in range(4)}
        yield near | pairs | {"intent": intent, "start": word[:3], "end": word[-3:]}


def svm_guesses(path: Path, schema: Any, texts: list[str]) -> list[Guess]:
    """TF-IDF of words and letters for the intent, and a second SVM that tags each word."""
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    heads = heads_of(schema)
    examples = [each for each in read_examples(path, heads.shape) if each.answer]
    intents = [each.answer["intent"] for each in examples if each.answer]
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    svm = make_pipeline(features, LinearSVC(random_state=0)).fit(
        [e.text for e in examples], intents
    )
    margins = svm.decision_function(texts)
    values = [{"intent": str(intent)} for intent in svm.classes_[margins.argmax(1)]]
    if heads.slots:
        rows, vectors = label(examples, heads, path, SILENT).rows, DictVectorizer()
        seen = (
            f for row, i in zip(rows, intents, strict=True) for f in _surroundings(row.words, i)
        )
        slots = [
            -1 if p.slot is None else p.slot for row in rows for p in row.parts for _ in p.words
        ]
        tagger = LinearSVC(C=0.3, random_state=0).fit(_narrow(vectors.fit_transform(seen)), slots)
        for text, value in zip(texts, values, strict=True):
            words, starts = split_words(text), dict[int, int]()
            own = _surroundings([word.text for word in words], value["intent"])
            for word, slot in zip(
                words, tagger.predict(_narrow(vectors.transform(own))), strict=True
            ):
                if slot >= 0:
                    value[heads.slots[slot].name] = text[
                        starts.setdefault(slot, word.start) : word.end
                    ]
    return [
        (v, 1 / (1 + 2 ** -float(m)), True) for v, m in zip(values, margins.max(1), strict=True)
    ]


def _narrow(matrix: Any) -> Any:
    """liblinear takes only 32-bit indices."""
    matrix.indices, matrix.indptr = matrix.indices.astype("int32"), matrix.indptr.astype("int32")
    return matrix


def graded(examples: list[Example], guesses: list[Guess]) -> Grades:
    pairs = zip(examples, guesses, strict=True)
    trials = [Trial(e, *guess, bool(e.answer) and guess[0] == e.answer) for e, guess in pairs]
    return Grades(trials, None, frozenset())


def _scores(grades: Grades) -> str:
    trade = grades.rejecting(0.8)
    rejecting = f"; {trade.right:.1%} while rejecting 80% of the unrelated" if trade else ""
    return f"{grades.accuracy:.1%} right{rejecting}"


def mean_instructions(export: Path, texts: list[str]) -> float:
    """From the text to a filled struct."""
    counts, opened = [], edgellm.load(export)
    with edgellm.start(opened, CORE) as device:
        device.quiet_s = 60
        for text in texts:
            before = device.ticks
            edgellm.answer(opened, text, device)
            counts.append(device.ticks - before)
    return statistics.mean(counts)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("-o", "--output", type=Path, required=True, help="A model here is not trained again.")
@click.option("--work", "works", type=click.Choice(list(WORKS)), multiple=True)
@click.option("--split", type=click.Choice(["dev", "test"]), default="dev", show_default=True)
@click.option("--count/--no-count", default=True, help="Count instructions, for SNIPS.")
def main(data: Path, output: Path, works: tuple[str, ...], split: str, count: bool) -> None:
    for work in works or WORKS:
        path, model, export = (
            data / f"{WORKS[work]}.jsonl",
            output / work,
            output / f"{work}-export",
        )
        schema, examples = path.with_name("schema.json"), read_examples(path.with_stem(split))
        if not model.exists():
            cost = command_line("train", path, "--schema", schema, "-o", model)[1]
            click.echo(f"{work}: trained in {cost}")
        plan = command_line("export", model, "--board", BOARD, "-o", export)[0]
        click.echo(f"{work}: {plan['flash_bytes']:,} bytes of flash, {plan['ram_bytes']:,} of RAM")
        texts = [example.text for example in examples]
        (prompts := output / f"{work}-{split}.txt").write_text("\n".join(texts), "utf-8")
        answers = command_line("run", export, "--prompts", prompts)[0]["answers"]
        ours = graded(examples, [(a["value"], a["confidence"], a["accepted"]) for a in answers])
        click.echo(f"{work}, {split}: edgellm {_scores(ours)}")
        click.echo(
            f"  as exported: {ours.as_exported}; calibration error {ours.calibration_error:.3f}"
        )
        peer = svm_guesses(path, json.loads(schema.read_text("utf-8")), texts)
        click.echo(f"{work}, {split}: SVM {_scores(graded(examples, peer))}")
        if count and work == "snips":
            mean = mean_instructions(export, texts[::7])
            click.echo(f"{work}: {mean:,.0f} instructions on {CORE}, over every seventh sentence")


if __name__ == "__main__":
    main()
