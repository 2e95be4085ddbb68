"""Read checkpoints into a `Model`. Family names and file formats go no further than here."""

from pathlib import Path

from edgellm.errors import InputError
from edgellm.importers.described import build_model, save_model
from edgellm.importers.sources import open_source
from edgellm.model import Model
from edgellm.progress import SILENT, Progress
from edgellm.tokenizer import load_tokenizer

__all__ = ["build_model", "load_model", "save_model"]


def load_model(
    source: str | Path, tokenizer: str | Path | None = None, progress: Progress = SILENT
) -> Model:
    """Open a Hugging Face id or folder, a described folder, a GGUF file or a llama2.c file.

    Only settings and headers are read. Weights are read, or fetched, when they are first needed.
    """
    name, checkpoint = open_source(source, progress)
    if tokenizer and checkpoint.commands:
        raise InputError("A trained encoder splits its own words. Leave out --tokenizer.")
    chosen = load_tokenizer(tokenizer) if tokenizer else checkpoint.own_tokenizer()
    stops = {*checkpoint.stop_tokens, *(chosen.end_tokens if chosen else ())}
    return Model(
        checkpoint.spec,
        checkpoint.tensors,
        chosen,
        tuple(sorted(token for token in stops if 0 <= token < checkpoint.spec.vocab_size)),
        name,
        checkpoint.warnings,
        checkpoint.commands,
    )
