"""Render a checkpoint's chat template. A template is a stranger's code, so it runs in a sandbox."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from edgellm.errors import InputError
from edgellm.tokenizer.host import Tokenizer
from edgellm.tokenizer.sandbox import Sandbox

Message = Mapping[str, str]  # `role` and `content`

# A device has no calendar, and an export must not depend on the day that it was made.
# This is the date that Llama 3's templates use when they are given none.
TODAY = datetime(2024, 7, 26)
# These tags only mark the assistant's text for training.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def render_chat(
    tokenizer: Tokenizer,
    messages: Sequence[Message],
    add_generation_prompt: bool = True,
    **more: Any,
) -> str:
    """The conversation as markup, which already holds any start token. `more` has variables."""
    if tokenizer.chat_template is None:
        raise InputError(
            "The tokenizer has no chat template. Use an instruction-tuned checkpoint, or put a "
            "chat_template.jinja beside its tokenizer."
        )
    variables = {
        **tokenizer.token_names,
        "messages": [dict(message) for message in messages],
        "add_generation_prompt": add_generation_prompt,
        "tools": None,
        "documents": None,
        **more,
        "raise_exception": _raise,
        "strftime_now": TODAY.strftime,
    }
    try:
        return _parse(tokenizer.chat_template).render(variables)
    except Exception as error:  # a template can raise whatever an expression can
        raise InputError(
            f"The chat template failed: {str(error).rstrip('.') or type(error).__name__}. "
            "Correct the template or the messages."
        ) from None


@lru_cache(maxsize=8)
def _parse(source: str) -> Sandbox:
    plain = _GENERATION_TAG.sub(
        lambda tag: tag[1] + ("endif" if tag[2] else "if 1") + tag[3], source
    )
    return Sandbox(plain, {"tojson": _to_json})


def _raise(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)
