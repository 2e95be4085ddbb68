"""Many clients at once, of which a tenth leave and a tenth send nonsense.

    python -m tools.serving.load EXPORT [--requests 1000] [--clients 16]

Each reply must equal that to the same request sent alone, after one that shares nothing with it.
"""

import argparse
import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tools.serving import CHAT, Server, serving

Json = dict[str, Any]

_WORDS = [
    "open",
    "the",
    "door",
    "dim",
    "lamp",
    "hall",
    "why",
    "is",
    "it",
    "cold",
    "é",
    "<|im_end|>",
]
_SCHEMA = {"properties": {"on": {"type": "boolean"}}, "required": ["on"], "type": "object"}
_TOOL = {"type": "function", "function": {"name": "lamp", "parameters": _SCHEMA}}
_EXTRAS: list[Json] = [
    {},
    {"temperature": 0},
    {"min_p": 0.05, "presence_penalty": 1, "frequency_penalty": 0.5, "repetition_penalty": 1.2},
    {"logit_bias": {"50": 4, "60": -100}, "top_p": 0.9},
    {"logprobs": True, "top_logprobs": 2, "stop": ["e"]},
    {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": _SCHEMA}}},
    {"tools": [_TOOL], "tool_choice": "required"},
]
_NONSENSE = [
    b"{",
    b"[]",
    b"[" * 5000,
    b'{"messages": 3}',
    b'{"messages": [{"role": "x"}]}',
    b"\xff",
]


@dataclass(frozen=True)
class Outcome:
    compared: int
    abandoned: int
    refused: int
    wrong: list[str]
    megabytes: list[float]  # of the server and its runner, after each fifth of the requests


def request_for(seed: int, max_tokens: int) -> Json:
    rng = random.Random(seed)
    messages = [{"role": "system", "content": rng.choice(["Be brief.", "Be kind."])}]
    for role in ["user", "assistant", "user"][: rng.choice([1, 3])]:
        messages.append({"role": role, "content": " ".join(rng.choices(_WORDS, k=3))})
    return {"messages": messages, "seed": seed, "max_tokens": max_tokens} | _EXTRAS[
        seed % len(_EXTRAS)
    ]


def reply_to(server: Server, body: Json, streams: bool) -> Any:
    """All but what is meant to differ: ids, times and the cached tokens."""
    if streams:
        choices = [chunk["choices"][0] for chunk in server.stream(CHAT, body)]
    else:
        choices = server.ask(CHAT, body)[1]["choices"]
    parts = [choice.get("delta") or choice.get("message") or {} for choice in choices]
    return (
        "".join(part.get("content") or "" for part in parts),
        [call["function"] for part in parts for call in part.get("tool_calls", [])],
        [row for choice in choices for row in (choice["logprobs"] or {}).get("content", [])],
        choices[-1]["finish_reason"],
    )


def run(server: Server, n_requests: int, n_clients: int, n_kinds: int, max_tokens: int) -> Outcome:
    bodies, alone = [request_for(seed, max_tokens) for seed in range(n_kinds)], []
    for body in bodies:
        server.ask("/v1/completions", {"prompt": [7], "max_tokens": 1})
        alone.append(reply_to(server, body, streams=False))

    def client(number: int) -> str:
        rng = random.Random(number)
        kind = rng.randrange(n_kinds)
        if number % 10 == 3:
            status, answer = server.ask(CHAT, rng.choice(_NONSENSE))
            return "refused" if status == 400 and "error" in answer else f"{number}: {status}"
        if number % 10 == 7:
            long = bodies[kind] | {"max_tokens": 9999, "stream": rng.random() < 0.7}
            with closing(server.send(CHAT, long)) as connection:
                if long["stream"] and kind % len(_EXTRAS) < 4 and rng.random() < 0.5:
                    connection.getresponse().readline()
            return "abandoned"
        found = reply_to(server, bodies[kind], streams=rng.random() < 0.5)
        return "equal" if found == alone[kind] else f"{number}: {found} is not {alone[kind]}"

    results: list[str] = []
    megabytes = []
    with ThreadPoolExecutor(n_clients) as clients:
        for fifth in range(5):
            results += clients.map(
                client, range(fifth * n_requests // 5, (fifth + 1) * n_requests // 5)
            )
            megabytes.append(
                round(sum(p.memory_info().rss for p in (server.process, server.runner)) / 1e6, 1)
            )
    fine = ("equal", "abandoned", "refused")
    equal, abandoned, refused = map(results.count, fine)
    return Outcome(equal, abandoned, refused, [r for r in results if r not in fine], megabytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export")
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--kinds", type=int, default=42, help="of request")
    parser.add_argument("--max-tokens", type=int, default=24)
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    with serving(given.export, "--threads", given.threads) as server:
        outcome = run(server, given.requests, given.clients, given.kinds, given.max_tokens)
    print(json.dumps(vars(outcome), indent=1))
    sys.exit(bool(outcome.wrong))


if __name__ == "__main__":
    main()
