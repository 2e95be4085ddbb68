"""The requests that give a device the settings of its next draws."""

import numpy as np
from numpy.typing import NDArray

from edgellm.simulator.sampling import Sampler
from edgellm.targets.protocol import Command

Request = tuple[Command, list[int]]

_WORD = 2**32
_KEEP_MASK = 2
_LONGEST_RUN = 4095


def sampler_request(sampler: Sampler) -> Request:
    more = (*sampler.fixed_steering(), len(sampler.fixed_biases))
    return Command.STEER, [*sampler.fixed(), *(word % _WORD for word in more)]


def bias_requests(sampler: Sampler, room_words: int) -> list[Request]:
    words = [word % _WORD for pair in sampler.fixed_biases for word in pair]
    step = (room_words - 1) // 2 * 2
    return [(Command.BIAS, [at // 2, *words[at : at + step]]) for at in range(0, len(words), step)]


def mask_requests(allowed: NDArray[np.bool_], room_words: int) -> list[Request]:
    """Only the runs of words that differ from all zeros or all ones, whichever are fewer."""
    words = np.packbits(np.pad(allowed, (0, -len(allowed) % 32)), bitorder="little").view("<u4")
    base = int((words == _WORD - 1).sum() > (words == 0).sum())
    edges = np.flatnonzero(np.diff(words != base * (_WORD - 1), prepend=False, append=False))
    batches, longest = [[base]], min(_LONGEST_RUN, room_words - 2)
    for start, end in edges.reshape(-1, 2).tolist():
        for first in range(start, end, longest):
            run = words[first : min(first + longest, end)].tolist()
            if len(batches[-1]) + 1 + len(run) > room_words:
                batches.append([_KEEP_MASK])
            batches[-1] += [first | len(run) << 20, *run]
    return [(Command.MASK, batch) for batch in batches]
