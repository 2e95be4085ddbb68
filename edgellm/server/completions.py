"""The two kinds of completion: from a request's fields to replies, and on to OpenAI's shapes."""

import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from edgellm.device import Device
from edgellm.server.fields import Fields, refuse
from edgellm.session.chat import NOTHING, Chat, Reply, call_as_json
from edgellm.simulator.sampling import MAX_BEST, Sampler

Json = dict[str, Any]
Rows = Sequence[tuple[tuple[int, float], ...]]

MAX_CHOICES = 16
MAX_TOKENS = 1 << 16  # of a reply, which an endless export would not bound


class Completion:
    """Making one checks the request. The model runs as `steps` is read."""

    id_prefix: str
    kind: str
    chunk_kind: str

    def __init__(self, fields: Fields, chat: Chat, model: str, fingerprint: str) -> None:
        self._chat = chat
        self.streams: bool = fields.take("stream", False, bool)
        self._streams_usage = bool(fields.take("stream_options", {}, dict).get("include_usage"))
        self._count = fields.whole("n", 1, 1, MAX_CHOICES)
        sampler = fields.sampler(chat.graph.vocab_size)
        seeds = ((sampler.seed + number) % 2**32 for number in range(self._count))
        self._replies = self._read(fields, [replace(sampler, seed=seed) for seed in seeds])
        self._head = {
            "id": self.id_prefix + secrets.token_hex(12),
            "created": int(time.time()),
            "model": model,
            "system_fingerprint": fingerprint,
        }

    def steps(self, device: Device) -> Iterator[Json | None]:
        self._chat.session = device
        usage: Json = {"usage": None} if self._streams_usage else {}
        for index, reply in enumerate(self._replies):
            for choice in self._deltas(index, reply) if self.streams else reply.steps():
                if isinstance(choice, dict):
                    choices = [{"index": index, "logprobs": None, "finish_reason": None, **choice}]
                    yield {**self._head, "object": self.chunk_kind, "choices": choices, **usage}
                else:
                    yield None
        if not self.streams:
            choices = [
                {"index": index, **self._choice(index, reply), "finish_reason": reply.finish_reason}
                for index, reply in enumerate(self._replies)
            ]
            yield {**self._head, "object": self.kind, "choices": choices, "usage": self._usage}
        elif self._streams_usage:
            yield {**self._head, "object": self.chunk_kind, "choices": [], "usage": self._usage}

    @property
    def _usage(self) -> Json:
        prompts = self._replies[:: self._count]  # each counts once, however many choices it has
        read = sum(reply.prompt_tokens for reply in prompts)
        written = sum(len(reply.tokens) for reply in self._replies)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(r.cached_tokens for r in prompts)},
        }

    def _bytes_of(self, token: int) -> bytes:
        tokenizer = self._chat.tokenizer
        return tokenizer.token_bytes[token] or tokenizer.spellings.get(token, "").encode()

    def _text_of(self, token: int) -> str:
        return self._bytes_of(token).decode(errors="backslashreplace")

    def _read(self, fields: Fields, samplers: list[Sampler]) -> list[Reply]:
        raise NotImplementedError

    def _choice(self, index: int, reply: Reply) -> Json:
        raise NotImplementedError

    def _deltas(self, index: int, reply: Reply) -> Iterator[Json | None]:
        raise NotImplementedError


class ChatCompletion(Completion):
    id_prefix, kind, chunk_kind = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def _read(self, fields: Fields, samplers: list[Sampler]) -> list[Reply]:
        self._has_logprobs = fields.take("logprobs", False, bool)
        if (n_best := fields.whole("top_logprobs", 0, 0, MAX_BEST)) and not self._has_logprobs:
            refuse("top_logprobs", "needs `logprobs` to be true.")
        messages, older_limit = fields.need("messages"), fields.whole("max_tokens", None, 1)
        limit = fields.whole("max_completion_tokens", older_limit, 1)
        settings = {
            "tools": fields.take("tools", (), list),
            "tool_choice": fields.take("tool_choice", "auto"),
            "parallel_tool_calls": fields.take("parallel_tool_calls", True, bool),
            "schema": _schema_of(fields.take("response_format", {"type": "text"}, dict)),
            "variables": fields.take("chat_template_kwargs", None, dict),
            "max_tokens": limit and min(limit, MAX_TOKENS),
            "stop": fields.stops(),
            "top_logprobs": n_best if self._has_logprobs else None,
        }
        fields.finish()
        return [self._chat.reply(messages, sampler=sampler, **settings) for sampler in samplers]

    def _choice(self, index: int, reply: Reply) -> Json:
        logprobs = self._logprobs(reply.logprobs) if self._has_logprobs else None
        return {"message": reply.message | {"refusal": None}, "logprobs": logprobs}

    def _deltas(self, index: int, reply: Reply) -> Iterator[Json | None]:
        opening: Json = {"role": "assistant"}
        n_calls = 0
        for piece in reply.steps():
            if piece == NOTHING:
                yield None
                continue
            delta = opening | ({"content": piece.text} if piece.text or not piece.calls else {})
            if piece.calls:
                numbered = enumerate(piece.calls, n_calls)
                delta["tool_calls"] = [{"index": at, **call_as_json(c)} for at, c in numbered]
            opening, n_calls = {}, n_calls + len(piece.calls)
            yield {
                "delta": delta,
                "logprobs": self._logprobs(piece.logprobs) if piece.logprobs else None,
            }
        yield {"delta": opening and opening | {"content": ""}, "finish_reason": reply.finish_reason}

    def _logprobs(self, rows: Rows) -> Json:
        def entry(token: int, logprob: float) -> Json:
            return {
                "token": self._text_of(token),
                "logprob": logprob,
                "bytes": [*self._bytes_of(token)],
            }

        content = [
            entry(*drawn) | {"top_logprobs": [entry(*each) for each in best]}
            for drawn, *best in rows
        ]
        return {"content": content, "refusal": None}


def _schema_of(form: Json) -> Json | None:
    if (kind := form.get("type")) == "text":
        return None
    given = form.get("json_schema") if kind == "json_schema" else kind == "json_object" and form
    if not isinstance(given, dict) or not isinstance(given.get("schema", {}), dict):
        refuse(
            "response_format",
            'must have the type "text", "json_object", or "json_schema" with a `json_schema` that '
            "holds a `schema`.",
        )
    return given.get("schema", {"type": "object"})


class TextCompletion(Completion):
    id_prefix, kind, chunk_kind = "cmpl-", "text_completion", "text_completion"

    def _read(self, fields: Fields, samplers: list[Sampler]) -> list[Reply]:
        chat, prompts = self._chat, texts_or_ids(fields, "prompt", MAX_CHOICES // self._count)
        self._n_best, echoes = (
            fields.whole("logprobs", None, 0, MAX_BEST),
            fields.take("echo", False, bool),
        )
        if echoes and self._n_best is not None:
            refuse("echo", "cannot give a prompt's `logprobs`. Leave one of them out.")
        if fields.whole("best_of", 1, 0) not in (1, self._count):
            refuse("best_of", "is not supported by this server. Use `n`.", "unsupported_parameter")
        settings = {
            "max_tokens": min(fields.whole("max_tokens", 16, 0), MAX_TOKENS),
            "stop": fields.stops(),
        }
        fields.finish()
        replies = []
        self._openings: list[str] = []
        self._offsets: list[int] = []
        for prompt in prompts:
            ids = chat.encode_text(prompt) if isinstance(prompt, str) else prompt
            for sampler in samplers:
                replies.append(
                    chat.complete(ids, sampler=sampler, top_logprobs=self._n_best, **settings)
                )
                known = [token for token in ids if token < chat.tokenizer.size]
                text = prompt if isinstance(prompt, str) else chat.tokenizer.decode(known, ())
                self._openings.append(text * echoes)
                self._offsets.append(len(text))
        return replies

    def _choice(self, index: int, reply: Reply) -> Json:
        logprobs = self._logprobs(index, reply.logprobs)
        return {"text": self._openings[index] + reply.text, "logprobs": logprobs}

    def _deltas(self, index: int, reply: Reply) -> Iterator[Json | None]:
        opening = self._openings[index]
        for piece in reply.steps():
            if piece == NOTHING:
                yield None
            else:
                yield {
                    "text": opening + piece.text,
                    "logprobs": self._logprobs(index, piece.logprobs),
                }
                opening = ""
        yield {"text": opening, "finish_reason": reply.finish_reason}

    def _logprobs(self, index: int, rows: Rows) -> Json | None:
        if self._n_best is None:
            return None
        texts, offsets = [self._text_of(row[0][0]) for row in rows], []
        for text in texts:
            offsets.append(self._offsets[index])
            self._offsets[index] += len(text)
        return {
            "tokens": texts,
            "token_logprobs": [row[0][1] for row in rows],
            "top_logprobs": [{self._text_of(t): p for t, p in (*row[1:], row[0])} for row in rows],
            "text_offset": offsets,
        }


def texts_or_ids(fields: Fields, name: str, most: int) -> list[str | list[int]]:
    """One text or list of token ids, or a list of those."""

    def is_one(value: Any) -> bool:
        is_ids = isinstance(value, list) and {*map(type, value)} == {int}
        return isinstance(value, str) or (is_ids and min(value) >= 0 and max(value) < 2**32)

    given = [value] if is_one(value := fields.need(name)) else value
    if not (isinstance(given, list) and 0 < len(given) <= most and all(map(is_one, given))):
        refuse(name, f"must be text or a list of token ids, or a list of 1 to {most:,} of those.")
    return given
