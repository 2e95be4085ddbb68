"""How each family writes a tool call: the grammar that enforces it, and the reader of its text."""

import json
import re
import secrets
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from edgellm.errors import InputError
from edgellm.session.guide import ANNOTATIONS, json_rule

Schema = dict[str, Any]

_ID = "{id}"  # in a format: nine letters and digits, which is all that Mistral's templates take
_ID_PATTERN = "[a-zA-Z0-9]{9}"
_DEFINITIONS = ("$defs", "definitions")
_OWN_KEYWORDS = {"type", "properties", "required", "additionalProperties", *_DEFINITIONS}


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # a JSON object


@dataclass(frozen=True)
class Fields:
    """Arguments that are written one by one, and not as a JSON object."""

    before_key: str
    after_key: str
    after_value: str
    separator: str = ""
    quote: str = ""  # around a string, in place of JSON's
    sorts: bool = False  # the keys come in alphabetical order

    @property
    def after_string(self) -> str:
        """If there is any, a string is written as it is, with no escapes."""
        return self.quote + self.after_value

    def in_order(self, values: Mapping[str, Any]) -> list[str]:
        return sorted(values, key=str.lower) if self.sorts else list(values)

    def write(self, key: str, value: Any) -> str:
        is_bare = self.after_string and isinstance(value, str)
        text = self.quote + value + self.quote if is_bare else _json(value)
        return self.before_key + key + self.after_key + text + self.after_value


@dataclass(frozen=True)
class CallFormat:
    """Calls are `opening`, each call with `separator` between, and `closing`.

    A call is `head`, the name, `middle`, the arguments and `tail`.
    """

    name: str
    sign: str  # by which a template, or else a vocabulary, is known to use it
    trigger: str  # the text from which a reply is a call
    head: str
    middle: str
    tail: str
    separator: str | None = "\n"  # None: the model makes one call at a time
    opening: str = ""
    closing: str = ""
    fields: Fields | None = None

    @property
    def text(self) -> str:
        """Has all of its markers."""
        quote = self.fields.quote if self.fields else ""
        return self.opening + self.head + self.middle + quote + self.tail + self.closing

    def write(self, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
        middle = self.middle.replace(_ID, "a" * 9)
        each = (self.head + name + middle + self._arguments(a) + self.tail for name, a in calls)
        return self.opening + (self.separator or "").join(each) + self.closing

    def rules(self, tools: Mapping[str, Schema], parallel: bool) -> list[str]:
        """In llguidance's Lark, with `calls` at the top."""
        repeats = parallel and self.separator is not None
        more = f"({_literal(self.separator or '')} call)*" if repeats else ""
        rules = [
            f"calls: {_literal(self.opening)} call {more} {_literal(self.closing)}",
            f"call: {_literal(self.head)} ({' | '.join(f't{i}' for i in range(len(tools)))})",
        ]
        for i, (name, schema) in enumerate(tools.items()):
            middle = f" /{_ID_PATTERN}/ ".join(map(_literal, (name + self.middle).split(_ID)))
            rules.append(f"t{i}: {middle} a{i} {_literal(self.tail)}")
            if self.fields:
                rules += _field_rules(self.fields, name, schema, f"a{i}")
            else:
                rules.append(json_rule(f"a{i}", schema))
        return rules

    def _arguments(self, values: Mapping[str, Any]) -> str:
        if not (fields := self.fields):
            return _json(values)
        return fields.separator.join(
            fields.write(key, values[key]) for key in fields.in_order(values)
        )


_NAME, _ARGUMENTS = '{"name": "', '", "arguments": '
_TAG, _MISTRAL = "<tool_call>", "[TOOL_CALLS]"
_CALLS, _CALL, _SEP = "<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>"
_CALLS_END, _CALL_END = "<｜tool▁calls▁end｜>", "<｜tool▁call▁end｜>"
_LFM = "<|tool_call_start|>"

HERMES = CallFormat("Hermes", _TAG, _TAG, f"{_TAG}\n{_NAME}", _ARGUMENTS, "}\n</tool_call>")
# The first whose sign is found wins.
FORMATS = (
    CallFormat(
        *("Qwen XML", "<parameter=", _TAG, f"{_TAG}\n<function=", ">\n"),
        tail="</function>\n</tool_call>",
        fields=Fields("<parameter=", ">\n", "\n</parameter>\n"),
    ),
    CallFormat(
        *("key and value", "<arg_key>", _TAG, _TAG, "\n", "</tool_call>"),
        fields=Fields("<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n"),
    ),
    CallFormat(
        *("Gemma 4", "<|tool_call>", "<|tool_call>", "<|tool_call>call:", "{", "}<tool_call|>", ""),
        fields=Fields("", ":", "", ",", quote='<|"|>', sorts=True),
    ),
    HERMES,
    CallFormat("Mistral", "[CALL_ID]", _MISTRAL, _MISTRAL, f"[CALL_ID]{_ID}[ARGS]", "", ""),
    CallFormat("Mistral", "[ARGS]", _MISTRAL, _MISTRAL, "[ARGS]", "", ""),
    *(
        CallFormat(name, sign, marker, _NAME, _ARGUMENTS, "}", ", ", f"{marker}{space}[", "]")
        for name, sign, marker, space in (
            ("Mistral", f"{_MISTRAL} [", _MISTRAL, " "),
            ("Mistral", _MISTRAL, _MISTRAL, ""),
            ("Granite 3", "<|tool_call|>", "<|tool_call|>", ""),
        )
    ),
    CallFormat(
        *("LFM", _LFM, _LFM, "", "(", ")", ", ", f"{_LFM}[", "]<|tool_call_end|>"),
        fields=Fields("", "=", "", ", "),
    ),
    CallFormat(
        *("DeepSeek", f"{_CALL}' + tool['type']", _CALLS, f"{_CALL}function{_SEP}", "\n```json\n"),
        *(f"\n```{_CALL_END}", "\n", _CALLS, _CALLS_END),
    ),
    CallFormat("DeepSeek", _CALLS, _CALLS, _CALL, _SEP, _CALL_END, "", _CALLS, _CALLS_END),
    CallFormat("Llama 3", "ipython", '{"name":', _NAME, '", "parameters": ', "}", None),
)


def format_in(text: str) -> CallFormat | None:
    return next((each for each in FORMATS if each.sign in text), None)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _literal(text: str) -> str:
    return _json(text) if text else ""


def _field_rules(fields: Fields, tool: str, schema: Schema, stem: str) -> Iterator[str]:
    """The properties in order. The rule for each begins with it, or with a later one."""
    properties, required = schema.get("properties", {}), schema.get("required", [])
    others = sorted(schema.keys() - _OWN_KEYWORDS - ANNOTATIONS)
    if re.search(r'"\$ref": "(?!#/(\$defs|definitions)/)', _json(schema)):
        others.append("$ref")
    if not (isinstance(properties, dict) and isinstance(required, list)) or any(
        not isinstance(key, str) or key not in properties for key in required
    ):
        others.append("required")
    if others:
        raise InputError(
            f"This model writes arguments one by one, so {others[0]!r} at the top of {tool}'s "
            "parameters cannot be enforced. Use only properties, required and $defs there.",
            param="tools",
        )
    keys, shared = (
        fields.in_order(properties),
        {key: schema[key] for key in _DEFINITIONS if key in schema},
    )
    yield f"{stem}: " + (f"{stem}_0{'' if required else '?'}" if keys else '""')
    for at, key in enumerate(keys):
        own, later, end = f"{stem}_{at}", f"{stem}_{at + 1}", _literal(fields.after_value)
        rule = f"{_literal(fields.before_key + key + fields.after_key)} {own}_value"
        if at + 1 < len(keys):
            may_end = not set(keys[at + 1 :]) & set(required)
            rule += f" ({_literal(fields.separator)} {later}){'?' * may_end}"
            rule += "" if key in required else f" | {later}"
        yield f"{own}: {rule}"
        match _bare_strings(fields, properties[key]):
            case True:
                escaped = "".join(f"\\x{ord(letter):02x}" for letter in fields.after_string)
                yield f"{own}_value: {_literal(fields.quote)} {own}_text"
                yield f"{own}_text[lazy]: /(?s:.*){escaped}/"
            case [*choices]:
                quoted = (_json(fields.quote + each + fields.quote) for each in choices)
                yield f"{own}_value: ({' | '.join(quoted)}) {end}"
            case _:
                yield f"{own}_value: {own}_json {end}"
                yield json_rule(f"{own}_json", {"allOf": [properties[key]], **shared})


def _bare_strings(fields: Fields, schema: Any) -> bool | list[str]:
    """Whether any text may stand without quotes, or else which. All other values are JSON."""
    if not fields.after_string or not isinstance(schema, dict):
        return False
    rest = {key: value for key, value in schema.items() if key not in ANNOTATIONS}
    if rest in ({"type": "string"}, {"type": ["string", "null"]}):
        return True
    if rest.keys() == {"anyOf"} and isinstance(rest["anyOf"], list):
        return any(_bare_strings(fields, each) is True for each in rest["anyOf"])
    choices = rest.get("enum")
    if isinstance(choices, list) and rest in (
        {"enum": choices},
        {"enum": choices, "type": "string"},
    ):
        plain = all(isinstance(c, str) and fields.after_string[:-1] not in c for c in choices)
        return choices if plain and choices else False
    return False


class CallReader:
    """Parts a reply into its text and its calls. The grammar has accepted all that is a call."""

    def __init__(self, form: CallFormat, tools: Mapping[str, Schema], only_at_start: bool) -> None:
        self._format, self._tools = form, tools
        self._only_at_start, self._is_too_late = only_at_start, False
        self._held = ""
        self.calls_text: str | None = None  # from the trigger on
        self._read = len(form.opening)
        middle = _ID_PATTERN.join(map(re.escape, form.middle.split(_ID)))
        names = "|".join(map(re.escape, tools))
        self._name = re.compile(
            f"(?:{re.escape(form.separator or '')})?{re.escape(form.head)}({names}){middle}"
        )

    def push(self, text: str) -> str:
        """The text that is now known to come before any call."""
        if self.calls_text is not None:
            self.calls_text += text
            return ""
        if self._is_too_late:
            return text
        held, trigger = self._held + text, self._format.trigger
        if (at := held.find(trigger)) >= 0 and not (self._only_at_start and held[:at].strip()):
            self._held, self.calls_text = "", held[at:]
            return held[:at].rstrip()
        cut = next(at for at in range(len(held) + 1) if trigger.startswith(held[at:]))
        shown = held[:cut].rstrip()
        self._is_too_late = self._only_at_start and bool(shown)
        shown = held if self._is_too_late else shown
        self._held = held[len(shown) :]
        return shown

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held

    def new_calls(self) -> list[ToolCall]:
        """Those that have become whole."""
        calls, text, tail = [], self.calls_text or "", self._format.tail
        while found := self._name.match(text, self._read):
            try:
                arguments, end = self._arguments(text, found.end(), self._tools[found[1]])
            except (ValueError, RecursionError):  # there is more to come
                break
            if not text.startswith(tail, end):
                break
            self._read = end + len(tail)
            letters = (secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
            calls.append(ToolCall("".join(letters), found[1], arguments))
        return calls

    def _arguments(self, text: str, at: int, schema: Schema) -> tuple[str, int]:
        if not (fields := self._format.fields):
            end = json.JSONDecoder().raw_decode(text, at)[1]
            return text[at:end], end
        values: dict[str, str] = {}
        for key in fields.in_order(properties := schema.get("properties", {})):
            each = properties[key]
            start = fields.separator * bool(values) + fields.before_key + key + fields.after_key
            if not text.startswith(start, at):
                continue
            at += len(start)
            if bare := _bare_strings(fields, each):
                end = text.index(fields.after_string, at + len(fields.quote)) + len(fields.quote)
                value = text[at + len(fields.quote) : end - len(fields.quote)]
                is_null = not fields.quote and value in ("null", "None") and bare is True
                values[key] = _json(None if is_null and _is_nullable(each) else value)
            else:
                end = json.JSONDecoder().raw_decode(text, at)[1]
                values[key] = text[at:end]
            at = end + len(fields.after_value)
        return "{" + ", ".join(f"{_json(key)}: {value}" for key, value in values.items()) + "}", at


def _is_nullable(schema: Schema) -> bool:
    return schema.get("type") == ["string", "null"] or {"type": "null"} in schema.get("anyOf", ())
