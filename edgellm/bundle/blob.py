"""weights.bin: a header, then everything constant at the offsets that the plan gave it."""

import hashlib
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from edgellm.errors import InputError
from edgellm.targets.kernels.layout import Bytes

VERSION = 1
UPDATABLE_VERSION = 2  # its CRC also covers the digest, which no firmware knows in advance
# Magic, version, size, the CRC-32 of all that follows this header, and 16 bytes of its SHA-256.
HEADER = struct.Struct("<4sIII16s")
_MAGIC = b"ELLM"
_OPENINGS = [_MAGIC + version.to_bytes(4, "little") for version in (VERSION, UPDATABLE_VERSION)]


def seal(blob: Bytes, version: int = VERSION) -> None:
    """Writes the header, once everything else is in place."""
    payload = blob[HEADER.size :].data
    digest = hashlib.sha256(payload).digest()[:16]
    crc = zlib.crc32(payload, zlib.crc32(digest) if version == UPDATABLE_VERSION else 0)
    header = HEADER.pack(_MAGIC, version, len(blob), crc, digest)
    blob[: HEADER.size] = np.frombuffer(header, np.uint8)


def identity(blob: Bytes) -> dict[str, int | str]:
    """What the manifest records of it."""
    _, _, size_bytes, crc, digest = HEADER.unpack(blob[: HEADER.size].tobytes())
    return {"size_bytes": size_bytes, "crc32": crc, "id": digest.hex()}


def read(path: Path, expected: Mapping[str, int | str]) -> Bytes:
    with _reading(path):
        blob = np.fromfile(path, np.uint8)
    header, payload = blob[: HEADER.size], blob[HEADER.size :].data
    _compare(path, expected, header, len(blob), zlib.crc32(payload, _crc_of_header(header)))
    return blob


def check(path: Path, expected: Mapping[str, int | str]) -> None:
    """What `read` checks, a piece at a time."""
    with _reading(path), path.open("rb") as file:
        header = np.frombuffer(file.read(HEADER.size), np.uint8)
        crc = _crc_of_header(header)
        while piece := file.read(1 << 20):
            crc = zlib.crc32(piece, crc)
        _compare(path, expected, header, file.tell(), crc)


def _crc_of_header(header: Bytes) -> int:
    return zlib.crc32(header[16:].tobytes()) if header[:8].tobytes() == _OPENINGS[1] else 0


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Export the model again.") from None


def _compare(
    path: Path, expected: Mapping[str, int | str], header: Bytes, size_bytes: int, crc: int
) -> None:
    if size_bytes != expected["size_bytes"]:
        problem = f"has {size_bytes:,} bytes, not {expected['size_bytes']:,}"
    elif header[:8].tobytes() not in _OPENINGS or identity(header) != expected:
        problem = "has a damaged header or belongs to another export"
    elif crc != expected["crc32"]:
        problem = "holds damaged weights: their checksum is wrong"
    else:
        return
    raise InputError(f"{path} {problem}. Restore it, or export the model again.")
