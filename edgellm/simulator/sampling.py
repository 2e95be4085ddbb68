"""Picks tokens and gives log-probabilities from fixed-point logits, with the device's bits.

A logit over the temperature, in base 2, is a whole number and a fraction. The whole number picks a
log-sum-exp bucket, and 2^fraction has 15 bits. Only the top 28 buckets count, so every sum is an
exact integer.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgellm.errors import InputError
from edgellm.graph import Graph, tables
from edgellm.graph.constants import Constant, encode
from edgellm.graph.numerics import INT32_MAX, LOGIT_BITS, Ints, lookup

MAX_TOP_K = 64
MAX_BEST = 20  # tokens whose log-probabilities a draw reports
RECENT_TOKENS = 64
ONE = 1 << LOGIT_BITS

_DEPTH = 28
_LOG2_E = 3098164009  # times 2^31
_LN_2 = 45426  # times 2^16
_WORD = 2**32
_MOST_LOGIT = 2**30


@dataclass(frozen=True)
class Draw:
    token: int
    is_stop: bool
    # The drawn token and then the likeliest, each with the model's own fixed-point log-probability.
    logprobs: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Sampler:
    """A draw depends only on these, the logits, the position and the recent tokens.

    The repetition penalty divides the positive logits of the last RECENT_TOKENS tokens, and
    multiplies the negative ones. Then the biases are added. Then a token loses the presence penalty
    if it has been fed since `penalise_from`, and the frequency penalty for each time. Min-p comes
    after the temperature, and before top-k and top-p.
    """

    temperature: float = 0.0  # 0 is greedy
    top_k: int = 0  # 0 keeps every token
    top_p: float = 1.0
    seed: int = 0
    repetition_penalty: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict, hash=False)
    penalise_from: int | None = None  # a position. None: where generating began, or else 0

    def __post_init__(self) -> None:
        for name, low, high in (
            ("temperature", 0, 1000),
            ("top_k", 0, MAX_TOP_K),
            ("top_p", 0, 1),
            ("seed", 0, _WORD - 1),
            ("repetition_penalty", 1, 16),
            ("min_p", 0, 1),
            ("presence_penalty", -2, 2),
            ("frequency_penalty", -2, 2),
        ):
            if not low <= (value := getattr(self, name)) <= high:
                raise InputError(f"The {name} is {value}. Give a number from {low} to {high}.")
        if not 0 <= (self.penalise_from or 0) < _WORD:
            raise InputError(f"penalise_from is {self.penalise_from}. Give a position.")
        object.__setattr__(self, "logit_bias", dict(self.logit_bias))
        for token, bias in self.logit_bias.items():
            if not isinstance(token, int | np.integer) or token < 0 or not -100 <= bias <= 100:
                raise InputError(
                    f"The logit_bias has {token!r}: {bias}. Give token ids, each with a number "
                    "from -100 to 100."
                )

    @property
    def steers(self) -> bool:
        """Whether it has settings beyond those of the C API's edgellm_sampler."""
        return bool(self.min_p or self.logit_bias or self._penalises)

    @property
    def _penalises(self) -> bool:
        return bool(self.presence_penalty or self.frequency_penalty)

    def counting_from(self, position: int) -> "Sampler":
        """For a reply that begins there, so that the penalties spare the prompt."""
        is_open = self._penalises and self.penalise_from is None
        return replace(self, penalise_from=position) if is_open else self

    def require_plain(self) -> None:
        if self.steers:
            raise InputError(
                "The export's schema shapes the answer. Leave out min-p, the presence and "
                "frequency penalties, and the logit bias."
            )

    def counted(self, fed: Sequence[int], position: int, context: int) -> Sequence[int]:
        """Those of the tokens fed after any prefix that the penalties count."""
        length = min(max(position - (self.penalise_from or 0), 0), len(fed), context)
        return fed[len(fed) - length :] if self._penalises else ()

    def fixed_steering(self) -> tuple[int, int, int, int]:
        """The first fields of the C API's edgellm_steering."""
        reals = self.min_p, self.presence_penalty, self.frequency_penalty
        min_p, presence, frequency = map(_fixed, reals)
        return min_p, presence, frequency, self.penalise_from or 0

    @cached_property
    def fixed_biases(self) -> tuple[tuple[int, int], ...]:
        return tuple((int(token), _fixed(bias)) for token, bias in self.logit_bias.items())

    def fixed(self) -> tuple[int, int, int, int, int]:
        """The fields of the C API's edgellm_sampler."""
        reals = self.temperature, self.top_p, self.repetition_penalty
        temperature, top_p, penalty = map(_fixed, reals)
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
        return self.choose(*self.shares(logits, n_tokens, exp2, fed), position)

    def choose(self, order: Ints, running: Ints, position: int) -> int:
        """From what `shares` gives."""
        draw = int(running[-1]) * _random(self.seed, position) >> 32
        return int(order[np.searchsorted(running, draw, side="right")])

    def shares(
        self,
        logits: ArrayLike,
        n_tokens: int,
        exp2: ArrayLike,
        fed: Sequence[int] = (),
        counted: Sequence[int] = (),
        allowed: NDArray[np.bool_] | None = None,
    ) -> tuple[Ints, Ints]:
        """The tokens in the order that a draw walks them, and the running sum of their weights."""
        row = np.asarray(logits)[:n_tokens].astype(np.int64)
        temperature, _, _, _, penalty = self.fixed()
        if penalty > ONE:
            recent = [token for token in set(fed[-RECENT_TOKENS:]) if token < len(row)]
            factors = np.where(row[recent] > 0, (_WORD - 1) // penalty, penalty)
            row[recent] = np.maximum(row[recent] * factors >> 16, -INT32_MAX)
        if not self.steers and allowed is None:
            return self._shares_of(row, exp2)
        min_p, presence, frequency, _ = self.fixed_steering()
        biased, biases = np.array(self.fixed_biases, np.int64).reshape(-1, 2).T
        seen, counts = np.unique(np.asarray(counted, np.int64), return_counts=True)
        changes = (
            (biased, biases),
            (seen, np.full(len(seen), -presence)),
            (seen, -frequency * counts),
        )
        for tokens, amounts in changes:
            inside = tokens < len(row)
            changed = row[tokens[inside]] + amounts[inside]
            row[tokens[inside]] = np.clip(changed, -_MOST_LOGIT, _MOST_LOGIT)
        ids = np.arange(len(row)) if allowed is None else np.flatnonzero(allowed[: len(row)])
        if temperature and min_p:
            weights = _softmax_weights(row[ids], temperature, exp2)[2]
            ids = ids[weights >= (int(weights.max()) >> 16) * min_p]
        order, running = self._shares_of(row[ids], exp2)
        return ids[order], running

    def _shares_of(self, row: Ints, exp2: ArrayLike) -> tuple[Ints, Ints]:
        temperature, top_k, top_p, _, _ = self.fixed()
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


def check_draw(
    sampler: Sampler,
    allowed: NDArray[np.bool_] | None,
    n_best: int | None,
    vocab_size: int,
    n_tokens: int,
) -> None:
    if sampler.logit_bias and (token := max(sampler.logit_bias)) >= vocab_size:
        raise InputError(
            f"The logit_bias has the token id {token}. Use ids from 0 to {vocab_size - 1}."
        )
    if allowed is not None and not (
        (allowed.shape, allowed.dtype) == ((vocab_size,), bool) and allowed[:n_tokens].any()
    ):
        raise InputError(f"`allowed` takes {vocab_size:,} booleans. Allow at least one token.")
    if not 0 <= (n_best or 0) <= (most := min(MAX_BEST, n_tokens)):
        raise InputError(f"A draw reports the best 0 to {most} tokens, not {n_best}. Ask for less.")


def draw_from(
    logits: ArrayLike,
    graph: Graph,
    fed: Sequence[int],
    context: int,
    sampler: Sampler,
    allowed: NDArray[np.bool_] | None = None,
    n_best: int | None = None,
) -> Draw:
    """What a device draws from these logits, with `fed` after its prefix. It needs no weights."""
    exp2, position = _exp2(), len(graph.prefix) + len(fed)
    recent = [*graph.prefix[-RECENT_TOKENS:], *fed[-RECENT_TOKENS:]]
    counted = sampler.counted(fed, position, context)
    shares = sampler.shares(logits, graph.n_tokens, exp2, recent, counted, allowed)
    token = sampler.choose(*shares, position)
    logprobs = reported(logits, graph.n_tokens, exp2, token, n_best)
    return Draw(token, token in graph.stop_tokens, logprobs)


@cache
def _exp2() -> Ints:
    """Every export has this table."""
    return encode(Constant("table", (257,)), tables.table("exp2")).values.astype(np.int64)


def reported(
    logits: ArrayLike, n_tokens: int, exp2: ArrayLike, token: int, n_best: int | None
) -> tuple[tuple[int, int], ...]:
    """The `logprobs` of a Draw."""
    if n_best is None:
        return ()
    best = _best(np.asarray(logits)[:n_tokens].astype(np.int64), n_best).tolist() if n_best else []
    return tuple(zip([token, *best], logprobs(logits, [token, *best], exp2).tolist(), strict=True))


def _fixed(value: float) -> int:
    return math.floor(value * ONE + 0.5)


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
