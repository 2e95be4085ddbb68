"""The examples as the decoder recipe reads and varies them."""

import random
from pathlib import Path

from edgellm.grammar import Grammar
from edgellm.grammar import examples as files
from edgellm.grammar.examples import Example, read_examples, write_examples

__all__ = ["Example", "babble", "conform", "read_examples", "restyle", "write_examples"]

_SMALL_WORDS = "a and be do for I it me that the to we would you"


def conform(examples: list[Example], grammar: Grammar, path: Path) -> list[Example]:
    """With keys in the schema's order. An answer that the device could not give is refused."""
    return files.conform(examples, grammar.struct.shape, path)


def babble(rng: random.Random, most_words: int) -> str:
    """Made-up and small words, which stand for all the words that the examples lack."""

    def word() -> str:
        if most_words > 1 and rng.random() < 0.4:
            return rng.choice(_SMALL_WORDS.split())
        letters = ("tnshrdlcmwfgypbvktnsrjxqz", "aeioueaeuy")
        first = rng.randrange(2)
        stem = "".join(rng.choice(letters[(first + i) % 2]) for i in range(rng.randint(2, 5)))
        return stem + rng.choice(["", "", "", "", "s", "t", "nd", "ing", "ed", "er", "ly"])

    return " ".join(word() for _ in range(rng.randint(1, most_words)))


def restyle(text: str, rng: random.Random) -> str:
    """The same words, with the capitals and the final punctuation that another person might use."""
    draw = rng.random()
    if draw < 0.03:
        text = text.upper()
    elif draw < 0.06:
        text = " ".join(word[:1].upper() + word[1:] for word in text.split(" "))
    elif draw < 0.36:
        text = text[:1].upper() + text[1:]
    elif draw < 0.56:
        text = text.lower()
    return text.rstrip(".!?") + rng.choice(["", "", "", "", ".", ".", "!", "?"])
