"""Packs the constants, the prefix and the add-ons' data for the board's kernels."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.bundle import blob
from edgellm.bundle.export import RELEASE_ADDON
from edgellm.graph.constants import ROW_HEADER, Matrix
from edgellm.planner.placement import Placement
from edgellm.planner.programs import kept_of
from edgellm.targets.kernels.layout import Bytes


def pack_weights(
    placement: Placement, prefix_state: Mapping[str, Any], release: bytes | None = None
) -> Bytes:
    """`release` is the data of an updatable export's add-on."""
    packed = np.zeros(placement.blob_bytes, np.uint8)
    last = [(RELEASE_ADDON, np.frombuffer(release, np.uint8))] if release else []
    for name, values in chain(_pieces(placement, prefix_state), last):
        data, offset = values.ravel().view(np.uint8), placement.addresses[name].offset
        packed[offset : offset + len(data)] = data
    blob.seal(packed, blob.UPDATABLE_VERSION if release else blob.VERSION)
    return packed


def _pieces(placement: Placement, values: Mapping[str, Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    graph, shapes = placement.graph, placement.feeding.shapes
    for name, constant in graph.constants.items():
        if isinstance(integers := graph.integers[name], Matrix):
            yield name, shapes.kernels.matrices[constant.encoding].layout.pack(constant, integers)
        else:
            yield name, integers.values
    for addon in placement.request.addons:
        yield addon.name, np.frombuffer(addon.data, np.uint8)
    for state in graph.state if graph.prefix else ():
        value = values[state.name]
        if state.kind == "ring":
            yield kept_of(state.name), shapes.cache(state).layout.pack(value.values, value.scales)
        else:
            rows = np.zeros((state.shape[0], shapes.state_row(state).stride), "<i4")
            rows[:, 0] = value.exponents
            rows[:, ROW_HEADER : ROW_HEADER + state.shape[1]] = value.mantissas
            yield kept_of(state.name), rows
