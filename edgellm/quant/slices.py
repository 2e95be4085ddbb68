"""The slices of a graph's matrices that are measured and rounded on their own."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from edgellm.graph import Graph
from edgellm.graph.constants import Constant, matrix_bytes
from edgellm.spec import ModelSpec
from edgellm.tensors import tensor_shapes


@dataclass(frozen=True)
class WeightSlice:
    """The rows of a matrix constant that come from one tensor, or read one block of the input.

    Its name stays the same however the tensors are stacked into constants.
    """

    name: str
    tensor: str
    constant: str
    rows: slice = field(hash=False)
    whole: Constant
    block: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.whole.shape[1]

    @property
    def multiplier(self) -> float:
        """What lowering has folded into the tensor."""
        return float(self.constant.partition(".times_")[2] or 1)

    @property
    def size_bytes(self) -> int:
        return matrix_bytes(replace(self.whole, shape=self.shape))


def slices_of(graph: Graph, spec: ModelSpec) -> list[WeightSlice]:
    shapes = tensor_shapes(spec)

    def split(name: str, whole: Constant) -> Iterator[WeightSlice]:
        first = 0
        for tensor in whole.tensors:
            size = shapes[tensor][0] if len(whole.tensors) > 1 else whole.shape[0] // whole.blocks
            # What follows a constant's `.weight` tells apart the uses of a shared tensor.
            use = tensor + name.partition(".weight")[2]
            for block in range(whole.blocks):
                yield WeightSlice(
                    f"{use}.{block}", tensor, name, slice(first, first + size), whole, block
                )
                first += size

    matrices = {name: whole for name, whole in graph.constants.items() if whole.is_matrix}
    return [part for name, whole in matrices.items() for part in split(name, whole)]


def by_constant(slices: list[WeightSlice]) -> dict[str, list[WeightSlice]]:
    stacks: dict[str, list[WeightSlice]] = {}
    for part in slices:
        stacks.setdefault(part.constant, []).append(part)
    return stacks
