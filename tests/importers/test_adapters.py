"""LoRA adapters, against transformers with each adapter run beside its module, unmerged."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from edgellm import load_model
from edgellm.cli import run_command
from edgellm.errors import InputError
from tests.support.oracles import (
    ORACLES,
    TOKENS,
    TOLERANCE,
    VOCAB,
    error,
    float_logits,
    upstream_logits,
)
from tests.support.text import tokenizer_named

ATTENTION = ("q_proj", "v_proj", "down_proj")


def write_adapter(folder, tensors, **settings):
    folder.mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 3, "lora_alpha": 5} | settings
    (folder / "adapter_config.json").write_text(json.dumps(config))
    stored = {f"base_model.model.{k}": np.ascontiguousarray(v) for k, v in tensors.items()}
    save_file(stored, folder / "adapter_model.safetensors")
    return folder


def attach(model, targets, settings):
    """Hooks an adapter onto the modules with those names, and gives its tensors."""
    import torch

    torch.manual_seed(1)
    tensors = {}
    for name, module in model.named_modules():
        if not name.endswith(targets):
            continue
        looks_up = isinstance(module, torch.nn.Embedding)
        weight = module.weight.data if isinstance(module, torch.nn.Linear) else module.weight.data.T
        rank = 2 if "down" in name else 3
        down, up = 0.2 * torch.randn(rank, weight.shape[1]), 0.2 * torch.randn(len(weight), rank)
        alpha = 9 if "alpha_pattern" in settings and name.endswith("1.self_attn.v_proj") else 5
        scale = alpha / rank ** (0.5 if settings.get("use_rslora") else 1)
        stem, suffix = ("lora_embedding_", "") if looks_up else ("lora_", ".weight")
        tensors |= {f"{name}.{stem}A{suffix}": down, f"{name}.{stem}B{suffix}": up}
        gain, bias = 1, 0
        if settings.get("use_dora"):
            tensors[f"{name}.lora_magnitude_vector"] = lengths = 0.5 + torch.rand(len(weight))
            gain = lengths / (weight + scale * up @ down).norm(dim=1)
        if settings.get("lora_bias"):
            tensors[f"{name}.lora_B.bias"] = bias = 0.2 * torch.randn(len(weight))

        def hook(module, inputs, out, parts=(down, up, bias, scale, gain, looks_up)):
            down, up, bias, scale, gain, looks_up = parts
            narrow = down.T[inputs[0]] if looks_up else inputs[0] @ down.T
            return gain * (out + scale * (narrow @ up.T + bias))

        module.register_forward_hook(hook)
    return {name: values.numpy() for name, values in tensors.items()}


@pytest.fixture
def adapted(copy, tmp_path):
    """A base model's folder, an adapter's, and the logits of the two together."""

    def make(name="llama", targets=ATTENTION, **settings):
        base, model = copy(name).path, ORACLES[name].build()
        settings = {"base_model_name_or_path": str(base)} | settings
        adapter = write_adapter(tmp_path / "lora", attach(model, targets, settings), **settings)
        return base, adapter, upstream_logits(model)

    return make


@pytest.mark.parametrize(
    ("name", "targets", "settings"),
    [
        ("llama", ATTENTION, {}),
        ("llama", ATTENTION, {"use_rslora": True, "alpha_pattern": {r"1\.self_attn.v_proj": 9}}),
        ("llama", ATTENTION, {"use_dora": True}),
        ("llama-biases", ATTENTION, {"lora_bias": True}),
        ("llama-tied", ("embed_tokens",), {}),
        ("llama-tied", ("lm_head",), {}),
        ("gpt2", ("c_attn", "c_proj"), {"fan_in_fan_out": True}),
        ("gpt_neox", ("query_key_value",), {}),
        ("qwen3_5_text", ("q_proj", "in_proj_qkv"), {}),
    ],
)
def test_a_merged_adapter_computes_what_the_attached_one_does(adapted, name, targets, settings):
    base, adapter, expected = adapted(name, targets, **settings)
    assert error(float_logits(load_model(base, adapter=adapter)), expected) < TOLERANCE
    assert error(float_logits(load_model(base)), expected) > 100 * TOLERANCE


def test_an_adapter_brings_its_base_and_is_merged_once_wherever_it_lies(adapted):
    base, adapter, expected = adapted()
    assert error(float_logits(load_model(adapter)), expected) < TOLERANCE
    for file in adapter.iterdir():
        file.rename(base / file.name)
    assert error(float_logits(load_model(base)), expected) < TOLERANCE
    assert error(float_logits(load_model(base, adapter=base)), expected) < TOLERANCE


@pytest.mark.parametrize(("saved", "tied"), [([], True), (["embed_tokens", "lm_head"], False)])
def test_saved_embeddings_and_their_tokenizer_may_have_more_tokens(copy, tmp_path, saved, tied):
    base, tokenizer = copy("llama-tied"), tokenizer_named("gpt2")
    rows = np.random.default_rng(0).normal(size=(tokenizer.size, 48)).astype(np.float32)
    head = rows if tied else 2 * rows
    tensors = {"model.embed_tokens.weight": rows, "lm_head.weight": head}
    adapter = write_adapter(tmp_path / "lora", tensors, modules_to_save=saved)
    tokenizer.save(adapter)
    model = load_model(base.path, adapter=adapter)
    assert (model.spec.tied_head, model.n_tokens) == (tied, tokenizer.size)
    np.testing.assert_array_equal(model.tensor("embed.weight" if tied else "head.weight"), head)


def test_export_and_eval_use_the_adapter(adapted, tmp_path, monkeypatch):
    def run(*arguments):
        assert run_command(list(map(str, arguments))) == 0

    base, adapter, expected = adapted()
    monkeypatch.chdir(adapter.parent)
    quick = ["--board", "host", "--effort", "quick", "--weights", "int8", "--context", 32]
    run("export", base, "--adapter", adapter.name, *quick, "-o", tmp_path / "out")
    monkeypatch.chdir(base)
    run("eval", tmp_path / "out", "--chunks", 2, "--max-kl", 0.02)
    tokens = ",".join(map(str, TOKENS))
    run(
        "run",
        base,
        "--adapter",
        adapter,
        "--tokens",
        tokens,
        "--max-tokens",
        0,
        "--logits",
        "l.npy",
    )
    assert error(np.load("l.npy"), expected) < TOLERANCE


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"peft_type": "IA3"}, "peft_type to 'IA3'.*merge_and_unload"),
        ({"init_lora_weights": "pissa"}, "'pissa'.* changes the base model"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication.*merge_and_unload"),
        ({"trainable_token_indices": [3]}, "trainable_token_indices"),
        ({"task_type": "SEQ_CLS"}, "task_type"),
        ({"use_dora": True}, "has lora_A .* for .*down_proj"),
        ({"alpha_pattern": {"(": 3}}, "regular expressions"),
        ({"base_model_name_or_path": "/no/such"}, "/no/such, the base model.*--adapter"),
        ({"base_model_name_or_path": None}, "does not name its base model"),
        ({"revision": "v2"}, "revision to 'v2'"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(adapted, settings, message):
    _, adapter, _ = adapted()
    file = adapter / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    with pytest.raises(InputError, match=message):
        load_model(adapter)


def test_an_adapter_for_another_model_or_format_is_refused(adapted, copy):
    base, adapter, _ = adapted()
    for other, message in [
        (copy("llama-head-dim").path, "Give the model that it was trained on"),
        (copy("gpt2").path, "which the model lacks"),
        (base / "model.safetensors", "is not one"),
    ]:
        with pytest.raises(InputError, match=message):
            load_model(other, adapter=adapter)
    with pytest.raises(InputError, match="so it is not an adapter"):
        load_model(base, adapter=base)
    (adapter / "adapter_model.safetensors").rename(adapter / "adapter_model.bin")
    with pytest.raises(InputError, match="pickle"):
        load_model(base, adapter=adapter)


def test_an_adapter_that_was_saved_inside_the_model_is_named(copy):
    extra = {"model.layers.0.mlp.up_proj.lora_A.default.weight": np.ones((1, VOCAB), np.float32)}
    with pytest.raises(InputError, match=r"lora_A.*merge_and_unload"):
        load_model(copy().store(extra))
