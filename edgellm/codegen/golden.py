"""Checksums that need no simulator, for golden.json and the library's self-test."""

from typing import Any

from edgellm.bundle.memory_plan import Plan
from edgellm.grammar.answering import Answerer
from edgellm.graph import Graph
from edgellm.graph.numerics import checksum
from edgellm.model import Commands
from edgellm.simulator import Simulator
from edgellm.simulator.pooling import pool_exactly
from edgellm.tokenizer.words import split_words

GOLDEN_POSITIONS = 40  # past the first block of keys

_SENTENCES = (
    "Set the café's lights to twenty-one, at 9:30!",
    "Could you add the song that we heard on the way home to my list, and then tell me if it will "
    "rain in the next two days, since I would like to book a table for 12 outside",
)


def golden_checksums(graph: Graph, plan: Plan, commands: Commands | None = None) -> dict[str, Any]:
    """Of the logits, of a scoring-only model's hidden rows, or of an encoder's scores."""
    if commands:
        answerer = Answerer(graph, commands, plan.context)
        sentences = [_shortened(text, plan.context) for text in _SENTENCES]
        return {
            "sentences": sentences,
            "checksums": [answerer.encode(text).checksum for text in sentences],
            "confidences": [answerer.answer(text).fixed_confidence for text in sentences],
        }
    simulator = Simulator(graph, plan.context)
    room = plan.context - simulator.position if graph.causal else plan.score_rows
    tokens = [(1 + 7919 * i) % graph.n_tokens for i in range(min(room, GOLDEN_POSITIONS))]
    if graph.causal:
        return {"tokens": tokens, "checksums": [checksum(row) for row in simulator.feed(tokens)]}
    hidden = simulator.hidden_rows(tokens)
    golden = {"tokens": tokens, "hidden_checksums": [checksum(row) for row in hidden.mantissas]}
    if graph.pooling:
        golden["embedding_checksums"] = [checksum(pool_exactly(hidden, graph.pooling))]
    return golden


def golden_words(golden: dict[str, Any]) -> list[int]:
    """Those that depend on the weights, as the self-test reads them."""
    keys = ("checksums", "hidden_checksums", "embedding_checksums", "confidences")
    return [word for key in keys for word in golden.get(key, ())]


def _shortened(text: str, context: int) -> str:
    return text[: split_words(text)[:context][-1].end]
