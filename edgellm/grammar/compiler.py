"""From a schema and a tokenizer to everything that constrained decoding needs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from edgellm.errors import InputError
from edgellm.grammar.automaton import Automaton, build_automaton
from edgellm.grammar.layout import CType, lay_out
from edgellm.grammar.matcher import Matcher
from edgellm.grammar.shapes import max_spacing
from edgellm.grammar.tokens import TokenTable, choose_tokens
from edgellm.grammar.wide_schema import MAX_ITEMS, MAX_STRING, Note, read_wide
from edgellm.tokenizer import Tokenizer


@dataclass(frozen=True)
class Style:
    """A manifest stores these fields by name."""

    max_string: int = MAX_STRING  # where the schema has no bound
    max_items: int = MAX_ITEMS
    spaced: bool = False  # the model chooses the white space and the tokens, so nothing is forced


@dataclass(frozen=True)
class Grammar:
    schema: Any
    automaton: Automaton
    tokens: TokenTable
    struct: CType
    style: Style = field(default_factory=Style)
    notes: tuple[Note, ...] = ()

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.automaton, self.tokens)

    @property
    def schema_text(self) -> str:
        try:
            return json.dumps(self.schema, separators=(",", ":"))
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"The schema cannot be saved as JSON: {error}. Correct it.") from None

    @property
    def max_tokens(self) -> int:
        """No answer has more bytes than this, and every token adds at least one."""
        shape = self.struct.shape
        return shape.max_bytes + self.style.spaced * (1 + max_spacing(shape))


def compile_schema(
    schema: Any, tokenizer: Tokenizer | None, stops: Sequence[int], style: Style | None = None
) -> Grammar:
    """`schema` is the parsed JSON, and `stops` are the tokens with which the model ends a text."""
    style = style or Style()
    root, notes = read_wide(schema, style.max_string, style.max_items)
    if tokenizer is None:
        raise InputError(
            "A schema constrains text, but the model has no tokenizer. Pass --tokenizer."
        )
    automaton = build_automaton(root, style.spaced)
    tokens = choose_tokens(root, tokenizer, stops, automaton)
    return Grammar(schema, automaton, tokens, lay_out(root), style, notes)
