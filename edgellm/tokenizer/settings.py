"""The Hugging Face settings that lie beside a tokenizer, and what each changes in it."""

from pathlib import Path
from typing import Any

from edgellm.errors import InputError
from edgellm.files.textfiles import MAX_JSON_BYTES, read_json, read_text
from edgellm.tokenizer.description import SPACE_MARK, Description, Step, added_token, steps
from edgellm.tokenizer.host import Tokenizer
from edgellm.tokenizer.vocabularies import spelling_of

_USUAL_NAMES = ("bos_token", "eos_token", "unk_token", "pad_token")
# The names that some classes give without any setting.
_CLASS_NAMES = {
    "GPT2Tokenizer": dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    "GPTNeoXTokenizer": dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    "Qwen2Tokenizer": dict.fromkeys(("eos_token", "unk_token", "pad_token"), "<|endoftext|>"),
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "GemmaTokenizer": {f"{name}_token": f"<{name}>" for name in ("bos", "eos", "unk", "pad")},
}
# Each setting of BERT's class, and its name in the normalizer.
_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read_settings(folder: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json", "chat_template.json"):
        if (folder / name).is_file():
            settings |= read_json(folder / name)
    if (folder / "added_tokens.json").is_file():
        settings["added_token_ids"] = read_json(folder / "added_tokens.json")
    if (folder / "chat_template.jinja").is_file():
        settings["chat_template"] = read_text(folder / "chat_template.jinja", MAX_JSON_BYTES)
    return settings


def with_opening_space(base: Tokenizer, settings: dict[str, Any]) -> Tokenizer:
    """For a SentencePiece model. Its settings may drop the space before a text, or all but one."""
    normalizers, decoders = (
        steps(base.description["normalizer"]),
        steps(base.description["decoder"]),
    )
    others = [step for step in normalizers if step["type"] != "Prepend"]
    never = settings.get("add_prefix_space") is False
    if not never and (settings.get("legacy") is not False or others == normalizers):
        return base
    first = {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": "first"}
    stages = {
        "normalizer": {"type": "Sequence", "normalizers": others},
        "pre_tokenizer": None if never else first | {"split": False},
    }
    if never:
        kept = [step for step in decoders if step["type"] != "Strip"]
        stages["decoder"] = {"type": "Sequence", "decoders": kept}
    return base.changed(base.description | stages)


def apply_settings(base: Tokenizer, settings: dict[str, Any]) -> Tokenizer:
    template = _default_template(settings.get("chat_template"))
    _refuse_unfollowed(settings, template)
    added = _added_tokens(base, settings)
    ids = {spelling: token for token, spelling in base.spellings.items()}
    for token, entry in added.items():
        if ids.setdefault(entry["content"], token) != token or (
            base.spellings.get(token, entry["content"]) != entry["content"]
        ):
            raise InputError(
                f"Its settings give {entry['content']!r} the id {token}, which the vocabulary "
                "contradicts. Use files from one checkpoint."
            )

    names = _names(base, settings)
    # A saved tokenizer lists its end tokens, and its control tokens are already settled.
    for spelling in [] if "end_token_ids" in settings else _controls(names, settings, template):
        if spelling not in ids and _is_shown(spelling, names, template):
            ids[spelling] = max(ids.values()) + 1  # as transformers adds it
        if (token := ids.get(spelling, -1)) >= 0:
            blank = added_token(token, spelling, special=True)
            added[token] = added.get(token, blank) | {"special": True}
    names = {name: spelling for name, spelling in names.items() if spelling in ids}
    named = {name: ids[spelling] for name, spelling in names.items()}
    close = _end_of_text(settings, "eos", named, base.close_token)
    ends = [named["eos_token"]] if "eos_token" in named else []

    model = base.description["model"]
    if model["type"] == "BPE":  # keeps the added tokens' ids, even with gaps between them
        model = model | {"vocab": model["vocab"] | {t["content"]: i for i, t in added.items()}}
    description = base.description | {
        "model": model,
        "added_tokens": [added[i] for i in sorted(added)],
    }
    return Tokenizer(
        _with_options(description, settings),
        start_token=_end_of_text(settings, "bos", named, base.start_token),
        close_token=settings.get("close_token_id", close),
        end_tokens=settings.get("end_token_ids", [*ends, *base.end_tokens]),
        chat_template=template,
        token_names=names,
        source_ids=map(int, settings.get("source_ids", ())),
    )


def _refuse_unfollowed(settings: dict[str, Any], template: str | None) -> None:
    if settings.get("fix_mistral_regex"):
        raise InputError(
            "Its settings have fix_mistral_regex, which replaces the pattern in the file. Put the "
            "right pattern in tokenizer.json, and remove the setting."
        )
    if settings.get("split_special_tokens") and template:
        raise InputError(
            "Its settings have split_special_tokens, which would spell out the chat template's "
            "control tokens. Remove it: edgellm always keeps a user's text as text."
        )


def _added_tokens(base: Tokenizer, settings: dict[str, Any]) -> dict[int, Step]:
    added = {token["id"]: token for token in base.description["added_tokens"]}
    for content, token in settings.get("added_token_ids", {}).items():
        added.setdefault(token, added_token(token, content, special=False))
    for key, entry in settings.get("added_tokens_decoder", {}).items():
        if int(key) not in base.control_tokens:
            blank = added_token(int(key), entry["content"], special=False)
            added[int(key)] = blank | {flag: entry[flag] for flag in blank if flag in entry}
    return added


def _names(base: Tokenizer, settings: dict[str, Any]) -> dict[str, str]:
    """Every special token that has a name, which is a variable of the chat template."""
    implied = _CLASS_NAMES.get(str(settings.get("tokenizer_class")).removesuffix("Fast"), {})
    stated = {key: value for key, value in settings.items() if key.endswith("_token")}
    stated = {k: v for k, v in stated.items() if k in _USUAL_NAMES or isinstance(v, str | dict)}
    for key in ("extra_special_tokens", "model_specific_special_tokens"):
        stated |= settings[key] if isinstance(settings.get(key), dict) else {}
    return (
        {name: text for name, text in implied.items() if name not in stated}
        | base.token_names
        | {name: spelling_of(t) for name, t in stated.items() if t}
    )


def _controls(names: dict[str, str], settings: dict[str, Any], template: str | None) -> list[str]:
    """A token such as the pad may be an ordinary one, so it counts only if a template has it."""
    spellings = [
        text
        for name, text in names.items()
        if name in ("bos_token", "eos_token") or name in (template or "")
    ]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        spellings += map(spelling_of, settings[key] if isinstance(settings.get(key), list) else ())
    return spellings


def _is_shown(spelling: str, names: dict[str, str], template: str | None) -> bool:
    words = [spelling, *(name for name, text in names.items() if text == spelling)]
    return any(word in (template or "") for word in words)


def _end_of_text(
    settings: dict[str, Any], side: str, named: dict[str, int], usual: int | None
) -> int | None:
    """The token that `add_bos_token` or `add_eos_token` asks for."""
    if (adds := settings.get(key := f"add_{side}_token")) not in (None, True, False):
        raise InputError(f"Its settings give {key} as {adds!r:.40}. Write true or false.")
    if not adds:
        return usual if adds is None else None
    if (token := named.get(f"{side}_token", usual)) is None:
        raise InputError(f"It sets {key} without a known {side}_token. Name one.")
    return token


def _with_options(description: Description, settings: dict[str, Any]) -> Description:
    """The options with which a tokenizer's class overrides its file."""
    normalizer, splits = description["normalizer"], steps(description["pre_tokenizer"])
    if normalizer and normalizer["type"] == "BertNormalizer":
        options = {ours: settings[key] for key, ours in _BERT_OPTIONS.items() if key in settings}
        return description | {"normalizer": normalizer | options}
    has_class = str(settings.get("tokenizer_class")).removesuffix("Fast") in _CLASS_NAMES
    spaced = settings.get("add_prefix_space")
    last = splits[-1] if splits and splits[-1]["type"] == "ByteLevel" else None
    if has_class and last and spaced is not None and spaced != last["add_prefix_space"]:
        splits = [*splits[:-1], last | {"add_prefix_space": spaced}]
        return description | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": splits}}
    return description


def _default_template(template: Any) -> str | None:
    if template is None or isinstance(template, str):
        return template
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}
    return template.get("default")
