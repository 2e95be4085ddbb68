"""One whole `train`: checks its inputs, runs the recipe, and keeps the best model on disk."""

import json
import shutil
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgellm.errors import EdgellmError, InputError, ToolError
from edgellm.files.folders import scratch_in
from edgellm.files.textfiles import read_json
from edgellm.grammar.examples import Example, read_examples
from edgellm.grammar.heads import Heads, heads_of
from edgellm.grammar.sentence_struct import SentenceStruct
from edgellm.importers.commands_file import COMMANDS
from edgellm.importers.described import DESCRIPTION, write_model
from edgellm.importers.shards import SINGLE
from edgellm.model import Model
from edgellm.progress import Progress
from edgellm.simulator.sampling import ONE
from edgellm.tokenizer.words import split_words
from edgellm.training.labels import label
from edgellm.training.sizing import CONTEXT, WEIGHT_BYTES, choose_shapes, size_of

if TYPE_CHECKING:
    from edgellm.training.recipe import Checkpoint

TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
UNFINISHED = "unfinished"  # the folder of a checkpoint, beside a model that it must not replace

_MOST_WORDS = 256  # in an example: a batch's attention grows with the square of its longest
_FEW_HELD_OUT = 50
_FILES = (SINGLE, COMMANDS, DESCRIPTION)


class Interrupted(EdgellmError):
    exit_code = 130


@dataclass(frozen=True)
class Trained:
    path: Path
    examples: int
    held_out: int  # the examples that set the confidence and the threshold
    held_out_accuracy: float | None  # of those that are commands
    threshold: float
    weight_bytes: int
    steps: int

    def summary(self) -> dict[str, Any]:
        return vars(self) | {"path": str(self.path)}


def train(
    examples: Path,
    schema: Path | dict[str, Any],
    out: Path,
    dev: Path | None,
    max_weight_bytes: int | None,
    teacher: str | None,
    seed: int,
    steps: int | None,
    progress: Progress,
) -> Trained:
    _check_destination(out)
    if not 0 <= seed < 2**63 or (steps is not None and steps < 1):
        raise InputError("--seed must be from 0 to 2^63 - 1, and --steps at least 1.")
    document = schema if isinstance(schema, dict) else read_json(schema)
    heads = heads_of(document)
    _ = SentenceStruct(heads).value  # one that is too large is refused now, not by the export
    labelled = label(_read(examples, heads, progress), heads, examples, progress)
    held_out = _read(dev, heads, progress) if dev else None
    spec, vocabulary = choose_shapes(
        heads, WEIGHT_BYTES if max_weight_bytes is None else max_weight_bytes
    )
    if not find_spec("torch"):
        raise ToolError('Training needs PyTorch. Run: pip install "edgellm[train]"')
    out.mkdir(parents=True, exist_ok=True)
    aside = out / UNFINISHED if (out / DESCRIPTION).exists() else out
    best: Checkpoint | None = None
    try:
        from edgellm.training.recipe import Job, checkpoints

        job = Job(
            labelled, held_out, json.dumps(document), heads, spec, vocabulary, teacher, seed, steps
        )
        for latest in checkpoints(job, progress):
            if best is None or (latest.accuracy or 0) >= (best.accuracy or 0):
                _write(latest.model, aside)
                best = latest
            if latest.accuracy is not None and latest.step < latest.steps:
                progress.note(
                    f"Step {latest.step:,} of {latest.steps:,}: {latest.accuracy:.1%} of the "
                    "held-out commands are right."
                )
    except KeyboardInterrupt:
        if best is None:
            raise Interrupted(
                "Interrupted before the first step, so nothing was written."
            ) from None
        _write(best.model, aside)  # in case that was what it interrupted
        raise Interrupted(
            f"Interrupted. The best checkpoint, from step {best.step:,} of {best.steps:,}, is "
            f"in {aside}.",
            path=str(aside),
        ) from None
    _write(latest.model, out)
    shutil.rmtree(out / UNFINISHED, ignore_errors=True)
    if latest.held_out < _FEW_HELD_OUT:
        progress.warn(
            f"Only {latest.held_out} examples were held out, so the confidence is roughly "
            "calibrated. Give more examples, or some with --dev."
        )
    assert latest.model.commands
    threshold = round(latest.model.commands.threshold / ONE, 2)
    counts = len(labelled.rows), latest.held_out
    return Trained(out, *counts, latest.accuracy, threshold, size_of(spec), latest.steps)


def _check_destination(out: Path) -> None:
    own = {*_FILES, UNFINISHED}
    names = {path.name for path in out.glob("[!.]*")}
    if out.is_file() or (names and not (names <= own and names & {COMMANDS, UNFINISHED})):
        raise InputError(
            f"{out} holds something other than a model from `edgellm train`. Choose another -o."
        )


def _read(path: Path, heads: Heads, progress: Progress) -> list[Example]:
    examples = read_examples(path, heads.shape)
    lengths = [len(split_words(example.text)) for example in examples]
    longest = max(lengths)
    where = f"{path}, line {examples[lengths.index(longest)].line}, has {longest:,} words"
    if longest > _MOST_WORDS:
        raise InputError(f"{where}, and the limit is {_MOST_WORDS}. Shorten it, or remove it.")
    if longest > CONTEXT:
        progress.warn(f"{where}. For a device to take it, export with --context {longest}.")
    return examples


def _write(model: Model, folder: Path) -> None:
    """Each file arrives whole, and the folder is no model while they are a mix of old and new."""
    folder.mkdir(exist_ok=True)
    with scratch_in(folder, ".edgellm-") as staged:
        write_model(model, staged, np.float16)
        (folder / DESCRIPTION).unlink(missing_ok=True)
        for name in _FILES:
            (staged / name).replace(folder / name)
