"""A real server on the native runner, used through the `openai` client and plain HTTP."""

import json
import random
import time
from contextlib import ExitStack, closing
from pathlib import Path

import jsonschema
import openai
import pydantic
import pytest
from starlette.datastructures import Headers

import edgellm
from edgellm.cli import run_command
from edgellm.server.access import Access
from edgellm.server.errors import ApiError
from tests.e2e.test_embeddings import TEXTS
from tests.support import needs
from tests.support.encoders import text_encoder
from tests.support.exports import quick_export
from tests.support.talk import SHORT, talker, tool, user
from tools.serving import CHAT, load, serving

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client, of /v1/completions

FAST = ("--toolchain", "gcc", "--threads", 1)
ASK = {"model": "any", "messages": [user("the cat")], "seed": 1, "max_tokens": 12}
ENDLESS = {"prompt": "a", "max_tokens": 10**9, "logit_bias": {"70": 100}}
KEY = {"authorization": "Bearer sesame"}


@pytest.fixture(scope="module")
def server():
    needs.tool("gcc")
    with serving(talker().path, *FAST, "--max-body", "64K") as running:
        yield running


@pytest.fixture(scope="module")
def guarded():
    """Its context never fills, so a request can last for long."""
    needs.tool("gcc")
    options = "--api-key", "sesame", "--allow-origin", "http://ui.example", "--model-name", "pet"
    with serving(
        talker(endless=True, context=64).path, *FAST, *options, "--max-queue", 1
    ) as running:
        yield running


@pytest.fixture
def client(server):
    with openai.OpenAI(
        base_url=server.url, api_key="x", max_retries=0, _strict_response_validation=True
    ) as made:
        yield made


def wait_for(server, **state):
    while not state.items() <= (found := server.ask("/health")[1]).items():
        time.sleep(0.05)
    return found


def test_a_reply_is_the_simulators_whether_streamed_or_not(client):
    more = {"logprobs": True, "top_logprobs": 2, "presence_penalty": 1, "logit_bias": {"70": 2}}
    whole = client.chat.completions.create(**ASK, **more, extra_body={"min_p": 0.01})
    sampler = edgellm.Sampler(1, seed=1, min_p=0.01, presence_penalty=1, logit_bias={70: 2})
    chat = edgellm.Chat(talker(), edgellm.simulate(talker()))
    expected = chat.reply(ASK["messages"], sampler=sampler, max_tokens=12, top_logprobs=2)
    [choice] = whole.choices
    assert (choice.message.content, choice.finish_reason) == (expected.text, expected.finish_reason)
    found = [[t.logprob for t in (row, *row.top_logprobs)] for row in choice.logprobs.content]
    assert found == [[logprob for _, logprob in row] for row in expected.logprobs]

    more |= {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(**ASK, **more, extra_body={"min_p": 0.01})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected.text
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (
        len(expected.prompt),
        len(expected.tokens),
    )
    assert last.usage.prompt_tokens_details.cached_tokens == len(expected.prompt) - 1


def test_stop_strings_seeds_and_several_choices(client):
    first, second = client.chat.completions.create(**ASK, n=2).choices
    text = second.message.content
    assert first.message.content != text
    [cut] = client.chat.completions.create(**ASK | {"seed": 2}, stop=text[5:8]).choices
    assert (cut.message.content, cut.finish_reason) == (text[: text.index(text[5:8])], "stop")
    unseeded = (client.chat.completions.create(**ASK | {"seed": None}, n=4) for _ in range(2))
    assert len({str([c.message.content for c in each.choices]) for each in unseeded}) == 2


def test_plain_completions_take_text_and_ids(client, server):
    ids = talker().tokenizer.encode("the cat")
    settings = {"model": "m", "temperature": 0, "max_tokens": 5}
    session = edgellm.simulate(talker())
    session.feed(ids)
    expected = talker().tokenizer.decode(session.generate(None, 5))
    both = client.completions.create(prompt=[ids, ids], logprobs=1, **settings)
    assert [choice.text for choice in both.choices] == [expected] * 2
    assert both.usage.prompt_tokens == 2 * len(ids) and len(both.choices[1].logprobs.tokens) == 5
    chunks = server.stream("/v1/completions", settings | {"prompt": "the cat", "echo": True})
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == "the cat" + expected
    assert [model.id for model in client.models.list()] == [client.models.retrieve("model").id]


def test_a_tool_call_its_result_and_a_pydantic_answer(client):
    settings = ASK | {"tools": [tool(parameters=SHORT)], "max_tokens": 200}
    forced = settings | {"tool_choice": "required", "parallel_tool_calls": False}
    [choice] = client.chat.completions.create(**forced).choices
    [call] = choice.message.tool_calls
    jsonschema.validate(json.loads(call.function.arguments), SHORT)
    chunks = list(client.chat.completions.create(**forced, stream=True))
    [streamed] = [each for chunk in chunks for each in chunk.choices[0].delta.tool_calls or ()]
    assert streamed.function.arguments == call.function.arguments
    assert choice.finish_reason == chunks[-1].choices[0].finish_reason == "tool_calls"
    messages = [
        *ASK["messages"],
        choice.message,
        {"role": "tool", "tool_call_id": call.id, "content": "ok"},
    ]
    after = client.chat.completions.create(**settings | {"messages": messages, "max_tokens": 2})
    assert after.usage.prompt_tokens_details.cached_tokens > 100

    class Reading(pydantic.BaseModel):
        level: int = pydantic.Field(ge=0, le=9)
        on: bool | None

    parsed = client.chat.completions.parse(**ASK | {"max_tokens": 300}, response_format=Reading)
    assert isinstance(parsed.choices[0].message.parsed, Reading)


@pytest.mark.parametrize(
    ("path", "body", "status", "named"),
    [
        (CHAT, ASK | {"modalities": ["audio"]}, 400, "modalities"),
        (CHAT, ASK | {"mirostat": 2}, 400, "mirostat"),
        (CHAT, ASK | {"temperature": "1"}, 400, "temperature"),
        (CHAT, ASK | {"top_k": 65}, 400, "top_k"),
        (CHAT, ASK | {"logit_bias": {"99999": 1}}, 400, "logit_bias"),
        (CHAT, ASK | {"top_logprobs": 1}, 400, "top_logprobs"),
        (
            CHAT,
            ASK | {"stream": True, "messages": [user("a " * 900)]},
            400,
            "context_length_exceeded",
        ),
        (CHAT, {}, 400, "messages"),
        (CHAT, b'{"seed": NaN}', 400, "invalid_json"),
        (CHAT, b'{"user": "\\ud800"}', 400, "invalid_json"),
        (CHAT, b'{"user": ' + b"[" * 70 + b"]" * 70 + b"}", 400, None),
        (CHAT, b" " * 70_000, 413, "request_too_large"),
        (CHAT, None, 405, "unknown_url"),
        ("/v1/completions", {"prompt": "a", "suffix": "b"}, 400, "suffix"),
        ("/v1/embeddings", {"input": "a"}, 400, "unsupported_model"),
        ("/v1/models/other", None, 404, "model_not_found"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_an_error_has_openais_shape_and_names_the_field(server, path, body, status, named):
    found, answer = server.ask(path, body)
    assert (found, set(answer["error"])) == (status, {"message", "type", "param", "code"})
    assert named in (answer["error"]["param"], answer["error"]["code"])


def test_no_damage_to_a_request_is_the_servers_fault(server):
    rng, odd = random.Random(0), [None, [], {}, [[]], [{}], "", "a", -1, 1e30, True, {"type": []}]
    call = {"id": "a", "function": {"name": "lamp", "arguments": "{}"}}
    messages = [user([{"type": "text", "text": "a"}]), {"role": "assistant", "tool_calls": [call]}]
    good = load.request_for(5, 1) | {
        "tools": [tool()],
        "messages": messages,
        "stop": ["a"],
        "user": "x",
    }
    good |= {"tool_choice": {"type": "function", "function": {"name": "lamp"}}, "n": 1}
    assert server.ask(CHAT, good)[0] == 200
    for _ in range(150):
        place = body = json.loads(json.dumps(good))
        while True:
            key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
            if not (place[key] and isinstance(place[key], dict | list)) or rng.random() < 0.2:
                break
            place = place[key]
        place[key] = "a" if key == "max_tokens" else rng.choice(odd)
        assert server.ask(CHAT, body)[0] in (200, 400), body


def test_no_reply_depends_on_another_request(server):
    outcome = load.run(server, n_requests=100, n_clients=16, n_kinds=7, max_tokens=8)
    assert (outcome.compared, outcome.abandoned, outcome.refused, outcome.wrong) == (80, 10, 10, [])


def test_a_key_an_origin_and_a_name_are_checked(server, guarded):
    assert (
        guarded.ask("/v1/models")[0] == guarded.ask(CHAT, ASK, authorization="Bearer é")[0] == 401
    )
    assert guarded.ask(CHAT, ASK, **KEY)[0] == 404
    assert guarded.ask(CHAT, ASK | {"model": "pet"}, host="a.example", **KEY)[0] == 200
    assert guarded.ask(CHAT, ASK, origin="http://other.example", **KEY)[0] == 403
    with closing(guarded.send("/v1/models", origin="http://ui.example", **KEY)) as connection:
        assert (
            connection.getresponse().headers["access-control-allow-origin"] == "http://ui.example"
        )
    assert (
        server.ask(CHAT, ASK, origin="null")[0] == server.ask(CHAT, ASK, host="a.example")[0] == 403
    )
    for host in ("localhost:1", "[::1]:80", "pi", "pi.local", "Own.example:8"):
        Access(hosts=("own.example",)).check_source(Headers({"host": host}))
    with pytest.raises(ApiError):
        Access().check_source(Headers({"host": "127.0.0.1.example"}))


def test_another_address_needs_a_key(capsys, monkeypatch):
    monkeypatch.delenv("EDGELLM_API_KEY", raising=False)
    assert run_command(["serve", str(talker().path), "--listen", "0.0.0.0:0"]) == 2
    assert "--no-api-key" in capsys.readouterr().err


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_a_client_that_leaves_frees_the_runner(guarded, stream):
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(
                closing(guarded.send("/v1/completions", ENDLESS | {"stream": stream}, **KEY))
            )
        wait_for(guarded, requests=2)
        assert guarded.ask("/v1/completions", ENDLESS, **KEY)[0] == 429
    wait_for(guarded, requests=0)
    assert guarded.ask("/v1/completions", ENDLESS | {"max_tokens": 1}, **KEY)[0] == 200


def test_a_runner_that_dies_fails_its_request_and_no_other(guarded):
    short = ENDLESS | {"max_tokens": 3}
    expected = guarded.ask("/v1/completions", short, **KEY)[1]["choices"]
    with openai.OpenAI(base_url=guarded.url, api_key="sesame", max_retries=0) as client:
        chunks = client.completions.create(model="pet", stream=True, **ENDLESS)
        guarded.runner.kill()
        with pytest.raises(openai.APIError, match="SIGKILL"):
            list(chunks)
    assert guarded.ask("/v1/completions", short, **KEY)[1]["choices"] == expected
    guarded.runner.kill()
    wait_for(guarded, restarts=2, status="ok")


def test_an_export_of_the_first_release_is_planned_again():
    old = Path(__file__).parents[1] / "compat/0.1.0/export"
    session = edgellm.simulate(old)
    session.feed([5, 6])
    expected = list(session.generate(None, 3))
    with serving(old, *FAST) as server:
        answer = server.ask(
            "/v1/completions", {"prompt": [5, 6], "max_tokens": 3, "temperature": 0}
        )[1]
    assert answer["system_fingerprint"] == session.model_id
    assert answer["choices"][0]["text"] == session.export.tokenizer.decode(expected, [5, 6])


def test_an_encoder_gives_the_simulators_embeddings(tmp_path):
    export = quick_export(text_encoder(), tmp_path / "out", context=32, portable=True)
    expected = edgellm.embed(export, TEXTS).tolist()
    with (
        serving(export.path, *FAST) as server,
        openai.OpenAI(base_url=server.url, api_key="x") as client,
    ):
        for form in {}, {"encoding_format": "float"}:
            data = client.embeddings.create(model="m", input=TEXTS, **form).data
            assert [each.embedding for each in data] == expected
        for wrong in {"input": "a " * 40}, {"input": [10**6]}, {"dimensions": 3}:
            status, answer = server.ask("/v1/embeddings", {"input": "a"} | wrong)
            assert (status, answer["error"]["param"]) == (400, *wrong)
        assert server.ask(CHAT, ASK)[1]["error"]["code"] == "unsupported_model"


def test_a_draft_changes_no_reply_and_is_restarted_too(server):
    bodies = [ASK | {"temperature": 0.3}, ASK | {"response_format": {"type": "json_object"}}]
    expected = [server.ask(CHAT, body)[1]["choices"] for body in bodies]
    with serving(talker().path, *FAST, "--draft", talker().path) as drafting:
        for number in range(2):
            assert [drafting.ask(CHAT, body)[1]["choices"] for body in bodies] == expected
            runners = [each for each in drafting.process.children() if each.name() == "firmware"]
            assert len(runners) == 2
            runners[number].kill()
