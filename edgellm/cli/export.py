from pathlib import Path
from typing import Any

import click

from edgellm.bundle.options import Options
from edgellm.cli.common import FILE, PATH, Output, Result, json_command
from edgellm.cli.options import Size, shared_options, show_plan
from edgellm.codegen.packages import PACKAGES
from edgellm.exporter import export
from edgellm.files.textfiles import read_text


@json_command("export", "edgellm export my-model --board sim-m4 --context 256 -o build/my-model")
@shared_options
@click.option("-o", "--output", required=True, type=PATH, metavar="DIR", help="The new export.")
@click.option("--name", metavar="C_IDENTIFIER", help="The prefix of the C API. [default: model]")
@click.option(
    "--effort",
    type=click.Choice(["quick", "normal", "best"]),
    help="More time gives more accuracy in the same bytes. [default: normal]",
)
@click.option("--calibration", type=FILE, help="Your own text, beside the model's samples.")
@click.option("--max-weight-bytes", type=Size(), help="Spend bytes up to this on int8 tensors.")
@click.option("--seed", type=int, help="Of the calibration samples. [default: 0]")
@click.option(
    "--package",
    "packages",
    multiple=True,
    type=click.Choice(list(PACKAGES)),
    help="Also write the library for this build system, with an example. May be repeated.",
)
def command(
    out: Output, model: str, board: str, output: Path, calibration: Path | None, **values: Any
) -> Result:
    """Quantise MODEL and generate C for a board.

    MODEL is a Hugging Face id or folder, a .gguf file, a llama2.c .bin file, or an export, whose
    quantised weights and settings are kept.
    """
    values["calibration"] = read_text(calibration) if calibration else None
    values["packages"] = values["packages"] or None
    result = export(model, board, output, Options.of(**values), out)
    show_plan(out, result.plan)
    if pruned := result.report.get("vocabulary"):
        out.say(
            "Pruning kept {tokens:,} of {full_tokens:,} tokens and saved {flash_saved_bytes:,} "
            "bytes of flash, at a KL of {kl:.4f} on its text.".format_map(pruned)
        )
    for package in result.manifest["options"]["packages"]:
        out.say(f"The {package} package is in {output / package}. {PACKAGES[package]}")
    out.say(f"Wrote {output}. Try it with: edgellm flash {output} --board {board}")
    facts = {"model_id": result.model_id, "quantisation": result.report, "kept": result.kept}
    return result.plan.to_json() | facts
