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
        case "quote":
            return f"{name}_span"
    return f"{name}_{ctype.stem}"


def struct_declarations(grammar: Grammar, name: str) -> str:
    """Declares `<name>_answer` and its types. It needs stdbool.h and stdint.h."""
    values = {"max_tokens": grammar.max_tokens, "spaced": grammar.style.spaced}
    return render_struct("struct.h", grammar.struct, name, False, **values)


def struct_reader(grammar: Grammar, name: str) -> str:
    """Defines `el_read_answer`, which fills an answer's value from its JSON. It needs el_json.h."""
    firsts = first_edges(grammar.automaton)
    selectors = {shape: firsts[state] for shape, state in grammar.automaton.selectors.items()}
    return render_struct("reader.c", grammar.struct, name, selectors=selectors)


def field_reporter(grammar: Grammar, name: str) -> str:
    """For the firmware: defines `put_answer`, which reads the struct by its names."""
    return render_struct("fields.h", grammar.struct, name)


def render_struct(
    file: str, root: CType, name: str, encoder: bool = False, **values: object
) -> str:
    type_name = partial(_type_name, name=name)
    return render(
        f"grammar/{file}",
        name=name,
        root=root,
        tag_of=tag_of,
        encoder=encoder,
        type_name=type_name,
        **values,
    )
