"""The server's decoding beside `bench`, its second turn beside llama.cpp's server, and its memory.

    python -m tools.serving.speed EXPORT --gguf Q4_0.gguf --peer-python VENV/bin/python

The peer's environment needs llama-cpp-python[server], built on this machine. The two take turns.
Each figure is given by the clock and in CPU time. On a busy machine, trust the second.
"""

import argparse
import os
import socket
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from edgellm.bundle import load_export
from edgellm.session.opener import start_device
from edgellm.verifier.bench import bench
from tools.serving import CHAT, Server, serving, started

_SYSTEM = (
    "You run a small greenhouse. It has a heater, two vents, a fan, a mist line and four beds, in "
    "which tomatoes, basil, lettuce and peppers grow. Answer the gardener's questions plainly, and "
    "say when a reading is outside the range that the plants like. "
)
_OPENING = "The lighthouse keeper had not seen a ship in eleven days, and"
_SETTINGS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "at a temperature of 0.8": {"temperature": 0.8, "seed": 1},
    "with a presence penalty too": {"temperature": 0.8, "seed": 1, "presence_penalty": 0.5},
    "with log-probabilities": {"temperature": 0, "logprobs": 0},
}
_TOPICS = ("tomatoes", "basil", "lettuce", "peppers", "the heater", "the vents", "the fan", "mist")


def cpu_s(*processes: psutil.Process) -> float:
    """Linux counts each thread's time in nanoseconds."""
    files = (
        path for each in processes for path in Path(f"/proc/{each.pid}/task").glob("*/schedstat")
    )
    return sum(int(path.read_text().split()[0]) for path in files) / 1e9


def family(server: Server) -> list[psutil.Process]:
    return [server.process, *server.process.children()]


def text_of(chunk: dict[str, Any]) -> str:
    return "".join(choice["delta"].get("content") or "" for choice in chunk["choices"])


def second_turn(server: Server, number: int) -> tuple[float, float]:
    """Seconds to the first token, and the CPU time of a request for that token alone."""
    first = f"In one short sentence, what should I know about {_TOPICS[number % len(_TOPICS)]}?"
    messages = [{"role": "system", "content": _SYSTEM * 3}, {"role": "user", "content": first}]
    body = {"messages": messages, "temperature": 0, "max_tokens": 24}
    messages.append(server.ask(CHAT, body)[1]["choices"][0]["message"])
    messages[-1] = {key: messages[-1][key] for key in ("role", "content")}
    messages.append({"role": "user", "content": "Thanks. And what should I do about it tonight?"})
    time.sleep(0.2)  # threads that spin for more work have stopped
    processes = family(server)
    before, start = cpu_s(*processes), time.perf_counter()
    times = [
        time.perf_counter() for c in server.stream(CHAT, body | {"max_tokens": 1}) if text_of(c)
    ]
    return times[0] - start, cpu_s(*processes) - before


def decoding(
    server: Server, positions: int, settings: dict[str, Any]
) -> tuple[float, float, float]:
    """A streamed completion's seconds for each token, its CPU time, and the server's part."""
    body = {"prompt": _OPENING, "max_tokens": positions, **settings}
    server.ask("/v1/completions", body | {"max_tokens": 1})  # so that the prompt is cached
    body |= {"stream_options": {"include_usage": True}}
    own, runner, start = cpu_s(server.process), cpu_s(server.runner), time.perf_counter()
    *_, last = server.stream("/v1/completions", body)
    wall_s, count = time.perf_counter() - start, last["usage"]["completion_tokens"]
    own, runner = cpu_s(server.process) - own, cpu_s(server.runner) - runner
    return wall_s / count, (own + runner) / count, own / count


def spread(values: Iterator[float] | list[float], scale: float = 1e3) -> str:
    scaled = [scale * value for value in values]
    return f"{statistics.median(scaled):.1f} ({min(scaled):.1f} to {max(scaled):.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("--gguf")
    parser.add_argument("--peer-python")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--positions", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    export, threads, rounds = load_export(given.export), str(given.threads), range(given.rounds)
    with ExitStack() as stack:
        ours = stack.enter_context(serving(given.export, "--threads", threads))
        device = stack.enter_context(start_device(export, threads=given.threads))
        device.feed([1] * 8)
        with serving(given.export, "--threads", threads, "--speculate", 0) as plain:
            cases = {f"{name}, no drafts": (plain, each) for name, each in _SETTINGS.items()}
            cases |= {f"{name}, drafting": (ours, _SETTINGS[name]) for name in list(_SETTINGS)[:2]}
            results: dict[str, list[tuple[float, ...]]] = {name: [] for name in cases}
            for _ in rounds:
                for name, (server, settings) in cases.items():
                    rate = bench(export, device, given.positions).summary()["decode_tokens_per_s"]
                    results[name].append((1 / rate, *decoding(server, given.positions, settings)))
        for name, rows in results.items():
            benched, served = (spread(row[column] for row in rows) for column in (0, 1))
            print(f"Decoding, {name}. ms a token: bench {benched}, served {served}")
            print(f"  served over bench, %: {spread((row[0] / row[1] for row in rows), 100)}")
            print(f"  the server's own CPU time, µs a token: {spread((r[3] for r in rows), 1e6)}")

        servers = {"edgellm": ours}
        if given.gguf:
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = str(free.getsockname()[1])
            command = [given.peer_python, "-m", "llama_cpp.server", "--model", given.gguf]
            command += ["--host", "127.0.0.1", "--port", port, "--n_ctx", str(export.context)]
            command += ["--n_threads", threads, "--n_threads_batch", threads, "--verbose", "false"]
            command += ["--logits_all", "false"]  # its default runs the head for every token
            servers["llama.cpp"] = stack.enter_context(started(command))
        turns: dict[str, list[tuple[float, float]]] = {name: [] for name in servers}
        for number in range(given.rounds + 1):
            for name, server in servers.items():
                turns[name].append(second_turn(server, number))
        for name, (_, *times) in turns.items():  # the first round warms up
            clock, cpu = spread(t[0] for t in times), spread(t[1] for t in times)
            print(f"Second turn's first token, ms, {name}: {clock}; in CPU time {cpu}")

        ours.ask(
            CHAT,
            {
                "messages": [{"role": "user", "content": "Hi"}],
                "max_tokens": 9,
                "response_format": {"type": "json_object"},
            },
        )
        status = Path(f"/proc/{ours.process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
        own, runner = (each.memory_info().rss for each in (ours.process, ours.runner))
        print(
            f"Memory, MB: runner {runner / 1e6:.0f}, server {own / 1e6:.0f} (peak {peak / 1e6:.0f})"
        )
    print(f"Medians and ranges of {given.rounds} rounds. The load was {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    main()
