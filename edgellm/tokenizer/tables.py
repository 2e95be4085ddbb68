"""Compile a tokenizer to the tables that templates/runtime/text/el_text_tables.h describes."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from edgellm.tokenizer.chat import Chat, Part, Slot
from edgellm.tokenizer.description import BYTE_TOKEN, SPACE_MARK, byte_level_bytes, steps
from edgellm.tokenizer.host import Tokenizer, build_backend
from edgellm.tokenizer.merges import forming_merges
from edgellm.tokenizer.pipeline import PATTERNS, SINGLE_DIGITS, Feature, recognise, refuse
from edgellm.tokenizer.unicode import cased_ranges, class_ranges, normal_form
from edgellm.tokenizer.word_pieces import character_tables

_NONE = 0xFFFFFFFF
_SCALARS = struct.Struct("<6I")
_COLUMNS = (
    *("text", "offsets", "sorted", "splits", "ranks", "byte_tokens", "raw_added", "added"),
    *("classes", "marks", "decomposed", "decompositions", "firsts", "seconds", "composites"),
    *("first_turn", "first_turn_with_system", "next_turn"),
)
_UTF8_BYTES = (*range(0xC0), *range(0xC2, 0xF5))
_MAX_TOKEN_BYTES = 4096  # keeps the window's sizes within 16 bits
_MIN_STEP_BYTES = 32
_WINDOW_TOKENS = 8  # how many of the longest token a step may take back
_CLUSTER_BYTES = 256


@dataclass(frozen=True)
class TableInfo:
    """What the code that reads some tables must be built with."""

    features: Feature
    work_bytes: int


def table_info(tables: bytes) -> TableInfo:
    bits, *_, window = _SCALARS.unpack_from(tables)
    features = Feature(bits)
    return TableInfo(features, 7 * window + _CLUSTER_BYTES * (Feature.NFC in features))


def compile_tokenizer(tokenizer: Tokenizer, chat: Chat | None = None) -> bytes:
    """Position-independent little-endian tables, to be placed on a multiple of four bytes."""
    compiler = _Compiler(tokenizer)
    if Feature.WORD_PIECES in compiler.features:
        compiler.add_word_pieces()
    else:
        compiler.add_vocabulary()
        compiler.add_fallback()
    compiler.add_added_tokens()
    compiler.add_unicode()
    if chat:
        compiler.add_chat(chat)
    return compiler.pack()


class _Compiler:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.description = tokenizer.plain_description
        self.features = recognise(self.description)
        self.model = self.description["model"]
        self.strings = list(tokenizer.token_bytes)
        self.columns: dict[str, Sequence[int]] = {}
        self.reachable: dict[bytes, int] = {}  # the tokens that merging can give
        self.unknown_token = _NONE
        if tokenizer.drops_opening_space:
            self.features |= Feature.DROP_SPACE

    def add_vocabulary(self) -> None:
        vocab, merges = self.model["vocab"], forming_merges(self.model["merges"])
        whole_words = self.model["ignore_merges"]
        added = {token["content"] for token in self.description["added_tokens"]}
        for spelling, token in vocab.items():
            formed = len(spelling) == 1 or spelling in merges
            if formed or (whole_words and spelling not in added):
                self._make_reachable(spelling, token)
        splits, ranks = [0] * self.tokenizer.size, [0] * self.tokenizer.size
        for rank, (spelling, (left, right)) in enumerate(merges.items()):
            for half in left, right:
                if BYTE_TOKEN.fullmatch(half) or half == self.model["unk_token"]:
                    refuse(f"a merge with the token {half!r}")
            splits[vocab[spelling]], ranks[vocab[spelling]] = len(self._text(left) or b""), rank
        in_id_order = all(vocab[a] < vocab[b] for a, b in pairwise(merges))
        self.columns["sorted"] = [self.reachable[text] for text in sorted(self.reachable)]
        self.columns["splits"] = splits
        self.columns["ranks"] = range(len(ranks)) if in_id_order else ranks
        if whole_words:
            if Feature.BYTE_LEVEL not in self.features or self._lacking_bytes():
                refuse("the BPE option ignore_merges without a token for every byte")
            self.features |= Feature.WHOLE_WORDS

    def add_word_pieces(self) -> None:
        """It must come first, since the strings that it adds follow the tokens' own."""
        tokens = []
        for spelling, token in self.model["vocab"].items():
            text = (spelling[2:] if spelling.startswith("##") else f" {spelling}").encode()
            if text and " " not in spelling and token not in self.tokenizer.control_tokens:
                self.reachable[text] = token if self.strings[token] == text else self._add(text)
                tokens += [token] * (self.reachable[text] != token)
        (normalizer,) = steps(self.description["normalizer"])
        tables = character_tables(**{k: v for k, v in normalizer.items() if k != "type"})
        self.unknown_token = self.model["vocab"][self.model["unk_token"]]
        self.columns |= {
            "sorted": [self.reachable[text] for text in sorted(self.reachable)],
            "splits": tokens,
            "classes": tables.classes,
            "decomposed": list(map(ord, tables.replacements)),
            "decompositions": [self._add(text.encode()) for text in tables.replacements.values()],
        }

    def add_fallback(self) -> None:
        """What becomes of a symbol that is no token."""
        if not (lacking := self._lacking_bytes()):
            return
        if Feature.SPACE_MARK in self.features and ord(" ") in lacking:
            refuse(f"a vocabulary without the token {SPACE_MARK}")
        vocab = self.model["vocab"]
        tokens = {byte: vocab.get(f"<0x{byte:02X}>") for byte in lacking}
        if self.model["byte_fallback"] and any(token is not None for token in tokens.values()):
            if None in tokens.values() or Feature.BYTE_LEVEL in self.features:
                refuse("byte_fallback in a byte-level vocabulary or without all its byte tokens")
            self.features |= Feature.BYTE_FALLBACK
            first = tokens[lacking[0]] - lacking[0]
            counted = first >= 0 and all(tokens[byte] == first + byte for byte in lacking)
            self.columns["byte_tokens"] = [
                first + byte if counted else tokens.get(byte, 0) for byte in range(256)
            ]
        elif (unknown := self.model["unk_token"]) is not None:
            if unknown not in vocab:
                refuse(f"the unk_token {unknown!r}, which its vocabulary lacks")
            self.unknown_token = vocab[unknown]
            self.features |= Feature.UNKNOWN
            if self.model["fuse_unk"]:
                self.features |= Feature.FUSE_UNKNOWN

    def add_added_tokens(self) -> None:
        patterns: dict[str, list[tuple[bytes, int]]] = {"raw_added": [], "added": []}
        empty = {"type": "BPE", "vocab": {}, "merges": []}
        normalizer = build_backend(self.description | {"model": empty}).normalizer
        for token in (each for each in self.description["added_tokens"] if not each["special"]):
            content = token["content"]
            for option in ("single_word", "lstrip", "rstrip"):
                if token[option]:
                    refuse(f"the option {option} of the added token {content!r}")
            if token["normalized"]:
                content = self._normalised(
                    normalizer.normalize_str(content) if normalizer else content
                )
            if content:
                name = "added" if token["normalized"] else "raw_added"
                patterns[name].append((content.encode(), token["id"]))
                self.features |= Feature.ADDED
        for name, pairs in patterns.items():
            pairs.sort(key=lambda pair: -len(pair[0]))
            self.columns[name] = [
                entry
                for text, token in pairs
                for entry in (token if self.strings[token] == text else self._add(text), token)
            ]

    def add_unicode(self) -> None:
        if self.features & (Feature.SPLIT_O200K | Feature.SPLIT_TEKKEN):
            self.columns["classes"] = cased_ranges()
        elif any(split in self.features for split in PATTERNS):
            self.columns["classes"] = class_ranges(
                newlines=Feature.SPLIT_GPT2 not in self.features,
                digits=SINGLE_DIGITS in steps(self.description["pre_tokenizer"]),
                marks=Feature.SPLIT_QWEN35 in self.features,
            )
        if Feature.NFC in self.features:
            form = normal_form()
            firsts, seconds, composites = zip(*form.compositions, strict=True)
            self.columns |= {
                "marks": form.marks,
                "decomposed": list(map(ord, form.decompositions)),
                "decompositions": [self._add(s.encode()) for s in form.decompositions.values()],
                "firsts": firsts,
                "seconds": seconds,
                "composites": composites,
            }

    def add_chat(self, chat: Chat) -> None:
        def entry(part: Part) -> int:
            if isinstance(part, Slot):
                ends = part.trim_start | part.trim_end << 1
                return ends << 2 | (2 if part.role == "system" else 3)
            return part << 2 if isinstance(part, int) else self._add(part.encode()) << 2 | 1

        self.features |= Feature.CHAT
        for name in ("first_turn", "first_turn_with_system", "next_turn"):
            self.columns[name] = [entry(part) for part in getattr(chat, name)]

    def pack(self) -> bytes:
        longest = max(map(len, self.reachable), default=1)
        if longest > _MAX_TOKEN_BYTES:
            refuse(f"a token of {longest:,} bytes")
        step = max(longest, _MIN_STEP_BYTES)
        window = -(-(step + 4 + _WINDOW_TOKENS * longest) // 16) * 16
        if Feature.WORD_PIECES in self.features:  # the window holds a space and a whole word
            step = self.model["max_input_chars_per_word"]
            window = -(-(1 + 4 * step) // 16) * 16
        start = self.tokenizer.start_token
        header = _SCALARS.pack(
            self.features,
            self.tokenizer.size,
            _NONE if start is None else start,
            self.unknown_token,
            step,
            window,
        )
        text = b"".join(self.strings)
        self.columns["offsets"] = list(accumulate(map(len, self.strings), initial=0))
        body_offset = len(header) + 8 * len(_COLUMNS)
        header += struct.pack("<2I", body_offset << 3 | 1, len(text))
        body = bytearray(text)
        for name in _COLUMNS[1:]:
            values = np.array(self.columns.get(name, ()), np.int64)
            if (np.diff(values) == 1).all():
                place = int(values[:1].sum()) << 3
            else:
                width = max(1, -(-int(values.max()).bit_length() // 8))
                place = (body_offset + len(body)) << 3 | width
                body += values.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :width].tobytes()
            header += struct.pack("<2I", place, len(values))
        return header + body

    def _add(self, string: bytes) -> int:
        self.strings.append(string)
        return len(self.strings) - 1

    def _text(self, spelling: str) -> bytes | None:
        """The normalised text that a spelling stands for, if there is any."""
        if Feature.BYTE_LEVEL in self.features:
            return byte_level_bytes(spelling)
        if Feature.SPACE_MARK in self.features:
            return None if " " in spelling else spelling.replace(SPACE_MARK, " ").encode()
        return spelling.encode()

    def _make_reachable(self, spelling: str, token: int) -> None:
        text = self._text(spelling)
        if not text or token in self.tokenizer.control_tokens:
            return
        if text != self.strings[token]:  # one table serves both directions
            refuse(f"a decoder that turns the token {spelling!r} into {self.strings[token]!r}")
        self.reachable[text] = token

    def _lacking_bytes(self) -> list[int]:
        """The bytes of UTF-8 that may belong to a symbol that is no token."""
        symbols = 256 if Feature.BYTE_LEVEL in self.features else 128
        return [b for b in _UTF8_BYTES if b >= symbols or bytes([b]) not in self.reachable]

    def _normalised(self, pattern: str) -> str:
        """An added token's normalised text, as the C reader gives it: every mark is a space."""
        kinds = {step["type"] for step in steps(self.description["normalizer"])}
        if "Prepend" in kinds:
            refuse(f"the normalized added token {pattern!r} with the Prepend normalizer")
        if Feature.SPACE_MARK not in self.features:
            return pattern
        replaced = any(
            s.get("content") == SPACE_MARK for s in steps(self.description["normalizer"])
        )
        if not replaced and not {" ", SPACE_MARK}.isdisjoint(pattern):
            refuse(f"the space in the normalized added token {pattern!r} before Metaspace")
        return pattern.replace(SPACE_MARK, " ")
