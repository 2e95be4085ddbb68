"""PEFT's LoRA adapters, merged into a checkpoint's tensors as they are read.

The result is what the model computed with the adapter attached, as it did in training.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgellm.errors import InputError
from edgellm.importers.decoder import Family
from edgellm.importers.files import PICKLE_REMEDY
from edgellm.importers.folders import Folder
from edgellm.importers.mapping import Stored
from edgellm.importers.names import usual_name, with_usual_names
from edgellm.importers.settings import Settings
from edgellm.importers.shards import file_tensors
from edgellm.model import StoredTensor

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"

_PEFT_PREFIX = "base_model.model."
_PART = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(\.weight|\.bias)?")
# The adapter's tensors say which modules it changes, and how they are laid out.
_HARMLESS_SETTINGS = """
    auto_mapping peft_version base_model_name_or_path revision inference_mode r rank_pattern
    target_modules exclude_modules layers_to_transform layers_pattern modules_to_save bias lora_bias
    fan_in_fan_out lora_dropout megatron_core qalora_group_size runtime_config eva_config
    loftq_config
""".split()  # noqa: SIM905
_MERGE_IT = "Merge it with PEFT's merge_and_unload(), and give the result as MODEL"


@dataclass(frozen=True)
class Adapter:
    folder: Folder
    config: Settings
    whole: Stored  # tensors that take the place of the model's
    parts: dict[str, Stored]  # the low-rank ones, by their module's name

    def new_vocab_size(self, family: Family) -> int | None:
        """Tokens may have been added for its training."""
        embed = with_usual_names(self.whole, family).get(f"{family.names['embed']}.weight")
        return embed.shape[0] if embed and embed.shape else None

    def unties(self, family: Family) -> bool:
        """Whether it changes the embedding or the head apart from the other."""
        changed = {usual_name(name, family) for name in self.parts}
        changed |= {usual_name(name, family).removesuffix(".weight") for name in self.whole}
        ends = {family.names.get(name) for name in ("embed", "head")}
        if self.config.flag("ensure_weight_tying"):
            return False
        # PEFT also saves both, unchanged by training, just because the vocabulary grew.
        trained = {usual_name(name, family) for name in self.parts}
        saved = self.config.raw("modules_to_save", [])
        trained |= {end for end in ends & changed if end and end.endswith(tuple(saved))}
        return bool(ends & trained)

    def merge(self, stored: Stored, family: Family) -> Stored:
        """`stored` has the family's usual names and layout."""
        merged = dict(stored)
        for name, tensor in with_usual_names(self.whole, family).items():
            self._own(stored, name)
            merged[name] = tensor
        for module, parts in self.parts.items():
            name = usual_name(module, family)
            base, scale = self._own(merged, f"{name}.weight"), self._alpha(module)
            merged[f"{name}.weight"], scale = self._with_low_rank(base, parts, scale)
            if bias := parts.get("B.bias"):
                merged[f"{name}.bias"] = _plus(self._own(merged, f"{name}.bias"), bias, scale)
        return merged

    def _own(self, stored: Stored, name: str) -> StoredTensor:
        if name not in stored:
            raise InputError(
                f"The adapter {self.folder.source} changes {name}, which the model lacks. Give the "
                f"model that it was trained on{self._base_note()}."
            )
        return stored[name]

    def _base_note(self) -> str:
        base = self.config.raw("base_model_name_or_path")
        return f", {base!s:.200}" if base else ""

    def _alpha(self, module: str) -> float:
        patterns = self.config.section("alpha_pattern")
        for pattern in self.config.raw("alpha_pattern", {}):
            try:
                if re.fullmatch(rf"(.*\.)?({pattern})", module):
                    return patterns.number(pattern)
            except re.error:
                self.config.refuse("alpha_pattern", "its keys must be regular expressions")
        return self.config.number("lora_alpha", 8)

    def _with_low_rank(
        self, base: StoredTensor, parts: Stored, alpha: float
    ) -> tuple[StoredTensor, float]:
        """The merged matrix, and the scale of its change. An embedding's change is transposed."""
        is_embedding = "embedding_A" in parts
        down, up = (parts.get(f"{'embedding_' * is_embedding}{side}") for side in "AB")
        lengths = parts.get("magnitude_vector")
        shape = base.shape[::-1] if is_embedding else base.shape
        rank = down.shape[0] if down and down.shape else 0
        shapes = [part and part.shape for part in (down, up, lengths)]
        wanted = [(rank, *shape[1:]), (*shape[:1], rank), shape[:1] if self._is_dora else None]
        if not (down and up and rank and len(shape) == 2 and shapes == wanted):
            found = ", ".join(f"lora_{part} {list(t.shape)}" for part, t in parts.items())
            raise InputError(
                f"The adapter {self.folder.source} has {found} for {base.name}, which is "
                f"{list(base.shape)}. Give the model that it was trained on{self._base_note()}."
            )
        scale = alpha / (math.sqrt(rank) if self.config.flag("use_rslora") else rank)

        def merged(values: NDArray) -> NDArray:
            total = _floats(values.T if is_embedding else values)
            total = total + np.float32(scale) * (_floats(up()) @ _floats(down()))
            if lengths:  # DoRA learns each row's length apart from its direction
                total *= (_floats(lengths()) / np.linalg.norm(total, axis=1))[:, None]
            return total.T if is_embedding else total

        return base.changed(merged), scale

    @property
    def _is_dora(self) -> bool:
        return self.config.flag("use_dora")


def read_adapter(folder: Folder) -> Adapter:
    if not folder.holds(ADAPTER_CONFIG):
        raise InputError(
            f"{folder.source} has no {ADAPTER_CONFIG}, so it is not an adapter. Give the folder "
            "that PEFT's save_pretrained() wrote."
        )
    values = folder.read_json(ADAPTER_CONFIG)
    config = Settings(values, f"{folder.source}/{ADAPTER_CONFIG}")
    _check_settings(config, [key for key, value in values.items() if value in ({}, [], False)])
    if ADAPTER_WEIGHTS not in (files := folder.file_names()):
        remedy = PICKLE_REMEDY if "adapter_model.bin" in files else "Download or copy it."
        raise InputError(f"The adapter {folder.source} has no {ADAPTER_WEIGHTS}. {remedy}")
    whole: Stored = {}
    parts: dict[str, Stored] = defaultdict(dict)
    for name, tensor in file_tensors(folder, ADAPTER_WEIGHTS).items():
        name = name.removeprefix("_orig_mod.").removeprefix(_PEFT_PREFIX)
        name = name.replace(".base_layer.", ".")
        if found := _PART.fullmatch(name):
            parts[found[1]][found[2] + ".bias" * (found[3] == ".bias")] = tensor
        else:
            whole[name] = tensor
    if not whole and not parts:
        raise InputError(f"{folder.source}/{ADAPTER_WEIGHTS} holds no tensors. Save it again.")
    return Adapter(folder, config, whole, dict(parts))


def _check_settings(config: Settings, switched_off: list[str]) -> None:
    if config.raw("peft_type") != "LORA":
        config.refuse("peft_type", f"edgellm merges only LORA. {_MERGE_IT}")
    config.require("task_type", "CAUSAL_LM", "FEATURE_EXTRACTION")
    if config.raw("init_lora_weights", True) not in (True, False, "gaussian", "eva", "orthogonal"):
        config.refuse("init_lora_weights", f"that method also changes the base model. {_MERGE_IT}")
    saved = config.raw("modules_to_save", [])
    if not isinstance(saved, list) or not all(isinstance(name, str) for name in saved):
        config.refuse("modules_to_save", "it must be a list of names. Correct it")
    config.ignore(*_HARMLESS_SETTINGS, *switched_off, "lora_alpha", "alpha_pattern")
    config.ignore("use_dora", "use_rslora", "ensure_weight_tying")
    config.refuse_unread(f"{_MERGE_IT}.")


def _floats(values: NDArray) -> NDArray[np.float32]:
    return np.asarray(values, np.float32)


def _plus(base: StoredTensor, change: StoredTensor, scale: float) -> StoredTensor:
    if change.shape != base.shape:
        raise InputError(f"The tensor {change} does not have the shape of {base}. Check the model.")
    return base.changed(lambda values: _floats(values) + np.float32(scale) * _floats(change()))
