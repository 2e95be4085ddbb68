"""Keeps the finished stages of a long run on disk, so that it resumes after an interruption."""

import hashlib
import json
import shutil
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm._version import __version__
from edgellm.bundle.options import FIXED, Options
from edgellm.files.resources import cache_folder
from edgellm.model import Model
from edgellm.progress import Progress

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path | None  # None keeps nothing
    progress: Progress

    @classmethod
    def of(cls, model: Model, options: Options, progress: Progress) -> "Checkpoint":
        """A folder named by everything that decides the result."""
        settings = [options.to_json()[name] for name in (*FIXED, "kv")], bool(options.score_rows)
        digest = hashlib.sha256(repr((__version__, model.spec, settings)).encode())
        if tokenizer := model.tokenizer:
            parts = tokenizer.description, tokenizer.start_token, tokenizer.chat_template
            digest.update(json.dumps(parts, sort_keys=True).encode())
        for name in sorted(model.tensors):
            digest.update(model.tensor(name).tobytes())
        return cls(cache_folder() / "quantise" / digest.hexdigest()[:24], progress)

    def stage(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        arrays = self.load(name)
        if arrays is None:
            self.save(name, arrays := compute())
        return arrays

    def load(self, name: str) -> Arrays | None:
        if self.folder is None:
            return None
        path = self.folder / f"{name}.npz"
        try:
            with path.open("rb") as file, np.load(file) as stored:
                arrays = dict(stored)
        except FileNotFoundError:
            return None
        except (zipfile.BadZipFile, ValueError, EOFError):
            self.progress.warn(f"{path} is damaged, so that stage runs again.")
            return None
        self.progress.note(f"Resuming with the {name} of an interrupted run.")
        return arrays

    def save(self, name: str, arrays: Arrays) -> None:
        """An identical run may save the same stage meanwhile, or finish and remove the folder."""
        if self.folder is None:
            return
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self.folder.parent, prefix="partial-") as scratch:
            partial = Path(scratch, f"{name}.npz")
            np.savez(partial, **arrays)  # type: ignore[arg-type]
            with suppress(FileNotFoundError, FileExistsError):
                self.folder.mkdir(exist_ok=True)
                partial.replace(self.folder / partial.name)

    def remove(self) -> None:
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)
