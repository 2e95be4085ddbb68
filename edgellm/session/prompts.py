"""Turns messages and tools, in OpenAI's shapes, into tokens through the checkpoint's template."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NoReturn

from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.session.tool_calls import HERMES, CallFormat, Schema, format_in
from edgellm.tokenizer import Tokenizer, render_chat
from edgellm.tokenizer.markup import Markup

Json = Mapping[str, Any]

MAX_TOOLS = 128

_ROLES = {"developer": "system"} | {role: role for role in ("system", "user", "assistant", "tool")}
_PROBE = "edgellm_probe"
_USER = {"role": "user", "content": "Hello"}
_INSTRUCTION = (
    "You can call these functions:\n{tools}\n\nTo call one, answer in this form:\n{example}\n"
    "If none of them is needed, answer in plain text."
)


def refuse(param: str, problem: str) -> NoReturn:
    raise InputError(f"`{param}` {problem}", param=param)


def read_tools(tools: Any) -> dict[str, Schema]:
    """The schema that each tool's arguments are held to, by its name."""
    if not isinstance(tools, list | tuple) or len(tools) > MAX_TOOLS:
        refuse("tools", f"must be a list of at most {MAX_TOOLS}.")
    schemas: dict[str, Schema] = {}
    for index, tool in enumerate(tools):
        function = tool.get("function") if isinstance(tool, Mapping) else None
        if not isinstance(function, Mapping) or tool.get("type") != "function":
            refuse(f"tools[{index}]", 'must be {"type": "function", "function": {...}}.')
        name, schema = function.get("name"), function.get("parameters") or {"properties": {}}
        if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII):
            refuse(f"tools[{index}].function.name", "must be 1 to 64 letters, digits, _ . or -.")
        if name in schemas:
            refuse(f"tools[{index}].function.name", f"is {name!r} again. Give each tool its own.")
        if not isinstance(schema, dict) or schema.get("type", "object") != "object":
            refuse(f"tools[{index}].function.parameters", "must be the schema of an object.")
        schemas[name] = {"type": "object", **schema}
        listed, required = schema.get("properties"), schema.get("required", [])
        is_whole = isinstance(listed, dict) and not schema.keys() & {
            "allOf",
            "anyOf",
            "oneOf",
            "$ref",
        }
        if (
            is_whole
            and isinstance(required, list)
            and all(str(key) in (listed or ()) for key in required)
        ):
            schemas[name].setdefault("additionalProperties", False)  # a function takes no others
    return schemas


def read_messages(messages: Any) -> list[dict[str, Any]]:
    """As templates expect them: content is text, and arguments are objects."""
    if not isinstance(messages, list | tuple) or not messages:
        refuse("messages", "must be a list of at least one message.")
    return [_message(each, f"messages[{index}]") for index, each in enumerate(messages)]


def _message(given: Any, place: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        refuse(place, "must be an object with a role and content.")
    if not isinstance(role := given.get("role"), str) or role not in _ROLES:
        refuse(f"{place}.role", f"must be one of {', '.join(_ROLES)}.")
    for key in ("audio", "function_call", "images"):
        if given.get(key):
            refuse(f"{place}.{key}", "is not supported. Use text and tool_calls.")
    content, calls = given.get("content"), given.get("tool_calls")
    content = given.get("refusal") or "" if content is None and role == "assistant" else content
    if isinstance(content, list):
        parts = enumerate(content)
        content = "\n".join(_part(part, f"{place}.content[{index}]") for index, part in parts)
    if not isinstance(content, str):
        refuse(f"{place}.content", "must be text, or a list of text parts.")
    message: dict[str, Any] = {"role": _ROLES[role], "content": content}
    for key in ("name", "tool_call_id", "reasoning_content"):
        if given.get(key) is not None:
            if not isinstance(given[key], str):
                refuse(f"{place}.{key}", "must be text.")
            message[key] = given[key]
    if calls:
        if role != "assistant" or not isinstance(calls, list):
            refuse(f"{place}.tool_calls", "must be a list, in an assistant's message.")
        message["tool_calls"] = [_call(c, f"{place}.tool_calls[{i}]") for i, c in enumerate(calls)]
    return message


def _part(part: Any, place: str) -> str:
    kind = part.get("type") if isinstance(part, Mapping) else None
    if kind not in ("text", "refusal") or not isinstance(part.get(kind), str):
        refuse(place, 'must be {"type": "text", "text": "..."}. The model reads only text.')
    return part[kind]


def _call(call: Any, place: str) -> dict[str, Any]:
    function = call.get("function") if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        refuse(place, "must have a function with a name and arguments.")
    arguments = function.get("arguments") or {}
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        refuse(f"{place}.function.arguments", "must be a JSON object, or the text of one.")
    function = {"name": function["name"], "arguments": arguments}
    return {"id": str(call.get("id", "")), "type": "function", "function": function}


class Prompter:
    """What a template cannot show, such as tools or a system message, is written into its text."""

    def __init__(self, tokenizer: Tokenizer, graph: Graph, context: int | None = None) -> None:
        self._context = context
        self._tokenizer, self._graph, self.markup = tokenizer, graph, Markup(tokenizer)

    @cached_property
    def shows_tools(self) -> bool:
        return self._shows([_USER], tools=[_probe_tool(_PROBE)])

    @cached_property
    def call_format(self) -> CallFormat | None:
        """None if the template has tools in a format that is not known."""
        if own := format_in(self._tokenizer.chat_template or ""):
            return own
        added = self._tokenizer.description["added_tokens"]
        return format_in("\0".join(t["content"] for t in added)) if self.shows_tools else HERMES

    def encode(
        self, messages: Sequence[Json], tools: Sequence[Json] = (), variables: Json | None = None
    ) -> list[int]:
        """The tokens that follow the export's prefix, up to where the reply begins."""
        given: list[Any] = [read_messages(messages), list(tools), dict(variables or {})]
        try:
            guard = self.markup.free_guard(given)
            safe, safe_tools, safe_variables = self.markup.guarded(given, guard)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"The messages and tools are not JSON: {error}.") from None
        for message, original in zip(safe, given[0], strict=True):
            message["role"] = original["role"]
        if not self._graph.prefix_opens_chat:
            self.check_size(markup := self._render(safe, safe_tools, safe_variables))
            ids = self.markup.encode(markup, guard)
            return (
                ids[1:] if self._graph.prefix and ids[:1] == self._tokenizer.start_tokens else ids
            )
        if safe[0]["role"] == "system":
            refuse("messages[0]", "is a system message, and the export already holds one.")
        system = {"role": "system", "content": guard + _PROBE}
        before, _, after = self._render([system, *safe], safe_tools, safe_variables).partition(
            system["content"]
        )
        if not self._render([system, _USER], [], {}).startswith(before + system["content"]):
            refuse("tools", "would come before the export's system message. Export without it.")
        self.check_size(after)
        return self.markup.encode(after, guard, opens=False)

    def check_size(self, text: str) -> None:
        """Refuses at once what could not fit if every token were the longest."""
        if self._context and len(text) > 2 * self._context * self._longest_token:  # with guards
            raise InputError(
                f"The prompt has {len(text):,} characters, far more than the context of "
                f"{self._context:,} tokens holds. Shorten it.",
                code="context_length_exceeded",
            )

    @cached_property
    def _longest_token(self) -> int:
        return max(map(len, [*self._tokenizer.token_bytes, *self.markup.controls]))

    def _render(self, messages: list[Any], tools: list[Json], variables: Json) -> str:
        form = self.call_format or HERMES
        if any("tool_calls" in each or each["role"] == "tool" for each in messages):
            messages = self._with_tool_turns(messages, form)
        if tools and not self.shows_tools:
            listed = "\n".join(json.dumps(each["function"], ensure_ascii=False) for each in tools)
            example = form.write([("NAME", {"ARGUMENT": "VALUE"})])
            system = {
                "role": "system",
                "content": _INSTRUCTION.format(tools=listed, example=example),
            }
            leads = messages[0]["role"] == "system"
            messages = [_joined(messages[0], system) if leads else system, *messages[leads:]]
            tools = []
        if messages[0]["role"] == "system" and messages[1:] and not self._shows_system:
            messages = [_joined(messages[0], messages[1]) | {"role": "user"}, *messages[2:]]
        return render_chat(self._tokenizer, messages, **{**variables, "tools": tools or None})

    def _with_tool_turns(self, messages: list[Any], form: CallFormat) -> list[Any]:
        shows_calls, shows_results = self._shows_tool_turns
        changed: list[Any] = []
        for is_result, run in groupby(messages, lambda message: message["role"] == "tool"):
            if is_result and not shows_results:
                results = (f"<tool_response>\n{each['content']}\n</tool_response>" for each in run)
                changed.append({"role": "user", "content": "\n".join(results)})
                continue
            for message in run:
                if "tool_calls" in message and not shows_calls:
                    functions = (call["function"] for call in message["tool_calls"])
                    calls = form.write([(each["name"], each["arguments"]) for each in functions])
                    text = "\n".join(filter(None, [message["content"], calls]))
                    message = {"role": "assistant", "content": text}
                changed.append(message)
        return changed

    @cached_property
    def _shows_system(self) -> bool:
        return self._shows([{"role": "system", "content": _PROBE}, _USER])

    @cached_property
    def _shows_tool_turns(self) -> tuple[bool, bool]:
        def shows(name: str, result: str) -> bool:
            call = _call({"id": "a" * 9, "function": {"name": name}}, "")
            turns = [
                {"role": "assistant", "content": "", "tool_calls": [call]},
                {"role": "tool", "content": result, "tool_call_id": call["id"]},
            ]
            return self._shows([_USER, *turns], tools=[_probe_tool("f")])

        calls = shows(_PROBE, "ok")
        return calls, (calls or self.shows_tools) and shows("f", _PROBE)

    def _shows(self, messages: Sequence[Json], **variables: Any) -> bool:
        try:
            return _PROBE in render_chat(self._tokenizer, messages, **variables)
        except InputError:
            return False


def _joined(first: Json, second: Json) -> dict[str, Any]:
    content = f"{first['content']}\n\n{second['content']}"
    return {"role": first["role"], "content": content}


def _probe_tool(name: str) -> Json:
    parameters = {"type": "object", "properties": {"a": {"type": "string", "description": "a"}}}
    function = {"name": name, "description": "d", "parameters": parameters}
    return {"type": "function", "function": function}
