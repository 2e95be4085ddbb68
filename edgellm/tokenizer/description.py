"""The one form that every tokenizer takes: the contents of a `tokenizer.json`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Description = dict[str, Any]
Step = dict[str, Any]  # a normalizer, pre-tokenizer, post-processor or decoder

SPACE_MARK = "▁"  # how SentencePiece spells a space
BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")

GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
QWEN35_PATTERN = QWEN_PATTERN.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(
    r"[^\s\p{L}", r"[^\s\p{L}\p{M}"
)


def _cased_pattern(tail: str, digits: str) -> str:
    """A word ends where a capital follows a small letter."""
    lead = r"[^\r\n\p{L}\p{N}]?"
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    rest = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    return f"{lead}{upper}*{lower}+{tail}|{lead}{upper}+{lower}*{tail}|{digits}|{rest}"


O200K_PATTERN = _cased_pattern("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")  # GPT-4o's
TEKKEN_PATTERN = _cased_pattern("", r"\p{N}")

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = sorted(set(range(256)) - set(_PRINTABLE))
# Byte-level vocabularies spell each byte as one visible character.
BYTE_OF_LETTER = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + index): byte for index, byte in enumerate(_HIDDEN)
}


def byte_level_bytes(token: str) -> bytes | None:
    """The bytes that a byte-level token spells, or None if it uses other characters."""
    try:
        return bytes([BYTE_OF_LETTER[letter] for letter in token])
    except KeyError:
        return None


def steps(stage: Step | None) -> list[Step]:
    """The steps of one stage of the pipeline, with sequences flattened."""
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    children = next(value for value in stage.values() if isinstance(value, list))
    return [step for child in children for step in steps(child)]


def added_token(token_id: int, content: str, *, special: bool) -> Step:
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": token_id, "content": content, "special": special, **flags}


def replace(old: str, new: str) -> Step:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def byte_level(*, use_regex: bool) -> Step:
    flags = {"add_prefix_space": False, "trim_offsets": False, "use_regex": use_regex}
    return {"type": "ByteLevel", **flags}


def split_on(pattern: str) -> Step:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def describe_bpe(
    vocab: Mapping[str, int],
    merges: Iterable[Sequence[str]],
    *,
    added: Sequence[Step],
    normalizers: Sequence[Step],
    pre_tokenizers: Sequence[Step],
    decoders: Sequence[Step],
    **model_options: Any,
) -> Description:
    def stage(key: str, children: Sequence[Step]) -> Step | None:
        return {"type": "Sequence", key: list(children)} if children else None

    pairs = [list(pair) for pair in merges]
    return {
        "version": "1.0",
        "added_tokens": list(added),
        "normalizer": stage("normalizers", normalizers),
        "pre_tokenizer": stage("pretokenizers", pre_tokenizers),
        "decoder": stage("decoders", decoders),
        "model": {"type": "BPE", "vocab": dict(vocab), "merges": pairs, **model_options},
    }
