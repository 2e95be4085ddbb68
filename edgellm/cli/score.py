from pathlib import Path
from typing import Any

import click

from edgellm.bundle import load_export
from edgellm.cli.common import PATH, Output, Result, json_command
from edgellm.cli.targets import target_options
from edgellm.errors import InputError
from edgellm.session.opener import open_session
from edgellm.session.scoring import default_mask, score
from edgellm.simulator.interpreter import Mask


@json_command(
    "score",
    'edgellm score build/stories --state "Tom has a red ball." --question "The ball is" \\\n'
    "    --choice red --choice blue",
)
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--state", required=True, help="The text that every question follows.")
@click.option("--question", "questions", required=True, multiple=True, help="May be repeated.")
@click.option("--choice", "choices", multiple=True, help="An answer to rank. May be repeated.")
@click.option(
    "--mask",
    type=click.Choice(["causal", "set"]),
    help="`set` is for models trained with it. [default: causal, if the model is]",
)
@target_options
def command(
    out: Output,
    folder: Path,
    state: str,
    questions: tuple[str, ...],
    choices: tuple[str, ...],
    mask: Mask | None,
    **options: Any,
) -> Result:
    """Score several questions about one state in a single pass, and rank the choices for each.

    --json also gives each question's final-normed hidden row.
    """
    export = load_export(folder)
    export.graph.require_tokens()
    if (options["board"] or options["port"]) and not export.plan.score_rows:
        raise InputError(f"{folder} has no scoring program for a device. Export with --score-rows.")
    with open_session(export, progress=out, **options) as target:
        answers = score(export, state, questions, choices, mask, target)
    if export.hidden_is_rotated and out.as_json:
        out.note("The hidden rows are rotated, so they are left out. Export with --score-rows.")
    for answer in answers:
        own = "" if answer.logprob is None else f"  (log-probability {answer.logprob:.3f})"
        out.say(answer.question + own)
        for choice, logprob in answer.choices:
            out.say(f"  {logprob:9.3f}  {choice}")
    return {
        "mask": mask or default_mask(export),
        "questions": [
            {
                "question": answer.question,
                "tokens": answer.tokens,
                "logprob": answer.logprob,
                "choices": [{"choice": text, "logprob": value} for text, value in answer.choices],
                "hidden": None if answer.hidden is None else answer.hidden.tolist(),
            }
            for answer in answers
        ],
    }
