"""The ops, their integer arithmetic, and the graph that lists them."""

from edgellm.graph.graph import Graph, Output, RealSource

__all__ = ["Graph", "Output", "RealSource"]
