"""Find the tensors of a safetensors checkpoint, in one file or several, from headers alone."""

from functools import partial
from pathlib import PureWindowsPath

from numpy.typing import NDArray

from edgellm.errors import InputError
from edgellm.importers.files import PICKLE_REMEDY, PICKLE_SUFFIXES
from edgellm.importers.folders import FLOAT_TYPES, Folder
from edgellm.importers.mapping import Stored
from edgellm.model import StoredTensor

SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"


def stored_tensors(folder: Folder) -> Stored:
    files = folder.file_names()
    listed = _read_index(folder) if INDEX in files and SINGLE not in files else {}
    stored: Stored = {}
    for file in sorted(set(listed.values())) or [_only_file(folder, files)]:
        for name, tensor in file_tensors(folder, file).items():
            if name in stored:
                raise InputError(
                    f"The tensor {stored[name]} is also in {file}. The shards come from "
                    "different checkpoints: download or save them again."
                )
            stored[name] = tensor
    if missing := [name for name in listed if name not in stored]:
        raise InputError(
            f"{folder.source}/{INDEX} puts the tensor {missing[0]} in {listed[missing[0]]}, which "
            "lacks it. Download or save the checkpoint again."
        )
    return stored


def file_tensors(folder: Folder, file: str) -> Stored:
    stored, where = {}, f"{folder.source}/{file}"
    for name, (kind, shape) in folder.header(file).items():
        read = partial(_read, folder, file, name, kind)
        stored[name] = StoredTensor(name, where, shape, read, partial(read, mapped=True))
    return stored


def has_weights(folder: Folder) -> bool:
    """Of a whole model, and not only of an adapter."""
    return any(name == INDEX or _is_weights(name) for name in folder.file_names())


def _is_weights(file: str) -> bool:
    return file.endswith(".safetensors") and not file.startswith((".", "adapter_"))


def _read(folder: Folder, file: str, name: str, kind: str, mapped: bool = False) -> NDArray:
    if kind not in FLOAT_TYPES:
        raise InputError(
            f"The tensor {name} in {folder.source}/{file} has type {kind}, so the checkpoint is "
            "already quantised. Use the float32, float16 or bfloat16 original."
        )
    return folder.read(file, name, mapped)


def _read_index(folder: Folder) -> dict[str, str]:
    path = folder.path / INDEX
    listed = folder.read_json(INDEX).get("weight_map")
    if not isinstance(listed, dict) or not listed:
        raise InputError(f"{path} has no weight_map. Download or save the checkpoint again.")
    for file in listed.values():
        # Windows' rules are the stricter: they know both separators, and drive letters.
        plain = isinstance(file, str) and file.isprintable() and PureWindowsPath(file).name == file
        if not plain or file in ("", ".."):
            raise InputError(
                f"{path} names the shard {file!r:.100}, which is not a file name in its own "
                "folder. Put the shards beside the index and list them by name."
            )
    return listed


def _only_file(folder: Folder, files: set[str]) -> str:
    found = sorted(filter(_is_weights, files))
    if SINGLE in found:
        return SINGLE
    if len(found) == 1 and "-of-" not in found[0]:
        return found[0]
    if found:
        raise InputError(
            f"{folder.source} holds {found[0]}, but not {SINGLE}, and {INDEX}, which lists the "
            "shards, is missing. Download or copy it too."
        )
    if pickles := sorted(name for name in files if name.endswith(PICKLE_SUFFIXES)):
        raise InputError(
            f"{folder.source} has no safetensors weights, only {pickles[0]}. {PICKLE_REMEDY}"
        )
    raise InputError(f"{folder.source} has no weights: {SINGLE} is missing. Download or copy it.")
