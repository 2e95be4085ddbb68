"""A model as a list of ops. One graph serves the float run, the simulator and code generation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.errors import InputError
from edgellm.graph.constants import Constant, Fixed, Matrix
from edgellm.graph.numerics import Ints
from edgellm.graph.ops import CacheReader, CacheType, Op, Store

RealSource = Callable[[], NDArray[Any]]


@dataclass(frozen=True)
class Graph:
    """The last two ops are the head and its Quantize; the op before them gives the hidden rows.

    Lowering fills `reals`, and quantising fills `integers`. Planning needs neither.
    """

    ops: tuple[Op, ...]
    constants: Mapping[str, Constant]
    n_tokens: int  # ids from here up are spare rows, and are never sampled
    max_context: int  # the length that the model was trained for
    stop_tokens: tuple[int, ...] = ()
    prefix: tuple[int, ...] = ()  # tokens that every sequence has already been fed
    prefix_opens_chat: bool = False  # the prefix is a system message in the chat template
    endless: bool = False  # every cache is a ring, so the context never fills
    reals: Mapping[str, RealSource] = field(default_factory=dict, repr=False)
    integers: Mapping[str, Fixed | Matrix] = field(default_factory=dict, repr=False)

    @property
    def body(self) -> tuple[Op, ...]:
        return self.ops[:-2]

    @property
    def head(self) -> tuple[Op, ...]:
        return self.ops[-2:]

    @property
    def hidden(self) -> Op:
        return self.ops[-3]

    @property
    def vocab_size(self) -> int:
        return self.ops[-1].width

    @cached_property
    def producers(self) -> dict[str, Op]:
        return {op.out: op for op in self.ops}

    @cached_property
    def last_reads(self) -> dict[str, int]:
        """For each tensor that an op writes, the index of the last op that needs it."""
        last = {op.out: index for index, op in enumerate(self.ops)}
        for index, op in enumerate(self.ops):
            last |= {name: index for name in op.inputs() if name in last}
        return last

    @property
    def causal(self) -> bool:
        return all(op.causal for op in self.ops if isinstance(op, CacheReader))

    @property
    def mask_size(self) -> int | None:
        """No sequence may be longer than an additive mask."""
        masks = [op.mask for op in self.ops if isinstance(op, CacheReader) and op.mask]
        return min((self.constants[name].shape[0] for name in masks), default=None)

    def with_cache_type(self, kind: CacheType) -> "Graph":
        ops = (replace(op, type=kind) if isinstance(op, Store) else op for op in self.ops)
        return replace(self, ops=tuple(ops))

    def check_tokens(self, tokens: Sequence[int] | NDArray[np.integer]) -> Ints:
        ids = np.asarray(tokens)
        if ids.size == 0:
            raise InputError("There are no tokens to run. Give at least one.")
        if ids.dtype.kind not in "iuO":
            raise InputError("Token ids are whole numbers. Use the tokenizer to encode a text.")
        if (wrong := ids[(ids < 0) | (ids >= self.vocab_size)]).size:
            raise InputError(
                f"Token id {wrong[0]} is outside the vocabulary. "
                f"Use ids from 0 to {self.vocab_size - 1}."
            )
        return ids.astype(np.int64)
