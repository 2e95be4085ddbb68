"""Keeps the finished stages of a long run on disk, so that it resumes after an interruption."""

import hashlib
import json
import shutil
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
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


@dataclass
class Checkpoint:
    folder: Path | None  # None keeps nothing
    progress: Progress
    _announced: set[str] = field(default_factory=set)

    @classmethod
    def of(
        cls, model: Model, options: Options, progress: Progress, more: object = None
    ) -> "Checkpoint":
        """A folder named by everything that decides the result, of which `more` is the rest."""
        settings = [options.to_json()[name] for name in (*FIXED, "kv")], bool(options.score_rows)
        digest = hashlib.sha256(repr((__version__, model.spec, settings, more)).encode())
        if tokenizer := model.tokenizer:
            parts = tokenizer.description, tokenizer.start_token, tokenizer.chat_template
            digest.update(json.dumps(parts, sort_keys=True).encode())
        with progress.task("Reading the weights", len(model.tensors)) as advance:
            for name in sorted(model.tensors):
                digest.update(np.ascontiguousarray(model.tensor(name)).data)
                advance()
        return cls(cache_folder() / "quantise" / digest.hexdigest()[:24], progress)

    def stage(self, name: str, compute: Callable[[], Arrays], label: str = "") -> Arrays:
        """Stages with the same `label` are announced as one."""
        arrays = self.load(name, label)
        if arrays is None:
            self.save(name, arrays := compute())
        return arrays

    def load(self, name: str, label: str = "") -> Arrays | None:
        if self.folder is None:
            return None
        path = self.folder / f"{name}.npz"
        try:
            with path.open("rb") as file, np.load(file) as stored:
                arrays = dict(stored)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (zipfile.BadZipFile, ValueError, EOFError):
            self.progress.warn(f"{path} is damaged, so that stage runs again.")
            return None
        if (label := label or name) not in self._announced:
            self._announced.add(label)
            self.progress.note(f"Resuming with the {label} of an interrupted run.")
        return arrays

    def save(self, name: str, arrays: Arrays) -> None:
        """An identical run may save the same stage meanwhile, or finish and remove the folder."""
        if self.folder is None:
            return
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=self.folder.parent, prefix="partial-") as scratch:
                partial = Path(scratch, f"{name}.npz")
                np.savez(partial, **arrays)  # type: ignore[arg-type]
                with suppress(FileNotFoundError, FileExistsError):
                    self.folder.mkdir(exist_ok=True)
                    partial.replace(self.folder / partial.name)
        except OSError as error:
            self.progress.warn(
                f"{self.folder.parent} cannot be written ({error.strerror}), so an interrupted "
                "export would start again. Set EDGELLM_CACHE to a folder with room."
            )
            self.remove()
            self.folder = None

    def remove(self) -> None:
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)
