"""A head that reads only its likeliest rows. A low-rank screen picks them, and stands in for the
rest."""

from dataclasses import replace

from edgellm.errors import InputError
from edgellm.graph import ops
from edgellm.graph.constants import Constant
from edgellm.graph.graph import Graph
from edgellm.graph.numerics import GROUP
from edgellm.graph.ops.linear import SHORTLIST_BLOCK

BASIS, SCREEN = "head.basis.weight", "head.screen.weight"
_COLUMNS_PER_RANK = 3


def with_shortlist(graph: Graph, n_tokens: int) -> Graph:
    """With about that many exact logits, or with all of them for 0.

    It keeps any integers of the screen that the graph has. `quant.screen` finds missing ones.
    """
    head, vocab_size = graph.logits, graph.vocab_size
    assert isinstance(head, ops.Head)
    if not n_tokens:
        return _whole(graph, head) if head.screen else graph
    if graph.is_encoder or not graph.causal:
        raise InputError("This model generates nothing. Leave out --shortlist.")
    if n_tokens >= vocab_size:
        raise InputError(
            f"The vocabulary has only {vocab_size:,} tokens. Give a smaller --shortlist, or none."
        )
    width = graph.hidden.width
    rank = max(width // _COLUMNS_PER_RANK // GROUP, 1) * GROUP
    low = ops.Linear(out="head.basis", width=rank, x=head.x, weight=BASIS)
    rounded = ops.Quantize(out="head.screen.input", width=rank, x=low.view)
    screen = ops.Linear(out="head.screen", width=vocab_size, x=rounded.view, weight=SCREEN)
    chosen = ops.Shortlist(
        out="head.shortlist",
        width=-(-vocab_size // SHORTLIST_BLOCK),
        x=screen.view,
        count=-(-n_tokens // SHORTLIST_BLOCK),
    )
    head = replace(head, screen=screen.view, shortlist=chosen.view)
    constants = {
        BASIS: Constant("int8", (rank, width), (BASIS,)),
        SCREEN: Constant("int4", (vocab_size, rank), (SCREEN,)),
    }
    return replace(
        graph,
        ops=(*graph.body, graph.head[0], low, rounded, screen, chosen, head),
        constants={**graph.constants, **constants},
    )


def _whole(graph: Graph, head: ops.Head) -> Graph:
    kept = [name for name in graph.constants if name not in (BASIS, SCREEN)]
    return replace(
        graph,
        ops=(*graph.body, graph.head[0], replace(head, screen=None, shortlist=None)),
        constants={name: graph.constants[name] for name in kept},
        integers={name: graph.integers[name] for name in kept if name in graph.integers},
    )
