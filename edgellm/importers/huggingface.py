"""Hugging Face checkpoints: config.json and safetensors, read without running any of their code."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgellm.errors import InputError
from edgellm.importers.adapters import Adapter
from edgellm.importers.checkpoint import Checkpoint, unfollowed_warning
from edgellm.importers.decoder import Family
from edgellm.importers.families import FAMILIES
from edgellm.importers.folders import Folder
from edgellm.importers.harmless import skip_harmless
from edgellm.importers.mapping import Stored, map_tensors
from edgellm.importers.multimodal import left_out_warning, text_settings, text_tensors
from edgellm.importers.names import with_usual_names, without_owner
from edgellm.importers.pooling import with_pooling
from edgellm.importers.settings import Settings
from edgellm.importers.shards import stored_tensors
from edgellm.model import StoredTensor
from edgellm.spec import ModelSpec
from edgellm.tokenizer.files import checkpoint_tokenizer

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"

_HARMLESS_TENSORS = ("*.inv_freq", "*.cos_cached", "*.sin_cached")
# They change which tokens transformers generates, even when it decodes greedily.
_STEERING_SETTINGS = (
    *("suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "sequence_bias", "stop_strings"),
    *("forced_bos_token_id", "forced_eos_token_id", "no_repeat_ngram_size"),
)
_OTHER_KINDS = {
    "multimodal": ("vision_config", "audio_config", "text_config"),
    "mixture-of-experts": ("num_local_experts", "num_experts", "n_routed_experts"),
    "state-space": ("state_size", "mamba_d_state", "ssm_state_size"),
    "linear-attention": ("linear_num_key_heads", "linear_attn_config"),
}


def read_huggingface(folder: Folder, adapters: Sequence[Adapter] = ()) -> Checkpoint:
    config = Settings(folder.read_json(CONFIG), f"{folder.source}/{CONFIG}")
    family, spec = read_config(config)
    text = text_settings(config)
    stored, left_out = text_tensors(without_owner(stored_tensors(folder), family))
    if unmerged := next((tensor for name, tensor in stored.items() if ".lora_" in name), None):
        raise InputError(
            f"The tensor {unmerged} belongs to an adapter that was saved inside the model, without "
            "its settings. Call PEFT's merge_and_unload() before saving."
        )
    stored = with_usual_names(stored, family)
    embed, head = (f"{family.names.get(name)}.weight" for name in ("embed", "head"))
    if spec.tied_head and head in stored:
        stored[embed] = _tied(stored.get(embed), stored.pop(head))
    for adapter in adapters:
        spec, stored = _with_adapter(adapter, family, spec, stored)
    tensors = map_tensors(
        spec,
        family.names,
        family.prepare(text, stored),
        folder.source,
        harmless=_HARMLESS_TENSORS + family.harmless,
        other_names=family.other_names,
    )
    spec, tensors, warnings = with_pooling(folder, spec, tensors)
    generation = _generation_settings(folder)
    warnings += [left_out_warning(folder.source)] * left_out
    for settings in (config, generation):
        if keys := [key for key in _STEERING_SETTINGS if settings.raw(key)]:
            warnings.append(unfollowed_warning(settings.file, keys))
    # A tokenizer that was saved with an adapter has its added tokens and its template.
    homes = [*(adapter.folder.path for adapter in reversed(adapters)), folder.path]
    return Checkpoint(
        spec=spec,
        tensors=tensors,
        own_tokenizer=lambda: next(filter(None, map(checkpoint_tokenizer, homes)), None),
        stop_tokens=_end_tokens(config) + _end_tokens(text) + _end_tokens(generation),
        warnings=tuple(warnings),
    )


def _with_adapter(
    adapter: Adapter, family: Family, spec: ModelSpec, stored: Stored
) -> tuple[ModelSpec, Stored]:
    embed, head = (f"{family.names.get(name)}.weight" for name in ("embed", "head"))
    if spec.tied_head and embed in stored:
        stored = stored | {head: stored[embed]}
    merged = adapter.merge(stored, family)
    tied = spec.tied_head and not adapter.unties(family)
    if tied:
        merged.pop(head, None)
    vocab_size = adapter.new_vocab_size(family) or spec.vocab_size
    return replace(spec, vocab_size=vocab_size, tied_head=tied), merged


def read_config(config: Settings) -> tuple[Family, ModelSpec]:
    text = text_settings(config)
    family = _family(text)
    if "quantization_config" in config or "quantization" in config:
        raise InputError(
            f"{config.file} has a quantization_config, so its weights are already quantised. Use "
            "the float32, float16 or bfloat16 original, or a GGUF file."
        )
    spec = family.read_spec(text)
    skip_harmless(text)
    text.refuse_unread()
    return family, spec


def _family(config: Settings) -> Family:
    name = config.raw("model_type")
    if name is not None and str(name) not in FAMILIES:
        for kind, keys in _OTHER_KINDS.items():
            if any(key in config for key in keys):
                config.refuse("model_type", f"edgellm does not run this family of {kind} models")
        config.refuse(
            "model_type",
            f"edgellm knows only {', '.join(FAMILIES)}. A model made of the same features can be "
            "described in an edgellm.json: see docs/models.md",
        )
    return config.choice("model_type", FAMILIES)


def _tied(embed: StoredTensor | None, head: StoredTensor) -> StoredTensor:
    """A tied matrix may be stored under either name or both. Two copies must be equal."""
    if embed is None:
        return head

    def checked(values: NDArray) -> NDArray:
        if not np.array_equal(values, head(), equal_nan=True):
            raise InputError(
                f"{CONFIG} ties the head to the embedding, but the tensor {head} differs from "
                f"{embed.name}. Set tie_word_embeddings to false to use both."
            )
        return values

    return embed.changed(checked)


def _generation_settings(folder: Folder) -> Settings:
    name = GENERATION_CONFIG
    return Settings(folder.read_json(name) if folder.holds(name) else {}, f"{folder.source}/{name}")


def _end_tokens(config: Settings) -> tuple[int, ...]:
    value = config.raw("eos_token_id", [])
    tokens = value if isinstance(value, list) else [value]
    if any(type(token) is not int for token in tokens):
        config.refuse("eos_token_id", "it must be a token id or a list of them. Correct it")
    return tuple(tokens)
