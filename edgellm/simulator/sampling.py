"""Picks tokens and gives log-probabilities from fixed-point logits, with the device's bits.

A logit over the temperature, in base 2, is a whole number and a fraction. The whole number picks a
log-sum-exp bucket, and 2^fraction has 15 bits. Only the top 28 buckets count, so every sum is an
exact integer.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from edgellm.errors import InputError
from edgellm.graph.numerics import INT32_MAX, LOGIT_BITS, Ints, lookup

MAX_TOP_K = 64
RECENT_TOKENS = 64
ONE = 1 << LOGIT_BITS

_DEPTH = 28
_LOG2_E = 3098164009  # times 2^31
_LN_2 = 45426  # times 2^16
_WORD = 2**32


@dataclass(frozen=True)
class Sampler:
    """A draw depends only on these, the logits, the position and the recent tokens.

    The repetition penalty divides the positive logits of the last RECENT_TOKENS tokens, and
    multiplies the negative ones.
    """

    temperature: float = 0.0  # 0 is greedy
    top_k: int = 0  # 0 keeps every token
    top_p: float = 1.0
    seed: int = 0
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        for name, low, high in (
            ("temperature", 0, 1000),
            ("top_k", 0, MAX_TOP_K),
            ("top_p", 0, 1),
            ("seed", 0, _WORD - 1),
            ("repetition_penalty", 1, 16),
        ):
            if not low <= (value := getattr(self, name)) <= high:
                raise InputError(f"The {name} is {value}. Give a number from {low} to {high}.")

    def fixed(self) -> tuple[int, int, int, int, int]:
        """The fields of the C API's edgellm_sampler."""
        reals = self.temperature, self.top_p, self.repetition_penalty
        temperature, top_p, penalty = (math.floor(x * ONE + 0.5) for x in reals)
        return temperature, self.top_k, max(top_p, 1), self.seed, penalty

    def pick(
        self,
        logits: ArrayLike,
        n_tokens: int,
        position: int,
        exp2: ArrayLike,
        fed: Sequence[int] = (),
    ) -> int:
        """`position` counts the tokens fed, `fed` ends with the recent ones, and `exp2` is the
        export's table of that name.
        """
        order, running = self.shares(logits, n_tokens, exp2, fed)
        draw = int(running[-1]) * _random(self.seed, position) >> 32
        return int(order[np.searchsorted(running, draw, side="right")])

    def shares(
        self, logits: ArrayLike, n_tokens: int, exp2: ArrayLike, fed: Sequence[int] = ()
    ) -> tuple[Ints, Ints]:
        """The tokens in the order that a draw walks them, and the running sum of their weights."""
        row = np.asarray(logits)[:n_tokens].astype(np.int64)
        temperature, top_k, top_p, _, penalty = self.fixed()
        if penalty > ONE:
            recent = [token for token in set(fed[-RECENT_TOKENS:]) if token < len(row)]
            factors = np.where(row[recent] > 0, (_WORD - 1) // penalty, penalty)
            row[recent] = np.maximum(row[recent] * factors >> 16, -INT32_MAX)
        if not temperature:
            return np.array([row.argmax()]), np.ones(1, np.int64)
        depths, _, weights = _softmax_weights(row, temperature, exp2)
        order = _best(row, top_k or MAX_TOP_K)
        if not top_k:  # the tokens outside the best follow in id order
            order = np.concatenate([order, np.delete(np.arange(len(row)), order)])
        running = np.cumsum(weights[order])
        if top_p < ONE:
            limit = (int(running[-1]) >> 16) * top_p
            if (last := int(np.searchsorted(running, limit))) < MAX_TOP_K:
                return order[: last + 1], running[: last + 1]
            # Past the best, the nucleus grows by whole buckets.
            depth = next(d for d in range(_DEPTH) if weights[depths <= d].sum() >= limit)
            running = np.cumsum(np.where(depths <= depth, weights, 0)[order])
        return order, running


def logprobs(logits: ArrayLike, tokens: ArrayLike, exp2: ArrayLike) -> Ints:
    """The natural log-probabilities of some tokens, in the fixed point of the logits."""
    depths, below, weights = _softmax_weights(np.asarray(logits).astype(np.int64), ONE, exp2)
    total = int(weights.sum())
    dropped = total.bit_length() - 15
    table, total_below = np.asarray(exp2, np.int64), 0
    for bit in reversed(range(16)):
        if lookup(table, np.asarray(total_below | 1 << bit)) >= total >> dropped:
            total_below |= 1 << bit
    ids = np.asarray(tokens, np.int64)
    log2 = total_below - below[ids] - (depths[ids] + dropped - (_DEPTH - 1)) * 65536
    return np.clip((log2 * _LN_2) >> 16, -INT32_MAX, 0)


def _softmax_weights(logits: Ints, temperature: int, exp2: ArrayLike) -> tuple[Ints, Ints, Ints]:
    """Buckets below the top one, distance below the bucket's end, and weight."""
    scaled = logits * (_LOG2_E // temperature)
    depths, below = (scaled.max() >> 31) - (scaled >> 31), ~(scaled >> 15) & 65535
    exp_scores = lookup(np.asarray(exp2, np.int64), below)
    return (
        depths,
        below,
        np.where(depths < _DEPTH, exp_scores << np.maximum(_DEPTH - 1 - depths, 0), 0),
    )


def _best(logits: Ints, count: int) -> Ints:
    """The ids of the largest logits, in order. Among equals the lower id is first."""
    floor = np.partition(logits, -count)[-count] if count < len(logits) else logits.min()
    ids = np.flatnonzero(logits >= floor)
    return ids[np.argsort(-logits[ids], kind="stable")[:count]]


def _random(seed: int, position: int) -> int:
    x = (seed * 0x9E3779B1 + 0x7F4A7C15) % _WORD
    for added in (0, position, 0, 0):
        x = ((x ^ x >> 15) * 0x85EBCA6B + added) % _WORD
    return x ^ x >> 16


def seed_for(random: int, position: int) -> int:
    """The seed whose draw at the position is `random` / 2^32 of the total weight."""
    x = random ^ random >> 16
    for added in (0, 0, position, 0):
        x = (x - added) * pow(0x85EBCA6B, -1, _WORD) % _WORD
        x ^= x >> 15 ^ x >> 30
    return (x - 0x7F4A7C15) * pow(0x9E3779B1, -1, _WORD) % _WORD
