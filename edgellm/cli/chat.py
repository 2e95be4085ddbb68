import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from edgellm.bundle import Export, load_export
from edgellm.cli.common import PATH, Output
from edgellm.cli.targets import target_options
from edgellm.cli.text import own_tokens, sampler_options, stream_text
from edgellm.errors import InputError
from edgellm.session.contract import Session
from edgellm.session.opener import open_session
from edgellm.simulator.sampling import Sampler
from edgellm.targets.protocol import Encoding
from edgellm.tokenizer import StopScanner, compile_chat

_NEW_CHAT = "/new"


@click.command("chat", epilog="\b\nExample:\n  edgellm chat build/my-model --board sim-m4")
@click.argument("folder", type=PATH, metavar="DIR")
@target_options
@click.option("--system", help="A system message, in place of the template's own.")
@click.option("--max-tokens", type=click.IntRange(min=1), default=256, show_default=True)
@sampler_options
def command(
    folder: Path, system: str | None, max_tokens: int, stops: tuple[str, ...], **options: Any
) -> None:
    """Talk with the export DIR, in the simulator or on a device.

    Each line of standard input is a message. /new begins a new chat, and Ctrl-D ends. A model
    with no chat template continues each line by itself.
    """
    out = Output(as_json=False)
    sampler = Sampler(**{key: options.pop(key) for key in Sampler.__dataclass_fields__})
    export = load_export(folder)
    StopScanner(stops)  # refuses a bad one before any device starts
    _check(out, export, system)
    with open_session(export, progress=out, **options) as target:
        chat = _Conversation(out, export, target, system)
        for line in _lines(out):
            if line.strip() == _NEW_CHAT:
                chat.restart()
            elif ids := chat.listen(line):
                chat.reply(ids, sampler, max_tokens, StopScanner(stops))


def _check(out: Output, export: Export, system: str | None) -> None:
    export.graph.require_tokens()
    if export.tokenizer is None:
        raise InputError("The export has no tokenizer. Export it again with --tokenizer.")
    if system is not None and export.graph.prefix_opens_chat:
        raise InputError("The export already holds a system message. Leave out --system.")
    if export.tokenizer.chat_template is not None:
        chat = export.chat or compile_chat(export.tokenizer)  # which then says what is wrong
        chat.encode_turn("", first=True, system=system)
    elif system is not None:
        raise InputError("The model has no chat template, so it takes no --system. Leave it out.")
    else:
        out.note("The model has no chat template, so it takes each line by itself.")


def _lines(out: Output) -> Iterator[str]:
    interactive = sys.stdin.isatty()
    if interactive:
        out.note(f"Type a message. {_NEW_CHAT} begins a new chat, and Ctrl-D ends.")
    while True:
        out.say("> " if interactive else "", end="")
        try:
            line = sys.stdin.readline()
        except UnicodeDecodeError:
            raise InputError("Standard input is not UTF-8 text. Convert it.") from None
        if not line:
            return
        if line.strip():
            yield line.removeprefix("\ufeff").rstrip("\r\n")


@dataclass
class _Conversation:
    """It feeds the tokens that the library's feed_turn and generate_text would."""

    out: Output
    export: Export
    target: Session
    system: str | None
    first: bool = True

    def restart(self) -> None:
        self.target.reset()
        self.first = True

    def listen(self, message: str) -> list[int]:
        """Feeds a message, and gives its ids. It gives none if they do not fit."""
        if not self.export.chat or self.export.grammar:
            self.restart()
        ids = self._encode(message)
        if not self.first and len(ids) >= self._room:
            self.out.note("The context is full, so a new chat begins.")
            self.restart()
            ids = self._encode(message)
        if len(ids) >= self._room:
            self.out.warn(
                f"The message takes {len(ids):,} tokens of the {self._room:,} that the context "
                "has, which leaves no room for a reply. Shorten it."
            )
            return []
        self.target.feed(ids)
        self.first = False
        return ids

    def reply(self, ids: list[int], sampler: Sampler, max_tokens: int, stops: StopScanner) -> None:
        if grammar := self.export.grammar:
            answer = self.target.generate_answer(grammar, sampler)
            self.out.say(f"{answer.text}\nConfidence: {answer.confidence:.3f}")
            return
        count = min(max_tokens, self._room)
        drawn = self.target.generate(sampler, count)
        start = self.target.position
        generated, _ = stream_text(self.out, drawn, self.export.tokenizer, ids, stops)
        self.target.feed(generated[self.target.position - start :])  # what met a stop string
        if len(generated) == count < max_tokens:
            self.out.note("The context is full. Export with a larger --context, or with --endless.")

    @property
    def _room(self) -> int:
        return sys.maxsize if self.export.endless else self.export.context - self.target.position

    def _encode(self, message: str) -> list[int]:
        tokenizer, chat, prefix = self.export.tokenizer, self.export.chat, self.export.graph.prefix
        assert tokenizer
        opens = self.first and not self.export.graph.prefix_opens_chat
        system = self.system if opens else None
        if chat:
            kind = Encoding.FIRST_TURN if opens else Encoding.NEXT_TURN
            ids = chat.encode_turn(message, first=opens, system=system)
        else:
            kind, ids = Encoding.START_AND_TEXT, tokenizer.encode(message)
        if self.export.endless or len(ids) <= self.export.context:
            ids = own_tokens(self.out, self.target, ids, message, kind, system)
        doubled = prefix and opens and ids[:1] == [tokenizer.start_token]
        return ids[1:] if doubled else ids  # a prefix already holds the start token
