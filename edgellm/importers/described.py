"""Models that no importer knows: a spec and a mapping of tensors, from Python or in a folder."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save_file

from edgellm.errors import InputError
from edgellm.importers.checkpoint import Checkpoint
from edgellm.importers.commands_file import COMMANDS, commands_text, read_commands
from edgellm.importers.folders import Folder
from edgellm.importers.mapping import Names, lookup, map_tensors
from edgellm.importers.settings import Settings
from edgellm.importers.shards import SINGLE, stored_tensors
from edgellm.importers.spec_json import spec_from_json, spec_to_json
from edgellm.model import Model, StoredTensor
from edgellm.spec import ModelSpec
from edgellm.spec_check import check_spec
from edgellm.tensors import tensor_shapes
from edgellm.tokenizer import Tokenizer, load_tokenizer
from edgellm.tokenizer.files import checkpoint_tokenizer
from edgellm.tokenizer.fitting import reply_ends

DESCRIPTION = "edgellm.json"
VERSION = 1


def build_model(
    spec: ModelSpec,
    tensors: Mapping[str, Any],
    names: Names | None = None,
    *,
    ignore: Collection[str] = (),
    tokenizer: Tokenizer | str | Path | None = None,
    stop_tokens: Sequence[int] = (),
) -> Model:
    """A model from arrays, or from a torch `state_dict()`, under names of your own.

    `names` maps the spec's names to yours: see docs/models.md. A tensor that the spec does not use
    is refused, unless it matches a pattern in `ignore`.
    """
    if isinstance(tokenizer, str | Path):
        tokenizer = load_tokenizer(tokenizer)
    where = "the given weights"
    stored = {
        name: StoredTensor(name, where, tuple(np.shape(values)), partial(_as_array, values))
        for name, values in tensors.items()
    }
    _check_names(spec, names or {})
    mapped = map_tensors(spec, names or {}, stored, "The mapping of weights", harmless=ignore)
    stops = {*stop_tokens, *(reply_ends(tokenizer) if tokenizer else ())}
    return Model(spec, mapped, tokenizer, tuple(sorted(stops)))


def _as_array(values: Any) -> NDArray:
    if hasattr(values, "detach"):  # a torch tensor, which may be bfloat16 or on a GPU
        values = values.detach().float().cpu()
    return np.asarray(values)


def _check_names(spec: ModelSpec, names: Names) -> None:
    check_spec(spec)
    used = {found[0] for name in tensor_shapes(spec) if (found := lookup(name, names))}
    for key in names:
        if key not in used:
            raise InputError(
                f"The mapping of tensors has an entry for {key!r:.80}, but the spec needs no such "
                "tensor. docs/models.md lists the spec's names."
            )


def save_model(model: Model, folder: str | Path) -> None:
    """Write a new folder that `load_model` and the command line open, with float32 weights."""
    folder = Path(folder)
    try:
        if folder.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty. Remove it, or choose another folder.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent, prefix=".edgellm-") as scratch:
            staged = Path(scratch, "model")
            staged.mkdir()
            write_model(model, staged)
            if folder.exists():
                folder.rmdir()
            staged.rename(folder)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot write {folder}: {error}. Choose another folder.") from None


def write_model(model: Model, folder: Path, kind: type[np.floating] = np.float32) -> None:
    """Into a folder that exists."""
    description = {
        "version": VERSION,
        "spec": spec_to_json(model.spec),
        "stop_tokens": model.stop_tokens,
    }
    tensors = {name: np.ascontiguousarray(model.tensor(name), kind) for name in model.tensors}
    save_file(tensors, folder / SINGLE)
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
    if model.tokenizer:
        model.tokenizer.save(folder)
    if model.commands:
        (folder / COMMANDS).write_text(commands_text(model.commands))


def read_described(folder: Folder) -> Checkpoint:
    file = Settings(folder.read_json(DESCRIPTION), f"{folder.source}/{DESCRIPTION}")
    file.require("version", VERSION)
    names, ignore = file.raw("tensors", {}), file.raw("ignore_tensors", [])
    if not isinstance(names, dict) or not _all_text(names.values()):
        file.refuse("tensors", "it must map the spec's names to the checkpoint's. Correct it")
    if not isinstance(ignore, list) or not _all_text(ignore):
        file.refuse("ignore_tensors", "it must be a list of names or patterns. Correct it")
    stop_tokens = file.counts("stop_tokens") if "stop_tokens" in file else []
    described = file.raw("spec")
    file.refuse_unread()
    try:
        spec = spec_from_json(described)
        _check_names(spec, names)
    except InputError as error:
        raise InputError(f"{file.file} is not valid. {error}") from None
    if any(token >= spec.vocab_size for token in stop_tokens):
        file.refuse("stop_tokens", f"the model has only {spec.vocab_size:,} tokens. Correct it")
    return Checkpoint(
        spec=spec,
        tensors=map_tensors(spec, names, stored_tensors(folder), folder.source, harmless=ignore),
        own_tokenizer=lambda: checkpoint_tokenizer(folder.path),
        stop_tokens=tuple(stop_tokens),
        commands=read_commands(folder.path / COMMANDS) if spec.encoder else None,
    )


def _all_text(values: Collection[Any]) -> bool:
    return all(isinstance(value, str) for value in values)
