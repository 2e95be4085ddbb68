"""What an updatable export keeps in weights.bin, where any other has it in its code."""

import struct
from dataclasses import asdict
from typing import Any

from edgellm.bundle import blob, json_digest, program_file
from edgellm.bundle.export import RELEASE_ADDON
from edgellm.codegen.golden import GOLDEN_POSITIONS, golden_words
from edgellm.codegen.memory_map import MemoryMap
from edgellm.codegen.render import render
from edgellm.codegen.steps import Fields, StepTable
from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.graph.numerics import ARITHMETIC_VERSION
from edgellm.planner.addons import Addon
from edgellm.planner.placement import Placement

# Raise it when the C reads anything in the weights differently: older firmware then refuses them.
LAYOUT_VERSION = 1

# An el_release: the layout's id, the model's id as text, and the self-test's words.
_HEAD = struct.Struct(f"<32s48s{GOLDEN_POSITIONS}I")
_CODE_BYTES = 768
_MOST_STEPS = 2**15  # a Norm has 16 bits for its exponent


def release_addon(name: str, graph: Graph) -> Addon:
    """Its data is blank until `release_data`, which needs the plan."""
    if len(graph.ops) > _MOST_STEPS:
        raise InputError(f"--updatable takes {_MOST_STEPS:,} steps at most. Use fewer layers.")
    return Addon(
        name=RELEASE_ADDON,
        source="engine/el_release.h",
        declarations=render("release.h", name=name, NAME=name.upper()),
        data=bytes(_HEAD.size + 4 * len(graph.ops)),
        defines={"EL_EXPONENTS_AT": f"(EL_RELEASE_AT + {_HEAD.size}u)"},
        code_bytes=_CODE_BYTES,
    )


def is_updatable(placement: Placement) -> bool:
    return any(addon.name == RELEASE_ADDON for addon in placement.request.addons)


def release_data(placement: Placement, model_id: str, golden: dict[str, Any]) -> bytes:
    """After its head, each step has a word for the exponent of its weights."""
    table = StepTable(placement, placement.feeding, MemoryMap(placement).at(), "")
    exponents = [_holder(table.step(op).fields).get("exponent", 0) for op in placement.graph.ops]
    words = golden_words(golden)
    ids = layout_id(placement, golden).encode(), model_id.encode()
    head = _HEAD.pack(*ids, *words, *[0] * (GOLDEN_POSITIONS - len(words)))
    return head + struct.pack(f"<{len(exponents)}i", *exponents)


def point_at_exponent(fields: Fields, step: int) -> None:
    """Puts a step's number in the place of its exponent."""
    if "exponent" in (holder := _holder(fields)):
        holder["exponent"] = str(step)


def layout_id(placement: Placement, golden: dict[str, Any]) -> str:
    """A hash of all that the code assumes of the weights, and of nothing that training changes."""
    graph, plan, request = placement.graph, placement.plan, placement.request
    offsets = {name: at.offset for name, at in placement.addresses.items() if at.arena is None}
    program = program_file.describe_program(graph, request.kernels, offsets)
    for constant in program["constants"].values():
        del constant["exponent"]
    program["layouts"] = {each.name: program["layouts"][each.name] for each in graph.formats}
    caches = [placement.feeding.shapes.cache(s) for s in graph.state if s.kind == "ring"]
    prefix = [asdict(cache.layout) for cache in caches if graph.prefix]
    addons = [(addon.name, addon.defines, addon.identity) for addon in request.addons]
    versions = LAYOUT_VERSION, blob.UPDATABLE_VERSION, ARITHMETIC_VERSION
    settings = plan.context, plan.score_rows, graph.endless, placement.blob_bytes
    inputs = golden.get("tokens") or golden["sentences"]
    return json_digest([versions, program, offsets, prefix, addons, settings, inputs])


def _holder(fields: Fields) -> Fields:
    matrix = fields.get("matrix")
    return matrix if isinstance(matrix, dict) else fields
