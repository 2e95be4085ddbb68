"""What every weights file has in common: it may be absent, a pointer or cut short."""

import stat
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edgellm.errors import InputError

GGUF_MAGIC = b"GGUF"
PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt")
PICKLE_REMEDY = (
    "Reading a pickle can run code, so edgellm never does. If you trust it, load it with "
    "transformers and call save_pretrained(), which writes safetensors."
)


def read_start(path: Path, size_bytes: int) -> bytes:
    """Up to `size_bytes` from the start of a weights file."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise InputError(f"{path} is not an ordinary file. Save its contents to one.")
        with path.open("rb") as file:
            start = file.read(max(size_bytes, 64))
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Download or copy it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if start.startswith(b"version https://git-lfs"):
        raise InputError(
            f"{path} is a Git LFS pointer, not the file. Run `git lfs pull` in its repository."
        )
    if start.lower().startswith((b"<!doctype html", b"<html")):
        raise InputError(f"{path} is a web page, not the file itself. Use its download link.")
    return start[:size_bytes]


def cut_short(path: Path, needed_bytes: int) -> InputError:
    return InputError(
        f"{path} is cut short: it has {path.stat().st_size:,} bytes, but needs at least "
        f"{needed_bytes:,}. Download or copy it again."
    )


def read_array(path: Path, offset: int, dtype: DTypeLike, count: int) -> NDArray:
    """Read, not map: a mapped file would count against the process until it is closed."""
    try:
        values = np.fromfile(path, dtype, count, offset=offset)
    except OSError as error:
        raise InputError(f"Cannot read {path} any more: {error.strerror}. Try again.") from None
    if values.size != count:
        raise cut_short(path, offset + count * values.itemsize)
    return values


def map_array(path: Path, offset: int, dtype: DTypeLike, count: int) -> NDArray:
    """For copying a small part out of a large array."""
    try:
        return np.memmap(path, dtype, "r", offset, (count,))
    except OSError as error:
        raise InputError(f"Cannot read {path} any more: {error.strerror}. Try again.") from None
    except ValueError:
        raise cut_short(path, offset + count * np.dtype(dtype).itemsize) from None
