"""The lookup tables that stand in for libm. An export stores them, so these run only once."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.floating]
Function = Callable[[Reals], Reals]


def sigmoid(x: Reals) -> Reals:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def _normal_cdf(x: Reals) -> Reals:
    return 0.5 + 0.5 * np.vectorize(math.erf, otypes=[x.dtype])(x / math.sqrt(2))


def _tanh_cdf(x: Reals) -> Reals:
    return 0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))


# Each function is tabulated from -2^n to 2^n; outside that it is flat to 15 bits.
LUTS: dict[str, tuple[Function, int]] = {
    "sigmoid": (sigmoid, 4),
    "gelu": (_normal_cdf, 3),
    "gelu_tanh": (_tanh_cdf, 3),
    "quick_gelu": (lambda x: sigmoid(1.702 * x), 3),
    "softplus": (lambda x: np.log1p(np.exp(-np.abs(x))), 4),  # what softplus adds to relu
}


def table(name: str) -> Reals:
    """257 values in [-1, 1], to be stored with 15 fractional bits."""
    unit = np.arange(257) / 256
    if name == "exp2":
        return 2.0**-unit
    if name == "sine":
        return np.sin(2 * np.pi * unit)
    if name == "rsqrt":  # read only from a quarter up
        return 0.5 / np.sqrt(np.maximum(unit, 0.25))
    if name == "log1p":
        u = np.maximum(unit, 1e-9)
        return np.log1p(u) / u
    if name == "softcap":
        u = np.maximum(8 * unit, 1e-9)
        return np.tanh(u) / u
    function, range_bits = LUTS[name]
    return function((2 * unit - 1) * 2**range_bits)
