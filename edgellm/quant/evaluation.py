"""How far the exact simulator is from the float model: KL divergence, top-1 and perplexity."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.graph.numerics import LOGIT_BITS, Floats, Ints
from edgellm.progress import SILENT, Progress
from edgellm.quant.samples import Purpose, count_weights, sample_batches
from edgellm.simulator import Simulator
from edgellm.simulator.matrix_engine import numpy_matmul
from edgellm.simulator.reference import FloatRun
from edgellm.tokenizer import Tokenizer

CHUNK_TOKENS = 512
_BRIEF_MACS = 10**10  # numpy finishes this many before TVM has started

# From (tokens, first), the fixed-point logits after each token from index `first` on.
ExactLogits = Callable[[Ints, int], NDArray[np.int32]]


@dataclass(frozen=True)
class Evaluation:
    """Means over the scored tokens. Each `_error` is a standard error."""

    kl: float  # from the float model, in nats
    kl_error: float
    top1: float  # how often both models rank the same token first
    top1_error: float
    perplexity: float
    perplexity_error: float
    float_perplexity: float
    float_perplexity_error: float
    chunks: int
    tokens: int

    def as_dict(self) -> dict[str, float]:
        return asdict(self)


@dataclass(frozen=True)
class Chunks:
    """Each row runs from an empty cache. What it predicts from `first_scored` on is scored."""

    tokens: Ints  # [chunks, length]
    first_scored: int

    def __post_init__(self) -> None:
        if self.first_scored >= self.tokens.shape[1] - 1:
            raise InputError(
                f"A context of {self.tokens.shape[1]} tokens leaves nothing to score. "
                "Export with a larger --context."
            )


def text_chunks(text: str, tokenizer: Tokenizer, length: int, count: int | None = None) -> Chunks:
    """As llama.cpp's perplexity tool cuts them: a start token replaces each chunk's first token."""
    ids = np.array(tokenizer.encode(text), np.int64)
    if len(ids) < length:
        raise InputError(
            f"The text has {len(ids):,} tokens, but one chunk takes {length}. Use a longer text."
        )
    tokens = ids[: len(ids) // length * length].reshape(-1, length)[:count]
    tokens[:, : len(tokenizer.start_tokens)] = tokenizer.start_tokens
    return Chunks(tokens, length // 2)


def fresh_chunks(
    reference: Graph,
    tokenizer: Tokenizer | None,
    shape: tuple[int, int],
    seed: int = 0,
    progress: Progress = SILENT,
) -> Chunks:
    """[samples, length] from the float model, which no calibration has seen. All are scored."""
    with progress.task("Writing fresh samples", math.prod(shape)) as advance:
        batches = sample_batches(reference, tokenizer, shape, Purpose.EVALUATE, seed, advance)
        return Chunks(np.concatenate(list(batches)), 0)


def is_brief(graph: Graph, chunks: Chunks) -> bool:
    """Whether the simulator would be done before anything faster had been compiled."""
    return count_weights(graph) * chunks.tokens.size < _BRIEF_MACS


def evaluate(
    graph: Graph,
    reference: Graph,
    chunks: Chunks,
    progress: Progress = SILENT,
    exact_logits: ExactLogits | None = None,
) -> Evaluation:
    """Runs `reference` in float, and the quantised `graph` by `exact_logits` or the simulator."""
    if exact_logits is None:
        multiply = numpy_matmul if is_brief(graph, chunks) else None
        exact_logits = partial(simulated_logits, Simulator(graph, chunks.tokens.shape[1], multiply))
    float_run, first = FloatRun(reference), chunks.first_scored
    scores = []
    with progress.task("Comparing with the float model", len(chunks.tokens)) as advance:
        for tokens in chunks.tokens:
            exact = np.ldexp(exact_logits(tokens[:-1], first).astype(np.float32), -LOGIT_BITS)
            real = _float_logits(float_run, tokens[:-1])[first:]
            rows = slice(None), slice(graph.n_tokens)
            scores.append(compare(exact[rows], real[rows], tokens[first + 1 :]))
            advance()
    return summarise(np.array(scores))


def simulated_logits(simulator: Simulator, tokens: Ints, first: int) -> NDArray[np.int32]:
    """As `ExactLogits`, from an empty cache."""
    if not simulator.graph.causal:
        return simulator.score([tokens.tolist()], "set")[1][first:]
    simulator.reset()
    if first:
        simulator.advance(tokens[:first])
    return simulator.feed(tokens[first:])


def _float_logits(run: FloatRun, tokens: Ints) -> Floats:
    if not run.graph.causal:
        return run.score([tokens.tolist()], "set")[1]
    run.reset()
    return run.feed(tokens)


def compare(logits: Floats, float_logits: Floats, next_tokens: Ints) -> Floats:
    """[4, rows]: KL, top-1 agreement, and each model's loss on the token that came next."""
    log_q, log_p = _log_softmax(logits), _log_softmax(float_logits)
    rows = np.arange(len(logits))
    return np.array(
        [
            np.vecdot(np.exp(log_p), log_p - log_q),
            logits.argmax(axis=1) == float_logits.argmax(axis=1),
            -log_q[rows, next_tokens],
            -log_p[rows, next_tokens],
        ]
    )


def summarise(scores: Floats) -> Evaluation:
    """From [chunks, 4, rows].

    Neighbouring tokens err together, so errors come from the spread between chunks where that is
    larger than independent tokens would give.
    """
    scores = scores.astype(np.float64)
    n_chunks, _, n_rows = scores.shape
    means = scores.mean(axis=(0, 2))
    errors = scores.std(axis=(0, 2)) / math.sqrt(max(n_chunks * n_rows - 1, 1))
    errors = np.maximum(errors, scores.mean(axis=2).std(axis=0) / math.sqrt(max(n_chunks - 1, 1)))
    means[2:] = np.exp(np.minimum(means[2:], 500))  # JSON has no infinity
    errors[2:] *= means[2:]
    figures = np.column_stack([means, errors]).ravel().tolist()
    return Evaluation(*figures, n_chunks, n_chunks * n_rows)  # type: ignore[call-arg]


def _log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
