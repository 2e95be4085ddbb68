"""Fits the screen of a shortlisted head, and measures what the shortlist costs.

Both need only the quantised model, so an export can gain a shortlist without its checkpoint.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from edgellm.graph import Graph, ops
from edgellm.graph.constants import Matrix, matrix_bytes
from edgellm.graph.numerics import LOGIT_BITS, Block, Floats, Ints
from edgellm.graph.ops.linear import SHORTLIST_BLOCK
from edgellm.graph.shortlist import BASIS, SCREEN, with_shortlist
from edgellm.progress import Progress
from edgellm.quant import texts
from edgellm.quant.evaluation import compare
from edgellm.quant.grid import round_to_nearest, row_chunks
from edgellm.quant.samples import sample_length
from edgellm.simulator import Simulator
from edgellm.tokenizer import Tokenizer

_FIT_TOKENS, _JUDGED_TOKENS = 3072, 512
_ROWS_PER_COLUMN = 6  # a narrow model needs fewer
_SHRINKAGE = 0.1  # of the hidden rows' covariance towards its diagonal, since they are few


def finish_shortlist(
    graph: Graph, tokenizer: Tokenizer | None, progress: Progress
) -> tuple[Graph, dict[str, Any]]:
    """The graph with its screen's integers, and the figures for the report."""
    whole = replace(with_shortlist(graph, 0), prefix=())
    if SCREEN not in graph.integers:
        rows = _hidden_rows(whole, tokenizer, False, progress)
        graph = replace(graph, integers={**graph.integers, **_fit(graph, rows)})
    rows = _hidden_rows(whole, tokenizer, True, progress)
    found, wanted = (_logits(each, rows) for each in (replace(graph, prefix=()), whole))
    kl, top1 = compare(found, wanted, np.zeros(len(found), np.int64))[:2].mean(axis=1).tolist()

    head, chosen = graph.logits, graph.head[-2]
    assert isinstance(head, ops.Head) and isinstance(chosen, ops.Shortlist)
    sizes = [matrix_bytes(graph.constants[name]) for name in (head.weight, BASIS, SCREEN)]
    share = chosen.count / chosen.width + sum(sizes[1:]) / sizes[0]
    progress.note(
        f"The shortlist reads {share:.0%} of the head's bytes. On held-out text its KL divergence "
        f"from the whole head is {kl:.4f}, and their top-1 agreement is {top1:.1%}."
    )
    if share >= 1:
        progress.warn("That saves nothing. Give a smaller --shortlist, or none.")
    tokens = chosen.count * SHORTLIST_BLOCK
    return graph, {"tokens": tokens, "share_read": share, "kl": kl, "top1": top1}


def _logits(graph: Graph, rows: Block) -> Floats:
    exact = Simulator(graph, 1).head(rows)[:, : graph.n_tokens]
    return np.ldexp(exact.astype(np.float32), -LOGIT_BITS)


def _hidden_rows(
    graph: Graph, tokenizer: Tokenizer | None, held_out: bool, progress: Progress
) -> Block:
    """On the quantiser's own text, or on random tokens if the model cannot read that."""
    length = sample_length(graph)
    count = min(_JUDGED_TOKENS if held_out else _FIT_TOKENS, _ROWS_PER_COLUMN * graph.hidden.width)
    kinds = (list(kind(tokenizer, length, held_out)) for kind in (texts.passages, texts.chats))
    batches: list[Ints] = texts.first_tokens(texts.interleave(*kinds), count) or list(
        np.random.default_rng(int(held_out)).integers(
            graph.n_tokens, size=(-(-count // length), 1, length)
        )
    )
    simulator, found = Simulator(graph, length), []
    label = "Measuring the shortlist" if held_out else "Fitting the shortlist's screen"
    with progress.task(label, len(batches)) as advance:
        for (tokens,) in batches:
            simulator.reset()
            found.append(simulator.body(tokens))
            advance()
    return Block(
        np.concatenate([each.mantissas for each in found]),
        np.concatenate([each.exponents for each in found]),
    )


def _fit(graph: Graph, rows: Block) -> dict[str, Matrix]:
    """The low-rank pair with the least squared error in the logits of such rows."""
    head = graph.logits
    assert isinstance(head, ops.Head)
    matrix, (rank, width) = graph.integers[head.weight], graph.constants[BASIS].shape
    assert isinstance(matrix, Matrix)
    x = np.ldexp(rows.mantissas.astype(np.float64), rows.exponents[:, None])
    x /= np.sqrt(np.mean(x**2)) or 1
    covariance = x.T @ x / len(x)
    covariance += np.diag(_SHRINKAGE * x.var(axis=0) + 1e-6)
    root = np.linalg.cholesky(covariance)

    def whitened(chunk: slice) -> Floats:
        """Rows of the head, in the units of its products before their exponent."""
        scales = np.ldexp(matrix.row_scales[chunk, None].astype(np.float32), -16)
        weights = matrix.integers(chunk)[:, :width].astype(np.float32)
        return (weights * scales) @ root.astype(np.float32)

    chunks = row_chunks(matrix.values.shape)
    gram = sum((part := whitened(chunk)).T @ part.astype(np.float64) for chunk in chunks)
    powers, directions = (each[..., ::-1][..., :rank] for each in np.linalg.eigh(gram))
    # Each factor takes the root of a direction's strength, which makes rounding cost the least.
    balance = np.maximum(powers, powers[0] * 1e-12 + 1e-30) ** 0.25
    spare = [(0, 0), (0, rank - len(powers))]
    basis = np.pad(np.linalg.solve(root.T, directions) * balance, spare).T
    to_screen = np.pad(directions / balance, spare).astype(np.float32)
    screen = np.concatenate([whitened(chunk) @ to_screen for chunk in chunks])
    costs = np.pad(balance**2, spare[1]).astype(np.float32)
    return {
        BASIS: round_to_nearest(basis.astype(np.float32), "int8"),
        SCREEN: round_to_nearest(screen, "int4", costs),
    }
