"""A model as a list of ops. One graph serves the float run, the simulator and code generation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edgellm.errors import InputError
from edgellm.graph.constants import Constant, Fixed, Matrix
from edgellm.graph.formats import WeightFormat
from edgellm.graph.numerics import Ints
from edgellm.graph.ops import CacheReader, CacheType, Embed, Head, Op, State, Store
from edgellm.spec import PoolingSpec

RealSource = Callable[[], NDArray[Any]]


@dataclass(frozen=True)
class Output:
    tensor: str
    read: Literal["last", "each", "pooled"]  # for which of a sequence's tokens


@dataclass(frozen=True)
class Graph:
    """The body runs as tokens are fed, and ends with the output "hidden". The head runs when
    another output is read.

    Lowering fills `reals`, and quantising fills `integers`. Planning needs neither.
    """

    ops: tuple[Op, ...]
    constants: Mapping[str, Constant]
    outputs: Mapping[str, Output]
    n_tokens: int  # ids from here up are spare rows, and are never sampled
    max_context: int  # the length that the model was trained for
    stop_tokens: tuple[int, ...] = ()
    prefix: tuple[int, ...] = ()  # tokens that every sequence has already been fed
    prefix_opens_chat: bool = False  # the prefix is a system message in the chat template
    endless: bool = False  # every cache is a ring, so the context never fills
    pooling: PoolingSpec | None = None  # the hidden rows of a text give an embedding
    reals: Mapping[str, RealSource] = field(default_factory=dict, repr=False)
    integers: Mapping[str, Fixed | Matrix] = field(default_factory=dict, repr=False)

    @cached_property
    def body(self) -> tuple[Op, ...]:
        return self.ops[: self.ops.index(self.hidden) + 1]

    @property
    def head(self) -> tuple[Op, ...]:
        return self.ops[len(self.body) :]

    @property
    def hidden(self) -> Op:
        return self.producers[self.outputs["hidden"].tensor]

    @property
    def logits(self) -> Op:
        return self.producers[self.outputs["logits"].tensor]

    @property
    def tags(self) -> Op | None:
        """An encoder's head on each word. It is in the body, before the words are pooled."""
        return self.producers[self.outputs["tags"].tensor] if "tags" in self.outputs else None

    @property
    def is_encoder(self) -> bool:
        """It takes a whole sentence in one pass, and its logits are the sentence's."""
        return self.outputs["logits"].read == "pooled"

    @property
    def row_ops(self) -> tuple[Op, ...]:
        """Those whose results are in memory, which the logits never are: they stream."""
        return tuple(op for op in self.ops if op is not self.logits)

    @property
    def has_shortlist(self) -> bool:
        return isinstance(self.logits, Head) and self.logits.shortlist is not None

    @property
    def vocab_size(self) -> int:
        return self.logits.width

    @cached_property
    def state(self) -> tuple[State, ...]:
        """All that lasts between calls: the last hidden row, for the head, then the ops' own."""
        last_row = State(self.hidden.out, "fixed", (1, self.hidden.width), "row")
        return (last_row, *(state for op in self.ops for state in op.state))

    @property
    def formats(self) -> tuple[WeightFormat, ...]:
        """Those of its matrices."""
        return tuple(dict.fromkeys(c.format for c in self.constants.values() if c.is_matrix))

    @cached_property
    def producers(self) -> dict[str, Op]:
        return {op.out: op for op in self.ops}

    @cached_property
    def last_reads(self) -> dict[str, int]:
        """For each tensor that an op writes, the index of the last op that needs it."""
        last = {op.out: index for index, op in enumerate(self.ops)}
        for index, op in enumerate(self.ops):
            last |= {name: index for name in op.inputs() if name in last}
        return last | ({self.tags.out: len(self.ops)} if self.tags else {})

    @property
    def causal(self) -> bool:
        return all(op.causal for op in self.ops if isinstance(op, CacheReader))

    @property
    def mask_size(self) -> int | None:
        """No sequence may be longer than an additive mask."""
        masks = [op.mask for op in self.ops if isinstance(op, CacheReader) and op.mask]
        return min((self.constants[name].shape[0] for name in masks), default=None)

    @property
    def n_positions(self) -> int | None:
        """How many positions the model has learned an embedding for, if any."""
        tables = [op.weight for op in self.ops if isinstance(op, Embed) and op.by_position]
        return min((self.constants[name].shape[0] for name in tables), default=None)

    @cached_property
    def longest(self) -> int | None:
        """The most tokens that a sequence can have, where the model's `limiter` sets that."""
        return min(filter(None, (self.mask_size, self.n_positions)), default=None)

    @property
    def limiter(self) -> str:
        return "mask" if self.longest == self.mask_size else "table of positions"

    def with_cache_type(self, kind: CacheType) -> "Graph":
        ops = (replace(op, type=kind) if isinstance(op, Store) else op for op in self.ops)
        return replace(self, ops=tuple(ops))

    def require_tokens(self) -> None:
        if self.is_encoder:
            raise InputError(
                "A trained encoder answers whole sentences, and takes no tokens. Use `edgellm run "
                "--prompt`, `edgellm eval --examples` or edgellm.answer."
            )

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
