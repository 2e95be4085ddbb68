"""The tokenizer that a GGUF file describes in its `tokenizer.*` metadata."""

import re
from collections.abc import Mapping
from typing import Any

from edgellm.errors import InputError
from edgellm.tokenizer.description import (
    SPACE_MARK,
    Description,
    byte_level,
    describe_bpe,
)
from edgellm.tokenizer.gguf_splits import SPLITTINGS
from edgellm.tokenizer.host import Tokenizer
from edgellm.tokenizer.scored import Kind, Piece, added_pieces, describe_scored, number_pieces
from edgellm.tokenizer.sentencepiece_model import character_map, space_cleaners

_PREFIX = "tokenizer.ggml."
_REMEDY = "Pass the model's tokenizer.json with --tokenizer."
# A file has room for few end tokens, so like llama.cpp we also know these by their spelling.
TURN_ENDS = (
    *("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<end_of_turn>"),
    *("<|end_of_text|>", "<EOT>", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
)
_NAMED_IDS = {"unk": "unknown", "pad": "padding", "sep": "seperator", "mask": "mask"}  # sic


def tokenizer_from_gguf(fields: Mapping[str, Any]) -> Tokenizer | None:
    """`fields` maps full key names to strings, numbers and lists. None if there is no tokenizer."""
    own = _own_fields(fields)
    if own.get("model") in (None, "none", "no_vocab"):
        return None
    if own["model"] not in ("llama", "gpt2"):
        raise InputError(f"The GGUF tokenizer model {own['model']!r} is not supported. {_REMEDY}")
    try:
        return _convert(own, fields.get("tokenizer.chat_template"), fields.get("general.name", ""))
    except KeyError as error:
        raise InputError(f"The GGUF file lacks {_PREFIX}{error.args[0]}. {_REMEDY}") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The GGUF file's tokenizer is damaged ({error}). {_REMEDY}") from None


def _own_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(_PREFIX): fields[key] for key in fields if key.startswith(_PREFIX)}


def _convert(own: dict[str, Any], template: str | None, model_name: str) -> Tokenizer:
    scored = own["model"] == "llama"
    tokens = own["tokens"]
    scores = own["scores"] if scored else [0.0] * len(tokens)
    kinds = own.get("token_type", [Kind.NORMAL] * len(tokens))
    if not len(tokens) == len(scores) == len(kinds):
        raise ValueError(f"{len(tokens)} tokens, {len(scores)} scores and {len(kinds)} types")
    controls = {*TURN_ENDS, "</s>"}  # some converters marked these wrongly
    kinds = [
        Kind.CONTROL if kind == Kind.USER_DEFINED and text in controls else kind
        for text, kind in zip(tokens, kinds, strict=True)
    ]
    pieces = list(map(Piece, tokens, scores, kinds))
    # Converters pad the list to the embedding's rows. Spare rows are not tokens.
    while pieces and pieces[-1].kind == Kind.UNUSED:
        pieces.pop()
    ids = {"bos": 1, "eos": 2} if scored else {}
    for name in ("bos", "eos", "eot", "eom"):
        if f"{name}_token_id" in own:
            ids[name] = int(own[f"{name}_token_id"])
    for name, token in ids.items():
        if not 0 <= token < len(pieces):
            raise ValueError(f"{name}_token_id is {token}, with {len(pieces)} tokens")
    description = _describe_llama(own, pieces) if scored else _describe_gpt2(own, pieces)
    if re.search("phi-?3", model_name, re.IGNORECASE):  # the file has no key for this
        for added in description["added_tokens"]:
            added["rstrip"] = added["content"] not in ("<unk>", "<s>", "<|endoftext|>")
    starts = own.get("add_bos_token", scored or SPLITTINGS[own["pre"]].starts)
    named = {name: own.get(f"{key}_token_id", -1) for name, key in _NAMED_IDS.items()} | ids
    return Tokenizer(
        description,
        start_token=ids.get("bos") if starts else None,
        close_token=ids.get("eos") if own.get("add_eos_token") else None,
        end_tokens=[token for name, token in ids.items() if name != "bos"],
        chat_template=template,
        token_names={
            f"{name}_token": tokens[i] for name, i in named.items() if 0 <= i < len(pieces)
        },
    )


def _describe_llama(own: dict[str, Any], pieces: list[Piece]) -> Description:
    normalizers = character_map(bytes(own.get("precompiled_charsmap", b"")))
    if own.get("remove_extra_whitespaces"):
        normalizers += space_cleaners()
    prefix = own.get("add_space_prefix", True)
    return describe_scored(pieces, prefix=prefix, normalizers=normalizers, cut_first=True)


def _describe_gpt2(own: dict[str, Any], pieces: list[Piece]) -> Description:
    if (pre := own["pre"]) not in SPLITTINGS:
        raise InputError(f"The GGUF pre-tokenizer {pre!r:.60} is not supported. {_REMEDY}")
    splitting = SPLITTINGS[pre]
    return describe_bpe(
        number_pieces(pieces),
        [merge.split(" ") for merge in own["merges"]],
        added=added_pieces(pieces),
        normalizers=[{"type": "NFC"}] if own.get("normalizer.nfc", splitting.nfc) else [],
        pre_tokenizers=splitting.steps,
        decoders=[byte_level(use_regex=True)],
        ignore_merges=splitting.whole_words,
    )


def completed_from_gguf(tokenizer: Tokenizer, fields: Mapping[str, Any]) -> Tokenizer:
    """A tokenizer that the user gave for this file, with what only the file says.

    A lone tokenizer.json has no chat template, and may not name its start and end tokens.
    """
    own, spellings = _own_fields(fields), tokenizer.spellings
    tokens = own.get("tokens")
    if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
        return tokenizer
    _check_same_vocabulary(spellings, tokens)
    keys = {"bos": "bos", "eos": "eos"} | _NAMED_IDS
    found = {name: own.get(f"{key}_token_id") for name, key in keys.items()}
    ids = {
        name: token for name, token in found.items() if type(token) is int and token in spellings
    }
    start, template = tokenizer.start_token, fields.get("tokenizer.chat_template")
    if not tokenizer.token_names and "add_bos_token" in own:  # it came with no settings
        start = ids.get("bos", start) if own["add_bos_token"] else None
    return tokenizer.changed(
        start_token=start,
        chat_template=tokenizer.chat_template or (template if isinstance(template, str) else None),
        token_names={f"{name}_token": spellings[i] for name, i in ids.items()}
        | tokenizer.token_names,
    )


def _check_same_vocabulary(spellings: dict[int, str], tokens: list[str]) -> None:
    """Converters rename a few spare and control tokens, so one in twenty may differ."""
    shared = [token for token in spellings if token < len(tokens)]
    spaces = str.maketrans(SPACE_MARK, " ")
    other = [i for i in shared if spellings[i].translate(spaces) != tokens[i].translate(spaces)]
    if len(other) * 20 > len(shared):
        first = min(other)
        raise InputError(
            f"The tokenizer is not this GGUF file's: {len(other):,} of {len(shared):,} tokens "
            f"differ, such as token {first}, {spellings[first]!r:.40} and {tokens[first]!r:.40}. "
            "Use the one that the model was trained with."
        )
