"""Find and read tokenizer files, with the Hugging Face settings that lie beside them."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgellm.errors import InputError
from edgellm.files.textfiles import MAX_JSON_BYTES, read_bytes, read_json
from edgellm.tokenizer.description import Description, steps
from edgellm.tokenizer.host import Tokenizer
from edgellm.tokenizer.llama2c import read_llama2c
from edgellm.tokenizer.sentencepiece_model import read_sentencepiece
from edgellm.tokenizer.settings import apply_settings, read_settings, with_opening_space
from edgellm.tokenizer.vocabularies import (
    CONVERT_IT,
    UnknownTokenizerError,
    read_tekken,
    read_vocab_and_merges,
    read_word_pieces,
)

_BARE = {
    "vocab.json": read_vocab_and_merges,
    "vocab.txt": read_word_pieces,
    "tekken.json": read_tekken,
}
_NAMES = ("tokenizer.json", "tokenizer.model", "tokenizer.bin", *_BARE)
_UNKNOWN_FILES = ("*.tiktoken", "*.model", "tokenizer.model.v*", "tokenizer_config.json")
_TIKTOKEN = re.compile(rb"[A-Za-z0-9+/]+=* 0\r?\n")  # a token in base64, and its rank
_MAX_BINARY_BYTES = 16 << 20  # Gemma 3's tokenizer.model has 5 MB
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def find_tokenizer(folder: Path | str) -> Tokenizer | None:
    """The tokenizer in a checkpoint's or an export's folder, if it has one."""
    paths = (Path(folder) / name for name in _NAMES)
    return next((load_tokenizer(path) for path in paths if path.is_file()), None)


def checkpoint_tokenizer(folder: Path) -> Tokenizer | None:
    """Like `find_tokenizer`, but it raises UnknownTokenizerError for the files of another kind."""
    if found := find_tokenizer(folder):
        return found
    if other := next((path for pattern in _UNKNOWN_FILES for path in folder.glob(pattern)), None):
        raise UnknownTokenizerError(
            f"{folder} has {other.name}, but none of {', '.join(_NAMES)}. {CONVERT_IT}"
        )
    return None


def load_tokenizer(path: Path | str) -> Tokenizer:
    """Read a folder, a `tokenizer.json`, a bare vocabulary, or a SentencePiece or llama2.c file."""
    path = Path(path)
    if path.is_dir():
        if found := find_tokenizer(path):
            return found
        raise InputError(f"{path} holds none of {', '.join(_NAMES)}. Pass the tokenizer's file.")
    data = read_bytes(path, MAX_JSON_BYTES if path.suffix == ".json" else _MAX_BINARY_BYTES)
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the tokenizer. Run `git lfs pull`.")
    # Settings belong to the folder's own tokenizer, not to any file that happens to lie there.
    settings = read_settings(path.parent) if path.name in (*_NAMES[:2], *_BARE) else {}
    is_json = path.suffix == ".json" or data.startswith((b'{"', b"{\n", b"{\r", *_MARKS))
    description = read_json(path) if is_json and path.name not in _BARE else None
    with _naming(path):
        if path.name in _BARE:
            tokenizer = _BARE[path.name](path, settings)
        elif description is not None:
            tokenizer = _from_description(description)
        elif _TIKTOKEN.match(data):
            raise UnknownTokenizerError(
                f"It is a tiktoken file, which does not say how to split a text. {CONVERT_IT}"
            )
        elif data[:1] == b"\n" and data[2:3] == b"\n":  # a piece, which opens with its text
            tokenizer = with_opening_space(read_sentencepiece(data), settings)
        else:
            tokenizer = read_llama2c(data)
        return apply_settings(tokenizer, settings) if settings or path.name in _BARE else tokenizer


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"Cannot use the tokenizer {path}. {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(
            f"The tokenizer {path} or the tokenizer_config.json beside it has a malformed "
            f"setting ({error}). Fetch the files again."
        ) from None


def _from_description(description: Description) -> Tokenizer:
    if "model" not in description:
        raise InputError("It has no `model`, so it is not a tokenizer.json. Pass that file.")
    before: list[int] = []
    after: list[int] = []
    for step in steps(description.get("post_processor")):
        if step["type"] in ("BertProcessing", "RobertaProcessing"):
            before, after = [step["cls"][1]], [step["sep"][1]]
        elif step["type"] == "TemplateProcessing":
            side = before
            for piece in step["single"]:
                if "SpecialToken" in piece:
                    side += step["special_tokens"][piece["SpecialToken"]["id"]]["ids"]
                else:
                    side = after
    if len(before) > 1 or len(after) > 1:
        raise InputError(
            "Its post_processor puts several tokens at one end of a text, and edgellm puts at most "
            "one. Remove it from a copy, and give the others with --prefix or --tokens."
        )
    return Tokenizer(
        description, start_token=next(iter(before), None), close_token=next(iter(after), None)
    )
