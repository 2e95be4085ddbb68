"""Read the files that users write, as their editors save them, and up to a limit of size."""

import codecs
import json
from pathlib import Path
from typing import Any

from edgellm.errors import InputError

MAX_TEXT_BYTES = 256 << 20
MAX_JSON_BYTES = 64 << 20  # Gemma 3's tokenizer.json has 33 MB
MAX_JSON_VALUES = 1 << 22  # and under 2 million of these


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """It opens the file once and never asks for its size, so a pipe will do."""
    try:
        with path.open("rb") as file:
            data = bytearray()
            while len(data) <= max_bytes and (more := file.read(1 << 16)):
                data += more
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > max_bytes:
        raise InputError(
            f"{path} is over {max_bytes:,} bytes, which is the limit. Check that it is the right "
            "file, or shorten it."
        )
    return bytes(data)


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8, or UTF-16 with a byte-order mark. Every line ending becomes a newline."""
    data = read_bytes(path, max_bytes)
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{path} holds zero bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path, max_bytes: int = MAX_JSON_BYTES) -> dict[str, Any]:
    """A file that holds one JSON object."""

    def unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(last := dict(pairs)) < len(pairs):
            for key, value in pairs:
                if value != last[key] and value is not last[key]:
                    raise InputError(f"{path} gives {key!r:.80} two values. Remove one of them.")
        return last

    text = read_text(path, max_bytes)
    if sum(map(text.count, ",[{")) > MAX_JSON_VALUES:
        raise InputError(
            f"{path} has over {MAX_JSON_VALUES:,} values, which is the limit. Check that it is "
            "the right file."
        )
    try:
        value = json.loads(text, object_pairs_hook=unambiguous)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to read. Flatten it.") from None
    except ValueError as error:
        raise InputError(
            f"{path} is not valid JSON: {error}. Correct the file. JSON has no comments, and no "
            "comma after a last item."
        ) from None
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold a JSON object, not a {type(value).__name__}.")
    return value
