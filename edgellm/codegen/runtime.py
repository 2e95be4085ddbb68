"""Chooses the runtime headers that an export needs, each from the best folder for its kernels."""

import re
from collections.abc import Iterable
from pathlib import Path

from edgellm.files import resources
from edgellm.targets.kernels.kernel_set import KernelSet

RUNTIME = resources.TEMPLATES / "runtime"
_SHARED_FOLDERS = ("ops", "core", "engine", "gpu", "rp2", "steering")
_INCLUDE = re.compile(r'^#\s*include "(el_\w+\.\w+)"', re.MULTILINE)


def runtime_files(roots: Iterable[str], kernels: KernelSet) -> dict[str, str]:
    """The text of the roots and all that they include, by file name. A root may name its folder."""
    folders = [RUNTIME / folder for folder in (*kernels.folders, *_SHARED_FOLDERS)]
    files: dict[str, str] = {}
    pending = [Path(root) for root in roots]
    while pending:
        wanted = pending.pop()
        if wanted.name not in files:
            places = [folder / wanted.name for folder in folders] + [RUNTIME / wanted]
            text = next(path for path in places if path.is_file()).read_text(encoding="utf-8")
            files[wanted.name] = text
            pending += [wanted.parent / name for name in _INCLUDE.findall(text)]
    return dict(sorted(files.items()))
