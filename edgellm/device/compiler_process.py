"""Runs a compiler so that it keeps to edgellm's cache, and never outlives this process."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from edgellm.errors import ToolError
from edgellm.files import resources

# Leads the compiler's process group, and kills it when its input ends, as it does with our end.
_GUARD = ("/bin/sh", "-c", "read line; kill -s KILL 0")
_SOURCE_ERROR = re.compile(r":\d+:\d+: (fatal )?error")
_SHOWN_LINES = 25


def run_compiler(command: Sequence[str], folder: Path, scratch: Path) -> None:
    ours = resources.cache_folder().resolve() / "zig"
    shared = os.environ.get("ZIG_GLOBAL_CACHE_DIR") or ours
    errors = _run(command, folder, scratch, shared, os.environ.get("ZIG_LOCAL_CACHE_DIR") or shared)
    if errors is None:
        return
    # zig trusts its cache, so a file there that was cut short would fail every later build.
    may_be_cache = "cc" in command[1:4] and not _SOURCE_ERROR.search(errors)
    if may_be_cache and _run(command, folder, scratch, scratch / "zig", scratch / "zig") is None:
        shutil.rmtree(ours, ignore_errors=True)
        return
    output = "\n".join(errors.strip().splitlines()[:_SHOWN_LINES])
    raise ToolError(
        f"{Path(command[0]).name} failed to build in {folder}:\n{output}\n"
        "If these files were edited, correct them or export the model again."
    )


def _run(
    command: Sequence[str], folder: Path, scratch: Path, shared: Path | str, local: Path | str
) -> str | None:
    """What it said, if it failed."""
    places = {"ZIG_GLOBAL_CACHE_DIR": shared, "ZIG_LOCAL_CACHE_DIR": local, "TMPDIR": scratch}
    with ExitStack() as stack:
        group = None
        if sys.platform != "win32":
            guard = subprocess.Popen(
                _GUARD,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
            stack.callback(guard.communicate, b"\n")
            group = guard.pid
        result = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | {name: str(place) for name, place in places.items()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            process_group=group,
        )
    return result.stderr if result.returncode else None
