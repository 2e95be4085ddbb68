"""Carries an export's settings over to the export that is made from it."""

import json
from dataclasses import dataclass, replace
from typing import Any, get_args

from edgellm.bundle import Export
from edgellm.bundle.options import FIXED, KEPT, SETTINGS, Options, Package, flag_of
from edgellm.errors import InputError
from edgellm.planner import first_chunk, plan_memory
from edgellm.progress import Progress
from edgellm.targets.boards import Board, Region
from edgellm.targets.kernels import kernels_for

_PREFIXES = frozenset({"prefix", "system"})  # giving either replaces both


@dataclass(frozen=True)
class Inherited:
    options: Options
    kept: tuple[str, ...]  # the settings that came from the export and are not their default
    record: dict[str, Any]  # for the new manifest, with how the weights were made


def inherit(asked: Options, origin: Export, board: Board, progress: Progress) -> Inherited:
    stored = origin.manifest.get("options") or _recovered(origin)
    _refuse_changes(asked, origin, stored)
    own: dict[str, Any] = stored | {
        # An automatic context or number of rows stays what it came to, and so does the model's id.
        "context": origin.context,
        "score_rows": origin.plan.score_rows,
        "schema": json.loads(origin.manifest["schema"] or "null"),
        "packages": tuple(stored["packages"]),
        "prefix": stored["prefix"] or None,
    }
    stated = asked.stated | (_PREFIXES if asked.stated & _PREFIXES else frozenset())
    kept = {n: own[n] for n in KEPT if n in own.keys() - stated and own[n] != SETTINGS[n].default}
    if board.cpu.hosted and kept.pop("packages", None):
        progress.warn(f"The export's --package is left out, since {board.name} has no use for one.")
    if kept.get("endless", asked.endless) and kept.get("score_rows", asked.score_rows):
        undo = "--no-endless" if "endless" in kept else "--score-rows 0"
        raise InputError(f"An endless export cannot score. Add {undo}, and make one for each use.")
    options = replace(asked, **kept)
    if kept:
        progress.note(
            f"Kept from the export: {', '.join(options.as_flags(kept))}. `edgellm export` drops "
            f"one with --reset and its name, as in --reset {flag_of(list(kept)[-1])[2:]}."
        )
    record = {name: value for name, value in options.to_json().items() if name in KEPT}
    record |= {name: stored[name] for name in (*kept, *FIXED) if name in stored}
    return Inherited(options, tuple(kept), record)


def _refuse_changes(asked: Options, origin: Export, stored: dict[str, Any]) -> None:
    if asked.prune_vocabulary is not None:
        raise InputError(
            "An export keeps its vocabulary. To prune it, export the checkpoint again."
        )
    types = {each.name for each in origin.stored_graph.formats}
    harmless = {"effort": asked.effort == "quick", "weights": types == {asked.weights}}
    for name in sorted(asked.stated.intersection(FIXED)):
        same = name in stored and stored[name] == asked.to_json()[name]
        if not (same or harmless.get(name)):
            raise InputError(
                f"An export keeps its quantised weights, so `{name}` cannot change. Leave out "
                f"{flag_of(name)}, or export the checkpoint again."
            )
    if asked.score_rows and origin.hidden_is_rotated:
        raise InputError(
            "This export's hidden rows were rotated to gain accuracy, so scoring could not return "
            "them. Export the checkpoint again with --score-rows."
        )


def _recovered(origin: Export) -> dict[str, Any]:
    """The settings of an export whose manifest has no record of them, from what they left."""
    graph, plan, tokenizer = origin.stored_graph, origin.plan, origin.tokenizer
    folders = {path.partition("/")[0] for path in origin.manifest["files"]}
    reserved = {
        kind: sum(r.contents.get("application", 0) for r in plan.regions if r.kind == kind)
        for kind in ("ram", "flash")
    }
    return {
        "name": origin.name,
        "host_tokenizer": bool(tokenizer) and not origin.tokenizes,
        "prefix": tokenizer.decode(graph.prefix) if tokenizer and graph.prefix else None,
        "packages": [package for package in get_args(Package) if package in folders],
        "kv": next((state.type for state in graph.state if state.kind == "ring"), "int8"),
        "chunk": None if _chunk_was_automatic(origin) else plan.chunk,
        "endless": origin.endless,
        "portable": plan.kernels != kernels_for(origin.board.cpu, False).name,
        "reserve_ram_bytes": reserved["ram"],
        "reserve_flash_bytes": reserved["flash"],
        "effort": origin.report["effort"],
    }


def _chunk_was_automatic(origin: Export) -> bool:
    """The planner halves its first choice until the plan fits, so twice its chunk would not."""
    plan, first = origin.plan, first_chunk(origin.board)
    if plan.chunk == min(first, plan.context):
        return True
    if plan.chunk > first or plan.chunk.bit_count() != 1:
        return False
    asked = Options(context=plan.context, score_rows=plan.score_rows, endless=origin.endless)
    roomy = replace(origin.board, regions=tuple(map(_unbounded, origin.board.regions)))
    small, large = (
        plan_memory(origin.stored_graph, roomy, replace(asked, chunk=chunk)).plan.ram_bytes
        for chunk in (plan.chunk, 2 * plan.chunk)
    )
    spare = max(r.size_bytes - r.used_bytes for r in plan.regions if r.kind == "ram")
    return large - small > spare


def _unbounded(region: Region) -> Region:
    return replace(region, size_bytes=2**40)
