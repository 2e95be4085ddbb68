"""The digests by which an export tells its own files from edited ones."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from edgellm.errors import InputError
from edgellm.files.textfiles import read_json

_SHOWN_FILES = 8
# The layouts in which an export writes JSON: its own files', and the tokenizer's.
_JSON_LAYOUTS: tuple[dict[str, Any], ...] = (
    {"indent": 1},
    {"indent": 1, "sort_keys": True},
    {"ensure_ascii": False, "sort_keys": True, "separators": (",", ":")},
)


def text_digest(text: str) -> str:
    return _digest(text.encode(errors="surrogatepass"))


def file_digest(path: Path) -> str:
    """In text, CRLF counts as LF: git changes one to the other."""
    if path.suffix != ".bin":
        return _digest(path.read_bytes())
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def has_digest(path: Path, digest: str | None) -> bool:
    """JSON may also have been indented anew."""
    if digest is None or not path.is_file():
        return False
    if file_digest(path) == digest:
        return True
    if path.suffix != ".json":
        return False
    try:
        value = read_json(path)
    except InputError:
        return False
    return any(text_digest(json.dumps(value, **how) + "\n") == digest for how in _JSON_LAYOUTS)


def listed(names: Iterable[str]) -> str:
    """File names for a message."""
    shown = sorted(names)
    more = f" and {len(shown) - _SHOWN_FILES} more" if len(shown) > _SHOWN_FILES else ""
    return ", ".join(shown[:_SHOWN_FILES]) + more


def _digest(text: bytes) -> str:
    return hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest()[:32]
