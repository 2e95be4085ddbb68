"""Decide what the user's MODEL is, and explain it when it is nothing that can be read."""

import difflib
import re
from dataclasses import replace
from pathlib import Path

from edgellm.errors import InputError
from edgellm.importers.adapters import ADAPTER_CONFIG, Adapter, read_adapter
from edgellm.importers.checkpoint import Checkpoint
from edgellm.importers.described import DESCRIPTION, read_described
from edgellm.importers.files import GGUF_MAGIC, PICKLE_REMEDY, PICKLE_SUFFIXES, read_start
from edgellm.importers.folders import Folder
from edgellm.importers.hub import open_repository
from edgellm.importers.huggingface import CONFIG, read_huggingface
from edgellm.importers.llama2c import read_llama2c
from edgellm.importers.shards import has_weights
from edgellm.progress import Progress

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_HUB_PAGE = re.compile(r"https?://(?:huggingface\.co|hf\.co)/([^/]+/[^/?#]+)(?:/|/tree/main)?")
_FILE_SUFFIXES = (".gguf", ".safetensors", ".json", *PICKLE_SUFFIXES)
# A zip archive, or torch's older pickle. A llama2.c header cannot start with either.
_PICKLE_STARTS = (
    b"PK\x03\x04",
    b"\x80\x02\x8a\x0a",
    b"\x80\x02}",
    b"\x80\x04\x95",
    b"\x80\x05\x95",
)


def open_source(
    source: str | Path, progress: Progress, adapter: str | Path | None = None
) -> tuple[str, Checkpoint]:
    """The name that opens it again from anywhere, and its contents."""
    found = _locate(source, progress)
    if adapter is None:
        if isinstance(found, Path):
            return str(found), _read_file(found)
        return found.source, _read_folder(found, [], progress)
    place = _locate(adapter, progress)
    if isinstance(place, Path):
        raise InputError(f"{place} is only part of an adapter. Give its folder, {place.parent}.")
    if isinstance(found, Path):
        raise _takes_no_adapter(str(found))
    checkpoint = _read_folder(found, [read_adapter(place)], progress)
    return found.source, replace(checkpoint, adapter=place.source)


def _locate(source: str | Path, progress: Progress) -> Folder | Path:
    """A folder here or on the hub, or the path of a file."""
    if source == "":
        raise InputError("The model's name is empty. Give a path or a Hugging Face id.")
    try:
        path = Path(source).expanduser().absolute()
        is_folder, exists = path.is_dir(), path.exists()
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot read {source!s:.200}: {error}. Check the path.") from None
    if is_folder:
        return Folder(str(path), path)
    if exists:
        return path
    if isinstance(source, str):
        name = page[1] if (page := _HUB_PAGE.fullmatch(source)) else source
        if _HUB_ID.fullmatch(name) and not name.endswith(_FILE_SUFFIXES):
            return open_repository(name, progress, _suggestion(path))
    raise InputError(
        f"{source} does not exist.{_suggestion(path)} Give a folder, a .gguf or llama2.c file, "
        "or a Hugging Face id such as HuggingFaceTB/SmolLM2-135M-Instruct."
    )


def _suggestion(path: Path) -> str:
    try:
        names = [entry.name for entry in path.parent.iterdir()]
    except (OSError, ValueError):
        return ""
    close = difflib.get_close_matches(path.name, names, n=1)
    return f" Did you mean {path.with_name(close[0])}?" if close else ""


def _takes_no_adapter(source: str) -> InputError:
    return InputError(
        f"An adapter names its tensors as Hugging Face's checkpoints do, and {source} is not one. "
        "Give the checkpoint that the adapter was trained on."
    )


def _base_of(adapter: Adapter, progress: Progress) -> Folder:
    remedy = f"Give the base model as MODEL, with --adapter {adapter.folder.source}"
    if adapter.config.raw("revision", "main") != "main":
        adapter.config.refuse("revision", f"edgellm fetches only the main one. {remedy}")
    if not isinstance(name := adapter.config.raw("base_model_name_or_path"), str):
        raise InputError(f"{adapter.config.file} does not name its base model. {remedy}.")
    try:
        base = _locate(name, progress)
        if isinstance(base, Path) or not base.holds(CONFIG) or not has_weights(base):
            raise InputError(f"It has no {CONFIG} with safetensors weights.")
    except InputError as error:
        raise InputError(
            f"Cannot open {name:.200}, the base model of the adapter {adapter.folder.source}. "
            f"{error} {remedy}."
        ) from None
    return base


def _read_folder(folder: Folder, adapters: list[Adapter], progress: Progress) -> Checkpoint:
    """An adapter in the folder goes before those that are given, as in transformers."""
    if folder.holds(ADAPTER_CONFIG):
        own = read_adapter(folder)
        adapters = [own, *(each for each in adapters if each.folder.source != folder.source)]
        if not has_weights(folder):
            folder = _base_of(own, progress)
    for adapter in adapters:
        progress.note(f"Merging the adapter {adapter.folder.source} into {folder.source}.")
    if folder.holds(DESCRIPTION):
        if adapters:
            raise _takes_no_adapter(folder.source)
        return read_described(folder)
    if folder.holds(CONFIG):
        return read_huggingface(folder, adapters)
    if files := sorted(name for name in folder.file_names() if name.endswith((".gguf", ".bin"))):
        raise InputError(
            f"{folder.source} has no {CONFIG}. If the model is {files[0]} or a file like it, give "
            "the path of that file on this machine."
        )
    raise InputError(
        f"{folder.source} has neither a {CONFIG} nor an {DESCRIPTION}, so it is not a model. "
        "Give the folder that holds one of them and the weights."
    )


def _read_file(path: Path) -> Checkpoint:
    start = read_start(path, 4)
    if start == GGUF_MAGIC:
        from edgellm.importers.gguf import read_gguf  # importing the gguf package takes a while

        return read_gguf(path)
    if start.startswith(_PICKLE_STARTS):
        raise InputError(f"{path} is a pickle or a zip archive. {PICKLE_REMEDY}")
    if path.suffix in (".safetensors", ".json"):
        raise InputError(f"{path} is only part of a model. Give its folder, {path.parent}.")
    if path.suffix == ".gguf":
        raise InputError(f"{path} does not start as a GGUF file does. Download it again.")
    return read_llama2c(path)
