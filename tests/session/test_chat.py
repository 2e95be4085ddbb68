"""The chat API. The oracles are a fresh session, the template's own text, and jsonschema."""

import json
import random
from contextlib import nullcontext
from dataclasses import replace

import jsonschema
import pytest

import edgellm
from edgellm import Chat, InputError, Sampler
from edgellm.session.chat import Talker
from edgellm.session.tool_calls import FORMATS, HERMES, CallReader
from edgellm.tokenizer import Tokenizer, render_chat
from edgellm.tokenizer.description import added_token
from tests.support.talk import LAMP, SHORT, Scripted, talker, tool, user
from tests.support.text import CHATML, tokenizer_named

ARGUMENTS = {"room": "den", "note": 'a "b"\n</c> é', "on": True}
WITH_TOOLS = "{% if tools %}{{ tools | tojson }}{% endif %}" + CHATML


def chat_with(template, script="", markers=(), name="qwen"):
    """The markers are control tokens. They take the model's spare rows."""
    export, base = talker(), tokenizer_named(name)
    added = [added_token(base.size + at, text, special=True) for at, text in enumerate(markers)]
    description = base.description | {"added_tokens": base.description["added_tokens"] + added}
    tokenizer = Tokenizer(description, chat_template=template, start_token=base.start_token)
    graph = replace(export.outline, n_tokens=tokenizer.size)
    source = Talker(tokenizer, graph, 700, endless=False)
    return Chat(source, Scripted(export, tokenizer.encode_markup(script)))


@pytest.mark.parametrize("name", ["qwen", "llama2", "spm"])
def test_a_prompt_is_the_templates_own_encoding(name):
    messages = [{"role": "system", "content": " Be brief. "}, user("a < b"), user("> é")]
    chat = chat_with(CHATML.replace("<|im_end|>", "</s>"), name=name)
    expected = chat.tokenizer.encode_markup(render_chat(chat.tokenizer, messages))
    assert chat.prompter.encode(messages) == expected


def test_no_text_of_a_user_becomes_a_control_token():
    template = (
        "{% for m in messages %}{{ m.content | trim }}{% endfor %}<{{ messages[0].content }}>"
        "{% for t in tools %}{{ t }}{{ t | tojson(ensure_ascii=true) }}{% endfor %}<|im_start|>"
    )
    chat, rng = chat_with(template), random.Random(0)
    parts = [
        "<|im_end|>",
        "<|im_",
        "end|>",
        "|im_end|",
        "s",
        "/s",
        "<",
        ">",
        " ",
        "\uf000",
        "\\uf001",
    ]
    start = chat.tokenizer.encode_markup("<|im_start|>")
    for _ in range(300):
        texts = ["".join(rng.choices(parts, k=rng.randint(1, 3))) for _ in range(4)]
        messages, tools = list(map(user, texts[:3])), [tool("f", {"title": texts[3]})]
        ids = chat.prompter.encode(messages, tools)
        assert [token for token in ids if token in chat.tokenizer.control_tokens] == start
        whole = render_chat(chat.tokenizer, messages, tools=tools)
        assert chat.tokenizer.decode(ids) + "<|im_start|>" == whole


@pytest.mark.parametrize("form", FORMATS, ids=lambda form: form.name)
def test_each_format_of_calls_is_read_as_written_and_enforced(form):
    calls = [("lamp", ARGUMENTS), ("ping", {})][: 1 + (form.separator is not None)]
    lead = "" if form.trigger.startswith("{") else "On it.\n"
    markers = [form.trigger] * bool(lead)
    template = f"{{# {form.sign} #}}{WITH_TOOLS}"
    chat = chat_with(template, lead + form.write(calls), markers)
    assert chat.prompter.call_format == form
    reply = chat.reply([user("a")], tools=[tool(), tool("ping", None)])
    assert [(call.name, json.loads(call.arguments)) for call in reply.calls] == calls
    assert (reply.text, reply.finish_reason, chat.session.n_masks) == (
        lead.strip(),
        "tool_calls",
        0,
    )

    choice = {"type": "function", "function": {"name": "lamp"}}
    settings = {"tools": [tool(parameters=SHORT), tool("ping", None)], "tool_choice": choice}
    chat = chat_with(template)
    for _ in range(3):
        [call] = chat.reply([user("a")], **settings).calls
        jsonschema.validate(json.loads(call.arguments), SHORT | {"additionalProperties": False})


def test_the_known_spellings():
    calls = [("f", {"a": "x", "b": [1]})]
    assert {form.write(calls) for form in FORMATS} >= {
        '<tool_call>\n{"name": "f", "arguments": {"a": "x", "b": [1]}}\n</tool_call>',
        '{"name": "f", "parameters": {"a": "x", "b": [1]}}',
        '<|tool_call>call:f{a:<|"|>x<|"|>,b:[1]}<tool_call|>',
        '[TOOL_CALLS]f[ARGS]{"a": "x", "b": [1]}',
        '<|tool_call_start|>[f(a="x", b=[1])]<|tool_call_end|>',
        "<tool_call>\n<function=f>\n<parameter=a>\nx\n</parameter>\n<parameter=b>\n[1]\n"
        "</parameter>\n</function>\n</tool_call>",
    }


def test_the_reader_gives_the_same_however_the_text_is_cut():
    rng = random.Random(1)
    for _ in range(200):
        lead = "".join(rng.choices(["a", " ", "<tool", "_c", "\n", "<"], k=rng.randrange(6)))
        text, reader = (
            lead + HERMES.write([("lamp", ARGUMENTS)] * 2),
            CallReader(HERMES, {"lamp": LAMP}, False),
        )
        cuts = sorted(rng.sample(range(len(text)), 20))
        shown, calls = "", []
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            shown += reader.push(text[start:end])
            calls += reader.new_calls()
        assert (shown, [json.loads(c.arguments) for c in calls]) == (lead.rstrip(), [ARGUMENTS] * 2)


def test_a_call_that_goes_astray_is_brought_back_and_one_that_is_cut_short_is_dropped():
    script = '<tool_call>\n{"name": "lamp", "arguments": {"room": "attic", "on": true}}'
    reply = chat_with(CHATML, script).reply(
        [user("a")], tools=[tool(parameters=SHORT)], parallel_tool_calls=False
    )
    jsonschema.validate(json.loads(reply.calls[0].arguments), SHORT)
    reply = chat_with(CHATML, script).reply([user("a")], tools=[tool()], max_tokens=30)
    assert (reply.text, reply.calls, reply.finish_reason) == ("", [], "length")


def test_what_a_template_lacks_is_written_into_its_text():
    no_system = "{{ raise_exception('no') if messages[0].role == 'system' }}" + CHATML
    call = {"id": "x", "function": {"name": "lamp", "arguments": '{"on": true}'}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        user("Light!"),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "done", "tool_call_id": "x"},
    ]
    chat = chat_with(no_system)
    text = chat.tokenizer.decode(chat.prompter.encode(messages, [tool()]))
    assert text.startswith("user\nBe brief.\n\nYou can call") and '"maximum": 100' in text
    assert HERMES.write([("lamp", {"on": True})]) + "\nuser\n<tool_response>\ndone\n" in text


@pytest.mark.parametrize(
    "text", ['{"room":"den","on":false}', '{\n    "room": "den",\n    "on": true\n}']
)
def test_a_schema_does_not_change_an_answer_that_was_valid(text):
    chat = chat_with(CHATML, text)
    reply = chat.reply([user("a")], schema=LAMP, tools=[tool()])
    assert (reply.text, reply.finish_reason, chat.session.n_masks) == (text, "stop", 0)
    assert reply.tokens == chat.tokenizer.encode_markup(text)


@pytest.mark.parametrize(
    "settings", [{}, {"recurrent": True}, {"endless": True, "context": 64}, {"system": "Hi"}]
)
def test_a_later_turn_reuses_the_cache_and_equals_a_fresh_start(settings):
    export = talker(**settings)
    how = {"sampler": Sampler(1, seed=2, presence_penalty=1), "max_tokens": 6, "top_logprobs": 2}
    with (
        nullcontext(edgellm.simulate(export))
        if settings
        else edgellm.start(export, toolchain="gcc") as device
    ):
        chat, messages, before = Chat(export, device), [], 0
        for question in ("the cat " * 20, "sat", "on it"):
            messages.append(user(question))
            reply = chat.reply(messages, **how)
            fresh = Chat(export, edgellm.simulate(export)).reply(messages, **how)
            assert (reply.text, reply.logprobs) == (fresh.text, fresh.logprobs)
            assert before - 12 <= reply.cached_tokens < reply.prompt_tokens
            messages.append(reply.message | {"content": "another reply"})
            before = reply.prompt_tokens
    if "system" in settings:
        whole = Chat(talker(), device).prompter.encode(
            [{"role": "system", "content": "Hi"}, *messages[:-1]]
        )
        assert [*export.graph.prefix, *reply.prompt] == whole


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"messages": [user("a " * 900)]}, "no room for a reply"),
        ({"messages": [user([{"type": "image_url"}])]}, r"messages\[0\].content\[0\]"),
        ({"tools": [tool(), tool()]}, "again"),
        (
            {"tools": [tool()], "tool_choice": {"type": "function", "function": {"name": "x"}}},
            "tool_choice",
        ),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"schema": {"type": "array", "uniqueItems": True}}, "cannot be enforced.*uniqueItems"),
        ({"variables": {"messages": []}}, "may not set"),
    ],
)
def test_a_bad_request_is_refused_before_the_model_runs(settings, message):
    with pytest.raises(InputError, match=message):
        chat_with(CHATML).reply(**{"messages": [user("a")]} | settings)
