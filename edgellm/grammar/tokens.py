"""The tokens that an answer may use, in the groups that the matcher treats differently."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from edgellm.errors import InputError
from edgellm.grammar.automaton import Automaton
from edgellm.grammar.paths import Action
from edgellm.grammar.patterns import alphabet
from edgellm.grammar.shapes import Constants, Number, Object, Shape, Text, walk
from edgellm.tokenizer import Tokenizer
from edgellm.tokenizer.description import BYTE_TOKEN

MAX_TOKEN_BYTES = 255  # the table gives a length one byte

_MAX_WALKS = 100_000
_PUNCTUATION = b'{}[],:"'
_NUMERALS = b"0123456789.-"
_PLAIN = bytes(set(range(0x20, 0x80)) - set(b'"\\'))
# With these, any string can reach its least length, finish an escape or a character, and close.
_TEXT_ESSENTIALS = b' "nrt\x80\x90\xa0'


@dataclass(frozen=True)
class Token:
    id: int
    text: bytes


@dataclass(frozen=True)
class TokenTable:
    """No two tokens have the same text, and each group is in the order of its ids."""

    stops: tuple[int, ...]
    literal: tuple[Token, ...]  # keys, constants, numbers and punctuation; tried everywhere
    plain: tuple[Token, ...]  # ASCII that a string takes as it is; only their length matters
    other: tuple[Token, ...]  # the rest that a string might take


def choose_tokens(
    root: Shape, tokenizer: Tokenizer, stops: Sequence[int], automaton: Automaton
) -> TokenTable:
    """Outside strings a compact answer is spelt as the tokenizer would spell it, or byte by byte.

    A spaced one may be spelt in any way.
    """
    shapes = list(walk(root))
    has_text = any(isinstance(shape, Text) and not shape.pattern for shape in shapes)
    trees = [shape.pattern for shape in shapes if isinstance(shape, Text) and shape.pattern]
    letters = bytes({byte for tree in trees for byte in alphabet(tree)})
    symbols = _PUNCTUATION + (_NUMERALS if any(isinstance(s, Number) for s in shapes) else b"")
    pieces = set(_pieces(shapes))
    needed = set(
        b"".join(
            [
                symbols,
                letters,
                b" \n" * automaton.is_spaced,
                *pieces,
                _TEXT_ESSENTIALS if has_text else b"",
            ]
        )
    )
    usual = {
        tokenizer.token_bytes[token]
        for piece in pieces
        for token in tokenizer.encode(piece.decode(), start=False)
    }
    ids = _ids_by_text(tokenizer, stops, automaton.is_spaced)
    if missing := sorted(byte for byte in needed if bytes([byte]) not in ids):
        raise InputError(
            f"The tokenizer has no token for the byte {bytes(missing[:1])!r}, which an answer to "
            "the schema may need. Use a tokenizer that can spell every byte."
        )
    usual |= {bytes([byte]) for byte in needed}
    if trees or automaton.is_spaced:
        usual |= _walkable(automaton, ids, everywhere=automaton.is_spaced)
    literal: list[Token] = []
    plain: list[Token] = []
    other: list[Token] = []
    for token in sorted((Token(i, text) for text, i in ids.items()), key=lambda each: each.id):
        if token.text in usual or not token.text.translate(None, symbols):
            literal.append(token)
        elif has_text:
            (other if token.text.translate(None, _PLAIN) else plain).append(token)
    return TokenTable(tuple(sorted(set(stops))), tuple(literal), tuple(plain), tuple(other))


def _walkable(automaton: Automaton, texts: Collection[bytes], everywhere: bool) -> set[bytes]:
    """Those that can begin outside a free string, whatever the counters are. Or in a pattern."""
    beginnings = {text[:size] for text in texts for size in range(1, len(text) + 1)}
    pending = [
        (edge, b"")
        for edges in automaton.states
        for edge in edges
        if not edge.rule.text_limit and (everywhere or edge.rule.action == Action.COUNT)
    ]
    seen: set[tuple[int, bytes]] = set()
    while pending:
        edge, before = pending.pop()
        for byte in range(edge.low, edge.high + 1) if edge.rule.action != Action.ACCEPT else ():
            if (text := before + bytes([byte])) in beginnings and (edge.target, text) not in seen:
                seen.add((edge.target, text))
                pending += [(following, text) for following in automaton.states[edge.target]]
                if len(seen) > _MAX_WALKS:
                    return set(texts)  # which is never wrong, only slower to go through
    return {text for _, text in seen}


def _pieces(shapes: list[Shape]) -> Iterator[bytes]:
    """Each key and constant, between neighbours like those that it has in an answer."""
    for shape in shapes:
        if isinstance(shape, Object):
            yield from (b"{" + field.key for field in shape.fields)
        elif isinstance(shape, Constants):
            yield from (b'":' + text + b"," for text in shape.spellings)


def _ids_by_text(tokenizer: Tokenizer, stops: Sequence[int], line_ends: bool) -> dict[bytes, int]:
    """Where a byte has an ordinary token and a fallback one, the model knows the ordinary one."""
    ids: dict[bytes, int] = {}
    for token, text in enumerate(tokenizer.token_bytes):
        lowest = min(text.replace(b"\n", b" ") if line_ends else text, default=0)
        usable = len(text) <= MAX_TOKEN_BYTES and lowest >= 0x20 and token not in stops
        if usable and (text not in ids or BYTE_TOKEN.fullmatch(tokenizer.spellings[ids[text]])):
            ids[text] = token
    return ids
