"""Seeded models and export settings, drawn from the whole feature set."""

import random
from dataclasses import replace
from typing import get_args

from edgellm.graph.formats import FORMATS
from edgellm.spec import (
    Activation,
    AttentionSpec,
    ConvSpec,
    DeltaSpec,
    FfnSpec,
    IndexerSpec,
    LatentSpec,
    LayerSpec,
    ModelSpec,
    NormSpec,
    RopeScaling,
    RopeSpec,
    SideSpec,
)


class _Draw(random.Random):
    def chance(self, share=0.25):
        return self.random() < share

    def maybe(self, value, share=0.25):
        return value if self.chance(share) else None

    def size(self, largest):
        """Often a multiple of 8, which tuned kernels treat apart."""
        size = self.randint(2, largest)
        return -(-size // 8) * 8 if self.chance(0.5) else size

    def divisor(self, count):
        return self.choice([n for n in range(1, count + 1) if count % n == 0])

    def norm(self):
        return NormSpec(
            kind="layer" if self.chance() else "rms",
            eps=self.choice([1e-12, 1e-5, 1e-2]),
            unit_offset=self.chance(),
            bias=self.chance(),
        )

    def rope(self, head_dim):
        kind = self.choice(["linear", "llama3", "yarn"])
        return RopeSpec(
            base=self.choice([100.0, 1e4, 1e6]),
            dims=2 * (self.randint(1, head_dim // 2) if self.chance() else head_dim // 2),
            interleaved=self.chance(0.5),
            scaling=self.maybe(RopeScaling(kind=kind, factor=4.0, original_context=32)),
            gain=self.uniform(0.6, 2.5) if self.chance() else 1.0,
        )

    def attention(self, context, causal):
        n_heads, head_dim = self.choice([1, 2, 3, 4, 6, 8]), self.size(70) + 2 * self.chance()
        latent = None
        if head_dim > 2 and self.chance():
            rotary = 2 * self.randint(1, (head_dim - 1) // 2)
            latent = LatentSpec(
                kv_rank=self.size(60), rope_dim=rotary, q_rank=self.maybe(self.size(40), 0.5)
            )
        index_dim, qk_norm = self.size(24), self.maybe(self.norm())
        indexer = IndexerSpec(
            n_heads=self.randint(1, 5),
            head_dim=index_dim,
            top_k=self.randint(1, context),
            key_norm=self.maybe(self.norm(), 0.5),
            rope=self.maybe(self.rope(index_dim), 0.5),
        )
        return AttentionSpec(
            n_heads=n_heads,
            n_kv_heads=n_heads if latent else self.divisor(n_heads),
            n_v_heads=None if latent else self.maybe(self.divisor(n_heads)),
            head_dim=head_dim,
            v_head_dim=self.maybe(self.size(70)),
            scale=self.maybe(self.uniform(0.02, 3)),
            rope=self.maybe(self.rope(latent.rope_dim if latent else head_dim), 0.8),
            window=self.maybe(self.randint(1, context + 9), 0.35),
            causal=causal or self.chance(),
            softcap=self.maybe(self.uniform(0.5, 50)),
            alibi_max_bias=self.maybe(8.0, 0.15),
            mask_size=self.maybe(context + self.randint(0, 3), 0.1),
            sink_logits=self.chance(),
            qkv_bias=self.chance(),
            out_bias=self.chance(),
            qk_norm=qk_norm,
            qk_norm_after_rope=bool(qk_norm) and (bool(latent) or self.chance()),
            gate=self.maybe(self.choice(["sigmoid", "softplus"])),
            gate_per_head=self.chance(0.6),
            v_norm=None if latent else self.maybe(self.norm(), 0.15),
            latent=latent,
            indexer=self.maybe(indexer, 0.12),
        )

    def delta(self):
        n_heads = self.choice([1, 2, 3, 4, 6])
        return DeltaSpec(
            n_heads=n_heads,
            n_key_heads=self.divisor(n_heads),
            key_dim=self.size(40),
            value_dim=self.size(40),
            taps=self.randint(1, 5),
        )

    def layer(self, context, causal, side):
        conv = ConvSpec(taps=self.randint(1, 5), bias=self.chance())
        stateful = self.delta() if causal and self.chance(0.5) else conv
        order = self.choice([{}] * 6 + [{"parallel": True}, {"norm_after": True}])
        return LayerSpec(
            mixer=stateful if self.chance(0.3) else self.attention(context, causal),
            ffn=FfnSpec(
                width=self.size(200),
                activation=self.choice(get_args(Activation)),
                gated=self.chance(0.7),
                bias=self.chance(),
            ),
            norm=self.norm(),
            post_norm=self.maybe(self.norm()),
            residual_scale=self.maybe(self.uniform(0.1, 2)) or 1.0,
            side=self.maybe(side, 0.7),
            scaled_output=self.chance(0.15),
            **order,
        )


def random_case(seed):
    """A spec, and keywords for `quick_export`."""
    draw = _Draw(seed)
    context, causal = draw.randint(8, 100), draw.chance(0.93)
    side = draw.maybe(SideSpec(width=draw.size(40), norm=draw.norm()), 0.15)
    layers = [draw.layer(context, causal, side) for _ in range(draw.randint(1, 3))]
    first = layers[0].mixer
    if draw.chance(0.15):
        layers.append(replace(layers[0], weights_from=0))
    elif isinstance(first, AttentionSpec) and not (first.latent or first.indexer) and draw.chance():
        layers.append(replace(layers[0], mixer=replace(first, cache_from=0)))
    spec = ModelSpec(
        vocab_size=draw.size(300),
        dim=draw.size(130),
        layers=tuple(layers),
        max_context=context,
        tied_head=draw.chance(0.5),
        final_norm=draw.norm(),
        embed_norm=draw.maybe(draw.norm(), 0.15),
        embed_scale=draw.maybe(10 ** draw.uniform(-2, 5)) or 1.0,
        learned_positions=draw.chance(0.15),
        logit_scale=draw.maybe(10 ** draw.uniform(-1, 1)) or 1.0,
        logit_softcap=draw.maybe(draw.uniform(1, 30)),
    )
    mixers = [layer.mixer for layer in layers if isinstance(layer.mixer, AttentionSpec)]
    may_ring = not any(mixer.mask_size or mixer.indexer or not mixer.causal for mixer in mixers)
    endless = may_ring and not spec.learned_positions and draw.chance()
    generates = all(mixer.causal for mixer in mixers)
    speculates = generates and draw.chance(0.4)
    return spec, {
        "context": context,
        "chunk": draw.randint(1, 20),
        "endless": endless,
        "score_rows": 0 if endless or draw.chance(0.6) else context,
        "kv": draw.choice(["int8", "int16"]),
        "weights": draw.choice(["int4", *FORMATS]),
        "types": (("*.up", draw.choice(list(FORMATS))),),
        "shortlist": draw.randrange(spec.vocab_size) if generates and draw.chance(0.15) else 0,
        "steering": speculates or None,
        "speculation": speculates or None,
        "portable": draw.chance(0.1),
    }
