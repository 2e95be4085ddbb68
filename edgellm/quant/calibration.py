"""The text that the quantiser learns from, and the Hessian measured on it."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from edgellm.bundle.options import Options
from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.graph.numerics import Ints
from edgellm.model import Model
from edgellm.progress import Progress
from edgellm.quant.checkpoint import Arrays, Checkpoint
from edgellm.quant.hessian import Hessian, measure_hessian
from edgellm.quant.samples import Purpose, sample_batches, sample_length
from edgellm.quant.slices import slices_of

# The Hessian is measured in rounds of this many samples, and of as many chunks of text.
ROUND_SAMPLES = 64
_ROUNDS = {"normal": 1, "best": 2}
_MAX_TEXT_LENGTH = 1 << 22  # characters. A longer text is read in evenly spaced stretches
_STRETCHES = 128
_REFIT_TOKENS = 32  # for each column of the widest matrix. More gain little


@dataclass(frozen=True)
class Calibration:
    model: Model
    graph: Graph  # of the model, with any types
    options: Options
    checkpoint: Checkpoint
    progress: Progress

    def samples(self, count: int, purpose: Purpose) -> Ints:
        """[count, length]"""
        shape, tokenizer = (count, sample_length(self.graph)), self.model.tokenizer

        def write() -> Arrays:
            with self.progress.task("Writing samples", math.prod(shape)) as advance:
                seed = self.options.seed
                batches = sample_batches(self.graph, tokenizer, shape, purpose, seed, advance)
                return {"tokens": np.concatenate(list(batches))}

        return self.checkpoint.stage(f"samples to {purpose.name.lower()} on", write)["tokens"]

    def text(self, most: int) -> list[Ints]:
        """At most that many evenly spaced chunks of the user's text, each a batch [1, length]."""
        text, tokenizer = self.options.calibration, self.model.tokenizer
        if text is None or tokenizer is None:
            return []
        if len(text) > _MAX_TEXT_LENGTH:
            size, stride = _MAX_TEXT_LENGTH // _STRETCHES, len(text) // _STRETCHES
            text = "\n".join(text[i * stride :][:size] for i in range(_STRETCHES))
        ids, start = tokenizer.encode(text, start=False), tokenizer.start_tokens
        if not ids:
            raise InputError("The calibration text has no tokens. Leave out --calibration.")
        step = max(sample_length(self.graph) - len(start), 1)
        firsts = range(0, len(ids), step)
        chosen = firsts[:: math.ceil(len(firsts) / most)]
        return [np.array([[*start, *ids[first : first + step]]]) for first in chosen]

    @cached_property
    def _own_samples(self) -> Ints:
        return self.samples(_ROUNDS[self.options.effort] * ROUND_SAMPLES, Purpose.CALIBRATE)

    def refit_batches(self) -> list[Ints]:
        """As much of the calibration text as a least-squares fit of the matrices needs."""
        widest = max(c.shape[1] for c in self.graph.constants.values() if c.is_matrix)
        count = max(math.ceil(_REFIT_TOKENS * widest / sample_length(self.graph)), 2)
        samples = self._own_samples[:count]
        return [samples, *self.text(len(samples))]

    def hessians(self) -> dict[str, Hessian]:
        """By the name of each slice."""
        rounds, graph = _ROUNDS[self.options.effort], self.graph
        text = self.text(rounds * ROUND_SAMPLES)
        samples = np.split(self._own_samples, rounds)
        slices, real = slices_of(graph, self.model.spec), cache(lambda name: graph.reals[name]())
        mean = self.checkpoint.load("hessian") or {"rounds": np.array(0)}
        left = {n: [samples[n], *text[n::rounds]] for n in range(int(mean["rounds"]), rounds)}
        n_tokens = sum(batch.size for batches in left.values() for batch in batches)
        with self.progress.task("Measuring what errors cost", n_tokens) as advance:
            for number, batches in left.items():
                rng = np.random.default_rng([self.options.seed, number])
                measured = measure_hessian(graph, real, slices, batches, rng, advance)
                for name, hessian in measured.items():
                    for side, new in vars(hessian).items():
                        old = mean.setdefault(f"{name}.{side}", new)
                        old += (new - old) / (number + 1)
                mean["rounds"] = np.array(number + 1)
                self.checkpoint.save("hessian", mean)
        return {
            part.name: Hessian(mean[f"{part.name}.inputs"], mean[f"{part.name}.outputs"])
            for part in slices
        }
