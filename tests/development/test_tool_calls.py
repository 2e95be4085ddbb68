import json

import pytest

from tools.tool_calls import parsed_calls


def call(body):
    return f"<tool_call>\n{body}\n</tool_call>"


def test_calls_are_compared_by_value_and_not_by_spelling():
    spaced = parsed_calls(call('{"name": "dim", "arguments": {"room": "hall", "level": 3}}'))
    assert spaced == [("dim", {"level": 3, "room": "hall"})]
    assert spaced == parsed_calls(call('{"arguments":{"level":3,"room":"hall"},"name":"dim"}'))
    quoted = json.dumps({"name": "dim", "arguments": json.dumps(spaced[0][1])})
    assert spaced == parsed_calls(call(quoted))
    assert spaced != parsed_calls(call('{"name": "dim", "arguments": {"room": "hall"}}'))


@pytest.mark.parametrize(
    "reply",
    [
        "It is dim already.",
        call('{"name": "dim"}'),
        call('{"name": "dim", "arguments": {'),
        call("[]"),
        call('{"name": "dim", "arguments": {}}') + "<tool_call>{",
    ],
)
def test_a_garbled_call_is_no_call(reply):
    assert parsed_calls(reply) is None
