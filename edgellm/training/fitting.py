"""The loss, and the steps that lower it."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from edgellm.grammar.heads import Heads
from edgellm.training.lessons import BATCH, UNTAGGED, Batch, Softmaxes
from edgellm.training.muon import Muon
from edgellm.training.network import Network

# The learning rate and the weight decay.
_RATES = {
    "embed.weight": (6e-3, 0.1),
    "meaning": (1e-3, 0.05),
    "matrices": (4e-3, 0.1),
    "vectors": (4e-3, 0),
}
_INNER_RATE, _INNER_DECAY = 8e-3, 0.1
_RECALL_WEIGHT = 4


class Fitter:
    def __init__(self, network: Network, heads: Heads, teacher_width: int) -> None:
        self.network, self.softmaxes = network, Softmaxes(heads)
        weights = network.weights
        # Only for training: from the pooled row to the teacher's embedding of the sentence.
        pool_width = weights["heads.pool.bias"].numel()
        self.recall = (0.02 * torch.randn(teacher_width, pool_width)).requires_grad_()
        roles: dict[str, list[Tensor]] = {role: [] for role in _RATES}
        inner = [
            n for n in weights if n.startswith(("layers.", "heads.pool")) and weights[n].dim() == 2
        ]
        self.muon = Muon([weights[name] for name in inner])
        for name, tensor in {**weights, "recall": self.recall}.items():
            if name in inner:
                continue
            roles[name if name in roles else "matrices" if tensor.dim() == 2 else "vectors"].append(
                tensor
            )
        groups = [
            {"params": roles[role], "lr": rate, "weight_decay": decay}
            for role, (rate, decay) in _RATES.items()
        ]
        self.optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), eps=1e-5, fused=True)
        self.rates = [group["lr"] for group in self.optimiser.param_groups]

    def run(self, batches: Iterator[Batch], steps: int, peak: float) -> Iterator[int]:
        """Yields after each step. The rate rises to `peak` times its full value, and falls to 0."""
        for step, batch in zip(range(steps), batches, strict=False):
            share = peak * min((step + 1) / (0.05 * steps), (steps - step) / (0.95 * steps))
            for group, rate in zip(self.optimiser.param_groups, self.rates, strict=True):
                group["lr"] = share * rate
            self.network.train()
            self.optimiser.zero_grad()
            self._loss(batch).backward()
            self.optimiser.step()
            self.muon.step(share * _INNER_RATE, _INNER_DECAY)
            yield step + 1

    def _loss(self, batch: Batch) -> Tensor:
        choices, tags, pooled = self.network(batch.features)
        loss = -(batch.choices * self.softmaxes(choices)).sum()
        if tags is not None:
            loss = loss + _tag_loss(tags, batch.tags)
        if batch.meanings is not None:
            likeness = functional.normalize(pooled @ self.recall.T) * batch.meanings
            loss = loss - _RECALL_WEIGHT * likeness.sum()
        return loss / BATCH


def _tag_loss(scores: Tensor, wanted: Tensor) -> Tensor:
    """Minus the log-probability of the right tags, among all that grammar/tagging.py allows."""
    tagged, logs = wanted != UNTAGGED, scores.log_softmax(-1)
    shares = logs.clamp(min=-30).exp()
    outside, begin, inside = shares[..., :1], shares[..., 1::2], shares[..., 2::2]
    within, totals = torch.zeros_like(begin[:, 0]), []
    for stays, begins, continues in zip(
        *(t.unbind(1) for t in (outside, begin, inside)), strict=True
    ):
        within = torch.addcmul(begins, continues, within)
        totals.append(stays + within.sum(-1, keepdim=True))
        within = within / totals[-1]
    right = logs.gather(-1, wanted.clamp(min=0)[..., None])[..., 0]
    return ((torch.cat(totals, 1).log() - right) * tagged).sum()
