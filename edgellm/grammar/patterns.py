"""Patterns and formats of strings, as trees with finitely many texts of printable ASCII."""

import re
import string
from dataclasses import dataclass
from typing import NoReturn

_SAFE = frozenset(map(chr, range(0x20, 0x7F))) - set('"\\')  # JSON writes these as they are
_CLASSES = {"d": string.digits, "w": string.ascii_letters + string.digits + "_", "s": " "}
_REPEAT = re.compile(r"(?:([?*+])|\{(\d{1,4})(,(\d{0,4}))?\})\??")
_MAX_DEPTH = 16

_YEAR, _SIXTY = r"[12]\d{3}", r"[0-5]\d"
_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_LEAP_YEAR = r"[12]\d(0[48]|[2468][048]|[13579][26])|2000"
_DATE = f"({_YEAR}-({_DAY})|({_LEAP_YEAR})-02-29)"
_CLOCK = rf"([01]\d|2[0-3]):{_SIXTY}"
_TIME = rf"{_CLOCK}:{_SIXTY}(\.\d{{1,6}})?(Z|[+-]{_CLOCK})"
_HOST = r"([a-z0-9]([a-z0-9-]{0,14}[a-z0-9])?\.){1,3}[a-z]{2,8}"
_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HEX = "[0-9a-f]"
FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": r"P(\d{1,4}D|(\d{1,4}D)?T(\d{1,4}H(\d{1,4}M)?|\d{1,4}M(\d{1,4}S)?|\d{1,4}S))",
    "email": rf"[\w+-]{{1,20}}(\.[\w+-]{{1,16}})?@{_HOST}",
    "hostname": _HOST,
    "ipv4": rf"({_BYTE}\.){{3}}{_BYTE}",
    "ipv6": f"({_HEX}{{1,4}}:){{7}}{_HEX}{{1,4}}",
    "uri": rf"https?://{_HOST}(/[\w./?=&~-]{{0,48}})?",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "uuid4": f"{_HEX}{{8}}-{_HEX}{{4}}-4{_HEX}{{3}}-[89ab]{_HEX}{{3}}-{_HEX}{{12}}",
}


@dataclass(frozen=True)
class Choice:
    alternatives: tuple[tuple["Repeat", ...], ...]


@dataclass(frozen=True)
class Repeat:
    what: bytes | Choice  # bytes are a set of characters, in order
    least: int
    most: int


def read_pattern(pattern: str, most_repeats: int) -> Choice:
    """Each of its texts matches the whole pattern. Raises ValueError with what is not supported."""
    parser = _Parser(pattern, most_repeats)
    tree = parser.choice(0)
    if parser.at < len(pattern):
        parser.refuse()
    return tree


def length(tree: bytes | Choice, longest: bool) -> int:
    if isinstance(tree, bytes):
        return 1
    return (max if longest else min)(
        sum(length(each.what, longest) * (each.most if longest else each.least) for each in parts)
        for parts in tree.alternatives
    )


def alphabet(tree: bytes | Choice) -> set[int]:
    if isinstance(tree, bytes):
        return set(tree)
    return set().union(*(alphabet(each.what) for parts in tree.alternatives for each in parts))


class _Parser:
    def __init__(self, pattern: str, most_repeats: int) -> None:
        self._text, self._most_repeats, self.at = pattern, most_repeats, 0

    def refuse(self) -> NoReturn:
        raise ValueError(f"it cannot be read from character {self.at + 1} on")

    def choice(self, depth: int) -> Choice:
        if depth > _MAX_DEPTH:
            self.refuse()
        alternatives = [self._sequence(depth)]
        while self._take("|"):
            alternatives.append(self._sequence(depth))
        return Choice(tuple(alternatives))

    def _sequence(self, depth: int) -> tuple[Repeat, ...]:
        parts = []
        if not depth:
            self._take("^")
        while self._next not in "|)" and not (not depth and self._take("$")):
            what, least, most = self._atom(depth), 1, 1
            if found := _REPEAT.match(self._text, self.at):
                sign, first, comma, last = found.groups()
                least = int(first or sign == "+")
                is_open = sign in ("*", "+") or (comma and not last)
                most = max(least, self._most_repeats) if is_open else int(last or first or 1)
                if most < least:
                    self.refuse()
                self.at = found.end()
            parts.append(Repeat(what, least, most))
        return tuple(parts)

    def _atom(self, depth: int) -> bytes | Choice:
        if self._take("(?:") or self._take("("):
            inner = self.choice(depth + 1)
            return inner if self._take(")") else self.refuse()
        if self._take("["):
            is_negated, letters = self._take("^"), set()
            while not self._take("]"):
                first = self._letters()
                if self._next == "-" and not self._text.startswith("-]", self.at):
                    self.at += 1
                    if len(first) != 1 or len(last := self._letters()) != 1:
                        self.refuse()
                    first = {letter for letter in _SAFE if min(first) <= letter <= min(last)}
                letters |= first
            letters = set(_SAFE - letters) if is_negated else letters
        elif self._next in "?*+{^$":
            self.refuse()
        else:
            letters = set(_SAFE) if self._take(".") else self._letters()
        return "".join(sorted(letters & _SAFE)).encode() or self.refuse()

    def _letters(self) -> set[str]:
        is_escaped, letter = self._take("\\"), self._next
        if not letter or (is_escaped and letter.isalnum() and letter.lower() not in _CLASSES):
            self.refuse()
        self.at += 1
        if not (is_escaped and letter.isalnum()):
            return {letter}
        named = set(_CLASSES[letter.lower()])
        return named if letter.islower() else set(_SAFE - named)

    @property
    def _next(self) -> str:
        return self._text[self.at : self.at + 1]

    def _take(self, text: str) -> bool:
        found = self._text.startswith(text, self.at)
        self.at += len(text) * found
        return found
