"""program.json: an export's graph, with the place and layout of each constant in weights.bin."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from edgellm.bundle.stored_ops import describe_op, read_op
from edgellm.graph import Graph, Output
from edgellm.graph.constants import STORED_AS, Constant, Fixed, Matrix
from edgellm.graph.ops import Op
from edgellm.spec import PoolingSpec
from edgellm.targets.kernels.kernel_set import KernelSet
from edgellm.targets.kernels.layout import Bytes, TileLayout

Json = dict[str, Any]


def describe_graph(graph: Graph) -> Json:
    """All but the integers. It is the same for every board."""
    outputs = {name: [each.tensor, each.read] for name, each in graph.outputs.items()}
    return {
        **({} if graph.outputs == _implied_outputs(graph.ops) else {"outputs": outputs}),
        **({"pooling": asdict(graph.pooling)} if graph.pooling else {}),
        "n_tokens": graph.n_tokens,
        "max_context": graph.max_context,
        "stop_tokens": graph.stop_tokens,
        "prefix": graph.prefix,
        "prefix_opens_chat": graph.prefix_opens_chat,
        "ops": [describe_op(op) for op in graph.ops],
        "constants": {
            name: {
                "encoding": constant.encoding,
                "shape": constant.shape,
                "tensors": constant.tensors,
                "blocks": constant.blocks,
                "exponent": graph.integers[name].exponent,
            }
            for name, constant in graph.constants.items()
        },
    }


def describe_program(graph: Graph, kernels: KernelSet, offsets: Mapping[str, int]) -> Json:
    listed = {
        "int4",
        "int8",
        *(format.name for format in graph.formats),
    }  # readers expect those two
    return describe_graph(graph) | {
        "layouts": {name: k.layout.bits for name, k in kernels.matrices.items() if name in listed},
        "offsets": {name: offsets[name] for name in graph.constants},
    }


def _implied_outputs(ops: Sequence[Op]) -> dict[str, Output]:
    """Those of a program that names none: it ends with the head and the head's Quantize."""
    return {"hidden": Output(ops[-3].out, "last"), "logits": Output(ops[-1].out, "last")}


def read_shapes(program: Json) -> Graph:
    ops = tuple(read_op(values) for values in program["ops"])
    outputs = {name: Output(*each) for name, each in program.get("outputs", {}).items()}
    return Graph(
        ops=ops,
        outputs=outputs or _implied_outputs(ops),
        constants={
            name: Constant(c["encoding"], tuple(c["shape"]), tuple(c["tensors"]), c["blocks"])
            for name, c in program["constants"].items()
        },
        n_tokens=program["n_tokens"],
        max_context=program["max_context"],
        stop_tokens=tuple(program["stop_tokens"]),
        prefix=tuple(program["prefix"]),
        prefix_opens_chat=program["prefix_opens_chat"],
        pooling=PoolingSpec(**program["pooling"]) if "pooling" in program else None,
    )


def read_graph(program: Json, weights: Bytes) -> Graph:
    graph = read_shapes(program)
    layouts = {encoding: TileLayout(bits) for encoding, bits in program["layouts"].items()}
    integers: dict[str, Fixed | Matrix] = {}
    for name, constant in graph.constants.items():
        data, exponent = weights[program["offsets"][name] :], program["constants"][name]["exponent"]
        if constant.is_matrix:
            layout = layouts[constant.encoding]
            integers[name] = layout.unpack(constant, data[: layout.size_bytes(constant)], exponent)
        else:
            values = data[: 4 * constant.stored_count].view(STORED_AS[constant.encoding])
            integers[name] = Fixed(values[: constant.stored_count].copy(), exponent)
    return replace(graph, integers=integers)
