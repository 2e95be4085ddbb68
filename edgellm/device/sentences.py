"""Asks the trained encoder on a device about a sentence."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from edgellm.device.calls import MAX_RESTARTS, read_pages
from edgellm.device.client import Device, as_words
from edgellm.errors import LinkError, MismatchError
from edgellm.grammar import Answer
from edgellm.grammar.sentence_struct import SentenceStruct
from edgellm.targets.protocol import SENTENCE_HEADER_WORDS, Command, Status


class Mode(IntEnum):
    PLAIN = 0
    CHECKED = 1  # the struct is full of noise beforehand, as it is in the modes below
    SPLIT = 2  # on a thread pool
    TRACED = 3
    PROFILED = 4
    STEERED = 5  # the heads' scores are replaced


@dataclass(frozen=True)
class Request:
    mode: Mode = Mode.PLAIN
    budget: int = 0  # of each slice; 0 is generate_answer
    first_bytes: int = 0  # that are fed in a call of their own
    seed: int = 0  # of the noise that replaces the scores
    raised: Sequence[tuple[int, int]] = ()  # the scores that then win: a row, and a place in it


@dataclass(frozen=True)
class Reply:
    status: int
    fed: int  # what feed_text returned, in all
    position: int
    checksum: int
    threshold: int
    n_slices: int
    n_splits: int
    steps: list[int]
    ticks: int
    struct: bytes
    fields: list[int]  # what reading the struct by its names reports, unless the mode is plain


def ask(device: Device, text: bytes, request: Request) -> Reply:
    raised = [row << 16 | index for row, index in request.raised]
    arguments = [request.mode, request.budget, request.first_bytes, len(text), request.seed]
    arguments += [len(raised), *raised, *as_words(text)]
    for _ in range(MAX_RESTARTS + 1):
        before = device.ticks
        words = device.request(Command.SENTENCE, arguments, SENTENCE_HEADER_WORDS)
        ticks, restarts = device.ticks - before, device.restarts
        status, fed = words[:2].view(np.int32).tolist()
        stored = read_pages(device, Command.READ_ANSWER, 0) if status == Status.OK else []
        wants_fields = stored and request.mode != Mode.PLAIN
        fields = read_pages(device, Command.READ_FIELDS, 0) if wants_fields else []
        if device.restarts == restarts:  # or else the device has lost the answer
            position, checksum, threshold, n_slices, n_splits, *steps = words[2:].tolist()
            struct = np.array(stored, "<u4").tobytes()
            counts = position, checksum, threshold, n_slices, n_splits
            return Reply(status, fed, *counts, steps, ticks, struct, fields)
    raise LinkError("The device keeps restarting. Check its power supply, and any watchdog.")


def answer_of(reply: Reply, layout: SentenceStruct, text: str) -> Answer:
    """For a sentence that the simulator takes."""
    try:
        if reply.status != Status.OK:
            raise ValueError(f"it refused the sentence with the code {reply.status}")
        return layout.unpack(reply.struct, text)
    except ValueError as error:
        raise MismatchError(
            f"The device gave no answer to the schema: {error}. Flash the export again."
        ) from None
