"""Chat requests made from any English text, with a paragraph on each line."""

import random
import re
from collections.abc import Callable
from typing import Any

Request = dict[str, Any]  # `messages`, and perhaps `tools`

REUSING = ("editing", "extraction", "tool calls")
KINDS = (*REUSING, "prose")

_WORDS_FOR_A_SLIP = 20


def _tool(name: str, description: str, *fields: str) -> dict[str, Any]:
    properties = {field: {"type": "string"} for field in fields}
    parameters = {"type": "object", "properties": properties, "required": list(fields)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


_TOOLS = [
    _tool("send_message", "Send a text message", "recipient", "text"),
    _tool("save_note", "Save a note in a folder", "folder", "text"),
]


def paragraphs(text: str) -> list[str]:
    """Of 60 to 100 words. WikiText's spacing is undone, and its sentences with gaps are dropped."""
    found = []
    for line in text.splitlines():
        line = re.sub(r" @(.)@ ", r"\1", line.strip())
        line = re.sub(r" ([,.;:!?)%]|'s\b)|(?<=[($]) ", r"\1", line)
        words: list[str] = []
        for sentence in _sentences(line):
            if len(words) < 60 and sentence.isascii() and not re.search('<unk>|"', sentence):
                words += sentence.split()
        if 60 <= len(words) <= 100:
            found.append(" ".join(words))
    return found


def requests(kind: str, text: str, count: int, seed: int = 0) -> list[Request]:
    rng, usable = random.Random(f"{kind} {seed}"), paragraphs(text)
    if len(usable) < count:
        raise SystemExit(f"The text has {len(usable)} lines of 60 to 100 words, not {count}.")
    return [
        _MAKERS[kind](each, number, rng) for number, each in enumerate(rng.sample(usable, count))
    ]


def _asking(content: str, **more: Any) -> Request:
    return {"messages": [{"role": "user", "content": content}], **more}


def _sentences(paragraph: str) -> list[str]:
    return re.split(r"(?<=[a-z0-9)]{2}[.!?]) (?=[A-Z])", paragraph)


def _editing(paragraph: str, number: int, rng: random.Random) -> Request:
    words = paragraph.split()
    long = [at for at, word in enumerate(words) if len(word) > 4 and word.isalpha()]
    for at in rng.sample(long, min(len(long), len(words) // _WORDS_FOR_A_SLIP)):
        word, cut = words[at], rng.randrange(1, len(words[at]) - 2)
        words[at] = word[:cut] + word[cut + 1] + word[cut] + word[cut + 2 :]
    return _asking(f"Correct the spelling, and change nothing else.\n\n{' '.join(words)}")


def _extraction(paragraph: str, number: int, rng: random.Random) -> Request:
    asked = (
        "Extract the facts from this text as a list, in the text's own words.",
        'Extract each name, place and date as a JSON list of objects with "text" and "type".',
    )
    return _asking(f"{paragraph}\n\n{asked[number % 2]}")


def _tool_call(paragraph: str, number: int, rng: random.Random) -> Request:
    asked = ("Send this to Maria", "Save this in my reading folder")
    return _asking(f"{asked[number % 2]}: {rng.choice(_sentences(paragraph))}", tools=_TOOLS)


def _prose(paragraph: str, number: int, rng: random.Random) -> Request:
    asked = ("Write a short story that this brings to mind", "Write an essay on the background of")
    return _asking(f"{asked[number % 2]}: {' '.join(paragraph.split()[:12])} ...")


_MAKERS: dict[str, Callable[[str, int, random.Random], Request]] = dict(
    zip(KINDS, (_editing, _extraction, _tool_call, _prose), strict=True)
)
