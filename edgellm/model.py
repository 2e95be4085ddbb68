"""A float model: a spec, the tensors that it names, and the tokenizer if there is one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgellm.errors import InputError
from edgellm.spec import ModelSpec
from edgellm.spec_check import check_spec
from edgellm.tensors import Shapes, tensor_shapes
from edgellm.tokenizer import Tokenizer
from edgellm.tokenizer.words import Vocabulary

# A function is called each time its tensor is needed, so a checkpoint need not fit in memory.
TensorSource = ArrayLike | Callable[[], ArrayLike]


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in a checkpoint. Its shape comes from a header; calling it reads its values."""

    name: str  # what the checkpoint calls it
    file: str
    shape: tuple[int, ...]
    read: Callable[[], NDArray]
    mapped: Callable[[], NDArray] | None = None  # the same, but reading only the values used

    def __call__(self) -> NDArray:
        return self.read()

    def __str__(self) -> str:
        return f"{self.name} in {self.file}"

    def changed(
        self, change: Callable[[NDArray], NDArray], shape: tuple[int, ...] | None = None
    ) -> "StoredTensor":
        """The same tensor, passed through `change` whenever it is read."""
        return StoredTensor(self.name, self.file, shape or self.shape, lambda: change(self.read()))

    def part(self, axis: int, run: slice) -> "StoredTensor":
        """Some rows or columns of a tensor that may be too large to read whole."""
        shape, whole = list(self.shape), self.mapped or self.read
        shape[axis], index = run.stop - run.start, (slice(None),) * axis + (run,)
        return StoredTensor(self.name, self.file, tuple(shape), lambda: np.array(whole()[index]))


@dataclass(frozen=True, kw_only=True)
class Commands:
    """What turns a sentence into an encoder's input, and its heads' logits into an answer."""

    schema: str  # as JSON text, which keeps the order of its properties
    vocabulary: Vocabulary
    # For each field that is read from the sentence: the values that it can have unsaid.
    implied: tuple[tuple[int, ...], ...]
    # The confidence at each of grammar.reading.KNOTS, and the least that is accepted. Fixed point.
    calibration: tuple[int, ...]
    threshold: int


@dataclass(frozen=True)
class Model:
    spec: ModelSpec
    tensors: Mapping[str, TensorSource]
    tokenizer: Tokenizer | None = None
    stop_tokens: tuple[int, ...] = ()  # any of these ends generation
    source: str | None = None  # the id or path that imports this model again
    warnings: tuple[str, ...] = ()  # what the user should know about this checkpoint
    commands: Commands | None = None  # of an encoder
    adapter: str | None = None  # the id or path of the one that was merged into `source`

    def __post_init__(self) -> None:
        check_spec(self.spec)
        if (self.spec.encoder is None) != (self.commands is None):
            raise InputError(
                "An encoder needs its schema and vocabulary, and no other model takes them. Make "
                "one with `edgellm train`."
            )
        needed = self._shapes
        if missing := [name for name in needed if name not in self.tensors]:
            raise InputError(f"The model lacks the tensor {missing[0]}, which its spec needs.")
        if extra := [name for name in self.tensors if name not in needed]:
            raise InputError(f"Nothing in the spec uses the tensor {extra[0]}. Remove it.")
        for name, source in self.tensors.items():
            if isinstance(source, StoredTensor | np.ndarray):
                self._check_shape(name, source.shape)
        rows = self.spec.vocab_size
        if self.n_tokens > rows:
            raise InputError(
                f"The tokenizer has {self.n_tokens:,} tokens, but the model's embedding has only "
                f"{rows:,} rows. Use the tokenizer that the model was trained with."
            )
        if outside := [token for token in self.stop_tokens if not 0 <= token < rows]:
            raise InputError(
                f"The stop token {outside[0]} is outside the model's {rows:,} tokens. Remove it."
            )

    @property
    def n_tokens(self) -> int:
        """How many ids may be sampled: spare embedding rows are never tokens."""
        return self.tokenizer.size if self.tokenizer else self.spec.vocab_size

    def tensor(self, name: str) -> NDArray[np.float32]:
        """Read one tensor, and check that it has the spec's shape and is finite.

        An additive mask may also hold minus infinity, which hides a key.
        """
        source = self.tensors[name]
        stored = source() if callable(source) else source
        try:
            with np.errstate(over="ignore"):
                values = np.asarray(stored, dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The tensor {self._label(name)} is not an array of numbers: {error}."
            ) from None
        self._check_shape(name, values.shape)
        valid = values < np.inf if name.endswith(".attn.mask") else np.isfinite(values)
        if not valid.all():
            place = np.unravel_index(valid.argmin(), values.shape)
            raise InputError(
                f"The tensor {self._label(name)} holds "
                f"{'NaN' if np.isnan(values[place]) else 'infinity'} at {list(map(int, place))}. "
                "The checkpoint is damaged or its training overflowed: fetch or save it again."
            )
        return values

    @cached_property
    def _shapes(self) -> Shapes:
        return tensor_shapes(self.spec)

    def _label(self, name: str) -> str:
        source = self.tensors[name]
        return str(source) if isinstance(source, StoredTensor) else name

    def _check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if shape != (needed := self._shapes[name]):
            raise InputError(
                f"The tensor {self._label(name)} has shape {list(shape)}, but the spec needs "
                f"{list(needed)}. Matrices are [outputs, inputs]; correct the tensor or the spec."
            )
