"""Single faults in C, of the kinds that a slip of the hand or a compiler makes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_NOT_CODE = re.compile(
    r'/\*.*?\*/|"(?:\\.|[^"\\])*"|^[ ]*#(?!define)[^\n]*', re.DOTALL | re.MULTILINE
)
_SWAPS = {
    " < ": " <= ",
    " <= ": " < ",
    " > ": " >= ",
    " >= ": " > ",
    " == ": " != ",
    " != ": " == ",
    " + ": " - ",
    " - ": " + ",
    " += ": " -= ",
    " -= ": " += ",
    " && ": " || ",
    " || ": " && ",
    " << ": " >> ",
    " >> ": " << ",
    " & ": " | ",
    " | ": " & ",
    " % ": " / ",
}
_OPERATOR = re.compile("|".join(map(re.escape, _SWAPS)))
_NUMBER = re.compile(r"(?<![\w.])(0x[0-9A-Fa-f]+|\d+)(?=u?\b)")
_NEGATION = re.compile(r"!(?=[\w(])")
_STATEMENT = re.compile(r"^ +(?!return|break|const )[*\w][\w>.\[\]-]*(?: [-+|^]?= |\().*;$", re.M)
_NEIGHBOURS = re.compile(r"^    ([A-Z]\w+),(?= *\n    ([A-Z]\w+))", re.MULTILINE)


@dataclass(frozen=True)
class Fault:
    file: str  # in the export
    start: int
    end: int
    replacement: str

    def planted_in(self, text: str) -> str:
        return text[: self.start] + self.replacement + text[self.end :]

    def describe(self, text: str) -> str:
        number = text.count("\n", 0, self.start)
        before, after = (each.split("\n")[number].strip() for each in (text, self.planted_in(text)))
        return f"{self.file}:{number + 1}: `{before}` became `{after}`"


def faults_in(folder: Path, file: str) -> Iterator[Fault]:
    text = (folder / file).read_text(encoding="utf-8")
    code = _NOT_CODE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)
    for found in _NEIGHBOURS.finditer(code):  # two constants of an enum change places
        between = text[found.end(1) : found.start(2)]
        yield Fault(file, found.start(1), found.end(2), found[2] + between + found[1])
    if file.startswith("include/"):  # its sizes are the application's own, so both sides agree
        return
    for found in _OPERATOR.finditer(code):
        yield Fault(file, *found.span(), _SWAPS[found[0]])
    for found in _NUMBER.finditer(code):
        if "_memory_map" in file and "x" not in found[0]:
            continue  # only its offsets are used
        value = int(found[0], 16 if "x" in found[0] else 10)
        yield Fault(file, *found.span(), str(value + (16 if "_memory_map" in file else 1)))
    for found in _NEGATION.finditer(code):
        yield Fault(file, *found.span(), "")
    for found in _STATEMENT.finditer(code):
        yield Fault(file, *found.span(), "    ;")
