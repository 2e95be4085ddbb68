"""The firmware's server as one source file, with which an application answers `edgellm verify`."""

import re
from collections.abc import Mapping
from typing import Any

from edgellm.codegen import firmware
from edgellm.codegen.render import render
from edgellm.files import resources
from edgellm.planner.placement import Placement

FOLDER = "verify"

_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)
_LICENCE = re.compile(r"\A/\* SPDX.*\n")
_EXTERNAL = re.compile(r"\b(?:server|frame|commands?|port|firmware)_[a-z0-9_]+\b(?=[(,;])")


def source_path(name: str) -> str:
    return f"{FOLDER}/{name}_verify.c"


def app_server_files(placement: Placement, values: Mapping[str, Any]) -> dict[str, str]:
    """The text of each file, by its path in the export. `values` are those of the library."""
    name, request = values["name"], placement.request
    parts = firmware.server_files(name, request.board, placement.plan)
    parts["port.h"] = (resources.TEMPLATES / firmware.FOLDER / "port.h").read_text("utf-8")
    for addon in request.addons:
        own = (path.partition(f"{firmware.FOLDER}/") for path in addon.files)
        parts |= {file: addon.files[f"{firmware.FOLDER}/{file}"] for _, _, file in own if file}
    headers = "".join(text for file, text in parts.items() if file.endswith(".h"))
    pending = dict(parts)

    def expanded(file: str) -> str:
        """Each header goes where it is first included. The library's own is already there."""
        text = _LICENCE.sub("", pending.pop(file, ""))
        return _INCLUDE.sub(lambda found: expanded(found[1]), text)

    first = ("served_model.h", "port.h", "protocol.h", "frame.h", "server.h", "commands.h")
    order = [*first, *sorted(file for file in parts if file.endswith(".c"))]
    server = "\n".join(expanded(file) for file in order)
    externals = sorted(set(_EXTERNAL.findall(headers)))
    return {
        f"include/{name}_verify.h": render(f"{FOLDER}/verify.h", **values),
        source_path(name): render(
            f"{FOLDER}/verify.c", **values, server=server, externals=externals
        ),
        f"{FOLDER}/example/main.c": render(f"{FOLDER}/example.c", **values),
        f"{FOLDER}/example/CMakeLists.txt": render(f"{FOLDER}/CMakeLists.txt", **values),
    }
