"""Encodes a rendered conversation so that only the template's own text gives control tokens.

Before rendering, a guard character goes into each place of a user's text where a control token
could begin or end. The markup is then cut at its control tokens, and the guards are taken out.
"""

import json
import re
from typing import Any

from edgellm.errors import InputError
from edgellm.tokenizer.host import Tokenizer

_GUARDS = range(0xF000, 0xF900)  # for private use
_KEYS = {"type", "function", "name", "description", "parameters", "properties", "content", "role"}


class Markup:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.description["added_tokens"]
        self.controls = {token["content"]: token for token in added if token["special"]}
        names = sorted(self.controls, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")
        self._longest = len(names[0]) if names else 0
        cuts = [(name, at) for name in names for at in range(1, len(name))]
        self._heads = {name[:at] for name, at in cuts}
        self._tails = {name[at:] for name, at in cuts if not name[at:].isalnum()}
        # What a template could make whole, as in '<' + key + '>'.
        self._cores = {name[a : len(name) - b] for name in names for a in (1, 2) for b in (1, 2)}
        self._cores -= {"", *_KEYS}

    def free_guard(self, value: Any) -> str:
        """A character that the value has neither as itself nor as an escape."""
        used = set(re.findall(r"\\u(f[0-8][0-9a-f]{2})", json.dumps(value)))
        if guard := next((code for code in _GUARDS if f"{code:x}" not in used), None):
            return chr(guard)
        raise InputError("The messages hold all private characters from U+F000 on. Remove one.")

    def guarded(self, value: Any, guard: str) -> Any:
        """A JSON value, with all of its strings made harmless."""
        if isinstance(value, dict):
            return {self.guarded(k, guard): self.guarded(v, guard) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.guarded(each, guard) for each in value]
        if not isinstance(value, str) or not (text := value.strip()):
            return value
        start = len(value) - len(value.lstrip())
        sizes = range(1, min(self._longest, len(text)) + 1)
        before = text in self._cores or any(text[:size] in self._tails for size in sizes)
        after = any(text[-size:] in self._heads for size in sizes)
        parts = value[:start], guard * before, text, guard * after, value[start + len(text) :]
        return self._control.sub(lambda found: guard.join(found[0]), "".join(parts))

    def encode(self, markup: str, guard: str, opens: bool = True) -> list[int]:
        """`opens` is false for markup that continues a conversation."""
        pieces, tokenizer = self._control.split(markup), self._tokenizer
        ids: list[int] = []
        for at, piece in enumerate(pieces):
            if at % 2:  # a control token of one character cannot be guarded, so none is taken
                is_safe = len(piece) > 1
                ids += [self.controls[piece]["id"]] if is_safe else tokenizer.encode(piece, False)
                continue
            text = piece.replace(guard, "").replace(f"\\u{ord(guard):x}", "")
            if at and self.controls[pieces[at - 1]].get("rstrip"):
                text = text.lstrip()
            if at + 1 < len(pieces) and self.controls[pieces[at + 1]].get("lstrip"):
                text = text.rstrip()
            if text and opens and not at:
                ids += tokenizer.encode(text, start=False)
            elif text:
                ids += tokenizer.encode_after_markup(text)
        return ids
