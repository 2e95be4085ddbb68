"""Puts a new export into its folder, file by file, and loses nothing that the user has there.

The folder itself is never renamed, so it may be a mount point or hold a repository. The new files
are written to a scratch folder inside it. One rename marks them as complete, and then they move
into place, the manifest last. That stage can be taken up again from any point.
"""

import filecmp
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from edgellm import bundle
from edgellm.bundle.digests import has_digest, listed
from edgellm.codegen.report import GRADES_MARK, REPORT
from edgellm.errors import InputError
from edgellm.files.folders import locked, scratch_in
from edgellm.files.textfiles import read_json
from edgellm.progress import Progress

_SCRATCH = ".partial-"
_PREVIOUS, _SUFFIX = "previous-", ".old"  # no build looks for a file with this suffix
_NOT_SOURCES = (bundle.WEIGHTS, bundle.PROGRAM, REPORT)


def check_destination(out: Path, progress: Progress) -> Path:
    """Also completes an export to it that was cut short, since that may be the next source."""
    folder = out.resolve()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{out} is a file, and an export is a folder. Choose another -o.")
    if folder.exists():
        with locked(folder):
            _make_ready(folder, progress)
    return folder


@contextmanager
def holding(folder: Path, progress: Progress) -> Iterator[None]:
    """Makes the folder if it is new, and lets other exports to it wait."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        try:
            _make_ready(folder, progress)
            yield
        finally:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()  # only if nothing came of it


@contextmanager
def installing(folder: Path, progress: Progress) -> Iterator[Path]:
    """Yields an empty folder, whose files move into the held one if the block ends well."""
    with scratch_in(folder, _SCRATCH) as scratch:
        (staged := scratch / "export").mkdir()
        yield staged
        _check_writable(folder, [*_names(_manifest(folder)), *_names(_manifest(staged))])
        try:
            staged.rename(folder / bundle.INCOMING)
            _install(folder, progress)
        except KeyboardInterrupt:
            _install(folder, progress)  # a moment's work, after which the export is whole
            raise


def _make_ready(folder: Path, progress: Progress) -> None:
    if (folder / bundle.INCOMING).is_dir():
        progress.note(f"Completing the export to {folder} that was interrupted.")
        _install(folder, progress)
    leftovers = [p for p in folder.iterdir() if re.fullmatch(rf"\{_SCRATCH}\w{{8}}", p.name)]
    others = set(folder.iterdir()) - {*leftovers, folder / "lost+found"}  # as a new volume has
    if others and not bundle.is_export(folder):
        raise InputError(
            f"{folder} holds files and is not an export, so it stays. Choose another -o."
        )
    _check_writable(folder, [bundle.MANIFEST])
    for leftover in leftovers:
        shutil.rmtree(leftover, ignore_errors=True)


def _check_writable(folder: Path, names: list[str]) -> None:
    for parent in sorted({folder / each for name in names for each in Path(name).parents}):
        if parent.is_dir() and not os.access(parent, os.W_OK | os.X_OK):
            raise InputError(
                f"Cannot write to {parent}, so nothing was changed. Correct its permissions, or "
                "choose another -o."
            )


def _manifest(folder: Path) -> dict[str, Any]:
    return read_json(folder / bundle.MANIFEST) if bundle.is_export(folder) else {}


def _names(manifest: dict[str, Any]) -> list[str]:
    """The files that it lists, but for any that would lie outside the export."""
    files = manifest.get("files")
    names = [name for name in files if isinstance(name, str)] if isinstance(files, list) else []
    paths = {name: PureWindowsPath(name) for name in names}  # which splits at either slash
    return [
        n for n, path in paths.items() if path.parts and not (path.anchor or ".." in path.parts)
    ]


def _install(folder: Path, progress: Progress) -> None:
    incoming = folder / bundle.INCOMING
    if new := _manifest(incoming):
        change = _Change(folder, _manifest(folder), new)
        try:
            change.apply()
        finally:
            change.report(progress)
    shutil.rmtree(incoming, ignore_errors=True)


@dataclass
class _Change:
    folder: Path
    old: dict[str, Any]
    new: dict[str, Any]
    previous: Path | None = None
    set_aside: list[str] = field(default_factory=list)

    def apply(self) -> None:
        wanted = _names(self.new)
        for name in sorted({*_names(self.old), *bundle.TOKENIZER_OVERRIDES} - set(wanted)):
            if os.path.lexists(self.folder / name):
                self._remove(name)
        for name in (*wanted, bundle.MANIFEST):
            if (self.folder / bundle.INCOMING / name).exists():
                self._put(name)

    def _remove(self, name: str) -> None:
        if self._is_ours(name):
            (self.folder / name).unlink()
        else:
            self._set_aside(name)
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (self.folder / parent).rmdir()  # only if that file was its last

    def _put(self, name: str) -> None:
        source, target = self.folder / bundle.INCOMING / name, self.folder / name
        for parent in reversed(Path(name).parents[:-1]):
            if os.path.lexists(self.folder / parent) and not (self.folder / parent).is_dir():
                self._set_aside(parent.as_posix())
        if target.is_file():
            if name != bundle.MANIFEST and filecmp.cmp(source, target, shallow=False):
                return  # with its date, so that make has nothing to do
            with suppress(OSError):  # not every file system has modes
                shutil.copymode(target, source)
        if os.path.lexists(target) and not self._is_ours(name):
            self._set_aside(name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)

    def _is_ours(self, name: str) -> bool:
        path = self.folder / name
        if path.is_symlink() or not path.is_file():
            return False
        if name == bundle.MANIFEST:
            return self.old.get("digest") == bundle.json_digest(self.old | {"digest": None})
        if name == REPORT and self.old and GRADES_MARK.encode() in path.read_bytes():
            return True  # `eval --examples` has added to it
        if "digests" not in self.old and name in _NOT_SOURCES:
            return True
        records = (manifest.get("digests") for manifest in (self.old, self.new))
        return any(has_digest(path, each.get(name)) for each in records if isinstance(each, dict))

    def _set_aside(self, name: str) -> None:
        if self.previous is None:
            taken = (re.fullmatch(rf"{_PREVIOUS}(\d+)", p.name) for p in self.folder.iterdir())
            number = 1 + max((int(match[1]) for match in taken if match), default=0)
            self.previous = self.folder / f"{_PREVIOUS}{number}"
        source, target = self.folder / name, self.previous / f"{name}{_SUFFIX}"
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() and not source.readlink().is_absolute():
            pointee = source.parent.resolve() / source.readlink()
            target.symlink_to(os.path.relpath(pointee, target.parent))
            source.unlink()
        else:
            shutil.move(source, target)
        self.set_aside.append(name)

    def report(self, progress: Progress) -> None:
        where = f"kept in {self.previous}, with {_SUFFIX} after each name"
        unknown = set() if "digests" in self.old else set(_names(self.old))
        if unknown.intersection(self.set_aside):
            progress.note(
                "The earlier export had no digests by which to tell edits, so its sources that "
                f"differ from the new ones are {where}. Delete that folder if you edited none."
            )
        if yours := set(self.set_aside) - unknown:
            progress.alert(
                f"Files that you edited or added made way for the new export: {listed(yours)}. "
                f"They are {where}, and are not built. Carry over what you still need."
            )
