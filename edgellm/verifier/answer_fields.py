"""Answers that between them hold every field and value of a schema, with what C must read.

The words are those that templates/grammar/fields.h.j2 reports, by the header's own names.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from edgellm.grammar.automaton import build_automaton
from edgellm.grammar.layout import CType
from edgellm.grammar.matcher import Matcher
from edgellm.grammar.shapes import AnyOf, Array, Constants, Number, Object, Text, compact
from edgellm.grammar.tokens import TokenTable

Word = tuple[str, int]  # a type's stem, and a word that is reported for it

_CHARACTERS = 'a"\\\n\t\b\f\r/é日🙂'
_LONGEST_TRIED = 64  # characters of a string, or items of an array
_ITEMS_AT_ONCE = 3


@dataclass(frozen=True)
class Case:
    json: bytes
    words: tuple[Word, ...] = ()
    facts: frozenset[str] = frozenset()  # the fields and the enum values that it holds


def all_facts(root: CType) -> set[str]:
    facts = set()
    for part in root.parts():
        if isinstance(part.shape, Constants):
            facts |= {_value_fact(part, spelling) for spelling in part.shape.spellings}
        else:
            facts.add(part.stem)
    return facts


def cases(ctype: CType, dense: bool) -> list[Case]:
    """Dense cases vary every field at once, so they are few. The others are short."""
    shape, stem = ctype.shape, ctype.stem
    match shape:
        case Constants():
            return [
                Case(
                    text, ((stem, index),) * bool(ctype.size), frozenset([_value_fact(ctype, text)])
                )
                for index, text in enumerate(shape.spellings)
            ]
        case Number():
            return [
                Case(text, tuple((stem, word) for word in words), frozenset([stem]))
                for text, words in _numbers(shape)
            ]
        case Text():
            return [
                Case(compact(text), string_words(stem, text.encode()), frozenset([stem]))
                for text in _texts(shape)
            ]
        case Array():
            return list(_arrays(ctype, shape, dense))
        case AnyOf():
            return list(_alternatives(ctype, dense))
        case Object():
            return list(dict.fromkeys(_objects(ctype, shape, dense)))


def string_words(stem: str, text: bytes) -> tuple[Word, ...]:
    return tuple((stem, byte) for byte in text + b"\0")


def _value_fact(ctype: CType, spelling: bytes) -> str:
    return f"{ctype.stem} = {spelling.decode()}"


def _numbers(shape: Number) -> Iterator[tuple[bytes, list[int]]]:
    scale, third = 10**shape.decimals, shape.low + (shape.high - shape.low) * 379 // 1000
    near_zero = min(max(0, shape.low), shape.high)
    third -= third % shape.step
    for value in dict.fromkeys([near_zero, shape.high, shape.low, third]):
        whole, fraction = divmod(abs(value), scale)
        digits = f"{fraction:0{shape.decimals}}".rstrip("0")
        text = f"{'-' * (value < 0)}{whole}{'.' * bool(digits)}{digits}"
        yield text.encode(), [value % 2**32, (value >> 32) % 2**32, scale % 2**32]


def _texts(shape: Text) -> Iterable[str]:
    if shape.pattern:
        return dict.fromkeys(_spelt(shape, last) for last in (False, True))
    size = max(shape.longest, 1)
    pieces = [_CHARACTERS[at : at + size] for at in range(0, len(_CHARACTERS), size)]
    texts = ["", *pieces, "Ab c" * (_LONGEST_TRIED // 4)]
    return dict.fromkeys(text[: shape.longest].ljust(shape.shortest, "x") for text in texts)


def _spelt(shape: Text, last: bool) -> str:
    """Takes the lowest or the highest byte that the pattern allows, until it may end."""
    matcher, text = Matcher(build_automaton(shape), TokenTable((), (), (), ())), b'"'
    while not matcher.accepts(text + b'"') and (options := matcher.next_bytes(text)):
        text += bytes([options[-last]])
    return text[1:].decode()


def _alternatives(ctype: CType, dense: bool) -> Iterator[Case]:
    """An answer that fits several alternatives is read as the first."""
    earlier: list[Matcher] = []
    for index, member in enumerate(ctype.members):
        for case in cases(member.type, dense):
            if not any(matcher.accepts(case.json) for matcher in earlier):
                yield Case(case.json, ((ctype.stem, index), *case.words), case.facts | {ctype.stem})
        earlier.append(Matcher(build_automaton(member.type.shape), TokenTable((), (), (), ())))


def _shortest(options: Sequence[Case]) -> Case:
    return min(options, key=lambda case: len(case.json))


def _joined(ctype: CType, ends: bytes, parts: Sequence[Case], words: Iterable[Word]) -> Case:
    text = ends[:1] + b",".join(part.json for part in parts) + ends[1:]
    facts = frozenset([ctype.stem]).union(*(part.facts for part in parts))
    return Case(text, tuple(words) if ctype.size else (), facts)


def _arrays(ctype: CType, shape: Array, dense: bool) -> Iterator[Case]:
    items = cases(ctype.members[0].type, dense)
    filler, step = _shortest(items), min(shape.longest, _ITEMS_AT_ONCE if dense else 1)
    lists = [[], *(items[at : at + step] for at in range(0, len(items), step))]
    if dense and shape.longest <= _LONGEST_TRIED:
        lists.append([filler] * (shape.longest - 1) + items[-1:])
    for chosen in lists:
        chosen = chosen + [filler] * (shape.shortest - len(chosen))
        words = [(ctype.stem, len(chosen)), *(word for item in chosen for word in item.words)]
        yield _joined(ctype, b"[]", chosen, words)


def _objects(ctype: CType, shape: Object, dense: bool) -> Iterator[Case]:
    options = [cases(member.type, dense) for member in ctype.members]
    least = [
        _shortest(o) if f.required else None for o, f in zip(options, shape.fields, strict=True)
    ]
    numbered = list(enumerate(options))
    rows = [least]
    if dense:
        for index in range(max(map(len, options), default=0)):
            rows.append([own[index] if index < len(own) else least[k] for k, own in numbered])
        # Any two fields differ in some row, in value and in presence, so a swap shows.
        for bit in range(max(len(options) - 1, 0).bit_length()):
            rows.append([own[-(k >> bit & 1)] for k, own in numbered])
            rows.append([own[-1] if k >> bit & 1 else least[k] for k, own in numbered])
    else:
        rows += [[*least[:k], case, *least[k + 1 :]] for k, own in numbered for case in own]
    for row in rows:
        parts, words = [], []
        for field, member, case in zip(shape.fields, ctype.members, row, strict=True):
            if member.flag:
                words.append((f"{ctype.stem}.{member.flag}", int(case is not None)))
            if case:
                parts.append(Case(field.key + case.json, facts=case.facts))
                words += case.words
        yield _joined(ctype, shape.ends, parts, words)
