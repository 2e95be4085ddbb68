"""The text that comes with the quantiser: passages of many kinds, and chats that call tools.

A language model wrote it for this purpose. The held-out part only ever judges a result.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from edgellm.errors import InputError
from edgellm.graph.numerics import Ints
from edgellm.tokenizer import Tokenizer, render_chat

_CORPUS = Path(__file__).with_name("corpus")

Chat = dict[str, Any]  # a line of corpus/chats.jsonl
T = TypeVar("T")


def passages(tokenizer: Tokenizer | None, length: int, held_out: bool = False) -> Iterator[Ints]:
    """Batches [1, at most length]. A passage that the vocabulary cannot spell is left out."""
    if tokenizer is None:
        return
    start = tokenizer.start_tokens
    step = max(length - len(start), 1)
    for text in _read("held_out.txt" if held_out else "passages.txt").split("\n%%\n"):
        with suppress(InputError):
            ids = tokenizer.encode(text, start=False)
            for first in range(0, len(ids), step):
                yield np.array([[*start, *ids[first : first + step]][:length]])


def chats(tokenizer: Tokenizer | None, length: int, held_out: bool = False) -> Iterator[Ints]:
    """Batches [1, at most length] in the chat template, or none without one."""
    if tokenizer is None or tokenizer.chat_template is None:
        return
    for line in _read("held_out.jsonl" if held_out else "chats.jsonl").splitlines():
        with suppress(InputError):
            if ids := tokenizer.encode_markup(markup(tokenizer, json.loads(line))):
                yield np.array([ids[:length]])


def markup(tokenizer: Tokenizer, chat: Chat, prompt_only: bool = False) -> str:
    """In the template's own form for tools if it has one, and otherwise as JSON in the messages.

    `prompt_only` ends it where the first reply would begin.
    """

    def rendered(messages: list[Any], **more: Any) -> tuple[str, str]:
        asked = messages[: 1 + [message["role"] for message in messages].index("user")]
        prompt = render_chat(tokenizer, asked, **more)
        return prompt, render_chat(tokenizer, messages, False, **more)

    if names := [turn["call"]["name"] for turn in chat["turns"] if "call" in turn]:
        tools = [{"type": "function", "function": tool} for tool in chat["tools"]]
        with suppress(InputError):
            prompt, whole = rendered(_messages(chat, is_native=True), tools=tools)
            if whole.count(names[0]) > prompt.count(names[0]) > 0:
                return prompt if prompt_only else whole
    return rendered(_messages(chat, is_native=False))[not prompt_only]


def _messages(chat: Chat, is_native: bool) -> list[Any]:
    messages: list[Any] = []
    for number, turn in enumerate(chat["turns"]):
        messages.append({"role": "user", "content": turn["user"]})
        label = f"call{number:05}"
        if "call" in turn and is_native:
            call = {"type": "function", "id": label, "function": turn["call"]}
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        elif "call" in turn:
            messages.append({"role": "assistant", "content": json.dumps(turn["call"])})
        if "result" in turn:
            role = "tool" if is_native else "user"
            messages.append({"role": role, "content": turn["result"], "tool_call_id": label})
        if "reply" in turn:
            messages.append({"role": "assistant", "content": turn["reply"]})
    opening = [chat["system"]] if "system" in chat else []
    if is_native:
        return [{"role": "system", "content": text} for text in opening] + messages
    if "tools" in chat:
        opening.append(f"Answer with a call of one of these, in JSON: {json.dumps(chat['tools'])}")
    messages[0]["content"] = "\n\n".join([*opening, messages[0]["content"]])
    return messages


def interleave(*sources: Sequence[T]) -> list[T]:
    """Every start of the result has about the same mix as the whole."""
    places = (((i / len(source), item) for i, item in enumerate(source)) for source in sources)
    return [item for _, item in sorted(chain.from_iterable(map(list, places)), key=lambda p: p[0])]


def first_tokens(batches: Iterable[Ints], n_tokens: int) -> list[Ints]:
    """The leading batches, up to the one that brings them to that many tokens."""
    chosen = []
    for batch in batches:
        chosen.append(batch)
        if (n_tokens := n_tokens - batch.size) <= 0:
            break
    return chosen


def _read(name: str) -> str:
    return (_CORPUS / name).read_text(encoding="utf-8")
