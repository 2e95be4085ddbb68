"""Count the instructions that an answer takes on an emulated core, against free decoding."""

import statistics
from dataclasses import dataclass
from pathlib import Path

import click

from edgellm.bundle import Export, load_export
from edgellm.device import Device
from edgellm.errors import EdgellmError, InputError
from edgellm.session.opener import start_device
from edgellm.targets.protocol import TickUnit
from tools.commands.evaluate import schema_parts
from tools.commands.examples import read_examples

_QUIET_S = 600.0


@dataclass(frozen=True)
class Cost:
    """In instructions."""

    prompt: int  # tokenizing the sentence and feeding it
    answer: int  # under the schema, to a filled struct
    free: int  # decoding as many tokens one by one, each from the whole head


def count(export: Export, device: Device, text: str) -> Cost:
    if device.info.tick_unit != TickUnit.INSTRUCTIONS:
        raise InputError(f"{device.info.board} counts no instructions. Use a sim board.")
    grammar, _ = schema_parts(export)
    device.quiet_s = _QUIET_S

    def spent() -> int:
        ticks, device.ticks = device.ticks, 0
        return ticks

    device.reset()
    spent()
    device.feed(ids := device.encode(text))
    prompt = spent()
    answer = device.generate_answer(grammar)
    constrained = spent()

    device.reset()
    device.feed(ids)
    spent()
    device.sample()
    for token in answer.tokens[:-1]:
        device.feed([token])
        device.sample()
    return Cost(prompt, constrained, spent())


@click.command(context_settings={"show_default": True})
@click.argument("folder", metavar="EXPORT", type=Path)
@click.argument("path", metavar="EXAMPLES.jsonl", type=Path)
@click.option("--board", default="sim-m4")
@click.option("--first", type=click.IntRange(1), default=50, help="How many examples to average.")
def main(folder: Path, path: Path, board: str, first: int) -> None:
    try:
        export = load_export(folder)
        texts = [example.text for example in read_examples(path) if example.answer is not None]
        longest = max(texts, key=lambda text: len(schema_parts(export)[1].encode(text)))
        with start_device(export, board) as device:
            costs = [count(export, device, text) for text in texts[:first]]
            worst = count(export, device, longest)
    except EdgellmError as error:
        raise click.UsageError(str(error)) from None
    for part in Cost.__dataclass_fields__:
        mean = statistics.mean(getattr(cost, part) for cost in costs)
        click.echo(f"{part}: {mean:,.0f} on average, {getattr(worst, part):,} for the longest")


if __name__ == "__main__":
    main()
