"""An encoder's embeddings of texts: in float, in the simulator, or on a device."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from edgellm.bundle import Export
from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.graph.numerics import LOGIT_BITS, Block, Floats
from edgellm.lower import lower
from edgellm.model import Model
from edgellm.session.contract import Session
from edgellm.simulator.pooling import pool_exactly, pool_float
from edgellm.simulator.reference import FloatRun
from edgellm.spec import PoolingSpec

Text = str | Sequence[int]  # ids are taken as they are


def embed(
    source: Export | Model,
    texts: Sequence[Text],
    device: Session | None = None,
    truncate: bool = False,
) -> Floats:
    """[texts, width]. An export's values are exactly those of its library's `embed`."""
    graph = source.outline if isinstance(source, Export) else lower(source)
    pooling = _pooling(graph)
    if isinstance(texts, str):
        raise InputError("The texts must be a list. Write [text] for one.")
    sequences = [text_ids(source, text, truncate) for text in texts]
    if isinstance(source, Model):
        if device:
            raise InputError("A device runs an export, not a checkpoint. Export it first.")
        run = FloatRun(graph)
        rows = [pool_float(run.hidden_rows(ids), pooling) for ids in sequences]
        return np.array(rows, np.float32).reshape(len(rows), graph.hidden.width)
    rows_of = partial(_rows, device) if device else source.simulator().hidden_rows
    fixed = [pool_exactly(rows_of(ids), pooling) for ids in sequences]
    values = np.array(fixed, np.float32).reshape(len(fixed), graph.hidden.width)
    return np.ldexp(values, -LOGIT_BITS)


def text_ids(source: Export | Model, text: Text, truncate: bool = False) -> list[int]:
    """With the tokens that the tokenizer puts at either end."""
    if isinstance(source, Export):
        limit, trained = min(source.plan.score_rows, source.context), source.outline.max_context
    else:
        limit = trained = source.spec.max_context
    if not isinstance(text, str):
        ids, close = list(text), []
    elif source.tokenizer is None:
        raise InputError("The model has no tokenizer. Give it one with --tokenizer, or pass ids.")
    else:
        ids, close = source.tokenizer.encode(text), source.tokenizer.close_tokens
    if (count := len(ids) + len(close)) > limit and not truncate:
        larger = f", or export with --context {count}" if count <= trained else ""
        raise InputError(
            f"A text has {count:,} tokens, but the model takes {limit:,}. Shorten it, or pass "
            f"--truncate to keep its beginning{larger}."
        )
    return ids[: limit - len(close)] + close


def _pooling(graph: Graph) -> PoolingSpec:
    if graph.pooling is None:
        raise InputError(
            "This model gives no embeddings. Use an encoder with pooling, such as "
            "sentence-transformers/all-MiniLM-L6-v2."
        )
    return graph.pooling


def _rows(device: Session, ids: list[int]) -> Block:
    device.score([ids], "set")
    mantissas, exponents = zip(*map(device.score_hidden, range(len(ids))), strict=True)
    return Block(np.array(mantissas, np.int64), np.array(exponents, np.int64))
