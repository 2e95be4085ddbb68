from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from edgellm.cli.common import FILE, Output, Result, json_command
from edgellm.cli.targets import target_options
from edgellm.errors import InputError
from edgellm.exporter.pipeline import open_source
from edgellm.files.textfiles import read_text
from edgellm.model import Model
from edgellm.session.embedding import embed
from edgellm.session.opener import open_session


@json_command("embed", 'edgellm embed build/minilm --text "open the blinds"')
@click.argument("model")
@click.option("--text", "texts", multiple=True, help="May be repeated.")
@click.option("--texts", "file", type=FILE, help="One text on each line.")
@click.option("--truncate", is_flag=True, help="Keep the beginning of a text that is too long.")
@target_options
def command(
    out: Output,
    model: str,
    texts: tuple[str, ...],
    file: Path | None,
    truncate: bool,
    **options: Any,
) -> Result:
    """Give an encoder's embedding of each text, as a line of numbers.

    A checkpoint runs in float32 and an export in the exact simulator. With --board or --port, the
    export runs on a device.
    """
    every = [*texts, *(read_text(file).splitlines() if file else ())]
    if not every:
        raise InputError("There is nothing to embed. Give --text or --texts.")
    source = open_source(model, progress=out)
    on_device = any(options.values())
    if isinstance(source, Model):
        if on_device:
            raise InputError(f"A device runs an export, and {model} is a checkpoint. Export it.")
        embeddings = embed(source, every, truncate=truncate)
    else:
        opened = open_session(source, progress=out, **options) if on_device else nullcontext()
        with opened as device:
            embeddings = embed(source, every, device, truncate)
    for row in embeddings:
        out.say(" ".join(f"{value:.6f}" for value in row))
    return {"embeddings": embeddings.tolist()}
