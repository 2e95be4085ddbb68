"""The keys and tensor names that all GGUF architectures share. An architecture replaces the rest.

`keys` holds the metadata under the architecture's name, without that prefix.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from edgellm.errors import InputError
from edgellm.importers.gguf.rope import read_rope, usable_context
from edgellm.importers.mapping import Names, Stored, in_layers
from edgellm.importers.settings import Settings
from edgellm.spec import (
    Activation,
    AttentionSpec,
    FfnSpec,
    LayerSpec,
    MixerSpec,
    ModelSpec,
    NormSpec,
)
from edgellm.spec_check import MAX_HEAD_DIM, MAX_HEADS, MAX_LAYERS, MAX_WIDTH

NAMES = {
    "embed": "token_embd",
    "embed_norm": "token_embd_norm",
    "final_norm": "output_norm",
    "head": "output",
} | in_layers(
    "blk",
    {
        "mixer_norm": "attn_norm",
        "attn.q": "attn_q",
        "attn.k": "attn_k",
        "attn.v": "attn_v",
        "attn.q_norm": "attn_q_norm",
        "attn.k_norm": "attn_k_norm",
        "attn.q_down": "attn_q_a",
        "attn.q_latent_norm": "attn_q_a_norm",
        "attn.kv_down": "attn_kv_a_mqa",
        "attn.kv_latent_norm": "attn_kv_a_norm",
        "attn.kv_up": "attn_kv_b",
        "attn.gate": "attn_gate",
        "attn.sink_logits": "attn_sinks.weight",
        "attn.out": "attn_output",
        "conv.in": "shortconv.in_proj",
        "conv.filter": "shortconv.conv",
        "conv.out": "shortconv.out_proj",
        "mixer_post_norm": "post_attention_norm",
        "ffn_norm": "ffn_norm",
        "ffn.gate": "ffn_gate",
        "ffn.up": "ffn_up",
        "ffn.down": "ffn_down",
        "ffn_post_norm": "post_ffw_norm",
    },
)
FUSED_QKV = in_layers("blk", dict.fromkeys(("attn.q", "attn.k", "attn.v"), "attn_qkv"))


@dataclass(frozen=True)
class Source:
    keys: Settings
    tensors: Stored  # an architecture may rearrange these

    @property
    def n_layers(self) -> int:
        return self.keys.size("block_count", limit=MAX_LAYERS)

    @property
    def dim(self) -> int:
        return self.keys.size("embedding_length", limit=MAX_WIDTH)

    @property
    def norm(self) -> NormSpec:
        return NormSpec(eps=self.keys.number("attention.layer_norm_rms_epsilon"))

    def has(self, *endings: str) -> bool:
        """Biases and other optional parts are declared only by their tensors."""
        return any(name.endswith(endings) for name in self.tensors)

    def per_layer(self, key: str, default: int | None = None) -> list[int]:
        """A key that holds one number, or one for each layer."""
        if isinstance(self.keys.raw(key), list):
            return self.keys.counts(key, self.n_layers)
        return [self.keys.count(key, default)] * self.n_layers

    def pattern(self, key: str, period: int) -> list[bool]:
        """A flag for each layer, or a period whose last layer alone is false."""
        if isinstance(self.keys.raw(key), list):
            return self.keys.choices(key, self.n_layers, {0: False, 1: True})
        period = self.keys.size(key, period)
        return [(index + 1) % period != 0 for index in range(self.n_layers)]

    def window(self, default: int = 0) -> int | None:
        return self.keys.count("attention.sliding_window", default) or None

    def heads(self, **changes: Any) -> list[AttentionSpec]:
        """Each layer's attention, without RoPE. `changes` replace fields of `AttentionSpec`."""
        keys = self.keys
        n_heads = keys.size("attention.head_count", limit=MAX_HEADS)
        head_dim = keys.size("attention.key_length", self.dim // n_heads, MAX_HEAD_DIM)
        v_dim = keys.size("attention.value_length", self.dim // n_heads, MAX_HEAD_DIM)
        mixer = AttentionSpec(
            n_heads=n_heads,
            n_kv_heads=n_heads,
            head_dim=head_dim,
            v_head_dim=None if v_dim == head_dim else v_dim,
            rope=None,
            qkv_bias=self.has(".attn_q.bias", ".attn_qkv.bias", ".attn_kv_a_mqa.bias"),
            out_bias=self.has(".attn_output.bias"),
        )
        counts = self.per_layer("attention.head_count_kv", n_heads)
        return [replace(mixer, n_kv_heads=count, **changes) for count in counts]

    def attention(self, *, interleaved: bool, **changes: Any) -> list[AttentionSpec]:
        """`interleaved` is true where the converter reorders the rows of queries and keys."""
        head_dim = self.heads()[0].head_dim
        return self.heads(rope=read_rope(self.keys, self.tensors, head_dim, interleaved), **changes)

    def model(
        self,
        mixers: Iterable[MixerSpec],
        activation: Activation = "silu",
        gated: bool = True,
        norm: NormSpec | None = None,
        **changes: Any,
    ) -> ModelSpec:
        """`changes` replace fields of `LayerSpec`."""
        norm, bias = norm or self.norm, self.has(".ffn_down.bias")
        ffns = (
            FfnSpec(width=width, activation=activation, gated=gated, bias=bias)
            for width in self.per_layer("feed_forward_length")
        )
        if (embedding := self.tensors.get("token_embd.weight")) is None:
            raise InputError(
                f"{self.keys.file} lacks the tensor token_embd.weight, so it is not a whole "
                "model. Use the model's own file, not an adapter's or a vocabulary's."
            )
        return ModelSpec(
            vocab_size=embedding.shape[0],
            dim=self.dim,
            layers=tuple(
                LayerSpec(mixer=mixer, ffn=ffn, norm=norm, **changes)
                for mixer, ffn in zip(mixers, ffns, strict=True)
            ),
            max_context=usable_context(self.keys, self.tensors),
            tied_head="output.weight" not in self.tensors,
            final_norm=norm,
        )


@dataclass(frozen=True)
class Architecture:
    read_spec: Callable[[Source], ModelSpec]
    other_names: Names = field(default_factory=dict)  # tried where the usual name is absent
