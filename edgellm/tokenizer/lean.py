"""A tokenizer for a process that runs for long: it encodes and decodes, and keeps nothing else.

Reading a large tokenizer takes several times the memory that using it does, and Python does not
give all of that back. So a child process reads it.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from edgellm.tokenizer.files import load_tokenizer
from edgellm.tokenizer.host import Tokenizer

_BACKENDS = ("_plain_backend", "_inner_backend")


def load_lean(folder: Path) -> Tokenizer:
    """Its `description` has no vocabulary, and `spellings` has only the control tokens."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        tokenizer = child.submit(_stripped, folder).result()
    for name in _BACKENDS:
        getattr(tokenizer, name).encode_special_tokens = True  # which the library does not pickle
    return tokenizer


def _stripped(folder: Path) -> Tokenizer:
    tokenizer = load_tokenizer(folder)
    for name in ("token_bytes", "drops_opening_space", *_BACKENDS):
        getattr(tokenizer, name)
    model = tokenizer.description["model"]
    tokenizer.description["model"] = {
        k: v for k, v in model.items() if k not in ("vocab", "merges")
    }
    tokenizer.spellings = {token: tokenizer.spellings[token] for token in tokenizer.control_tokens}
    del tokenizer.plain_description
    return tokenizer
