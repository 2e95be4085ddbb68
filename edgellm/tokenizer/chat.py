"""Compile a chat template to the fixed parts that go around each message.

The template is rendered with markers for messages, and what surrounds them is kept. The result is
then checked against the template on other conversations.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NoReturn

from edgellm.errors import InputError
from edgellm.tokenizer.host import Tokenizer
from edgellm.tokenizer.template import Message, render_chat

_MARKERS = {"system": "\ue000S\ue001", "user": "\ue000U\ue001"}
_REPLY = "\ue000R\ue001"
_PAD = " \n"
_CHECKED_TEXTS = (
    "What is 12 + 345?",
    "\n  Two lines,\nwith spaces around. \t\n",
    '\'s «Grüße» <b>&"日本語" 🙂 {{ x }}\\n',
    "long " * 500 + "text",
)


@dataclass(frozen=True)
class Slot:
    """The place of a message, and the ends from which its white space is removed."""

    role: str
    trim_start: bool
    trim_end: bool

    def fill(self, text: str) -> str:
        text = text.lstrip() if self.trim_start else text
        return text.rstrip() if self.trim_end else text


Part = int | str | Slot  # a control token, the template's own text, or a message


@dataclass(frozen=True)
class Chat:
    """Each turn ends with the prompt for a reply. `next_turn` begins by closing the last reply."""

    tokenizer: Tokenizer
    first_turn: tuple[Part, ...]
    first_turn_with_system: tuple[Part, ...]  # empty if the template takes no system message
    next_turn: tuple[Part, ...]

    def encode_turn(self, message: str, *, first: bool, system: str | None = None) -> list[int]:
        """The ids to feed for a user's message. Neither text can become a control token."""
        parts = self.first_turn if first else self.next_turn
        if system is not None:
            if not first:
                raise InputError("A system message belongs to the first turn. Start a new chat.")
            if not (parts := self.first_turn_with_system):
                raise InputError("This chat template takes no system message. Leave it out.")
        texts = {"system": system or "", "user": message}
        filled = [p.fill(texts[p.role]) if isinstance(p, Slot) else p for p in parts]
        ids: list[int] = []
        for is_text, run in groupby(filled, lambda part: isinstance(part, str)):
            if not is_text:
                ids += map(int, run)
            elif first and not ids:
                ids += self.tokenizer.encode("".join(map(str, run)), start=False)
            else:
                ids += self.tokenizer.encode_after_markup("".join(map(str, run)))
        return ids

    def opening(self, system: str) -> list[int]:
        """The ids of a system message, after which the first turn is fed like any later one."""
        whole = self.encode_turn("", first=True, system=system)
        ids = whole[: -len(self.encode_turn("", first=False))]
        for text in _CHECKED_TEXTS:
            turn = self.encode_turn(text, first=False)
            if not ids or ids + turn != self.encode_turn(text, first=True, system=system):
                raise InputError(
                    "This chat template joins the system message to the first turn, so it cannot "
                    "be cached apart. Give it to `edgellm chat --system` instead."
                )
        return ids


def frames_replies(tokenizer: Tokenizer | None) -> bool:
    """Whether a template puts anything between a message and its reply, as a chat model's does."""
    if tokenizer is None or tokenizer.chat_template is None:
        return False
    try:
        return not render_chat(tokenizer, [_message("user", _REPLY)]).endswith(_REPLY)
    except InputError:
        return False


def compile_chat(tokenizer: Tokenizer) -> Chat:
    """Raises InputError, with the reason, unless fixed parts reproduce the template."""
    first_turn = _compile_turn(tokenizer, ["user"], history=[])
    try:
        with_system = _compile_turn(tokenizer, ["system", "user"], history=[])
    except InputError:  # templates refuse or ignore a system message in many ways
        with_system = ()
    next_turn = _compile_turn(tokenizer, ["user"], _history("Hello"))
    chat = Chat(tokenizer, first_turn, with_system, next_turn)
    check_chat(chat)
    return chat


def check_chat(chat: Chat) -> None:
    """Compare each kind of turn with the template's own text, encoded by the library."""
    tokenizer = chat.tokenizer
    for index, text in enumerate(_CHECKED_TEXTS):
        other = _CHECKED_TEXTS[index - 1]
        user = _message("user", text)
        cases = [(chat.encode_turn(text, first=True), render_chat(tokenizer, [user]))]
        if chat.first_turn_with_system:
            markup = render_chat(tokenizer, [_message("system", other), user])
            cases.append((chat.encode_turn(text, first=True, system=other), markup))
        for ids, markup in cases:
            if ids != tokenizer.encode_markup(markup):
                _refuse(f"it treats the message {text[:30]!r} differently from others")
        markup = _after_reply(render_chat(tokenizer, [*_history(other) * (index + 1), user]))
        if chat.encode_turn(text, first=False) != tokenizer.encode_markup(markup, opens=False):
            _refuse(f"turn {index + 2} differs from the second, for the message {text[:30]!r}")


def _refuse(reason: str) -> NoReturn:
    raise InputError(
        f"The chat template cannot be compiled: {reason}. Put a simpler chat_template.jinja "
        "beside the tokenizer."
    )


def _message(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def _history(question: str) -> list[Message]:
    return [_message("user", question), _message("assistant", _REPLY)]


def _after_reply(markup: str) -> str:
    if _REPLY not in markup:
        _refuse("it leaves out earlier replies")
    return markup.rpartition(_REPLY)[2]


def _compile_turn(
    tokenizer: Tokenizer, roles: Sequence[str], history: Sequence[Message]
) -> tuple[Part, ...]:
    def render(**contents: str) -> str:
        messages = [_message(role, contents.get(role, _MARKERS[role])) for role in roles]
        markup = render_chat(tokenizer, [*history, *messages])
        return _after_reply(markup) if history else markup

    markup = render()
    slots = {}
    for role in roles:
        marker = _MARKERS[role]
        if markup.count(marker) != 1:
            _refuse(f"it shows the {role} message {markup.count(marker)} times")
        trims = (render(**{role: padded}) == markup for padded in (_PAD + marker, marker + _PAD))
        slots[marker] = Slot(role, *trims)
    return tuple(_split(tokenizer, markup, slots))


def _split(tokenizer: Tokenizer, markup: str, slots: dict[str, Slot]) -> Iterator[Part]:
    """Cut markup at its markers and control tokens, which may absorb the white space by them."""
    controls = {t["content"]: t for t in tokenizer.description["added_tokens"] if t["special"]}
    names = sorted([*controls, *slots], key=len, reverse=True)
    pieces = re.split(f"({'|'.join(map(re.escape, names))})", markup)

    def absorbs(index: int, side: str) -> bool:
        return 0 <= index < len(pieces) and controls.get(pieces[index], {}).get(side, False)

    for at in range(0, len(pieces), 2):
        pieces[at] = Slot("", absorbs(at - 1, "rstrip"), absorbs(at + 1, "lstrip")).fill(pieces[at])
    for at, piece in enumerate(pieces):
        if at % 2 == 0:
            if piece:
                yield piece
        elif slot := slots.get(piece):
            yield replace(
                slot,
                trim_start=slot.trim_start or (not pieces[at - 1] and absorbs(at - 2, "rstrip")),
                trim_end=slot.trim_end or (not pieces[at + 1] and absorbs(at + 2, "lstrip")),
            )
        else:
            yield controls[piece]["id"]
