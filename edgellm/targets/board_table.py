"""Reads the keys of a board file, so that every mistake is named by its key."""

import re
from pathlib import Path
from typing import Any, NoReturn

from edgellm.errors import InputError

REQUIRED: Any = object()
_KINDS = {
    bool: "true or false",
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "a table",
}
NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}"
IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]{0,39}"
WORD_MAX = 2**32 - 1


class Table:
    """One table of a board file, which names the key in each complaint."""

    def __init__(self, path: Path, prefix: str, values: Any, keys: str | None) -> None:
        self.path, self.prefix, self.values = path, prefix, values
        if not isinstance(values, dict):
            raise InputError(f"{path}: `{prefix.rstrip('.')}` must be a table.")
        for key in values:
            if keys is not None and key not in keys.split():
                self.fail(key, f"is unknown. The keys here are {', '.join(keys.split())}")

    def fail(self, key: str, problem: str) -> NoReturn:
        raise InputError(f"{self.path}: `{self.prefix}{key}` {problem}.")

    def get(self, key: str, kind: type, default: Any = REQUIRED) -> Any:
        if key not in self.values:
            if default is REQUIRED:
                self.fail(key, f"is missing. Add it, as {_KINDS[kind]}")
            return default
        if type(self.values[key]) is not kind:
            self.fail(key, f"must be {_KINDS[kind]}, not {self.values[key]!r}")
        return self.values[key]

    def number(self, key: str, low: int, high: int, default: Any = REQUIRED) -> int:
        value = self.get(key, int, default)
        if not low <= value <= high:
            self.fail(key, f"must be from {low} to {high}, not {value}")
        return int(value)

    def choice(self, key: str, choices: tuple[str, ...], advice: str = "") -> Any:
        if (value := self.get(key, str)) not in choices:
            self.fail(key, f"is {value!r}, but must be one of {', '.join(choices)}{advice}")
        return value

    def word(self, key: str, value: Any, pattern: str, example: str) -> str:
        if not (isinstance(value, str) and re.fullmatch(pattern, value)):
            self.fail(key, f"has {value!r}, but needs a short plain name such as {example!r}")
        return value

    def words(self, key: str, pattern: str, example: str) -> tuple[str, ...]:
        if not (values := self.get(key, list)):
            self.fail(key, f"is empty. Give at least one, such as {example!r}")
        return tuple(self.word(key, value, pattern, example) for value in values)

    def table(self, key: str, keys: str | None) -> "Table":
        return Table(self.path, f"{self.prefix}{key}.", self.get(key, dict, {}), keys)
