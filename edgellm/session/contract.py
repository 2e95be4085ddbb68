"""What every session does, whether it runs on the simulator or on a device.

tests/session/test_contract.py holds both to it.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from edgellm.device.drafter import Drafter
from edgellm.grammar import Answer, Grammar
from edgellm.simulator import Logits, Tokens
from edgellm.simulator.interpreter import Mask
from edgellm.simulator.sampling import Draw, Sampler


class Session(Protocol):
    """One sequence of one export. A call that raises InputError leaves the sequence as it was.

    Logits and log-probabilities are int32 with 16 fractional bits.
    """

    drafter: Drafter | None  # a smaller model; see speculation.py

    @property
    def model_id(self) -> str: ...

    @property
    def position(self) -> int:
        """How many tokens have been fed, with the export's prefix."""

    @property
    def tokens(self) -> tuple[int, ...]:
        """Those that have been fed after the export's prefix."""

    def reset(self) -> None:
        """Empties the cache of all but the prefix."""

    def rewind(self, position: int) -> None:
        """Forgets the tokens from there on. The bits are those of a fresh start.

        The tokens between `resumable(position)` and the position are fed again.
        """

    def resumable(self, position: int) -> int:
        """The latest position up to this one to which rewinding costs nothing.

        With full caches that is any. Otherwise it is that of a snapshot, or the start.
        """

    @property
    def needs_snapshots(self) -> bool:
        """Whether `snapshot` does anything."""

    def snapshot(self) -> None:
        """Makes this position resumable. Only the few that were used last stay so."""

    def feed(self, tokens: Tokens) -> None:
        """Any number of tokens. If they cannot all be fed, none is."""

    def feed_ahead(self, tokens: Tokens, sampler: Sampler | None = None) -> None:
        """`feed` with the same results, for the tokens of a reply. `draw` and `generate` use it.

        The pass also runs drafts of the next tokens, and feeding those then takes no pass.
        """

    def speculate(self, max_drafts: int | None) -> int:
        """At most so many drafts for each pass, or None for the export's own settings.

        Returns how many a pass can now take, which is 0 on firmware without speculation.
        """

    @property
    def passes(self) -> int:
        """A count that grows with each forward pass."""

    def sample(self, sampler: Sampler | None = None) -> int:
        """The next token, which is not fed. No sampler means greedy."""

    def draw(
        self,
        sampler: Sampler | None = None,
        after: Tokens = (),
        allowed: NDArray[np.bool_] | None = None,
        n_best: int | None = None,
    ) -> Draw:
        """Feeds `after`, and samples among the `allowed` of the vocabulary, in one request.

        Unless `n_best` is None, it also gives the log-probabilities of the token and the best.
        """

    def generate(self, sampler: Sampler | None, max_tokens: int) -> Iterator[int]:
        """Feeds and then yields tokens until a stop token, which is neither fed nor yielded."""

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
