"""Lays out a template, named by its path under templates/export or templates."""

import textwrap
from typing import Any

import jinja2

from edgellm.files import resources
from edgellm.planner.placement import Address

TEMPLATES = resources.TEMPLATES / "export"
# Beside these, `*` and `/` could open or close a comment, and `?` could begin a trigraph.
_SAFE = frozenset(range(0x20, 0x7F)) - frozenset(b'"\\*/?')


def c_value(value: Any) -> str:
    """A C initialiser. Fields that are zero are left out."""
    match value:
        case Address(arena=arena, offset=offset):
            memory = "EL_WEIGHTS" if arena is None else f"EL_ARENA({arena})"
            return f"EL_AT({memory}, {offset:#x})"
        case dict():
            return "{" + ", ".join(f".{key} = {c_value(v)}" for key, v in value.items() if v) + "}"
        case list():
            return "{" + ", ".join(map(c_value, value)) + "}"
        case str():
            return value
    return f"{int(value)}u" if value >= 2**31 else str(int(value))


def c_fields(fields: dict[str, Any]) -> str:
    """The inside of a designated initialiser, in lines that break between fields."""
    atoms = [f".{key} = {c_value(v)},".replace(" ", "\0") for key, v in fields.items() if v]
    text = textwrap.fill(
        " ".join(atoms),
        100,
        initial_indent="    ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return text.replace("\0", " ")


def c_string(text: bytes) -> str:
    """A string literal that is also inert inside a comment."""
    escaped = (
        chr(byte) if byte in _SAFE else '\\"' if byte == ord('"') else f"\\{byte:03o}"
        for byte in text
    )
    return f'"{"".join(escaped)}"'


def c_comment(text: bytes) -> str:
    return c_string(text)[1:-1].replace('\\"', '"')


_JINJA = jinja2.Environment(
    loader=jinja2.FileSystemLoader([TEMPLATES, resources.TEMPLATES]),
    autoescape=jinja2.select_autoescape(["html.j2"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_JINJA.filters |= {f.__name__: f for f in (c_value, c_fields, c_string, c_comment)}
_JINJA.filters["grouped"] = "{:,}".format


def render(template: str, **values: Any) -> str:
    return _JINJA.get_template(f"{template}.j2").render(**values)
