"""Tiny random models that transformers builds and runs: a row for each family and variant."""

import copy
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np

from edgellm.lower import lower
from edgellm.model import Model
from edgellm.simulator.reference import FloatRun
from edgellm.spec import FfnSpec, RopeSpec
from edgellm.tensors import tensor_shapes

VOCAB = 101
TOKENS = np.random.default_rng(0).integers(0, VOCAB, 56)
TOLERANCE = 1e-4  # of the logits' range

_SHARED = {"vocab_size": VOCAB, "pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
_SIZES = {
    "hidden_size": 48,
    "intermediate_size": 100,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}


@dataclass(frozen=True)
class Oracle:
    model_type: str
    settings: dict = field(default_factory=dict)
    # Fields of the spec, each with the value that switches its feature off.
    off: dict = field(default_factory=dict)
    sizes: dict = field(default_factory=_SIZES.copy)

    def build(self):
        """Default initialisation hides faults, so the weights are much larger than that."""
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM

        settings = copy.deepcopy(_SHARED | self.sizes | self.settings)  # transformers edits them
        config = AutoConfig.for_model(self.model_type, **settings)
        model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
        generator = torch.Generator().manual_seed(0)
        scalars = [buffer for name, buffer in model.named_buffers() if name.endswith("_scalar")]
        for name, weight in model.named_parameters():
            if name.endswith("A_log"):  # its default forgets all but the last token
                weight.data.copy_(torch.linspace(-5, 1, len(weight)))
        for weight in [*model.parameters(), *scalars]:
            noise = torch.randn(weight.shape, generator=generator)
            weight.data.copy_(weight.data + 0.2 * noise if weight.ndim == 1 else 0.12 * noise)
        return model


def heads(n_heads, n_kv_heads):
    return {"num_attention_heads": n_heads, "num_key_value_heads": n_kv_heads}


def rope(kind, base=10000.0, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": base, **settings}}


FULL, SLIDING = "full_attention", "sliding_attention"
_STRETCH = {"factor": 4.0, "original_max_position_embeddings": 32}
_LONGROPE = {"short_factor": [1.0, 1.5, 2.5, 4.0], "long_factor": [2.0, 3.0, 5.0, 9.0]}
_MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.2,
    "logits_scaling": 2.5,
}
_GRANITE_4 = _MULTIPLIERS | {
    "num_local_experts": 0,
    "layer_types": [FULL] * 2,
    "shared_intermediate_size": 72,
    "mamba_n_heads": 4,
}
_GPT2 = {"n_embd": 48, "n_head": 6, "n_layer": 2, "n_positions": 128}
_NEOX = {k: v for k, v in _SIZES.items() if k != "num_key_value_heads"} | {"num_attention_heads": 3}
_GEMMA_4 = {
    "num_hidden_layers": 5,
    "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL],
    "num_kv_shared_layers": 2,
    "sliding_window": 9,
    "head_dim": 8,
    "global_head_dim": 16,
    "hidden_size_per_layer_input": 12,
    "vocab_size_per_layer_input": VOCAB,
}
_LATENT = heads(4, 4) | {
    "q_lora_rank": 20,
    "kv_lora_rank": 24,
    "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 8,
    "v_head_dim": 10,
}
_DENSE = {"first_k_dense_replace": 2}
_LAGUNA = {
    "head_dim": 16,
    "num_attention_heads_per_layer": [6, 4],
    "mlp_layer_types": ["dense"] * 2,
    "layer_types": [FULL, SLIDING],
    "sliding_window": 9,
}

ORACLES = {
    "llama": Oracle("llama", off={"rope": None, "base": 5e5, "interleaved": True}),
    "llama-tied": Oracle("llama", heads(8, 2) | {"tie_word_embeddings": True}, {"rope": None}),
    "llama-head-dim": Oracle("llama", heads(4, 1) | {"head_dim": 20}, {"scale": 12**-0.5}),
    "llama-biases": Oracle(
        "llama",
        {"attention_bias": True, "mlp_bias": True},
        {"qkv_bias": False, "out_bias": False, "bias": False},
    ),
    "llama-quick-gelu": Oracle("llama", {"hidden_act": "quick_gelu"}, {"activation": "gelu"}),
    "llama-linear": Oracle("llama", rope("linear", factor=4.0), {"scaling": None}),
    "llama-llama3": Oracle(
        "llama",
        {"head_dim": 16} | rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **_STRETCH),
        {"scaling": None, "high_freq_factor": 2.0},
    ),
    "llama-yarn": Oracle(
        "llama",
        {"head_dim": 16} | rope("yarn", **_STRETCH),
        {"scaling": None, "gain": 1.0, "truncate": False},
    ),
    "phi3": Oracle("phi3", {"sliding_window": 20}, {"window": None}),
    "phi3-longrope": Oracle(
        "phi3",
        heads(4, 1)
        | {"original_max_position_embeddings": 64}
        | rope("longrope", partial_rotary_factor=0.7, **_LONGROPE),
        {"divisors": None, "gain": 1.0},
    ),
    "qwen2": Oracle("qwen2", off={"qkv_bias": False}),
    "qwen2-sliding": Oracle(
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
        {"window": None},
    ),
    "qwen3": Oracle(
        "qwen3", heads(8, 2) | {"head_dim": 12}, {"qk_norm": None, "qk_norm_after_rope": True}
    ),
    "mistral": Oracle("mistral", heads(4, 1) | {"sliding_window": 11}, {"window": 12}),
    "gemma": Oracle("gemma", {"head_dim": 12}, {"unit_offset": False, "embed_scale": 1.0}),
    "gemma2": Oracle(
        "gemma2",
        {
            "head_dim": 12,
            "sliding_window": 9,
            "query_pre_attn_scalar": 5,
            "attn_logit_softcapping": 2.0,
            "final_logit_softcapping": 3.0,
        },
        {
            "unit_offset": False,
            "post_norm": None,
            "activation": "quick_gelu",
            "softcap": None,
            "logit_softcap": None,
            "scale": None,
            "window": None,
        },
    ),
    "gemma3_text": Oracle(
        "gemma3_text",
        heads(4, 1)
        | {
            "head_dim": 16,
            "sliding_window": 9,
            "query_pre_attn_scalar": 12,
            "layer_types": [SLIDING, FULL],
            "rope_parameters": {
                SLIDING: {"rope_type": "default", "rope_theta": 100.0},
                FULL: {"rope_type": "linear", "rope_theta": 50000.0, "factor": 2.0},
            },
        },
        {"base": 50000.0, "scaling": None, "qk_norm": None},
    ),
    "smollm3": Oracle("smollm3", {"no_rope_layer_interval": 2}, {"rope": RopeSpec(base=2e6)}),
    "granite": Oracle(
        "granite",
        _MULTIPLIERS,
        {"embed_scale": 1.0, "residual_scale": 1.0, "scale": None, "logit_scale": 1.0},
    ),
    "granite_swa": Oracle(
        "granite_swa",
        _MULTIPLIERS
        | {"num_hidden_layers": 3, "sliding_window": 9, "layer_rope_theta": [0, 100.0, 5000.0]},
        {"sink_logits": False, "window": None, "base": 5000.0},
    ),
    "granitemoehybrid": Oracle(
        "granitemoehybrid",
        _GRANITE_4 | {"position_embedding_type": "rope"},
        {"rope": None, "residual_scale": 1.0},
    ),
    "granitemoehybrid-nope": Oracle("granitemoehybrid", _GRANITE_4, {"rope": RopeSpec()}),
    "lfm2": Oracle(
        "lfm2",
        {"num_hidden_layers": 3, "full_attn_idxs": [1], "block_multiple_of": 8, "conv_bias": True},
        {"bias": False, "taps": 2, "qk_norm": None},
    ),
    "lfm3": Oracle(
        "lfm3",
        {"num_hidden_layers": 5, "head_dim": 16, "sliding_window": 9},
        {"gate": None, "window": None, "divisors": None, "post_norm": None, "taps": 6},
    ),
    "laguna": Oracle("laguna", _LAGUNA, {"gate": "sigmoid", "dims": None, "window": None}),
    "laguna-per-element": Oracle("laguna", _LAGUNA | {"gating": "per-element"}, {"gate": None}),
    "deepseek_v3": Oracle(
        "deepseek_v3",
        _LATENT
        | _DENSE
        | {"attention_bias": True}
        | rope("yarn", mscale=0.7, mscale_all_dim=1.0, **_STRETCH),
        {"interleaved": False, "scale": None, "gain": 1.0, "qkv_bias": False},
    ),
    "deepseek_v3-as-released": Oracle(
        "deepseek_v3",
        _LATENT | _DENSE | rope("yarn", mscale=1.0, mscale_all_dim=1.0, **_STRETCH),
        {"scale": None},
    ),
    # The latent is wider than the heads that it stands for, so the cache holds the heads.
    "deepseek_v3-wide-latent": Oracle(
        "deepseek_v3",
        _LATENT | _DENSE | heads(2, 2) | {"q_lora_rank": None, "kv_lora_rank": 64},
        {"rope": None},
    ),
    "deepseek_v32": Oracle(
        "deepseek_v32",
        _LATENT | _DENSE | {"index_n_heads": 16, "index_head_dim": 12, "index_topk": 10},
        {"indexer": None, "top_k": 11, "key_norm": None},
    ),
    "minicpm3": Oracle(
        "minicpm3",
        _LATENT | {"scale_emb": 4, "scale_depth": 1.0, "dim_model_base": 32},
        {"interleaved": True, "embed_scale": 1.0, "residual_scale": 1.0, "logit_scale": 1.0},
    ),
    "arcee": Oracle("arcee", off={"activation": "relu"}),
    "gpt2": Oracle(
        "gpt2", sizes=_GPT2, off={"learned_positions": False, "kind": "rms", "qkv_bias": False}
    ),
    "gpt2-scales": Oracle(
        "gpt2",
        {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True, "n_inner": 48},
        {"scale": 1.0},
        _GPT2,
    ),
    "gpt_neo": Oracle(
        "gpt_neo",
        {"attention_types": [[["global", "local"], 1]], "window_size": 9},
        {"learned_positions": False, "window": None, "scale": None},
        {"hidden_size": 48, "num_heads": 6, "num_layers": 2, "max_position_embeddings": 128},
    ),
    "gpt_neox": Oracle(
        "gpt_neox", sizes=_NEOX, off={"parallel": False, "dims": None, "out_bias": False}
    ),
    "gpt_neox-serial": Oracle(
        "gpt_neox",
        {"use_parallel_residual": False, "attention_bias": False, "tie_word_embeddings": True},
        {"parallel": True},
        _NEOX,
    ),
    "qwen3_5_text": Oracle(
        "qwen3_5_text",
        {
            "head_dim": 24,
            "layer_types": ["linear_attention", FULL, "linear_attention"],
            "num_hidden_layers": 3,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 6,
            "linear_key_head_dim": 12,
            "linear_value_head_dim": 10,
        },
        {"gate": None, "taps": 3, "dims": None, "unit_offset": False, "eps": 1e-3},
    ),
    "gemma4_text": Oracle(
        "gemma4_text",
        _GEMMA_4 | {"use_double_wide_mlp": True, "final_logit_softcapping": 3.0},
        {"side": None, "scaled_output": False, "v_norm": None, "divisors": None, "scale": None},
    ),
    "gemma4_text-keys-as-values": Oracle(
        "gemma4_text",
        _GEMMA_4
        | {"hidden_size_per_layer_input": 0, "num_kv_shared_layers": 0}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
        {"v_norm": None},
    ),
    "mpt": Oracle(
        "mpt",
        sizes={"d_model": 48, "n_heads": 6, "n_layers": 2, "max_seq_len": 128},
        off={"alibi_max_bias": None, "kind": "rms"},
    ),
    "bloom": Oracle(
        "bloom",
        sizes={"hidden_size": 48, "n_head": 6, "n_layer": 2},
        off={"alibi_max_bias": 4.0, "embed_norm": None, "bias": False},
    ),
}

_scratch = cache(TemporaryDirectory)


@cache
def saved(name, **changes) -> tuple[Path, np.ndarray]:
    """A row's checkpoint folder, which tests must not change, and its logits for TOKENS."""
    oracle = replace(ORACLES[name], settings=ORACLES[name].settings | changes)
    model, folder = oracle.build(), Path(mkdtemp(dir=_scratch().name))
    model.save_pretrained(folder)
    return folder, upstream_logits(model)


def upstream_logits(model, tokens=TOKENS):
    import torch

    with torch.no_grad():
        return model(torch.tensor(np.asarray(tokens))[None]).logits[0].numpy()


def float_logits(model, tokens=TOKENS):
    return FloatRun(lower(model)).feed(tokens)


def error(logits, expected):
    """The largest difference, as a share of the range of `expected`."""
    assert logits.shape == expected.shape
    return np.abs(logits - expected).max() / np.ptp(expected)


def with_field(model, name, value):
    """The model with every field of that name in its spec set, and its tensors cut to suit."""

    def change(node):
        if isinstance(node, tuple):
            return tuple(map(change, node))
        if not is_dataclass(node):
            return node
        inner = {part.name: change(getattr(node, part.name)) for part in fields(node)}
        has_it = name in inner and (type(node), name) != (FfnSpec, "taps")  # an encoder's only
        return replace(node, **inner | ({name: value} if has_it else {}))

    spec = change(model.spec)
    assert spec != model.spec
    tensors = {
        tensor: model.tensor(tensor)[..., -shape[-1] :]
        for tensor, shape in tensor_shapes(spec).items()
    }
    return Model(spec, tensors)
