"""The files with which sentence-transformers turns an encoder's rows into one embedding."""

import json
from dataclasses import replace
from pathlib import PurePosixPath

from edgellm.errors import InputError
from edgellm.files.textfiles import read_text
from edgellm.importers.folders import MAX_JSON_BYTES, Folder
from edgellm.importers.mapping import Stored
from edgellm.importers.settings import Settings
from edgellm.spec import ModelSpec, PoolingMode, PoolingSpec

MODULES = "modules.json"
_MODES: dict[str, PoolingMode] = {"mean": "mean", "cls": "first", "max": "max", "lasttoken": "last"}
_OLDER_KEYS = {
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_lasttoken": "lasttoken",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
}


def with_pooling(
    folder: Folder, spec: ModelSpec, tensors: Stored
) -> tuple[ModelSpec, Stored, list[str]]:
    """The model as those files complete it, and warnings."""
    if not folder.holds(MODULES):
        note = f"{folder.source} has no {MODULES}, so its embedding is the mean of its rows."
        return spec, tensors, [note] if spec.pooling else []
    if spec.pooling is None:
        return spec, tensors, [f"{folder.source}/{MODULES} is left out: only encoders are pooled."]
    kinds, paths = _modules(folder)
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise InputError(
            f"{folder.source}/{MODULES} lists {', '.join(kinds):.200}, but edgellm implements only "
            "Transformer, Pooling and then Normalize. Use another model, or remove the other "
            "modules from a copy and apply them in your own code."
        )
    mode = _mode(_settings(folder, f"{paths[1]}/config.json", required=True))
    length = min(_longest_text(folder, spec), spec.max_context)
    table = tensors["position_embed.weight"].part(0, slice(0, length))
    pooling = PoolingSpec(mode=mode, normalize="Normalize" in kinds)
    spec = replace(spec, pooling=pooling, max_context=length)
    return spec, tensors | {"position_embed.weight": table}, _unfollowed(folder)


def _modules(folder: Folder) -> tuple[list[str], list[str]]:
    try:
        modules = json.loads(read_text(folder.path / MODULES, MAX_JSON_BYTES))
        kinds = [module["type"].rpartition(".")[2] for module in modules]
        paths = [PurePosixPath(module["path"]).name for module in modules]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise InputError(
            f"{folder.source}/{MODULES} is not a list of modules. Download or save it again."
        ) from None
    return kinds, paths


def _settings(folder: Folder, name: str, required: bool = False) -> Settings:
    values = folder.read_json(name) if required or folder.holds(name) else {}
    return Settings(values, f"{folder.source}/{name}")


def _mode(config: Settings) -> PoolingMode:
    older = [mode for key, mode in _OLDER_KEYS.items() if config.flag(key)]
    modes = config.raw("pooling_mode", older or "mean")
    config.override(pooling_mode=modes[0] if isinstance(modes, list) and len(modes) == 1 else modes)
    mode = config.choice("pooling_mode", _MODES)
    config.ignore("word_embedding_dimension", "embedding_dimension", "include_prompt")
    config.refuse_unread()
    return mode


def _longest_text(folder: Folder, spec: ModelSpec) -> int:
    config = _settings(folder, "sentence_bert_config.json")
    tokenizer = _settings(folder, "tokenizer_config.json")
    if config.flag("do_lower_case") and not tokenizer.flag("do_lower_case", True):
        config.refuse("do_lower_case", "the tokenizer keeps case. Set it there instead")
    config.require("transformer_task", "feature-extraction")
    stated = tokenizer.raw("model_max_length")
    usual = (
        min(stated, spec.max_context) if type(stated) is int and stated > 0 else spec.max_context
    )
    return config.size("max_seq_length", usual)


def _unfollowed(folder: Folder) -> list[str]:
    config = _settings(folder, "config_sentence_transformers.json")
    remedies = {
        "default_prompt_name": "Put that prompt before each text",
        "truncate_dim": "Keep only that many values of each embedding",
    }
    return [
        f"{config.file} sets {key}, which edgellm does not apply. {remedy} yourself."
        for key, remedy in remedies.items()
        if key in config
    ]
