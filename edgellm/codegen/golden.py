"""Checksums that need no simulator, for golden.json and the library's self-test."""

from typing import Any

from edgellm.bundle.memory_plan import Plan
from edgellm.graph import Graph
from edgellm.graph.numerics import checksum
from edgellm.simulator import Simulator

GOLDEN_POSITIONS = 40  # past the first block of keys


def golden_checksums(graph: Graph, plan: Plan) -> dict[str, Any]:
    """Of the logits, or of a scoring-only model's hidden rows."""
    simulator = Simulator(graph, plan.context)
    room = plan.context - simulator.position if graph.causal else plan.score_rows
    tokens = [(1 + 7919 * i) % graph.n_tokens for i in range(min(room, GOLDEN_POSITIONS))]
    if graph.causal:
        return {"tokens": tokens, "checksums": [checksum(row) for row in simulator.feed(tokens)]}
    hidden = simulator.score([tokens], "set")[0].mantissas
    return {"tokens": tokens, "hidden_checksums": [checksum(row) for row in hidden]}
