"""Replaces a folder in one step, so that a failure or a kill leaves the previous one whole."""

import ctypes
import secrets
import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(target: Path, old_files: Callable[[], Collection[str]]) -> Iterator[Path]:
    """Yields an empty folder, which becomes `target` if the block ends without an error.

    `old_files` gives the paths in `target` that may go. Any other is someone else's, and stays.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    staging = target.with_name(f".{target.name}.partial-{secrets.token_hex(4)}")
    staging.mkdir()
    try:
        yield staging
        try:
            staging.rename(target)  # this fails if there is anything to replace
        except OSError:
            if not target.is_dir():
                raise
            _copy_others(target, staging, old_files())
            _exchange(staging, target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _copy_others(old: Path, new: Path, old_files: Collection[str]) -> None:
    for path in sorted(old.rglob("*")):
        relative = path.relative_to(old)
        is_leaf = path.is_symlink() or path.is_file()
        if is_leaf and relative.as_posix() not in old_files and not (new / relative).exists():
            (new / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, new / relative, follow_symlinks=False)


def _exchange(first: Path, second: Path) -> None:
    """Swaps two folders. Only Linux can do that atomically, and not on every file system."""
    if sys.platform == "linux" and (swap := getattr(ctypes.CDLL(None), "renameat2", None)):
        at_fdcwd, rename_exchange = -100, 2
        if swap(at_fdcwd, bytes(first), at_fdcwd, bytes(second), rename_exchange) == 0:
            return
    aside = first.with_name(first.name.replace(".partial-", ".previous-"))
    second.rename(aside)
    try:
        first.rename(second)
    except BaseException:
        aside.rename(second)
        raise
    aside.rename(first)
