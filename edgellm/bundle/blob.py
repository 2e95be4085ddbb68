"""weights.bin: a header, then everything constant at the offsets that the plan gave it."""

import hashlib
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edgellm.errors import InputError
from edgellm.targets.kernels.layout import Bytes

VERSION = 1
# Magic, version, size, the CRC-32 of all that follows this header, and 16 bytes of its SHA-256.
HEADER = struct.Struct("<4sIII16s")
_MAGIC = b"ELLM"
_OPENING = _MAGIC + VERSION.to_bytes(4, "little")


def seal(blob: Bytes) -> None:
    """Writes the header, once everything else is in place."""
    payload = blob[HEADER.size :].data
    digest = hashlib.sha256(payload).digest()[:16]
    header = HEADER.pack(_MAGIC, VERSION, len(blob), zlib.crc32(payload), digest)
    blob[: HEADER.size] = np.frombuffer(header, np.uint8)


def identity(blob: Bytes) -> dict[str, int | str]:
    """What the manifest records of it."""
    _, _, size_bytes, crc, digest = HEADER.unpack(blob[: HEADER.size].tobytes())
    return {"size_bytes": size_bytes, "crc32": crc, "id": digest.hex()}


def read(path: Path, expected: Mapping[str, int | str]) -> Bytes:
    try:
        blob = np.fromfile(path, np.uint8)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Export the model again.") from None
    if len(blob) != expected["size_bytes"]:
        problem = f"has {len(blob):,} bytes, not {expected['size_bytes']:,}"
    elif blob[: len(_OPENING)].tobytes() != _OPENING or identity(blob) != expected:
        problem = "has a damaged header or belongs to another export"
    elif zlib.crc32(blob[HEADER.size :].data) != expected["crc32"]:
        problem = "holds damaged weights: their checksum is wrong"
    else:
        return blob
    raise InputError(f"{path} {problem}. Restore it, or export the model again.")
