import secrets
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from edgellm.bundle import Export, load_export
from edgellm.cli.common import PATH, Output
from edgellm.cli.speculation import open_target, speculation_options
from edgellm.cli.targets import target_options
from edgellm.cli.text import note_slow_draws, own_tokens, sampler_options, show_reply, take_sampler
from edgellm.errors import InputError
from edgellm.session.chat import Chat
from edgellm.session.contract import Session
from edgellm.simulator.sampling import Sampler
from edgellm.targets.protocol import Encoding
from edgellm.tokenizer import StopScanner

_NEW_CHAT = "/new"


@click.command("chat", epilog="\b\nExample:\n  edgellm chat build/my-model --board sim-m4")
@click.argument("folder", type=PATH, metavar="DIR")
@target_options
@click.option("--system", help="A system message, in place of the template's own.")
@click.option("--max-tokens", type=click.IntRange(min=1), default=256, show_default=True)
@sampler_options
@speculation_options
def command(
    folder: Path, system: str | None, max_tokens: int, stops: tuple[str, ...], **options: Any
) -> None:
    """Talk with the export DIR, in the simulator or on a device.

    Each line of standard input is a message. At a terminal, so are several lines that are pasted,
    and each chat has a new seed unless you give one. /new begins a new chat, and Ctrl-D ends. A
    model with no chat template continues each line by itself.
    """
    out = Output(as_json=False)
    has_seed = click.get_current_context().get_parameter_source("seed") != ParameterSource.DEFAULT
    sampler = take_sampler(options)
    export = load_export(folder)
    StopScanner(stops)  # refuses a bad one before any device starts
    _check(out, export, system)
    with open_target(out, export, **options) as target:
        note_slow_draws(out, target, sampler)
        talk = _Conversation(out, export, target, Chat(export, target), system, sampler)
        talk.reseeds = bool(sampler.temperature) and not has_seed and sys.stdin.isatty()
        for line in _typed(out) if sys.stdin.isatty() else _piped():
            if line.strip() == _NEW_CHAT:
                talk.restart()
            elif line.strip() and (ids := talk.listen(line)):
                talk.reply(ids, max_tokens, stops)


def _check(out: Output, export: Export, system: str | None) -> None:
    export.outline.require_tokens()
    if export.tokenizer is None:
        raise InputError("The export has no tokenizer. Export it again with --tokenizer.")
    if system is not None and export.outline.prefix_opens_chat:
        raise InputError("The export already holds a system message. Leave out --system.")
    if export.chat:
        export.chat.encode_turn("", first=True, system=system)
    elif export.tokenizer.chat_template is not None:
        return
    elif system is not None:
        raise InputError("The model has no chat template, so it takes no --system. Leave it out.")
    else:
        out.note("The model has no chat template, so it takes each line by itself.")


def _typed(out: Output) -> Iterator[str]:
    """A terminal brackets what is pasted, so its line ends do not send the message."""
    from prompt_toolkit import PromptSession

    out.note(f"Type a message. {_NEW_CHAT} begins a new chat, and Ctrl-D ends.")
    terminal: PromptSession[str] = PromptSession("> ")
    try:
        while True:
            yield terminal.prompt().strip("\n")
    except EOFError:
        return


def _piped() -> Iterator[str]:
    try:
        for line in sys.stdin:
            yield line.removeprefix("\ufeff").rstrip("\r\n")
    except UnicodeDecodeError:
        raise InputError("Standard input is not UTF-8 text. Convert it.") from None


@dataclass
class _Conversation:
    """With a compiled template, it feeds what the library's feed_turn and generate_text would."""

    out: Output
    export: Export
    target: Session
    chat: Chat
    system: str | None
    sampler: Sampler
    reseeds: bool = False
    tokens: list[int] = field(default_factory=list)
    messages: list[dict[str, Any]] = field(default_factory=list)  # for any other template

    def restart(self) -> None:
        self.tokens, self.messages = [], []

    def listen(self, message: str) -> list[int]:
        """The whole sequence with a new message. It is empty if that does not fit."""
        if self.chat.tokenizer.chat_template is None or self.export.grammar:
            self.restart()
        ids = self._encode(message)
        if self.tokens and len(ids) >= self._room:
            self.out.note("The context is full, so a new chat begins.")
            self.restart()
            ids = self._encode(message)
        if len(ids) >= self._room:
            self.out.warn(
                f"The message takes {len(ids):,} tokens of the {self._room:,} that the context "
                "has, which leaves no room for a reply. Shorten it."
            )
            return []
        if self.reseeds and not self.tokens:
            self.sampler = replace(self.sampler, seed=secrets.randbits(32))
            self.out.note(f"To repeat this chat, pass --seed {self.sampler.seed}.")
        if not self.export.chat:
            self.messages.append({"role": "user", "content": message})
        return ids

    def reply(self, ids: list[int], max_tokens: int, stops: tuple[str, ...]) -> None:
        if grammar := self.export.grammar:
            self.target.reset()
            self.target.feed(ids)
            answer = self.target.generate_answer(grammar, self.sampler)
            self.out.say(f"{answer.text}\nConfidence: {answer.confidence:.3f}")
            return
        reply = self.chat.complete(ids, sampler=self.sampler, max_tokens=max_tokens, stop=stops)
        show_reply(self.out, reply, max_tokens)
        self.tokens = ids + reply.tokens
        if not self.export.chat:
            self.messages.append(reply.message)

    @property
    def _room(self) -> int:
        export = self.export
        return sys.maxsize if export.endless else export.context - len(export.outline.prefix)

    def _encode(self, message: str) -> list[int]:
        tokenizer, turns, graph = self.chat.tokenizer, self.export.chat, self.export.outline
        opens = not self.tokens and not graph.prefix_opens_chat
        system = self.system if opens else None
        if turns:
            kind = Encoding.FIRST_TURN if opens else Encoding.NEXT_TURN
            ids = turns.encode_turn(message, first=opens, system=system)
        elif tokenizer.chat_template is None:
            kind, ids = Encoding.START_AND_TEXT, tokenizer.encode(message)
        else:
            first = [] if self.system is None else [{"role": "system", "content": self.system}]
            last = {"role": "user", "content": message}
            return self.chat.prompter.encode([*first, *self.messages, last])
        if self.export.endless or len(ids) <= self.export.context:
            ids = own_tokens(self.out, self.target, ids, message, kind, system)
        doubled = graph.prefix and opens and ids[:1] == [tokenizer.start_token]
        return self.tokens + (ids[1:] if doubled else ids)  # a prefix holds the start token
