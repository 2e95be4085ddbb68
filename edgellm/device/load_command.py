"""Loads firmware with a command from the board file, once the user has allowed that command.

An export carries its board file, so the command may be somebody else's.
"""

import hashlib
import json
import shlex
import shutil
from pathlib import Path

from edgellm.device.images import Images
from edgellm.device.probes import Unavailable, last_lines, run_tool
from edgellm.errors import ToolError
from edgellm.files import resources
from edgellm.targets.board_loaders import LoadCommand


def describe(loader: LoadCommand) -> str:
    needs = "" if _permit(loader).is_file() else ", once --loader command allows it"
    return f"run `{shlex.join(loader.words)}`{needs}"


def prepare(loader: LoadCommand, images: Images, port: str | None, allow: bool) -> list[str]:
    """The program and its arguments. `allow` also holds for later runs of the same words."""
    shown = shlex.join(loader.words)
    if not (allow or _permit(loader).is_file()):
        raise Unavailable(
            f"The board file asks to run `{shown}` on this computer. If you trust that, pass "
            "--loader command. You are asked once for each command."
        )
    if not (program := shutil.which(loader.words[0])):
        raise Unavailable(f"{loader.words[0]} is not a program on the PATH. Install it.")
    if "port" in loader.placeholders and not port:
        raise Unavailable(f"`{shown}` needs the board's port. Pass --port.")
    if "bin" in loader.placeholders and len(images.bins) > 1:
        raise Unavailable(
            f"The image fills {' and '.join(images.bins)}, and {{bin}} holds only one region. "
            "Use {hex} or {elf} in the board file."
        )
    if allow:
        _permit(loader).parent.mkdir(parents=True, exist_ok=True)
        _permit(loader).write_text(f"{shown}\n", encoding="utf-8")
    first_bin = next(iter(images.bins.values()))
    files = {"elf": images.elf, "hex": images.hex, "bin": first_bin, "uf2": images.uf2}
    values = {name: str(path.resolve()) for name, path in files.items() if path}
    return [program, *loader.filled(values | {"port": port or ""})[1:]]


def load(command: list[str]) -> None:
    name = Path(command[0]).name
    code, output = run_tool(name, command, Path.cwd())
    if code:
        raise ToolError(
            f"{name} could not load the board, and exited with code {code}:\n{last_lines(output)}\n"
            "Check the cable, and the command in the board file."
        )


def _permit(loader: LoadCommand) -> Path:
    digest = hashlib.sha256(json.dumps(loader.words).encode()).hexdigest()
    return resources.cache_folder() / "allowed-commands" / digest
