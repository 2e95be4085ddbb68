"""Turns a schema's text into the words of C identifiers."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from anyascii import anyascii

MAX_NAME = 40

# The keywords of C and C++, and the lower-case macros of common compilers and C libraries.
_RESERVED = """
alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class co_await
co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue
decltype default delete do double dynamic_cast else enum errno explicit export extern false far
float for friend goto i386 if imaginary inline int interface linux long mutable namespace near new
noexcept noreturn not not_eq nullptr operator or or_eq private protected public register
reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast
stderr stdin stdout struct switch template this thread_local throw true try typedef typeid typename
typeof typeof_unqual union unix unsigned using virtual void volatile while xor xor_eq
"""
_SIGN = re.compile(r"[!-/:-@\[-`{-~]")
_SIGN_NAMES = {
    **{"-": "minus", "/": "slash", "\\": "backslash", ".": "dot", "#": "hash", "@": "at"},
    **{"<": "less", ">": "greater", "?": "question", "!": "exclamation", "_": "underscore"},
}


class Names:
    """Hands out distinct identifiers, whatever the text that they come from."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._uses

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted.rstrip('_')}_{self._uses[wanted]}"
        self._uses[name] = 1
        return name


def words(text: str, fallback: str = "") -> str:
    """Only what is ASCII, or an accent away from it. Applications depend on these very names."""
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", re.sub(r"^-(?=\d)", "minus_", ascii_text))
    return "_".join(re.findall(r"[a-z0-9]+", spaced.lower()))[:MAX_NAME].rstrip("_") or fallback


def member_name(text: str) -> str:
    name = words(text, "field")
    if name[0].isdigit():
        return f"field_{name}"
    return f"{name}_" if name in _RESERVED.split() or name.endswith("_t") else name


def plain_label(spelling: bytes) -> str:
    return words(_text(spelling), "option")


def readable_labels(spellings: Sequence[bytes]) -> list[str]:
    """In Latin letters, with signs spelt out where nothing else tells a value from the others."""
    texts = [anyascii(unicodedata.normalize("NFC", _text(each))) for each in spellings]
    uses = Counter(labels := [words(text) for text in texts])
    return [
        label if label and uses[label] == 1 else _spelt_out(text, spelling)
        for label, text, spelling in zip(labels, texts, spellings, strict=True)
    ]


def _text(spelling: bytes) -> str:
    return str(json.loads(spelling)) if spelling.startswith(b'"') else spelling.decode()


def _spelt_out(text: str, spelling: bytes) -> str:
    def name(sign: re.Match[str]) -> str:
        official = unicodedata.name(sign[0]).removesuffix(" SIGN").lower()
        return f" {_SIGN_NAMES.get(sign[0], official)} "

    return words(_SIGN.sub(name, text), "empty" if spelling == b'""' else "option")
