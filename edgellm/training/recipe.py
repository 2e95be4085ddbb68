"""The stages of training, from labelled examples to a model with its confidence."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from edgellm.bundle.options import Options
from edgellm.grammar.answering import exp2_table, fixed_logits
from edgellm.grammar.examples import Example
from edgellm.grammar.heads import Heads
from edgellm.grammar.reading import Reader
from edgellm.grammar.tagging import SCORE_BITS
from edgellm.graph.constants import Matrix
from edgellm.model import Commands, Model
from edgellm.progress import Progress
from edgellm.quant import quantise
from edgellm.spec import ModelSpec
from edgellm.tokenizer.words import Vocabulary, Word, split_words
from edgellm.training.augment import Augmenter
from edgellm.training.calibration import Trial, calibrate
from edgellm.training.fitting import Fitter
from edgellm.training.labels import Labelled, Row
from edgellm.training.lessons import Lessons, teach
from edgellm.training.lexicon import choose_lexicon
from edgellm.training.network import Network
from edgellm.training.teacher import Teacher

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 1000
_CHECKPOINTS = 4
_LEAST_STEPS = 1200
_MOST_STEPS = 3000, 4500  # for enums alone, and with fields that are read from the sentence
_TAUGHT_SHARE, _MOST_TAUGHT = 0.5, 20_000  # of the sentences shown; and how many the teacher reads
_DROPOUT = 0.12
_REVISION_RATE = 0.15


@dataclass(frozen=True)
class Checkpoint:
    model: Model
    accuracy: float | None  # on the held-out commands, if there are any
    held_out: int
    step: int
    steps: int


@dataclass(frozen=True)
class Job:
    labelled: Labelled
    dev: list[Example] | None
    schema: str
    heads: Heads
    spec: ModelSpec
    vocabulary: Vocabulary  # its sizes
    teacher: str | None
    seed: int
    steps: int | None


def checkpoints(job: Job, progress: Progress) -> Iterator[Checkpoint]:
    """The last is the finished model. One thread does the sums, so the cores change no bit."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # the moments of rare words' rows decay into them
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(job.seed)
            yield from _stages(job, progress)
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(False)


def _stages(job: Job, progress: Progress) -> Iterator[Checkpoint]:
    rng, everything = random.Random(job.seed), job.labelled.rows
    aside = [] if job.dev else _hold_out(job.labelled.rows, job.heads, rng)
    held_out = job.dev or [job.labelled.examples[index] for index in aside]
    rows = [everything[index] for index in sorted(set(range(len(everything))) - set(aside))]
    steps = job.steps or min(_MOST_STEPS[bool(job.heads.slots)], _LEAST_STEPS + len(rows) // 2)

    teacher = Teacher(job.teacher, progress) if job.teacher else None
    lexicon = choose_lexicon(everything, teacher, job.vocabulary)
    augmenter = Augmenter(rows, job.heads, lexicon.words, lexicon.neighbours, rng)
    # The teacher tells what a sentence means, but not which of its words fill a field.
    tagged = sum(len(part.words) for row in rows for part in row.parts if part.slot is not None)
    share = _TAUGHT_SHARE * max(1 - 2 * tagged / max(len(augmenter.running_words), 1), 0.2)
    count = round(min(_MOST_TAUGHT, 40 * len(rows), 8 * steps) * share / _TAUGHT_SHARE)
    taught = teach(teacher, augmenter, count) if teacher else None
    del teacher

    network = Network(job.spec, lexicon.meanings, _DROPOUT)
    fitter = Fitter(network, job.heads, taught.meanings.shape[1] if taught else 1)
    lessons = Lessons(augmenter, lexicon.vocabulary, taught, share)
    commands = Commands(
        schema=job.schema,
        vocabulary=lexicon.vocabulary,
        implied=job.labelled.implied,
        calibration=(),
        threshold=0,
    )
    last_steps = steps // 10 if aside else 0
    stops = {(steps - last_steps) * (n + 1) // _CHECKPOINTS for n in range(_CHECKPOINTS)}

    def checkpoint(step: int) -> Checkpoint:
        model = Model(job.spec, network.tensors(), commands=commands)
        trials = try_out(model, lessons, held_out)
        table, threshold = calibrate(trials)
        model = replace(model, commands=replace(commands, calibration=table, threshold=threshold))
        right = [trial.is_right for trial in trials if trial.is_command]
        accuracy = sum(right) / len(right) if right else None
        return Checkpoint(model, accuracy, len(held_out), step, steps)

    with progress.task("Training", steps) as advance:
        step = 0
        try:
            for step in fitter.run(lessons.batches(rows), steps - last_steps, peak=1):
                advance()
                if step in stops:
                    yield (latest := checkpoint(step))
        except KeyboardInterrupt:
            if step:
                yield checkpoint(step)
            raise
        if last_steps:  # the held-out examples have done their job, and are worth learning too
            revision = [*rows, *[everything[index] for index in aside] * 3]
            for _ in fitter.run(lessons.batches(revision), last_steps, _REVISION_RATE):
                advance()
            model = replace(latest.model, tensors=network.tensors())
            yield replace(latest, model=model, step=steps)


def _hold_out(rows: Sequence[Row], heads: Heads, rng: random.Random) -> list[int]:
    """About the same share of each kind of answer. Equal sentences stay on one side."""
    alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        alike[tuple(row.words)].append(index)
    groups = rng.sample(list(alike.values()), len(alike))
    groups.sort(key=lambda group: rows[group[0]].kind(heads) or ())
    unrelated = [group for group in groups if rows[group[0]].outcomes is None]
    commands = [group for group in groups if rows[group[0]].outcomes is not None]
    every = round(1 / _HELD_OUT_SHARE)
    chosen = [
        group
        for own in (unrelated, commands)
        for group in own[every - 1 :: max(every, len(own) // _MOST_HELD_OUT)]
    ]
    return [index for group in chosen for index in group]


def try_out(model: Model, lessons: Lessons, examples: Sequence[Example]) -> list[Trial]:
    """With the embedding rounded as an export rounds it. The other roundings change little."""
    assert model.commands
    embedding = quantise(model, Options()).graph.integers["embed.weight"]
    assert isinstance(embedding, Matrix)
    tensors = {name: model.tensor(name) for name in model.tensors}
    network = Network.of(model.spec, tensors | {"embed.weight": embedding.to_float(model.spec.dim)})
    reader, trials = Reader(model.commands, exp2_table()), []
    by_length: dict[int, list[tuple[Example, list[Word]]]] = defaultdict(list)
    for example in examples:
        words = split_words(example.text)
        by_length[len(words)].append((example, words))
    for alike in by_length.values():
        spelled = [[word.text for word in words] or [""] for _, words in alike]
        choices, tags, _ = network(lessons.encode(spelled))
        for row, (example, words) in enumerate(alike):
            own = np.zeros((0, 0)) if tags is None else tags[row].numpy()
            scores = fixed_logits(choices[row].numpy()), fixed_logits(own, SCORE_BITS)
            reading = reader.read(example.text, words, *scores)
            is_right = reader.heads.agree(reading.value, example.answer)
            trials.append(Trial(reading.probability, is_right, example.answer is not None))
    return trials
