"""From a float model to a graph of integers. docs/accuracy.md describes the methods."""

from edgellm.quant.pipeline import Quantised, quantise
from edgellm.quant.weight_types import shape_graph

__all__ = ["Quantised", "quantise", "shape_graph"]
