"""A model running on a device, with the library's calls as methods."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edgellm.device import steering
from edgellm.device.link import DeviceRestarted, Link, Reply
from edgellm.device.sequence import FedSequence
from edgellm.device.speculation import Drafting, Settings, check_max_drafts
from edgellm.errors import EdgellmError, InputError, LinkError, MismatchError, ToolError
from edgellm.grammar import Answer, Grammar
from edgellm.grammar.layout import answer_bytes
from edgellm.graph import Graph
from edgellm.simulator import sampling
from edgellm.simulator.sampling import Draw, Sampler
from edgellm.targets import protocol
from edgellm.targets.protocol import Command, Encoding, Info, Status

Tokens = Sequence[int] | NDArray[np.integer]

_GREEDY = (0, 0, 0, 0, 0)
_MASKS = ("causal", "set")
_OWN_DRAFTS = 2**32 - 1
_MAX_RESTARTS = 3  # for one request
_SLOWEST_CHECK_BYTES_PER_S = 200_000


class DamagedWeightsError(MismatchError):
    """The weights on the device are not the ones that its firmware was built with."""


class RefusedError(LinkError):
    """The link works, but the device is not in the state that its own answers led to."""


@dataclass(frozen=True)
class Health:
    stack_bytes: int | None  # the most used since boot, by painting; None on a hosted board
    dropped: int  # how often the device's UART lost bytes
    rejected: int  # runs of bytes that reached the device and were no intact frame
    retries: int  # requests that the host repeated
    restarts: int


class Device(FedSequence):
    """A session, as session/contract.py describes it.

    If the device restarts, what it had been fed is replayed, so no caller notices.

    `ticks` adds up what the device spent on requests, in `info.tick_unit`. Set `quiet_s` to
    measure exactly: the device then says nothing while it works, for at most that long.
    """

    def __init__(self, link: Link) -> None:
        super().__init__()
        self.outline: Graph | None = None  # its export's, where that is known
        self._steering: dict[Command, list[steering.Request]] = {}  # what the device has been sent
        self.ticks = 0
        self.quiet_s: float | None = None
        self.meter: Callable[[], list[int]] | None = None  # see cycles/meter.py
        self._link = link
        self._fed: list[int] = []
        self._scored: list[int] | None = None
        self._restarts = 0
        self._passes = 0  # counted here, for firmware that does not count them
        self._speculation: Settings | None = None  # where it is not the export's own
        self._in_step = True  # whether the device's state is known to be the one recorded here
        self.info = self._handshake()

    @property
    def model_id(self) -> str:
        return self.info.model_id

    @property
    def position(self) -> int:
        return self.info.start_position + len(self._fed)

    def reset(self) -> None:
        self.expect((), after_reset=True)
        self.request(Command.RESET)

    def feed(self, tokens: Tokens) -> None:
        ids = self._ids(tokens)
        before = len(self._fed)
        try:
            for batch in _batches(ids, self._feed_size):
                self._advance(Command.FEED, batch)
        except InputError:
            if len(self._fed) > before:
                del self._fed[before:]
                self._in_step = False
            raise

    def feed_ahead(self, tokens: Tokens, sampler: Sampler | None = None) -> None:
        if not (ids := self._ids(tokens)) or not self.speculates:
            self.feed(ids)
            return
        most, own = self._own_speculation
        if len(ids) > most + 1 or not (settings := self._speculation or own).max_drafts:
            self.feed(ids)
        elif self.drafter:
            self._draft_and_feed(ids, sampler, settings, min(most + 1, self.info.chunk))
        else:
            self.request(Command.FEED_AHEAD, [self.position, _OWN_DRAFTS, *ids])
            self.expect(ids)

    def speculate(self, max_drafts: int | None) -> int:
        check_max_drafts(max_drafts)
        if not self.speculates:
            return 0
        most, own = self._own_speculation
        settings = self._speculation = own.asked(max_drafts, most)
        words = [settings.max_drafts, settings.row_cost]
        self._steer(Command.SPECULATION, [(Command.SPECULATION, words)])
        return min(settings.max_drafts, self.info.chunk - 1)

    @property
    def speculates(self) -> bool:
        return Command.FEED_AHEAD in self.info.commands

    @property
    def passes(self) -> int:
        """Firmware without speculation does not tell those of `generate_answer`."""
        if not self.speculates:
            return self._passes
        return int(self.request(Command.SPECULATION, n_results=4)[3])

    def sample(self, sampler: Sampler | None = None) -> int:
        return self.draw(sampler).token if sampler and sampler.steers else self._sample(sampler)[0]

    def draw(
        self,
        sampler: Sampler | None = None,
        after: Tokens = (),
        allowed: NDArray[np.bool_] | None = None,
        n_best: int | None = None,
    ) -> Draw:
        """Firmware without steering sends its logits, if they are needed and `outline` is set."""
        sampler, ids, outline = sampler or Sampler(), self._ids(after), self.outline
        size = self.info.vocab_size
        sampling.check_draw(sampler, allowed, n_best, size, outline.n_tokens if outline else size)
        if not self.steers:
            is_plain = not sampler.steers and allowed is None and n_best is None
            if not (is_plain or outline):
                self._require(Command.DRAW)
            self.feed(ids)
            if is_plain or not outline:
                return Draw(*self._sample(sampler))
            context = self.info.context
            logits = self.logits()
            return sampling.draw_from(logits, outline, self._fed, context, sampler, allowed, n_best)
        self._send_sampler(sampler)
        if allowed is not None:
            self._steer(Command.MASK, steering.mask_requests(allowed, self._room))
        if len(ids) > self._room - 3 or (ids and self.drafter):
            self.feed_ahead(ids, sampler)
            ids = []
        elif not ids:
            self._regain_logits()
        count = 0 if n_best is None else 1 + n_best
        arguments = [self.position, allowed is not None, count, *ids]
        try:
            words = self.request(Command.DRAW, arguments, 2 + 2 * count)
        except InputError:
            self._in_step = not ids  # it may have fed them
            raise
        self.expect(ids)
        self._count_passes(ids)
        return _as_draw(words.view(np.int32).tolist())

    def draw_run(self, sampler: Sampler, token: int, count: int, n_best: int | None) -> list[Draw]:
        """Up to `count` draws in one request, from firmware that speculates.

        The first follows `token`, and each other the draw before it. The last is not fed.
        """
        self._send_sampler(sampler)
        n_logprobs = 0 if n_best is None else 1 + n_best
        size = 2 + 2 * n_logprobs
        arguments = [self.position, min(count, self._room // size), n_logprobs, token]
        try:
            words = self.request(Command.DRAW_RUN, arguments, size).view(np.int32).tolist()
        except InputError:
            self._in_step = False  # it may have fed some
            raise
        draws = [_as_draw(words[at : at + size]) for at in range(0, len(words), size)]
        self.expect([token, *(each.token for each in draws[:-1])])
        return draws

    @property
    def steers(self) -> bool:
        """Whether the firmware rewinds and steers by itself."""
        return Command.DRAW in self.info.commands

    @cached_property
    def limits(self) -> tuple[bool, int, int]:
        """Whether the library rewinds, and how many snapshots and biases the firmware keeps."""
        if not self.steers:
            return False, 0, 0
        rewinds, n_snapshots, n_biases = self.request(Command.LIMITS, n_results=3)[:3].tolist()
        return bool(rewinds), n_snapshots, n_biases

    def forget_steering(self) -> None:
        """After a `request` that has changed the settings of draws."""
        self._steering = {k: v for k, v in self._steering.items() if k == Command.SPECULATION}

    def generate_answer(self, grammar: Grammar, sampler: Sampler | None = None) -> Answer:
        """Follows what has been fed. `grammar` is the export's, and says how to read the struct."""
        (sampler or Sampler()).require_plain()
        settings = sampler.fixed() if sampler else _GREEDY
        struct_words = answer_bytes(grammar.struct) // 4
        for _ in range(_MAX_RESTARTS + 1):
            try:
                n_tokens, position = self._read_head(Command.ANSWER, settings, 2)[:2].tolist()
            except InputError:
                self._in_step = False  # it may have fed some of the answer
                raise
            restarts = self._restarts
            words: list[int] = []
            while len(words) < struct_words + n_tokens and self._restarts == restarts:
                if not (part := self.request(Command.READ_ANSWER, [len(words)]).tolist()):
                    break
                words += part
            if self._restarts == restarts:  # or else the device has lost the answer
                break
        tokens = words[struct_words:]
        self._fed += tokens[: position - self.position]
        self._forget_drafts()
        try:
            return Answer.from_struct(grammar, tokens, _pack(words[:struct_words]))
        except ValueError as error:
            raise MismatchError(
                f"The device's struct is no answer to the schema: {error}. Flash the export again."
            ) from None

    def can_encode(self, *texts: str) -> bool:
        """Whether the device has a tokenizer, and a request has room for the texts."""
        size = sum(len(text.encode()) + 1 for text in texts)
        return Command.ENCODE in self.info.commands and size <= 4 * (self._room - 4)

    def encode(
        self, text: str, kind: Encoding = Encoding.START_AND_TEXT, system: str | None = None
    ) -> list[int]:
        """The ids from the device's own tokenizer, at most a context of them. Nothing is fed."""
        self._require(Command.ENCODE)
        if not self.can_encode(text, system or ""):
            raise InputError("The text is too long for one request. Tokenize it on the host.")
        ids: list[int] = []
        self._scored = None
        while True:
            request = [kind, len(ids), *text_arguments(text.encode(), system)]
            count, *page = self.request(Command.ENCODE, request, 1).tolist()
            ids += page
            if len(ids) >= count or not page:
                return ids

    def decode(self, tokens: Tokens) -> str:
        """The text that the device's own decoder gives for a few tokens."""
        words = self.request(Command.DECODE, self._ids(tokens), 1)
        return words[1:].astype("<u4").tobytes()[: words[0]].decode(errors="backslashreplace")

    def checksum(self) -> int:
        return int(self._read_head(Command.CHECKSUM, [], 1)[0])

    def logits(self) -> NDArray[np.int32]:
        return self.logits_of(range(self.info.vocab_size))

    def logits_of(self, ids: range) -> NDArray[np.int32]:
        parts = _batches(ids, self.info.buffer_words)
        rows = [self._read_head(Command.LOGITS, [part[0], len(part)], len(part)) for part in parts]
        return np.concatenate(rows).view(np.int32)

    def logprobs(self, tokens: Tokens) -> NDArray[np.int32]:
        batches = _batches(self._ids(tokens), self._half_buffer)
        rows = [self._read_head(Command.LOGPROBS, batch, len(batch)) for batch in batches]
        return np.concatenate([np.empty(0, np.uint32), *rows]).view(np.int32)

    def trace(self, token: int) -> list[int]:
        """Feeds the token, and gives a checksum of what each step wrote."""
        return self._advance(Command.TRACE, self._ids([token]), 1 + self.info.n_steps)[1:]

    def profile(self, token: int) -> tuple[int, list[int]]:
        """Feeds the token, and gives the greedy next token and the ticks of each step."""
        following, *ticks = self._advance(
            Command.PROFILE, self._ids([token]), 1 + self.info.n_steps
        )
        return following, ticks

    def score(self, parts: Sequence[Tokens], mask: str = "causal") -> None:
        if mask not in _MASKS:
            raise InputError(f"There is no mask called {mask!r}. Use 'causal' or 'set'.")
        ids = [token for part in parts for token in self._ids(part)]
        words = [_MASKS.index(mask), len(parts), *map(len, parts), *ids]
        self._require(Command.SCORE)
        if len(ids) > self.info.score_rows or len(words) > self.info.buffer_words:
            raise InputError(
                f"The device scores {self.info.score_rows} tokens at most, and these are "
                f"{len(ids)} in {len(parts)} parts. Export with a larger --score-rows."
            )
        self.request(Command.SCORE, words)
        self._scored = words

    def score_hidden(self, row: int) -> tuple[NDArray[np.int32], int]:
        words = self.request(Command.SCORE_HIDDEN, [row]).view(np.int32)
        return words[1:], int(words[0])

    def score_logprobs(self, row: int, tokens: Tokens) -> NDArray[np.int32]:
        batches = _batches(self._ids(tokens), self._half_buffer)
        rows = [self.request(Command.SCORE_LOGPROBS, [row, *ids], len(ids)) for ids in batches]
        return np.concatenate([np.empty(0, np.uint32), *rows]).view(np.int32)

    def check_weights(self) -> None:
        """Raises DamagedWeightsError unless the device finds their CRC right."""
        silent_s = self.info.weights_bytes / _SLOWEST_CHECK_BYTES_PER_S
        self.request(Command.CHECK_WEIGHTS, silent_s=silent_s)

    def expect(
        self, fed: Sequence[int], after_reset: bool = False, scored: Sequence[int] = ()
    ) -> None:
        """Records what a `request` has done to the sequence, for a replay after a restart."""
        if after_reset:
            self._fed = []
            self._start_afresh()
        self._fed += fed
        self._scored = list(scored) or None
        if fed:
            self._lacks_logits = False
            self._forget_drafts()

    @property
    def restarts(self) -> int:
        return self._restarts

    def health(self) -> Health:
        stack_bytes, dropped, rejected = self.request(Command.HEALTH, n_results=3)[:3].tolist()
        return Health(stack_bytes or None, dropped, rejected, self._link.retries, self._restarts)

    @property
    def _feed_size(self) -> int:
        """Whole prefill chunks, so that splitting costs the device nothing."""
        room = self._room - 1
        return room // self.info.chunk * self.info.chunk or room

    @property
    def _half_buffer(self) -> int:
        return (self._room - 1) // 2

    @property
    def _room(self) -> int:
        return min(self.info.buffer_words, protocol.MAX_BUFFER_WORDS)

    def _ids(self, tokens: Tokens) -> list[int]:
        if not all(isinstance(token, int | np.integer) for token in tokens):
            raise InputError("Token ids are whole numbers. Use the tokenizer to encode a text.")
        ids = [int(token) for token in tokens]
        for token in ids:
            if not 0 <= token < self.info.vocab_size:
                raise InputError(
                    f"Token id {token} is outside the vocabulary. "
                    f"Use ids from 0 to {self.info.vocab_size - 1}."
                )
        return ids

    def _sample(self, sampler: Sampler | None) -> tuple[int, bool]:
        words = self._read_head(Command.SAMPLE, sampler.fixed() if sampler else _GREEDY, 2)
        return int(words[0]), bool(words[1])

    def _send_sampler(self, sampler: Sampler) -> None:
        if len(sampler.logit_bias) > self.limits[2]:
            raise InputError(f"The device takes at most {self.limits[2]:,} biases. Give fewer.")
        self._steer(Command.BIAS, steering.bias_requests(sampler, self._room))
        self._steer(Command.STEER, [steering.sampler_request(sampler)])

    def _steer(self, kind: Command, requests: list[steering.Request]) -> None:
        if requests and self._steering.get(kind) != requests:
            self._steering[kind] = requests  # first, so that a restart on the way sends them all
            try:
                for command, arguments in requests:
                    self.request(command, arguments)
            except BaseException:
                del self._steering[kind]
                raise

    @property
    def _fed_tokens(self) -> list[int]:
        return self._fed

    @property
    def _ways_back(self) -> tuple[bool, int]:
        return self.limits[:2]

    @cached_property
    def _own_speculation(self) -> tuple[int, Settings]:
        """The most drafts that the export can take, and the settings that a session starts with."""
        most, *settings = self.request(Command.SPECULATION, n_results=4)[:3].tolist()
        return most, Settings(*settings)

    def _new_drafting(self) -> Drafting:
        stops = self.outline.stop_tokens if self.outline else ()
        return Drafting(self.info.context, stops, self.info.vocab_size)

    def _feed_drafts(self, ids: list[int], drafts: list[int]) -> int:
        words = self.request(Command.FEED_AHEAD, [self.position, len(drafts), *ids, *drafts], 1)
        self.expect(ids)
        return int(words[0])

    def _count_passes(self, ids: Sequence[int]) -> None:
        self._passes += -(-len(ids) // self.info.chunk)

    def _forget_from(self, position: int) -> None:
        self.request(Command.REWIND, [self.position, position])
        del self._fed[position - self.info.start_position :]
        self._scored = None

    def _save(self, slot: int) -> None:
        self.request(Command.SAVE, [self.position, slot])

    def _restore(self, slot: int, position: int) -> None:
        reply = self.exchange(Command.RESTORE, [self.position, slot])
        del self._fed[position - self.info.start_position :]
        self._scored = None
        if reply.status == Status.SNAPSHOT:  # it has restarted since, so the tokens are replayed
            self._in_step = False
        else:
            self._results(Command.RESTORE, reply, 1)

    def _advance(self, command: Command, ids: Sequence[int], n_results: int = 0) -> list[int]:
        results = self.request(command, [self.position, *ids], n_results)
        self.expect(ids)
        self._count_passes(ids)
        return list(results.tolist())

    def _read_head(
        self, command: Command, arguments: Sequence[int], n_results: int
    ) -> NDArray[np.uint32]:
        self._regain_logits()
        results = self.request(command, [self.position, *arguments], n_results)
        self._scored = None
        return results

    def _require(self, command: Command) -> None:
        if command not in self.info.commands:
            if Command.SENTENCE in self.info.commands:
                raise InputError(
                    "The device has a trained encoder, which takes no tokens. Use edgellm.answer."
                )
            scoring = command.name.startswith("SCORE")
            remedy = "with --score-rows" if scoring else "with this version of edgellm"
            if command in (Command.ENCODE, Command.DECODE):
                remedy = "with a tokenizer and without --host-tokenizer"
            remedy = "with --schema" if command == Command.ANSWER else remedy
            remedy = "with --steering" if command == Command.DRAW else remedy
            raise InputError(
                f"The device's firmware has no {command.name} command. "
                f"Export the model {remedy}, and flash it again."
            )

    def request(
        self,
        command: Command,
        arguments: Sequence[int] = (),
        n_results: int = 0,
        silent_s: float = 0.0,
    ) -> NDArray[np.uint32]:
        """One command of docs/protocol.md. Tell `expect` of any tokens that it feeds."""
        return self._results(command, self.exchange(command, arguments, silent_s), n_results)

    def exchange(self, command: Command, arguments: Sequence[int], silent_s: float = 0.0) -> Reply:
        """The same, but a refusal is left in the reply's status."""
        self._require(command)
        if not all(0 <= word < 2**32 for word in arguments):
            raise InputError(f"{command.name} takes numbers from 0 to 2^32 - 1. Check its values.")
        quiet = self.quiet_s is not None
        for _ in range(_MAX_RESTARTS + 1):
            try:
                if not self._in_step:
                    self._replay()
                self._in_step = False  # stays so if the request is interrupted
                reply = self._link.request(
                    command, _pack(arguments), quiet, silent_s + (self.quiet_s or 0.0)
                )
            except DeviceRestarted:
                self._restarts += 1
                continue
            self._in_step = True
            self.ticks += reply.ticks
            return reply
        raise LinkError(
            f"The device restarted {_MAX_RESTARTS + 1} times during one request. "
            "Check its power supply, and any watchdog."
        )

    def _handshake(self) -> Info:
        reply = self._link.hello()
        try:
            return Info.decode(reply.data)
        except ValueError as error:
            raise MismatchError(
                f"The device runs other firmware: {error}. Load the export with `edgellm flash`."
            ) from None

    def _replay(self) -> None:
        """Starts a new session, and brings the device to the recorded state."""
        info = self._handshake()
        if (info.model_id, info.chunk) != (self.info.model_id, self.info.chunk):
            raise MismatchError(
                f"The device restarted with other firmware, which has the model {info.model_id}. "
                "Load the export with `edgellm flash`."
            )
        requests = [
            (Command.FEED, [info.start_position + number * self._feed_size, *batch])
            for number, batch in enumerate(_batches(self._fed, self._feed_size))
        ]
        requests += [request for sent in self._steering.values() for request in sent]
        if self._scored:
            requests.append((Command.SCORE, self._scored))
        for command, arguments in requests:
            self._results(command, self._link.request(command, _pack(arguments)), 0)

    def _results(self, command: Command, reply: Reply, n_results: int) -> NDArray[np.uint32]:
        if reply.status != Status.OK:
            raise self._refusal(command, reply.status)
        if len(reply.data) % 4 or len(reply.data) < 4 * n_results:
            raise LinkError(f"The device's answer to {command.name} is too short. Flash it again.")
        return np.frombuffer(reply.data, "<u4").astype(np.uint32)

    def _refusal(self, command: Command, status: int) -> EdgellmError:
        match status:
            case Status.WEIGHTS if Command.LAYOUT in self.info.commands:
                return DamagedWeightsError(
                    "The device's firmware refuses its weights: they are for other shapes, another "
                    "schema or other settings, or are missing. Flash the whole export."
                )
            case Status.DAMAGED | Status.WEIGHTS | Status.SIZE:
                sign = (
                    "fail their CRC" if status == Status.DAMAGED else "have a wrong header or size"
                )
                return DamagedWeightsError(
                    f"The device has damaged weights: they {sign}. Flash it again; if that does "
                    "not help, export the model again."
                )
            case Status.FULL:
                return InputError(
                    f"The context of {self.info.context} tokens cannot hold more. Use fewer "
                    "tokens, or export with a larger --context."
                )
            case Status.TEXT:
                return InputError("The device's tokenizer cannot take this text. Use --tokens.")
            case Status.GPU:
                return ToolError("The device's GPU failed. Read the runner's log, and restart it.")
            case Status.CORE:
                return ToolError(
                    "The firmware is built for two cores, and the device's second core does not "
                    "answer. Export with --cores 1."
                )
            case Status.EMPTY:
                return InputError("The device has no result to read. Feed or score tokens first.")
            case Status.ARGUMENT | Status.TOKEN:
                return InputError(f"A value given to {command.name} is out of range. Check them.")
            case Status.UNSUPPORTED:
                return InputError(f"This export cannot do {command.name}. Check its options.")
        self._in_step = False
        name = Status(status).name if status in list(Status) else status
        return RefusedError(f"The device refused {command.name} with status {name}. Reset it.")


def as_words(data: bytes) -> list[int]:
    return list(np.frombuffer(data + bytes(-len(data) % 4), "<u4").tolist())


def text_arguments(text: bytes, system: str | None = None) -> list[int]:
    before = b"" if system is None else system.encode() + b"\0"
    return [len(before), len(text), *as_words(before + text)]


def _as_draw(words: list[int]) -> Draw:
    token, is_stop, *rest = words
    return Draw(token, bool(is_stop), tuple(zip(rest[::2], rest[1::2], strict=True)))


def _pack(words: Sequence[int]) -> bytes:
    return np.asarray(words, "<u4").tobytes()


def _batches(values: Sequence[int], size: int) -> list[Sequence[int]]:
    return [values[first : first + size] for first in range(0, len(values), size)]
