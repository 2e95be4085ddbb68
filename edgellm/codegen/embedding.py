"""Pooling as an optional part of an export's library."""

from edgellm.codegen.render import render
from edgellm.planner.addons import Addon
from edgellm.spec import PoolingSpec
from edgellm.tokenizer import Tokenizer

_CODE_BYTES = 2048  # with the compiler's 64-bit division
_STACK_BYTES = 128


def embedding_addon(name: str, pooling: PoolingSpec, tokenizer: Tokenizer | None) -> Addon:
    """`tokenizer` is the library's own, if it has one."""
    defines: dict[str, int | str] = {
        "EL_POOLING": f"EL_POOL_{pooling.mode.upper()}",
        "EL_POOLING_NORMALIZES": int(pooling.normalize),
    }
    if tokenizer:
        close = "UINT32_MAX" if tokenizer.close_token is None else f"{tokenizer.close_token}u"
        defines |= {"EL_EMBEDS_TEXT": 1, "EL_CLOSE_TOKEN": close}
    values = {"name": name, "NAME": name.upper(), "pooling": pooling, "text": bool(tokenizer)}
    return Addon(
        name="embedding",
        source="engine/el_embedding.h",
        declarations=render("embedding.h", **values),
        defines=defines,
        code_bytes=_CODE_BYTES,
        stack_bytes=_STACK_BYTES,
    )
