"""Messages and tools in, text and tool calls out, on any session."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from edgellm.bundle import Export
from edgellm.device import Device
from edgellm.device.sequence import FedSequence
from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.session.contract import Session
from edgellm.session.guide import Guide, Vocabulary, json_rule
from edgellm.session.prompts import Json, Prompter, read_tools, refuse
from edgellm.session.tool_calls import CallReader, ToolCall
from edgellm.simulator import sampling
from edgellm.simulator.drafts import shared_length
from edgellm.simulator.sampling import ONE, Draw, Sampler
from edgellm.tokenizer import StopScanner, Tokenizer

MAX_STOP_BYTES = 256

_SLICE = 128  # tokens of a prompt between two chances to give up: a runner's prefill chunk
_RUN_S, _LONGEST_RUN = 0.1, 32  # of the tokens that one request draws
_SECOND_DRAW = 0x5BD1E995  # changes the seed, so that a draw after a refused one is independent
_RESERVED = {"tokenizer", "messages", "tools", "add_generation_prompt"}


@dataclass(frozen=True)
class Talker:
    """What a chat needs of an export. It can stand for a checkpoint too."""

    tokenizer: Tokenizer | None
    outline: Graph
    context: int
    endless: bool


@dataclass(frozen=True)
class Piece:
    """What a reply has gained. A tool call comes whole."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    # For each token of text: it and then the likeliest, as ids with natural log-probabilities.
    logprobs: tuple[tuple[tuple[int, float], ...], ...] = ()


NOTHING = Piece()


class Chat:
    """It keeps no conversation: give it every message each time. The session keeps their cache."""

    def __init__(self, export: Export | Talker, session: Session | FedSequence) -> None:
        if export.tokenizer is None:
            raise InputError("The model has no tokenizer. Export it again with --tokenizer.")
        self.export, self.session = export, session
        self.tokenizer, self.graph = export.tokenizer, export.outline
        self.prompter = Prompter(
            self.tokenizer, self.graph, None if export.endless else export.context
        )

    def reply(
        self,
        messages: Sequence[Json],
        *,
        tools: Sequence[Json] = (),
        tool_choice: str | Json = "auto",
        parallel_tool_calls: bool = True,
        schema: dict[str, Any] | None = None,
        variables: Json | None = None,
        sampler: Sampler | None = None,
        max_tokens: int | None = None,
        stop: Sequence[str] = (),
        top_logprobs: int | None = None,
    ) -> "Reply":
        """Checks everything at once. The model runs as the reply is read."""
        schemas, is_required = _chosen(read_tools(tools), tool_choice)
        if variables and (taken := _RESERVED.intersection(variables)):
            refuse("chat_template_kwargs", f"may not set {min(taken)!r}.")
        prompt = self.prompter.encode(messages, tools if schemas else (), variables)
        reply = Reply(self, prompt, sampler, max_tokens, stop, top_logprobs, opens=True)
        rules, starts, param = [], [], "response_format"
        if schema is not None and not (schemas and is_required):
            rules, starts = [json_rule("answer", schema), r"SPACE: /[ \n]{1,2}/"], ["SPACE? answer"]
        if schemas:
            if not (form := self.prompter.call_format):
                refuse("tools", "cannot be used: this model writes calls in an unknown format.")
            only_at_start = bool(starts) or form.trigger.startswith("{")
            reply.reader = CallReader(form, schemas, only_at_start)
            reply.is_free = not (starts or is_required)
            rules += form.rules(schemas, parallel_tool_calls and not _names_one(tool_choice))
            starts, param = [*starts, "calls"], "tools or response_format" if starts else "tools"
        if starts:
            reply.guide = Guide(self.vocabulary, [f"start: {' | '.join(starts)}", *rules], param)
        return reply

    def complete(
        self,
        tokens: Sequence[int],
        *,
        sampler: Sampler | None = None,
        max_tokens: int | None = None,
        stop: Sequence[str] = (),
        top_logprobs: int | None = None,
    ) -> "Reply":
        """Continues a whole sequence, which follows the export's prefix, with no template."""
        return Reply(self, list(tokens), sampler, max_tokens, stop, top_logprobs, opens=False)

    def encode_text(self, text: str) -> list[int]:
        """A plain prompt for `complete`."""
        self.prompter.check_size(text)
        return self.tokenizer.encode(text, start=not self.graph.prefix)

    @cached_property
    def markers(self) -> dict[str, int]:
        """The control tokens that a tool call is written with."""
        text = form.text if (form := self.prompter.call_format) else ""
        controls = self.prompter.markup.controls.items()
        return {name: token["id"] for name, token in controls if name in text}

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokenizer, self.graph, self.markers)


class Reply:
    """Iterate over it to stream. `text`, `calls` and `message` wait for its end.

    A later reply on the same session must not begin while this one is still being read.
    """

    def __init__(
        self,
        chat: Chat,
        prompt: list[int],
        sampler: Sampler | None,
        max_tokens: int | None,
        stop: Sequence[str],
        top_logprobs: int | None,
        opens: bool,
    ) -> None:
        graph, context = chat.graph, chat.export.context
        self.prompt, self.prompt_tokens = prompt, len(graph.prefix) + len(prompt)
        self.cached_tokens = 0  # of the prompt: those that did not have to run
        self.tokens: list[int] = []
        self.passes = 0  # forward passes after the prompt, once the reply has ended
        self.finish_reason: str | None = None  # then "stop", "length" or "tool_calls"
        self.guide: Guide | None = None
        self.reader: CallReader | None = None
        self.is_free = False  # the guide waits for a call to begin
        room = max_tokens or context if chat.export.endless else context - self.prompt_tokens
        if room < 1:
            raise InputError(
                f"The prompt takes {self.prompt_tokens:,} tokens of the {context:,} that the "
                "context has, which leaves no room for a reply. Shorten it, or export with a "
                "larger --context.",
                code="context_length_exceeded",
            )
        if prompt or not graph.prefix:
            graph.check_tokens(prompt)
        self._sampler = (sampler or Sampler()).counting_from(self.prompt_tokens)
        sampling.check_draw(self._sampler, None, top_logprobs, graph.vocab_size, graph.n_tokens)
        self._chat, self._n_best = chat, top_logprobs
        self._limit = room if max_tokens is None else min(max_tokens, room)
        self._scanner = StopScanner([stop] if isinstance(stop, str) else stop, MAX_STOP_BYTES)
        self._decoder = chat.tokenizer.decoder(() if opens else [*graph.prefix, *prompt])
        self._pieces: list[Piece] = []
        self._first_passes: int | None = None
        self._steps = self._run()

    def __iter__(self) -> Iterator[Piece]:
        return (piece for piece in self.steps() if piece != NOTHING)

    def steps(self) -> Iterator[Piece]:
        """Also yields an empty piece before the model works again, so that one can give up."""
        for piece in self._steps:
            self._pieces.append(piece)
            yield piece

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self._whole())

    @property
    def calls(self) -> list[ToolCall]:
        return [call for piece in self._whole() for call in piece.calls]

    @property
    def logprobs(self) -> list[tuple[tuple[int, float], ...]]:
        return [row for piece in self._whole() for row in piece.logprobs]

    @property
    def message(self) -> dict[str, Any]:
        """To append to the messages."""
        if not (calls := self.calls):
            return {"role": "assistant", "content": self.text}
        listed = [call_as_json(call) for call in calls]
        return {"role": "assistant", "content": self.text or None, "tool_calls": listed}

    def _whole(self) -> list[Piece]:
        for _ in self.steps():
            pass
        return self._pieces

    def _run(self) -> Iterator[Piece]:
        unfed: list[int] = []
        yield from self._prefill(unfed)
        guide, reader, reason, n_calls = self.guide, self.reader, "length", 0
        draws = self._draws(unfed)
        while len(self.tokens) < self._limit:
            if (drawn := next(draws)) is None:
                yield NOTHING
                continue
            if drawn.is_stop:
                reason = "stop"
                break
            unfed[:], text = self._take(drawn.token)
            self.tokens += unfed
            calls = tuple(reader.new_calls()) if reader else ()
            n_calls += len(calls)
            is_text = drawn.logprobs and not (reader and reader.calls_text is not None)
            row = tuple((token, value / ONE) for token, value in drawn.logprobs)
            yield Piece(self._scanner.push(text), calls, (row,) if is_text else ())
            if self._scanner.stopped or (guide and not self.is_free and guide.is_over):
                reason = "stop"
                break
        if self._first_passes is not None:
            self.passes = max(self._chat.session.passes - self._first_passes, 0)
        rest = self._decoder.flush()
        if reader:  # an answer to the schema may begin as a call does
            rest = reader.push(rest) + reader.flush()
            rest += (reader.calls_text or "") * (reason == "stop" and not n_calls)
        rest = self._scanner.push(rest) + self._scanner.flush()
        self.finish_reason = "tool_calls" if n_calls and reason == "stop" else reason
        yield Piece(rest)

    def _prefill(self, unfed: list[int]) -> Iterator[Piece]:
        """Feeds what the cache lacks, but for a last slice that goes with the first draw."""
        session, prompt, start = self._chat.session, self.prompt, len(self._chat.graph.prefix)
        held = session.tokens
        shared = shared_length(held, prompt)
        # Going back keeps no logits, so at least the last token runs.
        usable = shared if shared == len(held) else min(shared, max(len(prompt) - 1, 0))
        self.cached_tokens = session.resumable(start + usable)
        session.rewind(self.cached_tokens)
        done, marks = self.cached_tokens - start, []
        if session.needs_snapshots:
            # Requests part where this one left the last, or where the reply's turn opens.
            controls = self._chat.tokenizer.control_tokens
            ends = range(len(prompt) - 1, max(len(prompt) - 9, 0), -1)
            opening = min((at for at in ends if prompt[at] in controls), default=len(prompt) - 1)
            marks = sorted({usable * (shared < len(held)), opening})
        for mark in [*marks, None]:
            end = max(len(prompt) - 1 - done, 0) // _SLICE * _SLICE + done if mark is None else mark
            while done < end:
                session.feed(prompt[done : min(done + _SLICE, end)])
                done = min(done + _SLICE, end)
                yield NOTHING
            if mark == done:
                session.snapshot()
        unfed += prompt[done:]

    def _draws(self, unfed: list[int]) -> Iterator[Draw | None]:
        """The caller takes each draw, and puts what is to be fed for it in `unfed`. None comes
        before the model works again.

        After the first token, a reply with no grammar comes several tokens to a request. The
        weights pass through the processor's caches for each token, so each request starts cold.
        """
        session, count = self._chat.session, 1
        yield self._draw(unfed)
        yield None
        self._first_passes = session.passes
        is_plain = not (self.guide or session.drafter)
        while is_plain and isinstance(session, Device) and session.speculates:
            count, start = min(count, self._limit - len(self.tokens)), time.monotonic()
            draws = session.draw_run(self._sampler, unfed[0], count, self._n_best)
            each_s = max(time.monotonic() - start, 1e-6) / len(draws)
            yield from (*draws, None)
            # A run of guessed tokens says nothing of the time that a pass takes.
            count = min(max(int(_RUN_S / each_s), 1), 2 * count + 2, _LONGEST_RUN)
        while True:
            yield from (self._draw(unfed), None)

    def _draw(self, unfed: list[int]) -> Draw:
        """The mask is needed only when the model's own choice breaks the grammar."""
        session, sampler, guide = self._chat.session, self._sampler, self.guide
        drawn = session.draw(sampler, unfed, None, self._n_best)
        if guide and not self.is_free and not guide.allows(drawn.token):
            again = replace(sampler, seed=sampler.seed ^ _SECOND_DRAW)
            drawn = session.draw(again, (), guide.allowed(), self._n_best)
        return drawn

    def _take(self, token: int) -> tuple[list[int], str]:
        """The tokens to feed for a drawn one, and the text that it adds outside any call."""
        guide, reader, chat = self.guide, self.reader, self._chat
        text = self._decoder.push(token)
        if guide and token in chat.markers.values():
            text += chat.vocabulary.tokens[token].decode()
        if guide and not self.is_free:
            guide.push(token)
        shown = reader.push(text) if reader else text
        if not (guide and reader and self.is_free and reader.calls_text):
            return [token], shown
        self.is_free = False
        if chat.vocabulary.tokens[token].endswith(text.encode()) and guide.begin_with(
            reader.calls_text
        ):
            return [token], shown
        # The token went past the trigger, and not as a call does. Its first part stands for it.
        form = chat.prompter.call_format
        assert form
        kept = text[: len(text) - len(reader.calls_text) + len(form.trigger)]
        reader.calls_text, self._decoder = form.trigger, chat.tokenizer.decoder()
        guide.begin_with(form.trigger)
        return chat.vocabulary(kept.encode())[: self._limit - len(self.tokens)], shown


def call_as_json(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _names_one(choice: str | Json) -> bool:
    return isinstance(choice, Mapping) and choice.get("type") == "function"


def _chosen(schemas: dict[str, Any], choice: Any) -> tuple[dict[str, Any], bool]:
    """The tools that may be called, and whether one must be."""
    if choice in ("none", "auto") or (choice == "required" and schemas):
        return {} if choice == "none" else schemas, choice == "required"
    try:
        allowed = {"mode": "required", "tools": [choice]}
        allowed = choice["allowed_tools"] if choice["type"] == "allowed_tools" else allowed
        names = [tool["function"]["name"] for tool in allowed["tools"]]
        if names and allowed["mode"] in ("auto", "required"):
            return {name: schemas[name] for name in names}, allowed["mode"] == "required"
    except (KeyError, TypeError):
        pass
    message = '`tool_choice` must be "none", "auto", "required" or one of the functions in `tools`.'
    raise InputError(message, param="tool_choice")
