"""GGUF files, as llama.cpp's converter writes them."""

from pathlib import Path
from typing import Any

from edgellm.errors import InputError
from edgellm.importers.checkpoint import Checkpoint, requantising_warning, unfollowed_warning
from edgellm.importers.gguf.architectures import ARCHITECTURES
from edgellm.importers.gguf.decoder import NAMES, Source
from edgellm.importers.gguf.file import open_gguf
from edgellm.importers.gguf.rope import ROPE_TENSORS
from edgellm.importers.mapping import map_tensors
from edgellm.importers.settings import Settings
from edgellm.tokenizer.gguf_fields import TURN_ENDS, completed_from_gguf, tokenizer_from_gguf

# Experts are refused by their tensors, so their keys say nothing more.
_HARMLESS_KEYS = (
    *("vocab_size", "tensor_data_layout", "pooling_type", "nextn_predict_layers"),
    *("expert*", "leading_dense_block_count"),
)
_OTHER_KINDS = {"mixture-of-experts": ".ffn_gate_inp.", "state-space or linear-attention": ".ssm_"}


def read_gguf(path: Path) -> Checkpoint:
    file = open_gguf(path)
    general = Settings(file.fields, str(path))
    general.require("general.type", "model")
    for kind, mark in _OTHER_KINDS.items():
        if tensor := next((name for name in file.tensors if mark in name), None):
            raise InputError(
                f"{path} holds the tensor {tensor}, but edgellm does not run {kind} models. "
                "Use a dense attention model."
            )
    architecture = general.choice("general.architecture", ARCHITECTURES)
    prefix = f"{file.fields['general.architecture']}."
    own = {key.removeprefix(prefix): v for key, v in file.fields.items() if key.startswith(prefix)}
    keys = Settings(own, str(path), prefix)
    keys.require("attention.causal", True)
    spec = architecture.read_spec(Source(keys, file.tensors))
    keys.ignore_matching(*_HARMLESS_KEYS)
    keys.refuse_unread()
    types = ", ".join(sorted(file.quantised_types))
    warnings = [requantising_warning(path, types)] if types else []
    if file.fields.get(key := "tokenizer.ggml.suppress_tokens"):
        warnings.append(unfollowed_warning(str(path), [key]))
    return Checkpoint(
        spec=spec,
        tensors=map_tensors(
            spec,
            NAMES,
            file.tensors,
            str(path),
            harmless=ROPE_TENSORS,
            other_names=architecture.other_names,
        ),
        own_tokenizer=lambda: tokenizer_from_gguf(file.fields),
        complete_tokenizer=lambda given: completed_from_gguf(given, file.fields),
        stop_tokens=_end_tokens(file.fields),
        warnings=tuple(warnings),
    )


def _end_tokens(fields: dict[str, Any]) -> tuple[int, ...]:
    ids = [fields.get(f"tokenizer.ggml.{name}_token_id") for name in ("eos", "eot", "eom")]
    if isinstance(tokens := fields.get("tokenizer.ggml.tokens"), list):
        ids += [token for token, spelling in enumerate(tokens) if spelling in TURN_ENDS]
    return tuple(token for token in ids if type(token) is int)
