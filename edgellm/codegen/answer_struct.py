"""The C that a schema becomes: the declaration of its struct, and the code that fills it."""

from functools import partial

from edgellm.codegen.render import render
from edgellm.grammar.compiler import Grammar
from edgellm.grammar.layout import CType, tag_of
from edgellm.grammar.tables import first_edges


def _type_name(ctype: CType, name: str) -> str:
    match ctype.kind:
        case "boolean":
            return "bool"
        case "number":
            return f"int{8 * ctype.size}_t"
        case "text":
            return "char"
    return f"{name}_{ctype.stem}"


def struct_declarations(grammar: Grammar, name: str) -> str:
    """Declares `<name>_answer` and its types. It needs stdbool.h and stdint.h."""
    return _render("struct.h", grammar, name, max_tokens=grammar.max_tokens, tag_of=tag_of)


def struct_reader(grammar: Grammar, name: str) -> str:
    """Defines `el_read_answer`, which fills an answer's value from its JSON. It needs el_json.h."""
    firsts = first_edges(grammar.automaton)
    selectors = {shape: firsts[state] for shape, state in grammar.automaton.selectors.items()}
    return _render("reader.c", grammar, name, selectors=selectors)


def field_reporter(grammar: Grammar, name: str) -> str:
    """For the firmware: defines `put_answer`, which reads the struct by its names."""
    return _render("fields.h", grammar, name)


def _render(file: str, grammar: Grammar, name: str, **values: object) -> str:
    type_name = partial(_type_name, name=name)
    return render(f"grammar/{file}", name=name, root=grammar.struct, type_name=type_name, **values)
