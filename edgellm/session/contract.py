"""What every session does, whether it runs on the simulator or on a device.

tests/session/test_contract.py holds both to it.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from edgellm.grammar import Answer, Grammar
from edgellm.simulator import Logits, Tokens
from edgellm.simulator.interpreter import Mask
from edgellm.simulator.sampling import Sampler


class Session(Protocol):
    """One sequence of one export. A call that raises InputError leaves the sequence as it was.

    Logits and log-probabilities are int32 with 16 fractional bits.
    """

    @property
    def model_id(self) -> str: ...

    @property
    def position(self) -> int:
        """How many tokens have been fed, with the export's prefix."""

    def reset(self) -> None:
        """Empties the cache of all but the prefix."""

    def feed(self, tokens: Tokens) -> None:
        """Any number of tokens. If they cannot all be fed, none is."""

    def sample(self, sampler: Sampler | None = None) -> int:
        """The next token, which is not fed. No sampler means greedy."""

    def generate(self, sampler: Sampler | None, max_tokens: int) -> Iterator[int]:
        """Yields and feeds tokens until a stop token, which is neither yielded nor fed."""

    def generate_answer(self, grammar: Grammar, sampler: Sampler | None = None) -> Answer:
        """One whole answer to the export's schema, after what has been fed."""

    def logits(self) -> Logits:
        """[vocabulary], after the last token fed."""

    def checksum(self) -> int:
        """Of those logits."""

    def logprobs(self, tokens: Tokens) -> NDArray[np.int32]:
        """The natural log-probability of each, as the next token."""

    def score(self, parts: Sequence[Tokens], mask: Mask = "causal") -> None:
        """Runs a state and its questions in one pass, apart from the sequence.

        Its rows are in scratch memory, so they last until a call other than the two below.
        """

    def score_hidden(self, row: int) -> tuple[NDArray[np.int32], int]:
        """A final-normed row, as mantissas and one exponent of two."""

    def score_logprobs(self, row: int, tokens: Tokens) -> NDArray[np.int32]:
        """The natural log-probability of each, as the token after that row."""
