"""config.json: its spellings, and what is refused."""

import json

import pytest

from edgellm.errors import InputError
from edgellm.importers import load_model
from edgellm.importers.huggingface import read_config
from edgellm.importers.settings import Settings
from tests.support.oracles import ORACLES, saved

_KEPT = {  # sizes, which every real config states
    *("model_type", "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "n_layer", "n_head"),
    *("n_embd", "n_positions", "num_heads", "num_layers", "per_layer_config"),
    *("d_model", "n_heads", "n_layers", "max_seq_len", "max_position_embeddings"),
}


def settings_of(name):
    return json.loads((saved(name)[0] / "config.json").read_text())


def spec_of(settings):
    return read_config(Settings(settings, "config.json"))[1]


@pytest.mark.parametrize("name", ORACLES)
def test_absent_settings_take_the_defaults_of_transformers(name):
    full = settings_of(name)
    stated = {key: full[key] for key in (_KEPT | ORACLES[name].settings.keys()) & full.keys()}
    assert len(stated) < len(full)
    assert spec_of(stated) == spec_of(full)


@pytest.mark.parametrize("type_key", ["rope_type", "type"])
@pytest.mark.parametrize(
    "name", ["smollm3", "llama-linear", "llama-llama3", "llama-yarn", "phi3-longrope"]
)
def test_both_spellings_of_rope_give_the_same_model(name, type_key):
    new = settings_of(name)
    new["rope_parameters"]["rope_theta"] = 777.0
    old = json.loads(json.dumps(new))
    scaling = old.pop("rope_parameters")
    old |= {k: scaling.pop(k) for k in ("rope_theta", "partial_rotary_factor") if k in scaling}
    kind = scaling.pop("rope_type")
    old["rope_scaling"] = None if kind == "default" else scaling | {type_key: kind}
    assert spec_of(old) == spec_of(new)
    assert spec_of(old).layers[0].mixer.rope.base == 777


def test_both_spellings_of_a_rope_per_layer_type_give_the_same_model():
    new = settings_of("gemma3_text")
    old = new | {
        "rope_parameters": None,
        "layer_types": None,
        "sliding_window_pattern": 2,
        "rope_theta": 50000,
        "rope_local_base_freq": 100,
        "rope_scaling": {"rope_type": "linear", "factor": 2},
    }
    assert spec_of(old) == spec_of(new)


def test_longrope_ends_at_the_original_context():
    assert spec_of(settings_of("phi3-longrope")).max_context == 64


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("llama", {"model_type": "gptj"}, "'gptj', but edgellm knows only arcee, .*edgellm.json"),
        ("llama", {"model_type": None}, "lacks the setting model_type"),
        ("llama", {"model_type": "mixtral", "num_local_experts": 8}, "mixture-of-experts"),
        ("llama", {"model_type": "gemma3", "vision_config": {}}, "'gemma3'.* multimodal"),
        ("llama", {"model_type": "mamba", "state_size": 16}, "state-space"),
        ("llama", {"model_type": "x", "linear_num_key_heads": 4, "state_size": None}, "linear-att"),
        ("llama", {"clip_qkv": 8.0}, "may change what the model computes: clip_qkv"),
        ("llama", {"sliding_window": 16}, "computes: sliding_window"),
        ("llama", {"hidden_act": "mish"}, "hidden_act to 'mish'"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic"}}, "rope_type to 'dynamic'"),
        ("llama", {"rope_scaling": {"type": "dynamic"}}, "rope_scaling.type to 'dynamic'"),
        ("llama", {"rope_parameters": {"mrope_section": [1]}}, "rope_parameters.mrope_section"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor to 0.5"),
        ("llama", {"quantization_config": {"bits": 4}}, "already quantised"),
        ("llama", {"num_hidden_layers": 10**9}, "num_hidden_layers to 1000000000"),
        ("llama", {"hidden_size": "48"}, "hidden_size to '48'"),
        ("llama", {"rms_norm_eps": float("nan")}, "rms_norm_eps to nan"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3_text", {"attn_logit_softcapping": 50}, "attn_logit_softcapping"),
        ("deepseek_v3", {"first_k_dense_replace": 1}, "first_k_dense_replace.*mixture-of-experts"),
        ("laguna", {"mlp_layer_types": ["dense", "sparse"]}, "mlp_layer_types.*mixture-of-exp"),
        ("granitemoehybrid", {"num_local_experts": 4}, "num_local_experts.*mixture-of-experts"),
        ("granitemoehybrid", {"layer_types": ["attention", "mamba"]}, "layer_types.*Mamba"),
        ("granitemoehybrid", {"layer_types": None}, "layer_types.*Mamba"),
        ("lfm2", {"layer_types": ["conv", "mamba", "conv"]}, "does not implement 'mamba'"),
        ("gpt2", {"n_head": 5}, "n_head to 5, but it must divide"),
        ("gpt2", {"num_key_value_heads": 2}, "computes: num_key_value_heads"),
        ("gpt_neo", {"attention_layers": None, "attention_types": [[["local"], 3]]}, "make 2 glo"),
        ("gpt_neo", {"attention_layers": None, "attention_types": [[[1], 2]]}, "attention_types"),
        ("qwen3_5_text", {"attn_output_gate": False}, "attn_output_gate"),
        ("gemma4_text", {"enable_moe_block": True}, "enable_moe_block.*mixture-of-experts"),
        ("gemma4_text", {"num_kv_shared_layers": 3}, "no earlier layer has a cache"),
        ("gemma4_text", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4_text", {"per_layer_config": {"2": {"sliding_window": 4}}}, "2.sliding_window"),
        ("gemma4_text", {"vocab_size_per_layer_input": 64}, "vocab_size_per_layer_input"),
        ("mpt", {"attn_config": {"clip_qkv": 6}}, "attn_config.clip_qkv"),
        ("mpt", {"attn_config": {"alibi": False}}, "attn_config.alibi"),
        ("mpt", {"n_layers": 10**9}, "sets n_layers to 1000000000"),
        ("bloom", {"apply_residual_connection_post_layernorm": True}, "apply_residual"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(name, changes, message):
    with pytest.raises(InputError, match=message):
        spec_of(settings_of(name) | changes)


@pytest.mark.parametrize(
    ("name", "extras"),
    [
        ("llama", {"is_llama_config": True, "rope_interleaved": False, "rope_scaling": None}),
        ("qwen2", {"use_mrope": False, "sliding_window": 32768, "max_window_layers": 1}),
        ("phi3", {"full_attn_mod": 1, "interpolate_factor": 1, "lm_head_bias": False}),
        ("gemma2", {"hidden_act": "gelu_pytorch_tanh", "cache_implementation": "hybrid"}),
        ("lfm2", {"block_ff_dim": 100, "intermediate_size": 7, "tie_embedding": True}),
        ("lfm2", {"block_dim": 48, "conv_use_xavier_init": True, "block_out_init_scale": 1.0}),
        ("granitemoehybrid", {"layer_types": ["attention"] * 2, "init_method": "mup"}),
        ("granitemoehybrid", {"normalization_function": "rmsnorm", "rope_scaling": None}),
        ("gpt2", {"n_ctx": 1024, "summary_type": "cls_index", "task_specific_params": {}}),
        ("gpt_neo", {"attention_layers": None, "summary_use_proj": True, "embed_dropout": 0}),
        ("gpt_neox", {"rope_parameters": None, "rotary_pct": 0.25, "rotary_emb_base": 10000}),
        (
            "qwen3_5_text",
            {"attn_output_gate": True, "mlp_only_layers": [], "mtp_num_hidden_layers": 1},
        ),
        (
            "qwen3_5_text",
            {"rope_parameters": {"mrope_section": [1, 1, 1], "mrope_interleaved": True}},
        ),
        ("gemma4_text", {"per_layer_config": None, "global_head_dim": 16, "num_experts": None}),
        ("gemma4_text", {"use_bidirectional_attention": "vision", "expert_intermediate_size": 9}),
        ("bloom", {"n_embed": 48, "hidden_size": None, "n_inner": None, "offset_alibi": 100}),
    ],
)
def test_the_spellings_of_released_configs_give_the_same_model(name, extras):
    assert spec_of(settings_of(name) | extras) == spec_of(settings_of(name))


def test_settings_of_training_and_generation_are_ignored():
    extras = {"attention_dropout": 0.1, "torch_dtype": "bfloat16", "top_p": 0.9, "_name": "x"}
    assert spec_of(settings_of("llama") | extras) == spec_of(settings_of("llama"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them_give_the_same_model(copy, encoding):
    folder = copy().store(shards=2)
    clean = load_model(folder)
    files = list(folder.glob("*.json"))
    for file in files:
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    assert len(files) == 3
    model = load_model(folder)
    assert (model.spec, model.stop_tokens) == (clean.spec, clean.stop_tokens)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"model_type": "llama",}', "not valid JSON.*line 1"),
        ("[]", "must hold a JSON object"),
        ('{"a":' * 100_000, "nested too deeply|not valid JSON"),
        (" " * (5 << 20), "is over 4,194,304 bytes"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("<!DOCTYPE html>", "web page"),
    ],
    ids=["comma", "list", "deep", "large", "pointer", "page"],
)
def test_a_config_that_cannot_be_read_is_named(copy, text, message):
    folder = copy().path
    (folder / "config.json").write_text(text)
    with pytest.raises(InputError, match=f"config.json .*({message})"):
        load_model(folder)
