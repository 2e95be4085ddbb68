"""The commands that reach the library's other entry points, as an application calls them.

They serve the verifier, which knows what each will feed. So they take those tokens as `fed`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgellm.device.client import Device, as_words, text_arguments
from edgellm.errors import LinkError
from edgellm.targets.protocol import Command, Status

NO_SAMPLER = (0, 0, 0, 0, 0)  # the firmware passes a null pointer
UNLIMITED = 2**32 - 1
NEVER = 2**32 - 1  # as `halt_after`: there is a callback, and it never stops the call

MAX_RESTARTS = 3


@dataclass(frozen=True)
class Outcome:
    result: int  # what the function returned
    position: int
    tokens: tuple[int, ...] = ()  # what its callback got
    text: bytes = b""


@dataclass(frozen=True)
class Slices:
    n_slices: int  # calls of step
    n_splits: int  # calls of the thread pool
    token: int


def generate(
    device: Device, sampler: Sequence[int], max_tokens: int, halt_after: int, fed: Sequence[int]
) -> Outcome:
    """A `halt_after` of 0 passes no callback."""
    arguments = [device.position, *sampler, max_tokens, halt_after]
    result, position, *tokens = _signed(device, Command.GENERATE, arguments, 2)
    device.expect(fed)
    return Outcome(result, position, tuple(tokens))


def feed_text(
    device: Device, text: bytes, as_turn: bool, system: str | None, fed: Sequence[int]
) -> Outcome:
    arguments = [device.position, as_turn, *text_arguments(text, system)]
    result, position = _signed(device, Command.FEED_TEXT, arguments, 2)[:2]
    device.expect(fed)
    return Outcome(result, position)


def generate_text(
    device: Device,
    sampler: Sequence[int],
    max_tokens: int,
    halts: bool,
    stops: Sequence[bytes],
    fed: Sequence[int],
) -> Outcome:
    strings = as_words(b"".join(stop + b"\0" for stop in stops))
    arguments = [device.position, *sampler, max_tokens, halts, len(stops), *strings]
    words = device.request(Command.GENERATE_TEXT, arguments, 3)
    device.expect(fed)
    result, position, size = words[:3].view(np.int32).tolist()
    return Outcome(result, position, text=words[len(arguments) :].astype("<u4").tobytes()[:size])


def sliced(
    device: Device, job: Command, arguments: Sequence[int], budget: int, splits: bool
) -> Slices:
    """FEED, SAMPLE or SCORE, through its begin function and step."""
    words = device.request(Command.SLICED, [device.position, budget, splits, job, *arguments], 3)
    device.expect(
        arguments if job == Command.FEED else (), scored=arguments if job == Command.SCORE else ()
    )
    return Slices(*words[:3].tolist())


def sliced_answer(
    device: Device, sampler: Sequence[int], budget: int, fed: Sequence[int]
) -> tuple[int, int, list[int]] | None:
    """Its status, its slices, and the words of its struct. None if the firmware has no such job."""
    for _ in range(MAX_RESTARTS + 1):
        reply = device.exchange(
            Command.SLICED, [device.position, budget, 0, Command.ANSWER, *sampler]
        )
        if reply.status == Status.MALFORMED:
            return None
        restarts, fields = device.restarts, read_pages(device, Command.READ_FIELDS, 0)
        if device.restarts == restarts:
            device.expect(fed)
            return reply.status, int.from_bytes(reply.data[:4], "little"), fields
    raise LinkError("The device keeps restarting. Check its power supply, and any watchdog.")


def steered_answer(
    device: Device,
    sampler: Sequence[int],
    later_seeds: Sequence[int],
    halt_after: int,
    struct_words: int,
    fed: Sequence[int],
) -> tuple[Outcome, list[int]]:
    """Also gives the words that reading the struct by its names reports."""
    arguments = [device.position, *sampler, halt_after, *later_seeds]
    for _ in range(MAX_RESTARTS + 1):
        result, position, n_tokens = _signed(device, Command.STEERED_ANSWER, arguments, 3)[:3]
        restarts = device.restarts
        tokens = read_pages(device, Command.READ_ANSWER, struct_words)[:n_tokens]
        fields = read_pages(device, Command.READ_FIELDS, 0) if result >= 0 else []
        if device.restarts == restarts:  # or else the device has lost the answer
            device.expect(fed)
            return Outcome(result, position, tuple(tokens)), fields
    raise LinkError("The device keeps restarting. Check its power supply, and any watchdog.")


def misuse(device: Device) -> int:
    """The line of commands_misuse.c whose call gave the wrong code, or 0."""
    line = int(device.request(Command.MISUSE, n_results=1)[0])
    device.expect((), after_reset=True)
    return line


def scramble(device: Device, seed: int) -> None:
    """Fills the arenas with noise, and resets."""
    device.request(Command.SCRAMBLE, [seed])
    device.expect((), after_reset=True)


def self_test(device: Device, budget: int) -> tuple[int, int]:
    """What it ended with, and after how many calls."""
    status, n_slices = _signed(device, Command.SELF_TEST, [budget], 2)[:2]
    device.expect((), after_reset=True)
    return status, n_slices


def _signed(device: Device, command: Command, arguments: Sequence[int], count: int) -> list[int]:
    return list(device.request(command, arguments, count).view(np.int32).tolist())


def read_pages(device: Device, command: Command, first: int) -> list[int]:
    words: list[int] = []
    while True:
        words += (page := device.request(command, [first + len(words)]).tolist())
        if len(page) < device.info.buffer_words:
            return words
