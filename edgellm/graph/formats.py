"""The types that a matrix of weights can have. templates/runtime/core/el_format.h mirrors them.

A new type is a row here and there, and a kernel in each kernel set.
"""

from dataclasses import dataclass
from typing import Literal

from edgellm.graph.numerics import GROUP

WeightType = Literal["int4", "int5", "int8"]


@dataclass(frozen=True, kw_only=True)
class WeightFormat:
    name: WeightType  # exports store it
    bits: int  # of a value
    bounds: tuple[int, int]  # the lowest and the highest value
    has_sub_scales: bool  # an int8 scale for each group of a row, under the row's own scale
    # The values that a group's largest weight may land on, when its step is searched for.
    landings: tuple[float, ...] = ()
    cautious_landing: float  # for weights that will still move before they are rounded

    @property
    def value_bytes(self) -> int:
        """Of one row's group."""
        return GROUP * self.bits // 8

    @property
    def group_bytes(self) -> int:
        return self.value_bytes + self.has_sub_scales

    @property
    def kernel(self) -> str:
        """The name of its el_matrix_kernel."""
        return f"el_{self.name}"

    @property
    def header(self) -> str:
        return f"{self.kernel}.h"

    @property
    def c_name(self) -> str:
        return f"EL_FORMAT_{self.name.upper()}"


INT4 = WeightFormat(
    name="int4",
    bits=4,
    bounds=(-8, 7),
    has_sub_scales=True,
    # The step's sign is free, so -8 serves either sign; and landing on the side that ends at 7
    # sometimes fits the other weights better.
    landings=(-8, -6.9, -7.2, -7.5, -7.75, -8.25, -8.5, -8.8, -9.2, -9.7, 6.7, 7, 7.3, 7.7),
    cautious_landing=6.2,
)
INT5 = WeightFormat(
    name="int5",
    bits=5,
    bounds=(-16, 15),
    has_sub_scales=True,
    landings=(-16, -13.8, -14.3, -14.8, -15.2, -15.6, -16.4, -16.8, -17.3, 14.2, 14.6, 15, 15.4),
    cautious_landing=13,
)
INT8 = WeightFormat(
    name="int8", bits=8, bounds=(-127, 127), has_sub_scales=False, cautious_landing=125
)

FORMATS: dict[str, WeightFormat] = {each.name: each for each in (INT4, INT5, INT8)}  # in C's order
DEFAULT = INT4
WIDEST = max(FORMATS.values(), key=lambda each: each.bits)
