"""Brings a checkpoint's tensors to the names and layout that its family's table uses."""

import re

import numpy as np

from edgellm.errors import InputError
from edgellm.importers.decoder import Family
from edgellm.importers.mapping import Stored

# What torch.compile, data parallelism, FSDP and gradient checkpointing put around any module.
_WRAPPER = re.compile(
    r"(?<![^.])(_orig_mod|module|_fsdp_wrapped_module|_checkpoint_wrapped_module|_forward_module)\."
)
_TEXT_MODEL = re.compile(r"^(model\.)?language_model\.")  # within a multimodal one


def usual_name(name: str, family: Family) -> str:
    """A model saved without its head, as BLOOM was, lacks the `model.` that starts each name."""
    name = _TEXT_MODEL.sub("model.", _WRAPPER.sub("", name))
    root = family.names["embed"].partition(".")[0]
    parts = {theirs.split(".")[1] for theirs in family.names.values() if "." in theirs}
    return f"{root}.{name}" if name.partition(".")[0] in parts else name


def with_usual_names(stored: Stored, family: Family) -> Stored:
    """Matrices that the family stores as [inputs, outputs] are transposed too."""
    renamed: Stored = {}
    for name, tensor in stored.items():
        if (usual := usual_name(name, family)) in renamed:
            raise InputError(
                f"The tensors {renamed[usual].name} and {tensor} are both the model's {usual}. "
                "Remove one from a copy of the checkpoint."
            )
        turned = usual.endswith(family.transposed)
        renamed[usual] = tensor.changed(np.transpose, tensor.shape[::-1]) if turned else tensor
    return renamed


def without_owner(stored: Stored, family: Family) -> Stored:
    """A trainer that holds the model as an attribute puts that name before every tensor's."""
    embed = f".{family.names['embed']}.weight"
    owners = [name.removesuffix(embed) + "." for name in stored if name.endswith(embed)]
    if len(owners) == 1 and all(name.startswith(owners[0]) for name in stored):
        return {name.removeprefix(owners[0]): tensor for name, tensor in stored.items()}
    return stored
