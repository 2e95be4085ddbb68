"""The wire protocol's numbers, frames and messages, with no I/O. docs/protocol.md has the rules."""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from cobs import cobs

PROTOCOL_VERSION = 1
BAUD = 115_200
MARKER = 0xFA  # never part of UTF-8 text
MAX_REQUEST_DATA = 48  # 63 bytes on the wire; some USB bridges damage writes longer than 64
MAX_WIRE_BYTES = 256
MAX_BUFFER_WORDS = 0xFFFF // 4  # offsets have 16 bits
FLAG_QUIET = 0x01
SENTENCE_HEADER_WORDS = 7
MOST_STEERED_FIELDS = 32  # in one SENTENCE

_HEADER = struct.Struct("<BBHBbH")
_CRC_BYTES = 4
_NOISE_BYTES = 512


class Command(IntEnum):
    HELLO = 0
    PART = 1
    MORE = 2
    HEALTH = 3
    CHECK_WEIGHTS = 4
    RESET = 5
    FEED = 6
    SAMPLE = 7
    CHECKSUM = 8
    LOGITS = 9
    LOGPROBS = 10
    TRACE = 11
    PROFILE = 12
    SCORE = 13
    SCORE_HIDDEN = 14
    SCORE_LOGPROBS = 15
    ENCODE = 16
    DECODE = 17
    ANSWER = 20
    READ_ANSWER = 21
    STEERED_ANSWER = 22
    READ_FIELDS = 23
    GENERATE = 24
    SLICED = 25
    FEED_TEXT = 26
    GENERATE_TEXT = 27
    MISUSE = 28
    SELF_TEST = 29
    SCRAMBLE = 30
    SENTENCE = 31
    LAYOUT = 32
    LIMITS = 45
    REWIND = 46
    SAVE = 47
    RESTORE = 48
    STEER = 49
    BIAS = 50
    MASK = 51
    DRAW = 52
    SPECULATION = 53
    FEED_AHEAD = 54
    DRAW_RUN = 55


class Encoding(IntEnum):
    """What ENCODE puts around a text."""

    TEXT = 0
    START_AND_TEXT = 1
    FIRST_TURN = 2
    NEXT_TURN = 3


class Kind(IntEnum):
    """The frames that a device sends."""

    REPLY = 0x80
    WORKING = 0x81
    FAULT = 0x82


class Status(IntEnum):
    """The library's result codes, then the server's."""

    OK = 0
    ARGUMENT = -1
    ALIGNMENT = -2
    SIZE = -3
    WEIGHTS = -4
    DAMAGED = -5
    TOKEN = -6
    FULL = -7
    EMPTY = -8
    BUSY = -9
    UNSUPPORTED = -10
    TEXT = -11
    PROCESSOR = -12
    GPU = -13
    SCRATCH = -14
    SELF_TEST = -15
    CORE = -20
    SNAPSHOT = -23
    VOCABULARY = -24
    NO_SESSION = -64
    UNKNOWN_COMMAND = -65
    MALFORMED = -66
    POSITION = -67


class TickUnit(IntEnum):
    CYCLES = 0
    INSTRUCTIONS = 1
    TIME = 2


def base_buffer_words(firmware_ram_bytes: int) -> int:
    """Half of a board's allowance for the firmware's RAM is the buffer for requests."""
    return min(firmware_ram_bytes // 8, MAX_BUFFER_WORDS)


def sentence_words(context: int, n_steps: int) -> int:
    """The most that SENTENCE takes or gives: a text one word too long, or one with its steering."""
    return SENTENCE_HEADER_WORDS + max(5 * context + MOST_STEERED_FIELDS + 1, n_steps)


@dataclass(frozen=True)
class Frame:
    kind: int
    session: int
    sequence: int
    flags: int = 0  # in a reply, the status
    offset: int = 0  # where a request's data belongs; in a reply, the size of the whole result
    data: bytes = b""

    def encode(self) -> bytes:
        header = (MARKER, self.kind, self.session, self.sequence, self.flags, self.offset)
        message = _HEADER.pack(*header) + self.data
        return b"\0" + cobs.encode(message + _crc(message)) + b"\0"


def _crc(message: bytes) -> bytes:
    return zlib.crc32(message).to_bytes(_CRC_BYTES, "little")


def _decode(run: bytes) -> Frame | None:
    if not _HEADER.size + _CRC_BYTES < len(run) <= MAX_WIRE_BYTES:
        return None
    try:
        decoded = cobs.decode(run)
    except cobs.DecodeError:
        return None
    message, crc = decoded[:-_CRC_BYTES], decoded[-_CRC_BYTES:]
    if message[0] != MARKER or crc != _crc(message):
        return None
    _, kind, session, sequence, flags, offset = _HEADER.unpack_from(message)
    return Frame(kind, session, sequence, flags, offset, message[_HEADER.size :])


class FrameReader:
    """Finds the intact frames in a stream, and keeps the latest other bytes for diagnosis."""

    def __init__(self) -> None:
        self._unfinished = b""
        self._rejected = b""

    @property
    def noise(self) -> bytes:
        return (self._rejected + self._unfinished)[-_NOISE_BYTES:]

    def feed(self, received: bytes) -> list[Frame]:
        *runs, unfinished = (self._unfinished + received).split(b"\0")
        self._unfinished = unfinished[-_NOISE_BYTES:]
        frames = []
        for run in filter(None, runs):
            if frame := _decode(run):
                frames.append(frame)
            else:
                self._rejected = (self._rejected + run)[-_NOISE_BYTES:]
        return frames


@dataclass(frozen=True)
class Info:
    """The answer to HELLO."""

    commands: frozenset[Command]
    start_status: int  # what the library's init returned
    start_position: int  # after a reset: the length of the export's prefix
    buffer_words: int
    context: int
    vocab_size: int
    chunk: int
    score_rows: int
    n_steps: int
    weights_bytes: int
    core_hz: int  # 0 if it is unknown
    ticks_per_s: int
    tick_unit: TickUnit
    model_id: str
    name: str
    board: str
    backend: str = "cpu"  # or "cuda"
    backend_detail: str = ""  # the GPU's name, or why a board with a GPU runs on its CPU

    @classmethod
    def decode(cls, data: bytes) -> "Info":
        """Raises ValueError for anything but this version's layout. Later additions are ignored."""
        layout = struct.Struct("<IQi11I")
        if len(data) < layout.size:
            raise ValueError("its HELLO reply is too short")
        version, mask, *numbers, unit = layout.unpack_from(data)
        if version != PROTOCOL_VERSION:
            raise ValueError(f"it speaks protocol {version}, and this is {PROTOCOL_VERSION}")
        names = data[layout.size :].partition(b"\0")[0].decode("latin-1")
        if not names.isprintable() or len(names.split()) != 3:
            raise ValueError("its HELLO reply does not name a model and a board")
        commands = frozenset(command for command in Command if mask >> command & 1)
        fields: list[Any] = [commands, *numbers, TickUnit(unit), *names.split()]
        rest = data[layout.size + len(names) // 4 * 4 + 4 :].partition(b"\0")[0].decode("latin-1")
        backend, _, detail = rest.partition(" ")
        if backend in ("cpu", "cuda") and detail.isprintable():
            fields += [backend, detail]
        return cls(*fields)


@dataclass(frozen=True)
class Fault:
    """What a Cortex-M's fault handler reports."""

    pc: int
    lr: int
    exception: int
    status: int  # CFSR
    stack_overflowed: int

    @classmethod
    def decode(cls, data: bytes) -> "Fault":
        return cls(*struct.unpack_from("<5I", data.ljust(20, b"\0")))

    @property
    def cause(self) -> str | None:
        if self.stack_overflowed:
            return "the stack overflowed"
        if self.exception >= 16:
            return f"interrupt {self.exception - 16} has no handler"
        return next((text for bits, text in _CAUSES if self.status & bits), None)


# Bits of the Configurable Fault Status Register, from the Armv7-M manual.
_CAUSES = (
    (1 << 24, "an unaligned access"),
    (1 << 25, "a division by zero"),
    (1 << 16, "an undefined instruction"),
    (1 << 19, "an instruction for a unit that is off or absent"),
    (1 << 17 | 1 << 8 | 1 << 0, "a jump to a bad address"),
    (1 << 10 | 1 << 9 | 1 << 1, "an access to a bad address"),
)
