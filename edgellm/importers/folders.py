"""A checkpoint's files, in a local folder."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from edgellm.errors import InputError
from edgellm.files.textfiles import read_json
from edgellm.importers.files import cut_short, map_array, read_array, read_start

MAX_JSON_BYTES = 4 << 20  # of settings, an index or a header: room for 25,000 tensors
FLOAT_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "bfloat16", "F64": "<f8"}

# Each tensor's type and shape.
Header = dict[str, tuple[str, tuple[int, ...]]]


@dataclass
class Folder:
    source: str  # the id or absolute path that the user knows it by
    path: Path  # holds the settings and the tokenizer
    _layouts: dict[str, tuple[int, dict[str, Any]]] = field(default_factory=dict, init=False)

    def file_names(self) -> set[str]:
        try:
            return {entry.name for entry in self.path.iterdir()}
        except OSError as error:
            raise InputError(f"Cannot list {self.path}: {error.strerror}.") from None

    def holds(self, name: str) -> bool:
        try:
            return (self.path / name).is_file()
        except OSError as error:
            raise InputError(f"Cannot read {self.path / name}: {error.strerror}.") from None

    def read_json(self, name: str) -> dict[str, Any]:
        path = self.path / name
        read_start(path, 0)
        return read_json(path, MAX_JSON_BYTES)

    def weights_path(self, name: str) -> Path:
        return self.path / name

    def header(self, name: str) -> Header:
        _, entries = self._layout(name)
        return {key: (entry["dtype"], tuple(entry["shape"])) for key, entry in entries.items()}

    def read(self, name: str, tensor: str, mapped: bool = False) -> NDArray:
        """A tensor whose type is in FLOAT_TYPES."""
        start, entries = self._layout(name)
        entry = entries[tensor]
        offset, shape = start + entry["data_offsets"][0], entry["shape"]
        if entry["dtype"] == "BF16":
            # It teaches numpy the name, and can take a second to load.
            import ml_dtypes  # noqa: F401
        dtype = np.dtype(FLOAT_TYPES[entry["dtype"]])
        read = map_array if mapped else read_array
        return read(self.weights_path(name), offset, dtype, math.prod(shape)).reshape(shape)

    def _layout(self, name: str) -> tuple[int, dict[str, Any]]:
        if name not in self._layouts:
            self._layouts[name] = _read_layout(self.weights_path(name))
        return self._layouts[name]


def _read_layout(path: Path) -> tuple[int, dict[str, Any]]:
    """Where a safetensors file's data starts, and its header.

    The library checks the file, but does not read it: it would either keep the file mapped or
    parse the header again for every tensor.
    """
    start = read_start(path, 9)
    if len(start) < 9:
        raise cut_short(path, 9)
    if not start.endswith(b"{"):
        raise InputError(f"{path} is not a safetensors file. Download or copy it again.")
    if (size_bytes := int.from_bytes(start[:8], "little")) > MAX_JSON_BYTES:
        raise InputError(
            f"{path} claims a header of {size_bytes:,} bytes, but the limit is "
            f"{MAX_JSON_BYTES:,}. Download or copy it again."
        )
    try:
        with safe_open(path, "numpy"):
            entries = json.loads(read_start(path, 8 + size_bytes)[8:])
    except (SafetensorError, OSError, ValueError) as error:
        raise InputError(
            f"{path} is cut short or damaged ({error}). Download or copy it again."
        ) from None
    entries.pop("__metadata__", None)
    if not all(isinstance(entry, dict) for entry in entries.values()):
        raise InputError(f"{path} has a damaged header. Download or copy it again.")
    return 8 + size_bytes, entries
