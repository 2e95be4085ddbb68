"""Choose an export's confidence threshold on one file of examples, and score it on another."""

import statistics
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import click

from edgellm.bundle import Export, load_export
from edgellm.device import Device
from edgellm.errors import EdgellmError, InputError
from edgellm.grammar import Answer, Grammar
from edgellm.graph.numerics import INT32_MAX
from edgellm.session.opener import start_device
from edgellm.session.simulated import SimulatedDevice
from edgellm.tokenizer import Tokenizer
from tools.commands.examples import Example, read_examples

THRESHOLDS = [*(step / 20 for step in range(1, 20)), 0.98, 0.99, 0.995, 0.999]
FALSE_ALARM_COST = 2  # acting on an unrelated sentence is this much worse than missing a command


@dataclass(frozen=True)
class Trial:
    example: Example
    answer: Answer

    def is_right(self, threshold: float) -> bool:
        acted = self.answer.confidence >= threshold
        return (self.answer.value if acted else None) == self.example.answer


@dataclass(frozen=True)
class Scores:
    """Shares of the commands, and of the unrelated sentences."""

    exact: float  # right, and confident enough
    wrong: float  # confident enough, and wrong
    rejected: float  # 1 if there are none

    @classmethod
    def of(cls, trials: list[Trial], threshold: float) -> "Scores":
        commands = [trial for trial in trials if trial.example.answer is not None]
        unrelated = [trial for trial in trials if trial.example.answer is None]
        acted = [trial for trial in commands if trial.answer.confidence >= threshold]
        exact = sum(trial.is_right(threshold) for trial in acted)
        rejected = statistics.mean([trial.is_right(threshold) for trial in unrelated] or [1])
        return cls(exact / len(commands), (len(acted) - exact) / len(commands), rejected)


def schema_parts(export: Export) -> tuple[Grammar, Tokenizer]:
    if export.grammar is None or export.tokenizer is None:
        raise InputError(f"{export.path} has no schema. Export the model with --schema.")
    return export.grammar, export.tokenizer


def run_trials(
    export: Export, target: Device | SimulatedDevice, examples: list[Example]
) -> list[Trial]:
    grammar, tokenizer = schema_parts(export)
    trials = []
    for example in examples:
        target.reset()
        try:
            target.feed(tokenizer.encode(example.text, start=not export.graph.prefix))
            trials.append(Trial(example, target.generate_answer(grammar)))
        except InputError as error:
            click.echo(f"The example on line {example.line} counts as rejected: {error}", err=True)
            trials.append(Trial(example, Answer((), "null", None, -INT32_MAX, 0)))
    return trials


def choose_threshold(trials: list[Trial]) -> float:
    """The middle one of those that do best."""
    scores = [Scores.of(trials, threshold) for threshold in THRESHOLDS]
    merits = [each.exact + FALSE_ALARM_COST * each.rejected for each in scores]
    best = [t for t, merit in zip(THRESHOLDS, merits, strict=True) if merit == max(merits)]
    return statistics.median_low(best)


def _report(name: str, trials: list[Trial], threshold: float) -> None:
    scores = Scores.of(trials, threshold)
    n_commands = sum(trial.example.answer is not None for trial in trials)
    click.echo(
        f"{name}: of {n_commands} commands, {scores.exact:.1%} exactly right and "
        f"{scores.wrong:.1%} wrong but confident; of {len(trials) - n_commands} unrelated "
        f"sentences, {scores.rejected:.1%} rejected"
    )


@click.command()
@click.argument("folder", metavar="EXPORT", type=Path)
@click.option("--dev", type=Path, required=True, help="Examples that choose the threshold.")
@click.option("--test", type=Path, help="Examples that are only scored.")
@click.option("--board", help="Run on this board. `host` is far faster than the simulator.")
@click.option("--mistakes", is_flag=True, help="List the mistakes on the dev examples.")
def main(folder: Path, dev: Path, test: Path | None, board: str | None, mistakes: bool) -> None:
    """A command counts only if every field is right and its confidence reaches the threshold."""
    try:
        export = load_export(folder)
        tuning, held_out = read_examples(dev), read_examples(test) if test else []
        with ExitStack() as stack:
            target: Device | SimulatedDevice = (
                stack.enter_context(start_device(export, board))
                if board
                else SimulatedDevice(export)
            )
            trials = run_trials(export, target, tuning)
            threshold = choose_threshold(trials)
            for trial in trials:
                if mistakes and not trial.is_right(threshold):
                    answer = trial.answer
                    click.echo(f"{trial.example.text!r}: {answer.text} at {answer.confidence:.2f}")
            click.echo(f"threshold: {threshold}")
            _report("dev", trials, threshold)
            if held_out:
                _report("test", run_trials(export, target, held_out), threshold)
    except EdgellmError as error:
        raise click.UsageError(str(error)) from None


if __name__ == "__main__":
    main()
