"""Lays out a template, named by its path under templates/export or templates."""

import json
import re
import textwrap
from typing import Any

import jinja2

from edgellm.files import resources
from edgellm.planner.placement import Address

TEMPLATES = resources.TEMPLATES / "export"
_COLUMNS = 100
# Beside these, `*` and `/` could open or close a comment, and `?` could begin a trigraph.
_SAFE = frozenset(range(0x20, 0x7F)) - frozenset(b'"\\*/?')
_ACTIVE_IN_A_COMMENT = re.compile(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?")


def c_value(value: Any) -> str:
    """A C initialiser on one line. Fields that are zero are left out."""
    match value:
        case Address(arena=arena, offset=offset):
            memory = "EL_WEIGHTS" if arena is None else f"EL_ARENA({arena})"
            return f"EL_AT({memory}, {offset:#x})"
        case dict() | list():
            return "{" + ", ".join(label + c_value(each) for label, each in _members(value)) + "}"
        case str():
            return value
    return f"{int(value)}u" if value >= 2**31 else str(int(value))


def c_fields(value: dict[str, Any] | list[Any], depth: int = 1) -> str:
    """The inside of an initialiser. Lines break between members, and inside one that is long."""
    indent, lines, is_open = "    " * depth, [], False
    for label, each in _members(value):
        text = f"{label}{c_value(each)},"
        if len(indent + text) > _COLUMNS and isinstance(each, dict | list):
            lines += [f"{indent}{label}{{", c_fields(each, depth + 1), f"{indent}}},"]
            is_open = False
        elif is_open and len(f"{lines[-1]} {text}") <= _COLUMNS:
            lines[-1] += f" {text}"
        else:
            lines.append(indent + text)
            is_open = True
    return "\n".join(lines)


def c_define(macro: str, value: Any) -> str:
    text = f"#define {macro} {c_value(value)}".rstrip()
    lines = textwrap.wrap(text, _COLUMNS - 2, subsequent_indent="    ", break_long_words=False)
    return text if len(text) <= _COLUMNS else " \\\n".join(lines)


def _members(value: dict[str, Any] | list[Any]) -> list[tuple[str, Any]]:
    if isinstance(value, list):
        return [("", each) for each in value]
    return [(f".{key} = ", each) for key, each in value.items() if _is_set(each)]


def _is_set(value: Any) -> bool:
    return any(map(_is_set, value.values())) if isinstance(value, dict) else bool(value)


def c_string(text: bytes) -> str:
    """A string literal that is also inert inside a comment."""
    escaped = (
        chr(byte) if byte in _SAFE else '\\"' if byte == ord('"') else f"\\{byte:03o}"
        for byte in text
    )
    return f'"{"".join(escaped)}"'


def c_comment(text: bytes) -> str:
    """UTF-8 as it reads. What is invisible, or would act as C, gets JSON's escapes."""
    shown = "".join(c if c.isprintable() else _escape(c) for c in text.decode())
    return _ACTIVE_IN_A_COMMENT.sub(lambda found: _escape(found[0]), shown)


def _escape(character: str) -> str:
    return f"\\u{ord(character):04x}" if character.isascii() else json.dumps(character)[1:-1]


_JINJA = jinja2.Environment(
    loader=jinja2.FileSystemLoader([TEMPLATES, resources.TEMPLATES]),
    autoescape=jinja2.select_autoescape(["html.j2"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_JINJA.filters |= {f.__name__: f for f in (c_value, c_fields, c_define, c_string, c_comment)}
_JINJA.filters["grouped"] = "{:,}".format


def render(template: str, **values: Any) -> str:
    return _JINJA.get_template(f"{template}.j2").render(**values)
