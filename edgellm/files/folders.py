"""Folders to work in: locked against other processes, or removed however the work ends."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# Its input ends when this process does, so it also tidies up after SIGKILL.
_REMOVER = ("/bin/sh", "-c", 'read line || command -p rm -rf -- "$1"', "sh")
_ABANDONED_AFTER_S = 3600


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[bool]:
    """Yields whether it holds the lock. Windows and some network file systems have none."""
    with ExitStack() as stack:
        held = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                held = True
        yield held


@contextmanager
def scratch_in(parent: Path, prefix: str) -> Iterator[Path]:
    """A private folder that goes with the block, or with this process."""
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(dir=parent, prefix=prefix, ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch)).absolute()
        stack.enter_context(locked(folder))
        if os.access(_REMOVER[0], os.X_OK):
            remover = subprocess.Popen(
                [*_REMOVER, folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.callback(remover.communicate, b"\n")
            stack.callback(scratch.cleanup)
        yield folder


def remove_abandoned(parent: Path, pattern: str) -> None:
    """The scratch folders that a power cut, or the end of a container, left behind."""
    for folder in parent.glob(pattern):
        with suppress(OSError), locked(folder, wait=False) as unused:
            if unused and time.time() - folder.stat().st_mtime > _ABANDONED_AFTER_S:
                shutil.rmtree(folder)
