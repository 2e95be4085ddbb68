"""The stored export: its manifest, program and weights."""

from edgellm.bundle.export import (
    BOARD,
    FORMAT,
    FORMAT_VERSION,
    GOLDEN,
    MANIFEST,
    PROGRAM,
    RESIDUAL_ROTATION,
    TOKENIZER,
    TOKENIZER_ADDON,
    WEIGHTS,
    Export,
    is_export,
    json_digest,
    load_export,
)

__all__ = [
    "BOARD",
    "FORMAT",
    "FORMAT_VERSION",
    "GOLDEN",
    "MANIFEST",
    "PROGRAM",
    "RESIDUAL_ROTATION",
    "TOKENIZER",
    "TOKENIZER_ADDON",
    "WEIGHTS",
    "Export",
    "is_export",
    "json_digest",
    "load_export",
]
