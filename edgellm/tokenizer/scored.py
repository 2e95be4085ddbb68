"""Turn SentencePiece's scored pieces into a ranked list of merges.

SentencePiece and llama2.c join the neighbours whose union has the best score. Ranking every way
to split a piece by that piece's score makes the same choices.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from edgellm.errors import InputError
from edgellm.tokenizer.description import (
    SPACE_MARK,
    Description,
    Step,
    added_token,
    describe_bpe,
    replace,
)

MAX_PIECE_LENGTH = 1024


class Kind(IntEnum):
    """SentencePiece's piece types, which GGUF numbers in the same way."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


@dataclass(frozen=True)
class Piece:
    text: str
    score: float
    kind: int


def number_pieces(pieces: Sequence[Piece]) -> dict[str, int]:
    vocab: dict[str, int] = {}
    for index, piece in enumerate(pieces):
        if not 0 < len(piece.text) <= MAX_PIECE_LENGTH or math.isnan(piece.score):
            raise InputError(
                f"Token {index} is empty, too long or has no score. Use an intact file."
            )
        if vocab.setdefault(piece.text, index) != index:
            raise InputError(
                f"Tokens {vocab[piece.text]} and {index} are both {piece.text!r}. "
                "Use the model's tokenizer.json instead."
            )
    return vocab


def added_pieces(pieces: Sequence[Piece]) -> list[Step]:
    """The pieces that are matched whole, or never, rather than merged."""
    return [
        added_token(index, piece.text, special=piece.kind != Kind.USER_DEFINED)
        for index, piece in enumerate(pieces)
        if piece.kind in (Kind.UNKNOWN, Kind.CONTROL, Kind.USER_DEFINED)
    ]


def describe_scored(
    pieces: Sequence[Piece],
    *,
    prefix: bool,
    space: str = SPACE_MARK,
    normalizers: Sequence[Step] = (),
    cut_first: bool = False,
) -> Description:
    """`prefix` puts a space before the text. `space` is how the pieces spell one.

    With `cut_first`, as in llama.cpp, user-defined pieces cut the text before anything else, and
    each stretch between them gets that space.
    """
    vocab = number_pieces(pieces)
    added = added_pieces(pieces)
    matched = [] if cut_first and prefix else [token for token in added if not token["special"]]
    normalizers = list(normalizers)
    pre_tokenizers: list[Step] = []
    decoders: list[Step] = [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if space != " ":
        normalizers.append(replace(" ", space))
        decoders.insert(0, replace(space, " "))
    for token in matched:
        token["normalized"] = True  # so that a space in the text matches its mark in the piece
    if prefix:
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
        if matched:  # Prepend would put a space into these tokens' own patterns
            options = {"replacement": space, "prepend_scheme": "first", "split": False}
            pre_tokenizers.append({"type": "Metaspace", **options})
        else:
            normalizers.append({"type": "Prepend", "prepend": space})
    return describe_bpe(
        vocab,
        _merges(pieces),
        added=added,
        normalizers=normalizers,
        pre_tokenizers=pre_tokenizers,
        decoders=decoders,
        unk_token=next((piece.text for piece in pieces if piece.kind == Kind.UNKNOWN), None),
        fuse_unk=True,
        byte_fallback=any(piece.kind == Kind.BYTE for piece in pieces),
    )


def _merges(pieces: Sequence[Piece]) -> list[tuple[str, str]]:
    normal = [piece for piece in pieces if piece.kind == Kind.NORMAL]
    known = {piece.text for piece in normal}
    # Equal scores go to the leftmost pair. Llama 2 gives its runs of spaces one score, and
    # ranking the longer run first grows the leftmost run in the same way.
    normal.sort(key=lambda piece: (-piece.score, -len(piece.text)))
    return [
        (piece.text[:cut], piece.text[cut:])
        for piece in normal
        for cut in range(1, len(piece.text))
        if piece.text[:cut] in known and piece.text[cut:] in known
    ]
