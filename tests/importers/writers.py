"""Writes a Hugging Face folder again as GGUF or llama2.c, without using the importers.

GGUF's tensor names come from the `gguf` package's own table.
"""

import json
import math
import re
import struct

import gguf
import numpy as np
from safetensors.numpy import load_file

ARCHITECTURES = {"mistral": "llama", "gemma3_text": "gemma3", "deepseek_v3": "deepseek2"}
_PAIRED = ("llama", "granite", "smollm3", "arcee")
_LFM3_NAMES = {  # the package does not name this architecture yet
    "model.embedding_norm": "output_norm",
    "self_attn.gate_proj": "attn_gate",
    "post_operator_norm": "post_attention_norm",
    "post_ffn_norm": "post_ffw_norm",
}


def read_folder(folder):
    return json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")


def pair_rows(weight, n_heads):
    """Hugging Face turns row i of a head with row i + half. Put such rows side by side."""
    rows = np.arange(len(weight)).reshape(n_heads, 2, -1)
    return weight[np.stack([rows[:, 0], rows[:, 1]], axis=-1).ravel()]


def gguf_contents(folder):
    """(architecture, its keys without their prefix, tensors)"""
    config, weights = read_folder(folder)
    name = ARCHITECTURES.get(config["model_type"], config["model_type"])
    for usual, *others in (
        ("hidden_size", "d_model"),
        ("num_hidden_layers", "n_layers", "n_layer"),
        ("num_attention_heads", "n_heads", "n_head"),
    ):
        config[usual] = next(config[key] for key in (usual, *others) if key in config)
    tensors = dict(_tensors(name, config, weights))
    keys = _keys(name, config, tensors) | _rope_keys(name, config, tensors)
    return name, {key: value for key, value in keys.items() if value is not None}, tensors


def write_gguf(path, name, keys, tensors, fields=None, **options):
    """A tensor is an array, or (bytes of each row, quantised type)."""
    writer = gguf.GGUFWriter(path, name, **options)
    for key, value in ({f"{name}.{key}": v for key, v in keys.items()} | (fields or {})).items():
        kind = gguf.GGUFValueType.get_type(value)
        if kind == gguf.GGUFValueType.INT32:
            kind = gguf.GGUFValueType.UINT32
        writer.add_key_value(key, value, kind)
    for tensor, values in tensors.items():
        values, kind = values if isinstance(values, tuple) else (values, None)
        writer.add_tensor(tensor, np.ascontiguousarray(values), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _tensors(name, config, weights):
    known = {value: key for key, value in gguf.MODEL_ARCH_NAMES.items()}
    table = gguf.get_tensor_name_map(known[name.replace("lfm3", "lfm2")], 8)
    n_heads = config["num_attention_heads"]

    def renamed(key):
        for theirs, ours in _LFM3_NAMES.items() if name == "lfm3" else ():
            if theirs in key:
                return key.replace(theirs, ours).replace("model.layers", "blk")
        bare = key.removeprefix("transformer.") if name == "bloom" else key
        return table.get_name(bare, try_suffixes=(".weight", ".bias"))

    for key, values in weights.items():
        if name in _PAIRED and re.search(r"\.[qk]_proj\.", key):
            values = pair_rows(values, n_heads if ".q_" in key else config["num_key_value_heads"])
        elif name.startswith("gemma") and key.endswith("norm.weight"):
            values = values + 1
        elif key.endswith("conv.conv.weight"):
            values = values[:, 0]
        elif ".query_key_value." in key:
            roles = values.reshape(n_heads, 3, -1)
            values = np.concatenate([roles[:, role] for role in range(3)]).reshape(values.shape)
        elif name == "deepseek2" and "kv_b_proj" in key:
            heads = values.reshape(n_heads, -1, values.shape[1])
            size = config["qk_nope_head_dim"]
            yield renamed(key.replace("kv_b", "k_b")), heads[:, :size].transpose(0, 2, 1)
            key, values = key.replace("kv_b", "v_b"), heads[:, size:]
        yield renamed(key), values


def _keys(name, config, tensors):
    keys = {
        "vocab_size": config["vocab_size"],
        "block_count": config["num_hidden_layers"],
        "context_length": config.get("max_position_embeddings", 128),
        "embedding_length": config["hidden_size"],
        "feed_forward_length": tensors["blk.0.ffn_down.weight"].shape[1],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config.get("num_key_value_heads"),
        "attention.key_length": config.get("head_dim"),
        "attention.value_length": config.get("head_dim"),
        "attention.layer_norm_rms_epsilon": config.get("rms_norm_eps", config.get("norm_eps")),
        "attention.layer_norm_epsilon": config.get("layer_norm_epsilon"),
        "attention.sliding_window": config.get("sliding_window"),
        "attention.max_alibi_bias": 8.0 if name == "mpt" else None,
        "attention.scale": config.get("attention_multiplier"),
        "attn_logit_softcapping": config.get("attn_logit_softcapping"),
        "final_logit_softcapping": config.get("final_logit_softcapping"),
        "embedding_scale": config.get("embedding_multiplier"),
        "residual_scale": config.get("residual_multiplier"),
        "logit_scale": config.get("logits_scaling"),
        "shortconv.l_cache": config.get("conv_L_cache"),
        "attention.q_lora_rank": config.get("q_lora_rank"),
        "attention.kv_lora_rank": config.get("kv_lora_rank"),
        "rope.dimension_count": config.get("qk_rope_head_dim"),
    }
    if name.startswith("lfm"):
        kinds, count = config["layer_types"], config["num_key_value_heads"]
        keys["attention.head_count_kv"] = [0 if kind == "conv" else count for kind in kinds]
        if name == "lfm3":
            keys["attention.sliding_window_pattern"] = ["sliding" in kind for kind in kinds]
    if name == "minicpm3":
        keys |= {"attention.key_length": config["qk_head_dim"], "attention.value_length": None}
    if name == "deepseek2":
        keys |= {
            "attention.head_count_kv": 1,
            "attention.key_length": config["kv_lora_rank"] + config["qk_rope_head_dim"],
            "attention.value_length": config["kv_lora_rank"],
            "attention.key_length_mla": config["qk_head_dim"],
            "attention.value_length_mla": config["v_head_dim"],
            "leading_dense_block_count": config["first_k_dense_replace"],
            "expert_feed_forward_length": 1,
            "expert_shared_count": 0,
        }
    return keys


def _rope_keys(name, config, tensors):
    nested = config.get("rope_parameters") or {}
    rope = nested.get("full_attention", nested)
    kind, original = rope.get("rope_type"), rope.get("original_max_position_embeddings")
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    keys = {
        "rope.freq_base": rope.get("rope_theta"),
        "rope.freq_base_swa": nested.get("sliding_attention", {}).get("rope_theta"),
    }
    if kind in ("linear", "yarn"):
        keys |= {"rope.scaling.type": kind, "rope.scaling.factor": rope["factor"]}
    if kind in ("yarn", "longrope"):
        keys["rope.scaling.original_context_length"] = original
    if "mscale_all_dim" in rope:
        keys["rope.scaling.yarn_log_multiplier"] = 0.1 * rope["mscale_all_dim"]
    if kind == "llama3":
        turns = original * rope["rope_theta"] ** -np.linspace(0, 1, head_dim // 2, False) / math.tau
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        tensors["rope_freqs.weight"] = np.float32(1 / (kept + (1 - kept) / rope["factor"]))
    if kind == "proportional":
        rotary = np.arange(head_dim // 2) < rope["partial_rotary_factor"] * head_dim // 2
        tensors["rope_freqs.weight"] = np.float32(np.where(rotary, 1, 1e30))
    if kind == "longrope":
        stretch = config["max_position_embeddings"] / original
        keys["rope.scaling.attn_factor"] = math.sqrt(1 + math.log(stretch, original))
        keys["rope.dimension_count"] = 2 * len(rope["short_factor"])
        for length in ("short", "long"):
            tensors[f"rope_factors_{length}.weight"] = np.float32(rope[f"{length}_factor"])
    return keys


def write_llama2c(path, folder, version, group_size=16):
    config, weights = read_folder(folder)
    n_layers, dim = config["num_hidden_layers"], config["hidden_size"]
    n_heads, n_kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    tied, context = config["tie_word_embeddings"], config["max_position_embeddings"]

    def each(*names):
        return [weights[f"model.layers.{i}.{n}.weight"] for n in names for i in range(n_layers)]

    embed, final = [weights["model.embed_tokens.weight"]], [weights["model.norm.weight"]]
    head = [] if tied else [weights["lm_head.weight"]]
    first, second = each("input_layernorm"), each("post_attention_layernorm")
    attention = [pair_rows(q, n_heads) for q in each("self_attn.q_proj")]
    attention += [pair_rows(k, n_kv_heads) for k in each("self_attn.k_proj")]
    attention += each("self_attn.v_proj", "self_attn.o_proj")
    ffn = each("mlp.gate_proj", "mlp.down_proj", "mlp.up_proj")
    vocab = config["vocab_size"] * (1 if tied or version else -1)
    sizes = (dim, config["intermediate_size"], n_layers, n_heads, n_kv_heads, vocab, context)
    header = struct.pack("<7i", *sizes)
    if version == 0:
        waves = [np.ones((2, context, dim // n_heads // 2), np.float32)]
        arrays = embed + first + attention + second + ffn + final + waves + head
    else:
        header = struct.pack("<Ii", 0x616B3432, version) + header + struct.pack("<B", tied)
        header = (header + struct.pack("<i", group_size) * (version == 2)).ljust(256, b"\0")
        matrices = embed + attention + ffn + head
        if version == 2:
            matrices = [part for matrix in matrices for part in int8_groups(matrix, group_size)]
        arrays = first + second + final + matrices
    path.write_bytes(header + b"".join(array.tobytes() for array in arrays))
    return path


def int8_groups(matrix, group_size):
    groups = matrix.reshape(-1, group_size)
    scales = np.abs(groups).max(axis=1, keepdims=True) / np.float32(127)
    return np.round(groups / scales).astype(np.int8), scales
