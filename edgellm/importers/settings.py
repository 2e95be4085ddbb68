"""A checkpoint's settings, read with their types checked, so that none is silently ignored."""

import fnmatch
import re
from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

from edgellm.errors import InputError
from edgellm.spec_check import MAX_CONTEXT, is_positive_number

T = TypeVar("T")

_REMOVE_THEM = "If they do not, remove them from a copy of the checkpoint."


class Settings:
    """Remembers which keys were read. A key that is absent or null takes its default.

    A default of None makes the key required. The `optional_` readers give None for a null.
    """

    def __init__(self, values: Mapping[str, Any], file: str, prefix: str = "") -> None:
        self.file = file
        self._values = dict(values)
        self._prefix = prefix  # the path to these keys, for messages
        self._read: set[str] = set()
        self._sections: dict[str, Settings] = {}
        self._spellings: dict[str, str] = {}

    def __contains__(self, key: str) -> bool:
        return self._values.get(key) is not None

    def assume(self, **defaults: Any) -> None:
        """Give absent keys the values that the family implies. A null stays null."""
        self._read |= defaults.keys() - self._values.keys()
        self._values = defaults | self._values

    def ignore(self, *keys: str) -> None:
        """These keys do not change what the model computes."""
        self._read.update(keys)

    def override(self, **values: Any) -> None:
        self._values |= values

    def drop(self, key: str) -> None:
        """From now on it is absent."""
        self._values.pop(key, None)

    def ignore_matching(self, *patterns: str) -> None:
        matches = re.compile("|".join(map(fnmatch.translate, patterns))).match
        self._read.update(filter(matches, self._values))

    def alias(self, **spellings: str) -> None:
        """Read each usual key from this family's own spelling of it, where that is present."""
        for usual, own in spellings.items():
            if own in self:
                self._values[usual] = self.raw(own)
                self._spellings[usual] = own

    def raw(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return self._values[key] if key in self else default

    def size(self, key: str, default: int | None = None, limit: int = MAX_CONTEXT) -> int:
        return self._whole(key, self._required(key, default), 1, limit)

    def count(self, key: str, default: int | None = None) -> int:
        return self._whole(key, self._required(key, default), 0, MAX_CONTEXT)

    def number(self, key: str, default: float | None = None) -> float:
        if not is_positive_number(value := self._required(key, default)):
            self.refuse(key, "it must be a positive number. Correct it")
        return float(value)

    def optional_size(self, key: str) -> int | None:
        return self.size(key) if key in self else None

    def optional_number(self, key: str) -> float | None:
        return self.number(key) if key in self else None

    def flag(self, key: str, default: bool = False) -> bool:
        if (value := self.raw(key, default)) not in (True, False):
            self.refuse(key, "it must be true or false. Correct it")
        return bool(value)

    def choice(self, key: str, options: Mapping[Any, T], default: Any = None) -> T:
        return self._chosen(key, self._required(key, default), options)

    def choices(self, key: str, length: int, options: Mapping[Any, T]) -> list[T]:
        return [self._chosen(key, value, options) for value in self._list(key, length)]

    def counts(self, key: str, length: int | None = None) -> list[int]:
        return [self._whole(key, value, 0, MAX_CONTEXT) for value in self._list(key, length)]

    def numbers(self, key: str, length: int) -> list[float]:
        """A list whose entries are positive or zero."""
        values = self._list(key, length)
        if not all(value == 0 or is_positive_number(value) for value in values):
            self.refuse(key, "it must be a list of numbers, none negative. Correct it")
        return [float(value) for value in values]

    def require(self, key: str, *supported: Any) -> None:
        """Accept a key only where it has a value that is implemented."""
        if key in self and self.raw(key) not in supported:
            self.refuse(key, f"edgellm implements only {' and '.join(map(repr, supported))}")

    def section(self, key: str) -> "Settings":
        if key not in self._sections:
            if not isinstance(values := self.raw(key, {}), dict):
                self.refuse(key, "it must be a JSON object. Correct it")
            self._sections[key] = Settings(values, self.file, f"{self._prefix}{key}.")
        return self._sections[key]

    def refuse(self, key: str, reason: str) -> NoReturn:
        name, value = self._prefix + self._spellings.get(key, key), self._values.get(key)
        raise InputError(f"{self.file} sets {name} to {value!r:.80}, but {reason}.")

    def refuse_unread(self, remedy: str = _REMOVE_THEM) -> None:
        """Refuse every key that nothing read or ignored."""
        unread = [
            self._prefix + key for key in self._values if key in self and key not in self._read
        ]
        if unread:
            raise InputError(
                f"{self.file} has settings that edgellm does not know for this family, and they "
                f"may change what the model computes: {', '.join(unread):.400}. {remedy}"
            )
        for section in self._sections.values():
            section.refuse_unread()

    def _required(self, key: str, default: Any) -> Any:
        if (value := self.raw(key, default)) is None:
            raise InputError(f"{self.file} lacks the setting {self._prefix}{key}. Add it.")
        return value

    def _whole(self, key: str, value: Any, low: int, high: int) -> int:
        if type(value) is not int or not low <= value <= high:
            self.refuse(key, f"edgellm takes only whole numbers from {low} to {high:,} there")
        return value

    def _list(self, key: str, length: int | None) -> list[Any]:
        values = self._required(key, None)
        if not isinstance(values, list) or length not in (None, len(values)):
            self.refuse(key, f"it must be a list{f' of {length}' if length else ''}. Correct it")
        return values

    def _chosen(self, key: str, value: Any, options: Mapping[Any, T]) -> T:
        if isinstance(value, list | dict) or value not in options:
            known = ", ".join(map(str, options))
            self.refuse(key, f"edgellm does not implement {value!r:.60}. It knows {known}")
        return options[value]
