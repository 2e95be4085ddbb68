"""How long work tells the user what it is doing, without printing anything itself."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Advance(Protocol):
    def __call__(self, amount: float = 1, /) -> None: ...


class Progress:
    """Reports nothing. The command line passes a subclass that draws on standard error."""

    @contextmanager
    def task(self, label: str, total: float | None = None) -> Iterator[Advance]:
        """A stretch of work. Call what it yields as each part of `total` is done."""
        yield lambda amount=1: None

    def note(self, message: str) -> None:
        """A fact that the user should know, such as a choice made for them."""

    def warn(self, message: str) -> None:
        """Something that the user may want to change."""

    def alert(self, message: str) -> None:
        """A warning that must not be missed. Where nobody shows warnings, Python does."""
        if type(self).warn is Progress.warn:
            warnings.warn(message, stacklevel=2)
        else:
            self.warn(message)


SILENT = Progress()
