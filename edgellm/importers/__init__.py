"""Read checkpoints into a `Model`. Family names and file formats go no further than here."""

from pathlib import Path

from edgellm.errors import InputError
from edgellm.importers.described import build_model, save_model
from edgellm.importers.pairing import paired_tokenizer
from edgellm.importers.sources import open_source
from edgellm.model import Model
from edgellm.progress import SILENT, Progress
from edgellm.tokenizer.fitting import reply_ends

__all__ = ["build_model", "load_model", "load_weights", "save_model"]


def load_model(
    source: str | Path,
    tokenizer: str | Path | None = None,
    progress: Progress = SILENT,
    adapter: str | Path | None = None,
) -> Model:
    """Open a Hugging Face id or folder, a described folder, a GGUF file or a llama2.c file.

    Only settings and headers are read. Weights are read, or fetched, when they are first needed.
    `adapter` is the id or folder of a LoRA adapter, which is merged into them.
    """
    name, checkpoint = open_source(source, progress, adapter)
    if tokenizer and checkpoint.commands:
        raise InputError("A trained encoder splits its own words. Leave out --tokenizer.")
    chosen, warnings = paired_tokenizer(checkpoint, tokenizer)
    stops = {*checkpoint.stop_tokens, *(reply_ends(chosen) if chosen else ())}
    return Model(
        checkpoint.spec,
        checkpoint.tensors,
        chosen,
        tuple(sorted(token for token in stops if 0 <= token < checkpoint.spec.vocab_size)),
        name,
        (*checkpoint.warnings, *warnings),
        checkpoint.commands,
        checkpoint.adapter,
    )


def load_weights(source: str | Path, adapter: str | None, progress: Progress = SILENT) -> Model:
    """A model that takes ids, whatever the state of its tokenizer."""
    name, checkpoint = open_source(source, progress, adapter)
    return Model(checkpoint.spec, checkpoint.tensors, source=name, adapter=checkpoint.adapter)
