"""Writes an export folder. It holds no timestamp or absolute path, so exports can be compared."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgellm import bundle
from edgellm._version import __version__
from edgellm.bundle import blob, program_file
from edgellm.bundle.digests import file_digest
from edgellm.bundle.export import RELEASE_ADDON
from edgellm.codegen import firmware
from edgellm.codegen.golden import golden_checksums
from edgellm.codegen.library import library_files
from edgellm.codegen.packages import package_files
from edgellm.codegen.release import is_updatable, layout_id, release_data
from edgellm.codegen.report import REPORT, report_page
from edgellm.codegen.speculation import speculation_settings
from edgellm.codegen.weights import pack_weights
from edgellm.exporter.destination import holding, installing
from edgellm.files import resources
from edgellm.files.textfiles import read_text
from edgellm.grammar import Style
from edgellm.graph import Graph
from edgellm.graph.constants import Matrix
from edgellm.graph.numerics import ARITHMETIC_VERSION
from edgellm.importers.commands_file import COMMANDS, commands_text
from edgellm.model import Commands
from edgellm.planner.placement import Placement
from edgellm.progress import Progress
from edgellm.simulator import state_after_prefix
from edgellm.targets import protocol
from edgellm.targets.boards import BOARD_FILE, Board
from edgellm.tokenizer import Tokenizer


@dataclass(frozen=True, kw_only=True)
class Contents:
    name: str
    stored_graph: Graph
    placement: Placement
    tokenizer: Tokenizer | None
    schema: str | None  # as JSON text, which keeps the order of its properties
    commands: Commands | None
    schema_style: Style | None
    source: str | None
    report: dict[str, Any]
    packages: tuple[str, ...]
    settings: dict[str, Any]  # as Options.to_json gives them


def write_export(contents: Contents, destination: Path, progress: Progress) -> bundle.Export:
    placement = contents.placement
    graph, plan, request = placement.graph, placement.plan, placement.request
    board, cflags = request.board, request.kernels.cflags
    model_id = _model_id(contents)
    offsets = {name: address.offset for name, address in placement.addresses.items()}
    program = program_file.describe_program(contents.stored_graph, request.kernels, offsets)
    golden = golden_checksums(graph, plan, contents.commands)
    release = release_data(placement, model_id, golden) if is_updatable(placement) else None
    weights = pack_weights(placement, state_after_prefix(graph) if graph.prefix else {}, release)
    library = library_files(contents.name, model_id, placement, weights, golden)
    files = {
        bundle.PROGRAM: _json_text(program),
        bundle.GOLDEN: _json_text(dict(sorted((golden | {"model_id": model_id}).items()))),
        **({COMMANDS: commands_text(contents.commands)} if contents.commands else {}),
        REPORT: report_page(contents.name, placement, contents.report),
        **library,
        **package_files(contents.packages, contents.name, placement, library, weights),
        **_within(firmware.FOLDER, firmware.firmware_files(contents.name, board, plan, cflags)),
        **_within(f"{bundle.BOARD}/{board.name}", _board_files(board)),
    }
    manifest = {
        "format": bundle.FORMAT,
        "format_version": bundle.FORMAT_VERSION,
        "arithmetic_version": ARITHMETIC_VERSION,
        "protocol_version": protocol.PROTOCOL_VERSION,
        "edgellm": __version__,
        "name": contents.name,
        "board": board.name,
        "board_source": _locate(_own_folder(board), destination),
        "model_id": model_id,
        **({"layout_id": layout_id(placement, golden)} if release else {}),
        "source": _locate(contents.source, destination),
        "endless": graph.endless,
        "tokenizer": contents.tokenizer is not None,
        "schema": contents.schema,
        **({"schema_style": asdict(contents.schema_style)} if contents.schema_style else {}),
        "addons": [addon.name for addon in request.addons],
        **({"speculation": drafts} if (drafts := speculation_settings(placement)) else {}),
        "cflags": cflags,
        "cuda_arch": None if graph.is_encoder else board.cuda_arch,
        "program": bundle.json_digest(program),
        "weights": blob.identity(weights),
        "options": contents.settings,
        "plan": plan.to_json(),
        "quantisation": contents.report,
        "steps": [op.out for op in graph.ops],
    }
    with holding(destination, progress):
        with installing(destination, progress) as folder:
            for path, text in files.items():
                _write_text(folder / path, text)
            (folder / bundle.WEIGHTS).write_bytes(weights.data)
            if contents.tokenizer:
                contents.tokenizer.save(folder / bundle.TOKENIZER)
            written = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
            manifest["files"] = names = sorted(path.as_posix() for path in written)
            manifest["digests"] = {name: file_digest(folder / name) for name in names}
            manifest["digest"] = bundle.json_digest(manifest | {"digest": None})
            _write_text(folder / bundle.MANIFEST, _json_text(manifest))
        return bundle.load_export(destination)


def _write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="\n")


def _own_folder(board: Board) -> str | None:
    """None for a built-in board, and for the copy in an export."""
    is_built_in = board.folder.parent == resources.BOARDS.resolve()
    return (
        None if is_built_in or bundle.is_export(board.folder.parent.parent) else str(board.folder)
    )


def _json_text(value: Any) -> str:
    return json.dumps(value, indent=1) + "\n"


def _within(folder: str, files: dict[str, str]) -> dict[str, str]:
    return {f"{folder}/{path}": text for path, text in files.items()}


def _board_files(board: Board) -> dict[str, str]:
    """Enough to load the board again, whatever becomes of its own folder."""
    sources = {source: read_text(board.port_path(source)) for source in board.files}
    return {BOARD_FILE: read_text(board.folder / BOARD_FILE), **sources}


def _locate(source: str | None, destination: Path) -> dict[str, str]:
    if source is None:
        return {}
    if not Path(source).is_absolute():
        return {"id": source}
    try:
        return {"path": Path(os.path.relpath(Path(source).resolve(), destination)).as_posix()}
    except ValueError:  # on another drive
        return {}


def _model_id(contents: Contents) -> str:
    """A hash of all that decides a device's answers, and of nothing that depends on the board."""
    graph, placement = contents.stored_graph, contents.placement
    plan = placement.plan
    settings = [ARITHMETIC_VERSION, plan.context, plan.score_rows, placement.graph.endless]
    with_data = (a for a in placement.request.addons if a.data and a.name != RELEASE_ADDON)
    addons = [(addon.name, hashlib.sha256(addon.data).hexdigest()) for addon in with_data]
    described = bundle.json_digest([program_file.describe_graph(graph), settings, addons])
    digest = hashlib.sha256(described.encode())
    for name in graph.constants:
        integers = graph.integers[name]
        scales = (integers.sub_scales, integers.row_scales) if isinstance(integers, Matrix) else ()
        for array in (integers.values, *scales):
            if array is not None:
                digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]
