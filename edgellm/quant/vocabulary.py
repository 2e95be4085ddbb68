"""Prune a model's vocabulary: its tokenizer, and the rows of its embedding and head."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from edgellm.bundle.options import Options
from edgellm.errors import InputError
from edgellm.graph.constants import weight_bytes
from edgellm.graph.numerics import Floats
from edgellm.lower import lower
from edgellm.model import Model
from edgellm.progress import SILENT, Progress
from edgellm.quant import shape_graph
from edgellm.simulator.reference import FloatRun
from edgellm.tensors import has_token_rows
from edgellm.tokenizer import Tokenizer, compile_tokenizer
from edgellm.tokenizer.prune import prune_tokenizer

_CHUNK_TOKENS = 128
_MAX_CHUNKS = 8


@dataclass(frozen=True)
class Pruning:
    full: Model
    model: Model
    kept: tuple[int, ...]  # in the full model's ids, as is the sample
    sample: list[int]

    def report(self, options: Options, progress: Progress = SILENT) -> dict[str, float]:
        def flash_bytes(model: Model) -> int:
            tokenizer = None if options.host_tokenizer else model.tokenizer
            tables = compile_tokenizer(tokenizer) if tokenizer else b""
            return weight_bytes(shape_graph(model, same_types).constants) + len(tables)

        same_types = replace(options, max_weight_bytes=None)
        return {
            "tokens": self.model.n_tokens,
            "full_tokens": self.full.n_tokens,
            "flash_saved_bytes": flash_bytes(self.full) - flash_bytes(self.model),
            "kl": self.kl(progress),
        }

    def kl(self, progress: Progress = SILENT) -> float:
        """KL(pruned || full) of the float models, in nats, on chunks spread over the sample.

        The kept logits do not change, so this is minus the log of the probability that they held.
        """
        graph = lower(self.full)
        start = self.full.tokenizer.start_tokens if self.full.tokenizer else []
        length = min(_CHUNK_TOKENS, graph.max_context, len(start) + len(self.sample))
        count = max(min(_MAX_CHUNKS, len(self.sample) // length), 1)
        run, losses = FloatRun(graph), []
        with progress.task("Measuring what pruning costs", count) as advance:
            for first in np.linspace(0, max(len(self.sample) - length, 0), count).astype(int):
                tokens = [*start, *self.sample[first : first + length]][:length]
                run.reset()
                logits = run.feed(tokens) if graph.causal else run.score([tokens], "set")[1]
                odds = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
                share = odds[:, self.kept].sum(axis=1) / odds[:, : graph.n_tokens].sum(axis=1)
                losses.append(-np.log(share.clip(1e-300, 1)))
                advance()
        return float(np.mean(losses))


def prune_vocabulary(model: Model, text: str) -> Pruning:
    """Keeps what the text needs, and enough besides to encode any other text."""
    if model.tokenizer is None:
        raise InputError("--prune-vocabulary needs the model's tokenizer. Pass --tokenizer.")
    if not (sample := model.tokenizer.encode(text, start=False)):
        raise InputError("The text for --prune-vocabulary is empty. Give typical text.")
    stops = [token for token in model.stop_tokens if token in model.tokenizer.spellings]
    pruned = prune_tokenizer(model.tokenizer, text, stops)
    return Pruning(model, with_vocabulary(model, pruned), pruned.source_ids, sample)


def with_vocabulary(model: Model, pruned: Tokenizer) -> Model:
    """The model with only the rows that a pruning of its tokenizer kept."""
    kept = list(pruned.source_ids)
    if max(kept) >= model.spec.vocab_size:
        raise InputError(
            "The pruned vocabulary comes from a larger one than this model's. Use the checkpoint "
            "that the export was made from."
        )

    def kept_rows(name: str) -> Floats:
        return model.tensor(name)[kept]

    names = list(filter(has_token_rows, model.tensors))
    return replace(
        model,
        spec=replace(model.spec, vocab_size=len(kept)),
        tensors={**model.tensors, **{name: partial(kept_rows, name) for name in names}},
        tokenizer=pruned,
        stop_tokens=tuple(new for new, old in enumerate(kept) if old in model.stop_tokens),
    )
