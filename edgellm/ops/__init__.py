"""The ops. Each has a float form, an exact form, and a C function under templates/runtime."""

from edgellm.ops.add import Add, Join
from edgellm.ops.attention import Attention
from edgellm.ops.base import Op, Rows, View
from edgellm.ops.cache import CacheReader, CacheType, Store
from edgellm.ops.conv import ShortConv
from edgellm.ops.gate import Gate
from edgellm.ops.indexer import Indexer
from edgellm.ops.linear import Embed, Head, Linear, Quantize
from edgellm.ops.norm import Norm
from edgellm.ops.rope import Rope

__all__ = [
    "Add",
    "Attention",
    "CacheReader",
    "CacheType",
    "Embed",
    "Gate",
    "Head",
    "Indexer",
    "Join",
    "Linear",
    "Norm",
    "Op",
    "Quantize",
    "Rope",
    "Rows",
    "ShortConv",
    "Store",
    "View",
]
