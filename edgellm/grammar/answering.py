"""A trained encoder on the host: from a sentence to its answer, exactly or in float."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgellm.errors import InputError
from edgellm.grammar.decode import Answer
from edgellm.grammar.reading import Reader, check_commands
from edgellm.grammar.sentence_struct import SentenceStruct
from edgellm.grammar.tagging import tag_scores
from edgellm.graph import Graph, tables
from edgellm.graph.constants import Constant, encode
from edgellm.graph.numerics import LOGIT_BITS, Block, Ints, checksum
from edgellm.model import Commands
from edgellm.simulator.encoder import FloatEncoder, encode_exactly
from edgellm.simulator.interpreter import Observer
from edgellm.simulator.matrix_engine import numpy_matmul
from edgellm.tokenizer.words import Word, split_words

BYTES_PER_WORD = 16  # a device keeps this much text for each word of its context


class TooLongError(InputError):
    """The sentence does not fit the context. Others still may."""


@dataclass(frozen=True)
class Sentence:
    text: str
    words: list[Word]
    choices: Ints
    tags: Ints  # [words, tags]

    @property
    def checksum(self) -> int:
        """Of every score of both heads."""
        return checksum(np.concatenate([self.choices, self.tags.ravel()]))


class Answerer:
    """It is exact if the graph is quantised. A context of None has no limit."""

    def __init__(self, graph: Graph, commands: Commands, context: int | None = None) -> None:
        check_commands(commands, graph)
        self.graph, self.context = graph, context
        self._float = None if graph.integers else FloatEncoder(graph)
        self.reader = Reader(commands, exp2_table())
        self.layout = SentenceStruct(self.reader.heads)

    def split(self, text: str) -> list[Word]:
        """Raises InputError for a text that a device would refuse."""
        try:
            size = len(text.encode())
        except UnicodeError:
            raise InputError("The sentence is not valid Unicode. Give it as UTF-8.") from None
        words = split_words(text)
        if self.context and (len(words) > self.context or size > self.context * BYTES_PER_WORD):
            raise TooLongError(
                f"The sentence has {len(words):,} words in {size:,} bytes, and the export takes "
                f"{self.context:,} in {self.context * BYTES_PER_WORD:,}. Shorten it, or export "
                "with a larger --context."
            )
        return words

    def encode(self, text: str, observer: Observer | None = None) -> Sentence:
        words = self.split(text)
        features = self.reader.commands.vocabulary.encode(words)
        if self._float:
            reals, real_tags = self._float.encode(features)
            choices = fixed_logits(reals)
            exponents = np.full(len(features), -LOGIT_BITS)
            tags = None if real_tags is None else Block(fixed_logits(real_tags), exponents)
        else:
            encoded = encode_exactly(self.graph, features, numpy_matmul, observer)
            choices, tags = encoded.choices, encoded.tags
        scores = tag_scores(tags) if tags else np.zeros((len(features), 0), np.int64)
        return Sentence(text, words, choices, scores)

    def answer(self, text: str) -> Answer:
        return self.reader.answer(**vars(self.encode(text)))


def exp2_table() -> Ints:
    """As every export holds it."""
    return encode(Constant("table", (257,)), tables.table("exp2")).values.astype(np.int64)


def fixed_logits(reals: NDArray[np.floating], bits: int = LOGIT_BITS) -> Ints:
    return np.rint(np.ldexp(np.clip(reals, -255, 255), bits)).astype(np.int64)
