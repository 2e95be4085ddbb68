from pathlib import Path
from typing import Any

import click

from edgellm.cli.common import FILE, PATH, Output, Result, Size, json_command
from edgellm.training.sizing import WEIGHT_BYTES
from edgellm.training.trainer import TEACHER, train


@json_command("train", "edgellm train examples.jsonl --schema schema.json -o cafe-model")
@click.argument("examples", type=FILE, metavar="EXAMPLES.jsonl")
@click.option("--schema", required=True, type=FILE, help="The JSON Schema of an answer.")
@click.option("-o", "--output", required=True, type=PATH, metavar="DIR", help="The new model.")
@click.option(
    "--dev", type=FILE, help="Examples that set the confidence. [default: a tenth of EXAMPLES]"
)
@click.option("--max-weight-bytes", type=Size(), help=f"Once exported. [default: {WEIGHT_BYTES}]")
@click.option(
    "--teacher",
    default=TEACHER,
    show_default=True,
    metavar="MODEL|none",
    help="A sentence encoder's name or folder. `none` needs no download.",
)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--steps", type=int, metavar="N", help="[default: by the number of examples]")
def command(out: Output, examples: Path, output: Path, teacher: str, **settings: Any) -> Result:
    """Train a model that turns a sentence into an answer to the schema.

    Each line of EXAMPLES.jsonl is {"text": "...", "answer": {...}}, with a null answer for a
    sentence that the device should not act on.
    """
    chosen = None if teacher.lower() == "none" else teacher
    result = train(examples, out=output, teacher=chosen, progress=out, **settings)
    if result.held_out_accuracy is not None:
        out.say(f"{result.held_out_accuracy:.1%} of the held-out commands were exactly right.")
    out.say(f"An answer is accepted from a confidence of {result.threshold:.2f}.")
    out.say(f"Wrote {output}. Try it with: edgellm export {output} --board sim-m4 -o build/model")
    return result.summary()
