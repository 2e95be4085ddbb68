"""What a test needs from outside the checkout. A lack skips the test locally and fails it in CI."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
quick_tier = False  # set by `pytest --quick`, in which every such need skips the test


def lacking(what):
    if os.environ.get("CI") and not quick_tier:
        pytest.fail(f"CI needs {what}")
    pytest.skip(f"needs {what}")


def outside(what):
    """Call it before a download."""
    if quick_tier:
        lacking(f"{what}, which the quick tier leaves out")


def tool(name):
    outside(name)
    return shutil.which(name) or lacking(name)


def shared_file(name):
    outside(name)
    path = ROOT.parent / "shared" / "data" / name
    return path if path.exists() else lacking(f"../shared/data/{name}: see CONTRIBUTING.md")
