"""Recognise a tokenizer's steps as features of the C tokenizer, or refuse them by name."""

from enum import IntFlag, auto
from typing import NoReturn

from edgellm.errors import InputError
from edgellm.tokenizer.description import (
    GPT2_PATTERN,
    LLAMA3_PATTERN,
    O200K_PATTERN,
    QWEN35_PATTERN,
    QWEN_PATTERN,
    SPACE_MARK,
    TEKKEN_PATTERN,
    Description,
    Step,
    replace,
    split_on,
    steps,
)
from edgellm.tokenizer.sentencepiece_model import space_cleaners


class Feature(IntFlag):
    """templates/runtime/text/el_text_tables.h has the same bits, and says what each means."""

    BYTE_LEVEL = auto()
    SPLIT_GPT2 = auto()
    SPLIT_LLAMA3 = auto()
    SPLIT_QWEN = auto()
    SPLIT_SPACES = auto()
    WHOLE_WORDS = auto()
    BYTE_FALLBACK = auto()
    UNKNOWN = auto()
    FUSE_UNKNOWN = auto()
    NFC = auto()
    SQUEEZE = auto()
    SPACE_MARK = auto()
    PREFIX = auto()
    PREFIX_ONCE = auto()
    PREFIX_FIRST = auto()
    DROP_SPACE = auto()
    ADDED = auto()
    CHAT = auto()
    SPLIT_QWEN35 = auto()
    SPLIT_O200K = auto()
    SPLIT_TEKKEN = auto()
    WORD_PIECES = auto()


PATTERNS = {
    Feature.SPLIT_GPT2: GPT2_PATTERN,
    Feature.SPLIT_LLAMA3: LLAMA3_PATTERN,
    Feature.SPLIT_QWEN: QWEN_PATTERN,
    Feature.SPLIT_QWEN35: QWEN35_PATTERN,
    Feature.SPLIT_O200K: O200K_PATTERN,
    Feature.SPLIT_TEKKEN: TEKKEN_PATTERN,
}
SINGLE_DIGITS = {"type": "Digits", "individual_digits": True}
_PREFIXES = {
    "never": Feature(0),
    "always": Feature.PREFIX | Feature.PREFIX_ONCE,
    "first": Feature.PREFIX | Feature.PREFIX_ONCE | Feature.PREFIX_FIRST,
}


def refuse(what: str) -> NoReturn:
    raise InputError(
        f"The device's tokenizer does not support {what}. Pass --host-tokenizer to tokenize on "
        "the host; the device then takes token ids."
    )


def recognise(description: Description) -> Feature:
    """The features that the model's options, the normalizer and the pre-tokenizer call for."""
    model = description["model"]
    if model["type"] == "WordPiece":
        return _word_pieces(description)
    if model["type"] != "BPE":
        refuse(f"the {model['type']} model")
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(option):
            refuse(f"the BPE option {option}")
    features = _normalizer(steps(description["normalizer"]))
    remaining = steps(description["pre_tokenizer"])
    if any(step["type"] == "ByteLevel" for step in remaining[:-1]):
        refuse(f"the pre-tokenizer {_name(remaining[-1])} after ByteLevel")
    if remaining and remaining[-1]["type"] == "ByteLevel":
        if features & (Feature.SPACE_MARK | Feature.PREFIX):
            refuse("a Replace or Prepend normalizer before the ByteLevel pre-tokenizer")
        return features | _byte_level(remaining[:-1], remaining[-1])
    for step in remaining:
        features |= _pre_tokenizer(step, features, alone=len(remaining) == 1)
    return features


def _word_pieces(description: Description) -> Feature:
    stages = {"normalizer": "BertNormalizer", "pre_tokenizer": "BertPreTokenizer"}
    for stage, wanted in stages.items():
        if [step["type"] for step in steps(description[stage])] != [wanted]:
            refuse(f"the WordPiece model without {wanted} as its only {stage}")
    model = description["model"]
    if model["unk_token"] not in model["vocab"]:
        refuse(f"the unk_token {model['unk_token']!r}, which its vocabulary lacks")
    if model["continuing_subword_prefix"] != "##" or model["max_input_chars_per_word"] > 1000:
        refuse("the WordPiece model with another prefix than ##, or words of over 1,000 characters")
    if any(t["normalized"] and not t["special"] for t in description["added_tokens"]):
        refuse("a normalized added token with the WordPiece model")
    return Feature.WORD_PIECES


def _normalizer(remaining: list[Step]) -> Feature:
    def take(*wanted: Step) -> bool:
        found = remaining[: len(wanted)] == list(wanted)
        if found:
            del remaining[: len(wanted)]
        return found

    features = Feature(0)
    mark, prefix = replace(" ", SPACE_MARK), {"type": "Prepend", "prepend": SPACE_MARK}
    if take({"type": "NFC"}):
        features |= Feature.NFC
    if take(*space_cleaners()):
        features |= Feature.SQUEEZE
    if take(mark, prefix) or take(prefix, mark):
        features |= Feature.SPACE_MARK | Feature.PREFIX
    elif take(mark):
        features |= Feature.SPACE_MARK
    elif take(prefix | {"prepend": " "}):
        features |= Feature.PREFIX
    if remaining:
        refuse(f"the normalizer {_name(remaining[0])}")
    return features


def _byte_level(before: list[Step], last: Step) -> Feature:
    if last["add_prefix_space"]:
        refuse("the ByteLevel option add_prefix_space")
    if last["use_regex"]:
        if before in ([], [SINGLE_DIGITS]):
            return Feature.BYTE_LEVEL | Feature.SPLIT_GPT2
    elif not before:
        return Feature.BYTE_LEVEL
    else:
        for feature, pattern in PATTERNS.items():
            # These patterns match all of any text, so removing what they miss changes nothing.
            inverted = split_on(pattern) | {"behavior": "Removed", "invert": True}
            if before in ([split_on(pattern)], [inverted]):
                return Feature.BYTE_LEVEL | feature
    refuse(f"the pre-tokenizer {' then '.join(map(_name, before))} before ByteLevel")


def _pre_tokenizer(step: Step, features: Feature, *, alone: bool) -> Feature:
    marked = Feature.SPACE_MARK in features
    if marked and step.get("pattern") == {"String": " "} and not step["invert"]:
        return Feature(0)  # Gemma splits on the spaces that it has already replaced
    if step["type"] == "Metaspace" and alone and Feature.PREFIX not in features:
        found = _PREFIXES[step["prepend_scheme"]]
        if step["split"]:
            found |= Feature.SPLIT_SPACES
        if step["replacement"] == SPACE_MARK:
            return found | Feature.SPACE_MARK
        if step["replacement"] == " " and not marked:
            return found
    refuse(f"the pre-tokenizer {_name(step)}")


def _name(step: Step) -> str:
    patterns = step.get("pattern", {}).values()
    return step["type"] + "".join(f" on {pattern[:200]!r}" for pattern in patterns)
