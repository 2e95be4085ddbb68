"""Lowers an attention mixer, in its plain and latent forms."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.graph import ops
from edgellm.graph.constants import Constant
from edgellm.graph.ops import CacheType, View
from edgellm.lower.builder import Builder
from edgellm.lower.rope import frequencies
from edgellm.spec import AttentionSpec, IndexerSpec, LatentSpec, RopeSpec


@dataclass(frozen=True)
class AttentionLowering:
    builder: Builder
    spec: AttentionSpec
    cache_type: CacheType
    rope_names: dict[tuple[RopeSpec, int], str]  # shared by all layers

    def lower(self, x: View) -> View:
        """From the normed input to the input of the output projection."""
        build, spec, latent = self.builder, self.spec, self.spec.latent
        names = ["q", "k", "v"] if spec.cache_from is None else ["q"]
        if latent:
            names = ["q_down"] * bool(latent.q_rank) + ["kv_down"]
        names += ["gate"] * bool(spec.gate) + ["index_k", "index_weights"] * bool(spec.indexer)
        q_input = build.quantize("attn", x)
        parts = build.project("attn", q_input, names)
        if latent and latent.q_rank:
            q_latent = build.norm("attn.q_latent_norm", parts["q_down"], latent.norm)
            q_input = build.quantize("attn.q", q_latent)
        selection = self._index(spec.indexer, q_input, parts) if spec.indexer else None
        if latent:
            out = self._latent(latent, q_input, parts["kv_down"], selection)
        elif spec.cache_from is not None:
            out = self._borrowing(spec.cache_from, parts["q"], selection)
        else:
            out = self._plain(parts["q"], parts["k"], parts["v"], selection)
        return build.gate("attn.gated", parts["gate"], spec.gate, out) if spec.gate else out

    def _plain(self, q: View, k: View, v: View, selection: View | None) -> View:
        spec = self.spec
        if not spec.qk_norm_after_rope:
            q, k = self._norm_heads(q, k)
        if q.tensor == k.tensor and q.start + q.width == k.start:
            both = q.part(0, q.width + k.width)
            both = self._rope("qk", both, spec.n_heads + spec.n_kv_heads, spec.rope)
            q, k = both.part(0, q.width), both.part(q.width, k.width)
        else:
            q = self._rope("q", q, spec.n_heads, spec.rope)
            k = self._rope("k", k, spec.n_kv_heads, spec.rope)
        if spec.qk_norm_after_rope:
            q, k = self._norm_heads(q, k)
        v = self.builder.norm("attn.v_norm", v, spec.v_norm, spec.v_heads)
        keys, values = self._store("k", k, spec.n_kv_heads), self._store("v", v, spec.v_heads)
        return self._attend(q, keys, values, spec.v_dim, selection)

    def _borrowing(self, layer: int, q: View, selection: View | None) -> View:
        """Reads an earlier layer's caches."""
        build, spec = self.builder, self.spec
        before, after = (None, spec.qk_norm) if spec.qk_norm_after_rope else (spec.qk_norm, None)
        q = build.norm("attn.q_norm", q, before, spec.n_heads)
        q = build.norm(
            "attn.q_norm", self._rope("q", q, spec.n_heads, spec.rope), after, spec.n_heads
        )
        keys = View(f"layers.{layer}.attn.k_cache", spec.n_kv_heads * spec.head_dim)
        values = View(f"layers.{layer}.attn.v_cache", spec.v_heads * spec.v_dim)
        return self._attend(q, keys, values, spec.v_dim, selection)

    def _latent(
        self, latent: LatentSpec, q_input: View, down: View, selection: View | None
    ) -> View:
        build, spec = self.builder, self.spec
        heads, rank, rotary = spec.n_heads, latent.kv_rank, latent.rope_dim
        plain = spec.head_dim - rotary
        q = build.multiply("attn.q", q_input, build.matrix("attn.q", rearrange=self._sorter(plain)))
        q_plain = q.part(0, heads * plain)
        q_rotated = self._rope("q", q.part(heads * plain, heads * rotary), heads, spec.rope)
        k_rotated = self._rope("k", down.part(rank, rotary), 1, spec.rope)
        compressed = build.norm("attn.kv_latent_norm", down.part(0, rank), latent.norm)

        if spec.qk_norm or rank + rotary >= heads * (spec.head_dim + spec.v_dim):
            weight = build.matrix("attn.kv_up", rearrange=self._sorter(plain))
            up = build.multiply("attn.kv_up", build.quantize("attn.kv_up", compressed), weight)
            k = self._join("k", up.part(0, heads * plain), k_rotated, heads, shared=True)
            q, k = self._norm_heads(self._join("q", q_plain, q_rotated, heads), k)
            v = up.part(heads * plain, heads * spec.v_dim)
            keys, values = self._store("k", k, heads), self._store("v", v, heads)
            return self._attend(q, keys, values, spec.v_dim, selection)

        # The cache holds the latent itself. So each head's key matrix moves to its query, and its
        # value matrix to its output.
        def per_head(name: str, x: View, rows: int, pick: Any) -> View:
            weight = build.matrix(
                "attn.kv_up",
                rearrange=lambda w: pick(w.reshape(heads, -1, rank)).reshape(heads * rows, -1),
                shape=(heads * rows, x.width // heads),
                variant=f".{name}",
                blocks=heads,
            )
            return build.multiply(f"attn.{name}", build.quantize(f"attn.{name}", x, heads), weight)

        q_latent = per_head("k_up", q_plain, rank, lambda w: w[:, :plain].swapaxes(1, 2))
        q = self._join("q", q_latent, q_rotated, heads)
        cache = self._store("latent", self._join("k", compressed, k_rotated, 1), 1)
        mixed = self._attend(q, cache, cache, rank, selection)
        return per_head("v_up", mixed, spec.v_dim, lambda w: w[:, plain:])

    def _sorter(self, leading: int) -> Any:
        """Puts the `leading` rows of every head first, and the rest of every head after them."""

        def sort(weight: NDArray[np.float32]) -> NDArray[np.float32]:
            heads = weight.reshape(self.spec.n_heads, -1, weight.shape[1])
            parts = heads[:, :leading], heads[:, leading:]
            return np.concatenate([part.reshape(-1, weight.shape[1]) for part in parts])

        return sort

    def _index(self, indexer: IndexerSpec, q_input: View, parts: dict[str, View]) -> View:
        build = self.builder
        q = build.project("attn", q_input, ["index_q"])["index_q"]
        k = build.norm("attn.index_k_norm", parts["index_k"], indexer.key_norm)
        q = self._rope("index_q", q, indexer.n_heads, indexer.rope)
        keys = self._store("index", self._rope("index_k", k, 1, indexer.rope), 1)
        return build.emit(
            ops.Indexer,
            "attn.indexer",
            0,
            q=q,
            keys=keys,
            weights=parts["index_weights"],
            n_heads=indexer.n_heads,
            scale=(indexer.n_heads * indexer.head_dim) ** -0.5,
            top_k=indexer.top_k,
            **self._visibility(),
        )

    def _attend(
        self, q: View, keys: View, values: View, v_dim: int, selection: View | None
    ) -> View:
        build, spec = self.builder, self.spec
        build.table("exp2")
        if spec.softcap:
            build.table("softcap")
        return build.emit(
            ops.Attention,
            "attn.attention",
            spec.n_heads * v_dim,
            q=q,
            keys=keys,
            values=values,
            n_heads=spec.n_heads,
            scale=spec.scale or spec.head_dim**-0.5,
            softcap=spec.softcap,
            slopes=self._slopes(spec.alibi_max_bias) if spec.alibi_max_bias else None,
            sink_logits=build.tensor("attn.sink_logits", "score") if spec.sink_logits else None,
            selection=selection,
            **self._visibility(),
        )

    def _visibility(self) -> dict[str, Any]:
        mask = self.builder.tensor("attn.mask", "score") if self.spec.mask_size else None
        return {"window": self.spec.window, "causal": self.spec.causal, "mask": mask}

    def _slopes(self, max_bias: float) -> str:
        n_heads = self.spec.n_heads
        whole = 1 << (n_heads.bit_length() - 1)
        heads = np.arange(n_heads)
        steps = np.where(heads < whole, heads + 1, heads - whole + 0.5)
        slopes = (2.0 ** (-max_bias * steps / whole)).astype(np.float32)
        name = f"alibi.{n_heads}.{max_bias:g}"
        return self.builder.constant(name, Constant("slope", (n_heads,)), lambda: slopes)

    def _norm_heads(self, q: View, k: View) -> tuple[View, View]:
        build, spec = self.builder, self.spec
        return (
            build.norm("attn.q_norm", q, spec.qk_norm, spec.n_heads),
            build.norm("attn.k_norm", k, spec.qk_norm, k.width // spec.head_dim),
        )

    def _rope(self, name: str, x: View, n_heads: int, rope: RopeSpec | None) -> View:
        if rope is None:
            return x
        build, pairs = self.builder, (rope.dims or x.width // n_heads) // 2
        phases = self.rope_names.setdefault((rope, pairs), f"rope.{len(self.rope_names)}")
        build.constant(phases, Constant("phase", (pairs,)), lambda: frequencies(rope, pairs))
        build.table("sine")
        return build.emit(
            ops.Rope,
            f"attn.{name}_rope",
            x.width,
            x=x,
            phases=phases,
            n_heads=n_heads,
            pairs=pairs,
            interleaved=rope.interleaved,
            gain=rope.gain,
        )

    def _join(self, name: str, a: View, b: View, n_heads: int, shared: bool = False) -> View:
        width = a.width + b.width * (n_heads if shared else 1)
        return self.builder.emit(
            ops.Join, f"attn.{name}_join", width, a=a, b=b, n_heads=n_heads, shared=shared
        )

    def _store(self, name: str, x: View, n_heads: int) -> View:
        return self.builder.emit(
            ops.Store,
            f"attn.{name}_cache",
            x.width,
            x=x,
            n_heads=n_heads,
            type=self.cache_type,
            window=self.spec.window,
        )
