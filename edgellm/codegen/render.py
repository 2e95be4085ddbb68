"""Lays out a template, named by its path under templates/export or templates."""

import textwrap
from typing import Any

import jinja2

from edgellm import resources
from edgellm.planner.placement import Address

TEMPLATES = resources.TEMPLATES / "export"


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


_JINJA = jinja2.Environment(
    loader=jinja2.FileSystemLoader([TEMPLATES, resources.TEMPLATES]),
    autoescape=jinja2.select_autoescape(["html.j2"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_JINJA.filters |= {"c_value": c_value, "c_fields": c_fields, "grouped": "{:,}".format}


def render(template: str, **values: Any) -> str:
    return _JINJA.get_template(f"{template}.j2").render(**values)
