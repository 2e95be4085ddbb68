"""The ops. Each has a float form, an exact form, and a C function under templates/runtime."""

from edgellm.graph.ops.add import Add, Join
from edgellm.graph.ops.attention import Attention
from edgellm.graph.ops.base import Op, Rows, State, View
from edgellm.graph.ops.cache import CacheReader, CacheType, Store
from edgellm.graph.ops.conv import ShortConv
from edgellm.graph.ops.delta import Delta
from edgellm.graph.ops.encoder import EmbedSum, Neighbours, Pool
from edgellm.graph.ops.gate import Gate
from edgellm.graph.ops.indexer import Indexer
from edgellm.graph.ops.linear import Embed, Head, Linear, Quantize, Shortlist
from edgellm.graph.ops.norm import Norm
from edgellm.graph.ops.rope import Rope

__all__ = [
    "Add",
    "Attention",
    "CacheReader",
    "CacheType",
    "Delta",
    "Embed",
    "EmbedSum",
    "Gate",
    "Head",
    "Indexer",
    "Join",
    "Linear",
    "Neighbours",
    "Norm",
    "Op",
    "Pool",
    "Quantize",
    "Rope",
    "Rows",
    "ShortConv",
    "Shortlist",
    "State",
    "Store",
    "View",
]
