"""Constrained output as an optional part of an export's library."""

from edgellm.codegen.answer_struct import (
    field_reporter,
    render_struct,
    struct_declarations,
    struct_reader,
)
from edgellm.codegen.render import render
from edgellm.grammar import Grammar
from edgellm.grammar.layout import CType, answer_bytes
from edgellm.grammar.shapes import Constants, Object, meaning
from edgellm.grammar.tables import pack_tables
from edgellm.planner.addons import Addon

# Upper bounds for GCC and clang at -O2, which tests check against compiled code.
_BASE_CODE_BYTES = 5632
_PART_CODE_BYTES = 384  # the compiler may inline a whole reading step for each part of the struct
_BASE_STACK_BYTES = 384
_LEVEL_STACK_BYTES = 48
_DRAFT_BYTES = 560  # an el_draft with 64-bit pointers, but for its counters


def schema_addon(name: str, grammar: Grammar) -> Addon:
    reader, root = f"{name}_answer_reader.h", grammar.struct
    types = struct_declarations(grammar, name)
    return Addon(
        name="schema",
        source="grammar/el_answer.h",
        declarations=render("answer.h", name=name, NAME=name.upper(), types=types),
        defines={
            "EL_GRAMMAR_COUNTERS": f"{grammar.automaton.n_counters}u",
            "EL_ANSWER_READER": f'"../{reader}"',
            **({"EL_GRAMMAR_SPACED": 1} if grammar.style.spaced else {}),
        },
        data=pack_tables(grammar),
        identity=meaning(root.shape) + " spaced" * grammar.style.spaced,
        state_bytes=_DRAFT_BYTES + 8 * grammar.style.spaced + 2 * grammar.automaton.n_counters,
        code_bytes=_BASE_CODE_BYTES + sum(map(_reader_bytes, root.parts())),
        stack_bytes=_BASE_STACK_BYTES + _LEVEL_STACK_BYTES * _depth(root),
        firmware_ram_bytes=answer_bytes(root) + 4 * grammar.max_tokens + 16,
        printer=render_struct("printer.c", root, name),
        files={
            f"src/{reader}": struct_reader(grammar, name),
            "firmware/answer_fields.h": field_reporter(grammar, name),
        },
    )


def _reader_bytes(part: CType) -> int:
    """Its code, and the words that it looks for."""
    words = part.shape.spellings if isinstance(part.shape, Constants) else ()
    keys = [field.key for field in part.shape.fields] if isinstance(part.shape, Object) else []
    return _PART_CODE_BYTES + sum(len(word) + 4 for word in (*words, *keys))


def _depth(part: CType) -> int:
    return 1 + max((_depth(member.type) for member in part.members), default=0)
