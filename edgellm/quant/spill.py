"""Holds values on disk until they are needed, so that memory follows a layer and not the model."""

import pickle
from collections.abc import Hashable
from tempfile import SpooledTemporaryFile
from typing import Any

_IN_MEMORY_BYTES = 1 << 26


class Spill:
    """A temporary file that has no name, so nothing outlasts the process. Use it in `with`."""

    def __enter__(self) -> "Spill":
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES)
        self._places: dict[Hashable, int] = {}
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def __setitem__(self, key: Hashable, value: Any) -> None:
        self._places[key] = self._file.seek(0, 2)
        pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)

    def __getitem__(self, key: Hashable) -> Any:
        self._file.seek(self._places[key])
        return pickle.load(self._file)
