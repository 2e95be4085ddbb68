"""Text that the float model writes itself, for calibrating and evaluating without any data."""

import math
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.graph.numerics import Floats, Ints
from edgellm.graph.ops import Store
from edgellm.progress import Advance
from edgellm.simulator.reference import FloatRun
from edgellm.tokenizer import Tokenizer
from edgellm.tokenizer.template import render_chat

SAMPLE_LENGTH = 256
_MAX_BATCH = 256
_BATCH_BYTES = 1 << 30  # for the float caches of the samples that are written side by side
_CHAT_EVERY = 3
_AFFORDABLE_WEIGHTS = 1 << 28  # samples times the model's weights


class Purpose(IntEnum):
    """Each has its own random stream, so no seed makes an evaluation see calibration text."""

    CALIBRATE = 0
    DISTIL = 1
    EVALUATE = 2
    CHOOSE = 3  # between the results of two efforts


def sample_length(graph: Graph, wanted: int = SAMPLE_LENGTH) -> int:
    return min(wanted, graph.max_context, graph.longest or wanted)


def count_weights(graph: Graph) -> int:
    return sum(math.prod(c.shape) for c in graph.constants.values() if c.is_matrix)


def affordable_samples(graph: Graph, most: int) -> int:
    """As many as an evaluation can write and score in seconds, but at least eight."""
    return max(min(most, _AFFORDABLE_WEIGHTS // count_weights(graph)), 8)


def sample_batches(
    graph: Graph,
    tokenizer: Tokenizer | None,
    shape: tuple[int, int],
    purpose: Purpose,
    seed: int,
    advance: Advance,
) -> Iterator[Ints]:
    """Batches that add up to `shape`, which is [samples, length], drawn at temperature 1.

    A sample opens with the start token, or with a random token if there is none. Every third
    opens a user's turn in the chat format instead, and the model then writes both sides.
    """
    count, length = shape
    cache_bytes = 4 * length * sum(op.width for op in graph.ops if isinstance(op, Store))
    batch = min(_MAX_BATCH, 1 << max((_BATCH_BYTES // max(cache_bytes, 1)).bit_length() - 1, 0))
    plain, chat = tokenizer.start_tokens if tokenizer else [], _chat_opening(tokenizer, length)
    run = FloatRun(graph)
    for first in range(0, count, batch):
        rng = np.random.default_rng([seed, purpose, first])
        tokens = np.full((min(batch, count - first), length), -1)
        for number, row in enumerate(tokens, first + 1):
            opening = chat if chat and number % _CHAT_EVERY == 0 else plain
            opening = opening or [int(rng.integers(graph.n_tokens))]
            row[: len(opening)] = opening
        advance(len(tokens))
        for position in range(1, length):
            logits = run.feed(tokens[:, position - 1 : position])[:, 0, : graph.n_tokens]
            np.copyto(tokens[:, position], _draw(logits, rng), where=tokens[:, position] < 0)
            advance(len(tokens))
        run.reset()
        yield tokens


def _draw(logits: Floats, rng: np.random.Generator) -> Ints:
    totals = np.cumsum(np.exp(logits - logits.max(axis=1, keepdims=True)), axis=1, dtype=np.float64)
    return np.sum(totals[:, :-1] < rng.random((len(totals), 1)) * totals[:, -1:], axis=1)


def _chat_opening(tokenizer: Tokenizer | None, length: int) -> list[int]:
    """What the template puts before a user's first words, if that leaves room to write."""
    if tokenizer is None:
        return []
    marker = "EDGELLM"
    try:
        markup = render_chat(tokenizer, [{"role": "user", "content": marker}])
    except InputError:  # no template, or none that a user's message can open
        return []
    opening = tokenizer.encode_markup(markup.partition(marker)[0])
    return opening if len(opening) <= length // 2 else []
