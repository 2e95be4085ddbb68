"""Takes the text model out of a checkpoint that also sees or hears."""

from edgellm.importers.mapping import Stored
from edgellm.importers.settings import Settings

TEXT_TYPES = {"gemma4": "gemma4_text", "qwen3_5": "qwen3_5_text"}

_OTHER_PARTS = ("visual.", "vision_tower.", "embed_vision.", "audio_tower.", "embed_audio.")


def text_settings(config: Settings) -> Settings:
    """The settings of the text model, which are all of them unless it is part of a larger one."""
    if (name := str(config.raw("model_type"))) not in TEXT_TYPES:
        return config
    text = config.section("text_config")
    text.assume(model_type=TEXT_TYPES[name])
    text.require("model_type", TEXT_TYPES[name])
    if "tie_word_embeddings" in config:  # the head belongs to the whole model
        text.override(tie_word_embeddings=config.flag("tie_word_embeddings"))
    return text


def text_tensors(stored: Stored) -> tuple[Stored, bool]:
    """Those of the text model, and whether any were left out."""
    kept = {
        name: tensor
        for name, tensor in stored.items()
        if not name.removeprefix("model.").startswith(_OTHER_PARTS)
    }
    return kept, len(kept) < len(stored)


def left_out_warning(source: str) -> str:
    return f"Only the text model of {source} is used. Its parts for images and sound are left out."
