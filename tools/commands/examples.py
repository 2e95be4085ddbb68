"""The JSONL file of examples: `{"text": ..., "answer": {...}}`, or a null answer if unrelated."""

import json
import random
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgellm.errors import InputError
from edgellm.files.textfiles import read_text
from edgellm.grammar import Grammar
from edgellm.grammar.shapes import Object, compact, walk

_SMALL_WORDS = "a and be do for I it me that the to we would you"
_FORM = 'Write each line as {"text": "...", "answer": {...}}, with a null answer if unrelated.'


@dataclass(frozen=True)
class Example:
    text: str
    answer: dict[str, Any] | None
    line: int = 0

    @property
    def reply(self) -> str:
        return compact(self.answer).decode()


def read_examples(path: Path) -> list[Example]:
    lines = enumerate(read_text(path).split("\n"), start=1)
    examples = [_parse(line, path, number) for number, line in lines if line.strip()]
    if not any(example.answer is not None for example in examples):
        raise InputError(f"{path} holds no example with an answer. {_FORM}")
    return examples


def _parse(line: str, path: Path, number: int) -> Example:
    where = f"{path}, line {number}"
    try:
        # Joining two files leaves the second one's byte-order mark at the start of a line.
        row = json.loads(line.lstrip("\ufeff"))
        compact(row)
    except json.JSONDecodeError as error:
        raise InputError(f"{where}, column {error.colno}: {error.msg}. {_FORM}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}. {_FORM}") from None
    if not isinstance(row, dict) or not {"text", "answer"} <= row.keys():
        raise InputError(f'{where} needs both "text" and "answer". {_FORM}')
    if not isinstance(row["text"], str) or not row["text"].strip():
        raise InputError(f'{where}: "text" must be a string that is not empty. {_FORM}')
    if not isinstance(row["answer"], dict | None):
        raise InputError(f'{where}: "answer" must be an object or null. {_FORM}')
    return Example(row["text"], row["answer"], number)


def write_examples(path: Path, examples: Iterable[Example]) -> None:
    rows = (compact({"text": example.text, "answer": example.answer}) for example in examples)
    path.write_bytes(b"".join(row + b"\n" for row in rows))


def conform(examples: list[Example], grammar: Grammar, path: Path) -> list[Example]:
    """With keys in the schema's order. An answer that the device could not give is refused."""
    shapes = walk(grammar.struct.shape)
    orders = [[f.name for f in shape.fields] for shape in shapes if isinstance(shape, Object)]

    def arranged(value: Any) -> Any:
        if isinstance(value, dict):
            order = next((keys for keys in orders if value.keys() <= set(keys)), list(value))
            return {key: arranged(value[key]) for key in order if key in value}
        if isinstance(value, float) and value.is_integer():
            return int(value)
        return [arranged(item) for item in value] if isinstance(value, list) else value

    known: dict[bytes, Any] = {b"null": None}
    for example in examples:
        if (written := compact(example.answer)) not in known:
            fitting = (
                a
                for a in (arranged(example.answer), example.answer)
                if grammar.matcher.accepts(compact(a))
            )
            if (answer := next(fitting, None)) is None:
                raise InputError(
                    f"{path}, line {example.line}: the schema does not allow the answer "
                    f"{written.decode():.200}. Correct one of them."
                )
            known[written] = answer
    return [replace(example, answer=known[compact(example.answer)]) for example in examples]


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
