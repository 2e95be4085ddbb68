"""Turns each full-attention cache into a ring whose first tokens stay pinned.

Keys are rotated once, at their own positions. The pinned keys would drift ever further from the
query, so they are scored with a second query whose position stops at the end of the context.
"""

from dataclasses import fields, replace

from edgellm.errors import InputError
from edgellm.graph.graph import Graph
from edgellm.graph.ops import Attention, Indexer, Linear, Op, Rope, Store, View

PINNED_TOKENS = 4  # without a prefix; a prefix is pinned whole


def pinned_tokens(graph: Graph) -> int:
    return len(graph.prefix) or PINNED_TOKENS


def make_endless(graph: Graph, context: int) -> Graph:
    """`context` counts the pinned tokens and the ring. Shorter windows stay as they are."""
    for cause, present in (
        ("attention that is not causal", not graph.causal),
        ("an additive mask", graph.mask_size is not None),
        ("learned positions", graph.n_positions is not None),
        ("a sparse indexer", any(isinstance(op, Indexer) for op in graph.ops)),
    ):
        if present:
            raise InputError(f"A model with {cause} cannot be endless. Leave out --endless.")
    pinned = pinned_tokens(graph)
    ops: list[Op] = []
    for op in graph.ops:
        if isinstance(op, Store | Attention) and (op.window is None or op.window > context):
            op = replace(op, window=context - pinned)
            if isinstance(op, Attention):
                op = replace(op, pinned=pinned, pinned_q=_held(graph, op.q, context - 1, ops))
        ops.append(op)
    return replace(graph, ops=tuple(ops), endless=True)


def _held(graph: Graph, view: View, limit: int, ops: list[Op]) -> View:
    """The view as it would be if rotation stopped at `limit`. Appends the ops that this needs."""
    op = graph.producers.get(view.tensor)
    if op is None or isinstance(op, Linear):
        return view
    views = {f.name: v for f in fields(op) if isinstance(v := getattr(op, f.name), View)}
    if isinstance(op, Rope):
        copy: Op = replace(op, limit=limit)
    else:
        copy = replace(op, **{name: _held(graph, v, limit, ops) for name, v in views.items()})  # type: ignore[arg-type]
    if copy == op:
        return view
    ops.append(replace(copy, out=f"{op.out}.pinned"))
    return replace(view, tensor=ops[-1].out)
