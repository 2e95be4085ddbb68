"""Find and read tokenizer files, with the Hugging Face settings that lie beside them."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgellm.errors import InputError
from edgellm.files.textfiles import MAX_JSON_BYTES, read_bytes, read_json, read_text
from edgellm.tokenizer.description import Description, added_token, steps
from edgellm.tokenizer.host import Tokenizer
from edgellm.tokenizer.llama2c import read_llama2c
from edgellm.tokenizer.sentencepiece_model import read_sentencepiece

_NAMES = ("tokenizer.json", "tokenizer.model", "tokenizer.bin")
_TOKEN_NAMES = ("bos_token", "eos_token", "unk_token", "pad_token")
_MAX_BINARY_BYTES = 16 << 20  # Gemma 3's tokenizer.model has 5 MB
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def find_tokenizer(folder: Path | str) -> Tokenizer | None:
    """The tokenizer in a checkpoint's or an export's folder, if it has one."""
    paths = (Path(folder) / name for name in _NAMES)
    return next((load_tokenizer(path) for path in paths if path.is_file()), None)


def load_tokenizer(path: Path | str) -> Tokenizer:
    """Read a folder, a `tokenizer.json`, a SentencePiece model or a llama2.c tokenizer."""
    path = Path(path)
    if path.is_dir():
        if found := find_tokenizer(path):
            return found
        raise InputError(f"{path} holds none of {', '.join(_NAMES)}. Pass the tokenizer's file.")
    data = read_bytes(path, MAX_JSON_BYTES if path.suffix == ".json" else _MAX_BINARY_BYTES)
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the tokenizer. Run `git lfs pull`.")
    # Settings belong to the folder's own tokenizer, not to any file that happens to lie there.
    settings = _read_settings(path.parent) if path.name in _NAMES[:2] else {}
    is_json = path.suffix == ".json" or data.startswith((b'{"', b"{\n", b"{\r", *_MARKS))
    description = read_json(path) if is_json else None
    with _naming(path):
        if description is not None:
            tokenizer = _from_description(description)
        elif data[:1] == b"\n" and data[2:3] == b"\n":  # a piece, which opens with its text
            tokenizer = read_sentencepiece(data)
        else:
            tokenizer = read_llama2c(data)
        return _apply_settings(tokenizer, settings) if settings else tokenizer


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use the tokenizer {path}. {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(
            f"The tokenizer {path} or the tokenizer_config.json beside it has a malformed "
            f"setting ({error}). Fetch the files again."
        ) from None


def _read_settings(folder: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json", "chat_template.json"):
        if (folder / name).is_file():
            settings |= read_json(folder / name)
    if (folder / "added_tokens.json").is_file():
        settings["added_token_ids"] = read_json(folder / "added_tokens.json")
    if (folder / "chat_template.jinja").is_file():
        settings["chat_template"] = read_text(folder / "chat_template.jinja", MAX_JSON_BYTES)
    return settings


def _from_description(description: Description) -> Tokenizer:
    if "model" not in description:
        raise InputError("It has no `model`, so it is not a tokenizer.json. Pass that file.")
    start = None
    for step in steps(description.get("post_processor")):
        if step["type"] == "TemplateProcessing" and "SpecialToken" in step["single"][0]:
            (start,) = step["special_tokens"][step["single"][0]["SpecialToken"]["id"]]["ids"]
    return Tokenizer(description, start_token=start)


def _apply_settings(base: Tokenizer, settings: dict[str, Any]) -> Tokenizer:
    added = {token["id"]: token for token in base.description["added_tokens"]}
    for content, token in settings.get("added_token_ids", {}).items():
        added.setdefault(token, added_token(token, content, special=False))
    for key, entry in settings.get("added_tokens_decoder", {}).items():
        if int(key) not in base.control_tokens:
            blank = added_token(int(key), entry["content"], special=False)
            added[int(key)] = blank | {flag: entry[flag] for flag in blank if flag in entry}
    ids = {spelling: token for token, spelling in base.spellings.items()}
    for token, entry in added.items():
        if ids.setdefault(entry["content"], token) != token or (
            base.spellings.get(token, entry["content"]) != entry["content"]
        ):
            raise InputError(
                f"Its settings give {entry['content']!r} the id {token}, which the vocabulary "
                "contradicts. Use files from one checkpoint."
            )

    names = dict(base.token_names)
    names |= {name: _spelling(settings[name]) for name in _TOKEN_NAMES if settings.get(name)}
    names = {name: spelling for name, spelling in names.items() if spelling in ids}
    # A saved tokenizer lists its end tokens, and its control tokens are already settled.
    if "end_token_ids" not in settings:
        roles = [names[name] for name in ("bos_token", "eos_token") if name in names]
        for spelling in roles + list(
            map(_spelling, settings.get("additional_special_tokens") or ())
        ):
            if (token := ids.get(spelling)) is not None:
                blank = added_token(token, spelling, special=True)
                added[token] = added.get(token, blank) | {"special": True}

    start = base.start_token
    if (starts := settings.get("add_bos_token")) not in (None, True, False):
        raise InputError(f"Its settings give add_bos_token as {starts!r:.40}. Write true or false.")
    if starts:
        start = ids[names["bos_token"]] if "bos_token" in names else start
        if start is None:
            raise InputError("It sets add_bos_token without a known bos_token. Name one.")
    elif starts is not None:
        start = None
    ends = [ids[names["eos_token"]]] if "eos_token" in names else []

    model = base.description["model"]
    if model["type"] == "BPE":  # keeps the added tokens' ids, even with gaps between them
        model = model | {"vocab": model["vocab"] | {t["content"]: i for i, t in added.items()}}
    return Tokenizer(
        base.description | {"model": model, "added_tokens": [added[i] for i in sorted(added)]},
        start_token=start,
        end_tokens=settings.get("end_token_ids", [*ends, *base.end_tokens]),
        chat_template=_default_template(settings.get("chat_template")),
        token_names=names,
        source_ids=map(int, settings.get("source_ids", ())),
    )


def _spelling(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _default_template(template: Any) -> str | None:
    if template is None or isinstance(template, str):
        return template
    return {entry["name"]: entry["template"] for entry in template}.get("default")
