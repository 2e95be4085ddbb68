"""The encoder in torch, so that it has gradients. A test holds it to the graph's float run."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from edgellm.lower.rope import frequencies
from edgellm.spec import AttentionSpec, LayerSpec, ModelSpec
from edgellm.tensors import tensor_shapes


class _Neighbours(torch.autograd.Function):
    """Three rows side by side. Autograd's own derivative of the slices would take twice as long."""

    @staticmethod
    def forward(_: object, rows: Tensor) -> Tensor:
        padded = functional.pad(rows, (0, 0, 1, 1))
        return torch.cat([padded[:, :-2], rows, padded[:, 2:]], -1)

    @staticmethod
    def backward(_: object, slopes: Tensor) -> Tensor:
        before, own, after = slopes.chunk(3, -1)
        total = own.contiguous()
        total[:, :-1] += before[:, 1:]
        total[:, 1:] += after[:, :-1]
        return total


class Network(nn.Module):
    """It has the spec's tensors. Only the embedding is kept in another form.

    A piece's row is the teacher's vector for it times a matrix, plus a correction. Training the
    matrix moves the rows of words that no example has, along with those of their neighbours.
    """

    def __init__(self, spec: ModelSpec, meanings: Tensor | None, noise: float) -> None:
        super().__init__()
        self.spec, self.meanings, self.noise = spec, meanings, noise
        self.weights = {name: _initial(name, shape) for name, shape in tensor_shapes(spec).items()}
        if meanings is not None:
            self.weights["meaning"] = torch.eye(meanings.shape[1], spec.dim)
            self.weights["embed.weight"].zero_()
        for tensor in self.weights.values():
            tensor.requires_grad_()

    @classmethod
    def of(cls, spec: ModelSpec, tensors: Mapping[str, NDArray[np.float32]]) -> "Network":
        """To run, not to train."""
        network = cls(spec, None, 0)
        network.weights = {name: torch.tensor(tensor) for name, tensor in tensors.items()}
        return network.eval()

    def tensors(self) -> Mapping[str, NDArray[np.float32]]:
        """Under the spec's names, and rounded as they are saved."""
        found = {name: self.weights[name].detach().clone() for name in tensor_shapes(self.spec)}
        if (meanings := self.meanings) is not None:
            found["embed.weight"][: len(meanings)] += meanings @ self.weights["meaning"].detach()
        return {name: tensor.half().float().numpy() for name, tensor in found.items()}

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """The choices, the tags and the pooled row, from features [batch, words, features]."""
        x = self._drop(self._embed(features))
        for index, layer in enumerate(self.spec.layers):
            prefix = f"layers.{index}."
            x = x + self._attend(prefix, layer, self._norm(f"{prefix}mixer_norm", x))
            h = _Neighbours.apply(self._norm(f"{prefix}ffn_norm", x))
            h = self._drop(self._linear(f"{prefix}ffn.up", h).relu())
            x = x + self._linear(f"{prefix}ffn.down", h)
        h = self._norm("final_norm", x)
        wide = functional.linear(h, self.weights["heads.pool.weight"])
        largest = functional.max_pool2d(wide[:, None].permute(0, 3, 1, 2), (1, h.shape[1]))
        pooled = (largest.flatten(1) + self.weights["heads.pool.bias"]).relu()
        tags = self._linear("heads.tags", h) if "heads.tags.weight" in self.weights else None
        return self._linear("heads.choices", self._drop(pooled)), tags, pooled

    def _embed(self, features: Tensor) -> Tensor:
        """Only the rows that the batch uses are worked out."""
        flat = features.flatten(0, 1).numpy()
        present = flat >= 0
        is_used = np.bincount(ids := flat[present]) > 0
        used = torch.from_numpy(np.flatnonzero(is_used))
        rows = self.weights["embed.weight"].index_select(0, used)
        if self.meanings is not None:
            known = self.meanings.index_select(0, used[used < len(self.meanings)])
            rows = rows + functional.pad(
                known @ self.weights["meaning"], (0, 0, 0, len(used) - len(known))
            )
        counts = present.sum(1)
        places, starts = map(
            torch.from_numpy, ((is_used.cumsum() - 1)[ids], counts.cumsum() - counts)
        )
        sums = functional.embedding_bag(places, rows, starts, mode="sum")
        return sums.unflatten(0, features.shape[:2])

    def _attend(self, prefix: str, layer: LayerSpec, h: Tensor) -> Tensor:
        spec = layer.mixer
        assert isinstance(spec, AttentionSpec) and spec.rope and spec.rope.interleaved
        q, k, v = (self._linear(f"{prefix}attn.{name}", h) for name in "qkv")
        turns = _turns(spec, h.shape[1])
        q, k = (
            torch.view_as_real(torch.view_as_complex(t.unflatten(-1, (-1, 2))) * turns)
            for t in (q, k)
        )
        heads = (t.view(*h.shape[:2], spec.n_heads, -1).transpose(1, 2) for t in (q, k, v))
        mixed = functional.scaled_dot_product_attention(*heads)
        return self._linear(f"{prefix}attn.out", mixed.transpose(1, 2).flatten(2))

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(
            x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        )

    def _norm(self, name: str, x: Tensor) -> Tensor:
        weight = self.weights[f"{name}.weight"]
        assert self.spec.final_norm
        return functional.layer_norm(x, weight.shape, weight, eps=self.spec.final_norm.eps)

    def _drop(self, x: Tensor) -> Tensor:
        """Dropout with one mask for all the words of a sentence, which takes few random numbers."""
        if not self.training:
            return x
        shape = (len(x), *[1] * (x.dim() - 2), x.shape[-1])
        return x * ((torch.rand(shape) >= self.noise) / (1 - self.noise))


@cache
def _turns(spec: AttentionSpec, n_words: int) -> Tensor:
    assert spec.rope
    rates = torch.tensor(frequencies(spec.rope, spec.head_dim // 2), dtype=torch.float32)
    return torch.exp(1j * torch.arange(n_words)[:, None] * rates.repeat(spec.n_heads))


def _initial(name: str, shape: tuple[int, ...]) -> Tensor:
    if len(shape) == 1:
        return torch.zeros(shape) if name.endswith(".bias") else torch.ones(shape)
    if name == "embed.weight":
        return 0.05 * torch.randn(shape)
    closes_a_layer = name.endswith(("attn.out.weight", "ffn.down.weight"))
    return torch.randn(shape) * shape[1] ** -0.5 * (0.2 if closes_a_layer else 0.7)
