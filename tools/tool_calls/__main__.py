"""Counts the tool calls of exports, and of llama.cpp, that equal the float model's.

    python -m tools.tool_calls ibm-granite/granite-4.0-350m build/granite \\
        --gguf Q4_K_M.gguf --peer-python VENV/bin/python

Every side is fed the ids that `transformers` renders, and decodes greedily with no grammar. Calls
must be JSON between <tool_call> tags. A request counts only if the float model makes a call.
"""

import argparse
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from edgellm.bundle import load_export
from edgellm.session.opener import start_device
from edgellm.simulator.drafts import shared_length
from tools.tool_calls import MAX_TOKENS, Case, float_cases, parsed_calls


def export_replies(folder: Path, cases: list[Case], threads: int) -> Iterator[str]:
    export = load_export(folder)
    assert export.tokenizer
    with start_device(export, "host", threads=threads) as device:
        for case in cases:
            shared = shared_length(device.tokens, case.prompt[:-1])
            device.rewind(shared)
            device.feed(case.prompt[shared:])
            yield export.tokenizer.decode(list(device.generate(None, MAX_TOKENS)))


def peer_replies(python: Path, model: Path, cases: list[Case], threads: int) -> list[str]:
    script = Path(__file__).with_name("llama_cpp_peer.py")
    command = [str(word) for word in (python, script, model, threads, MAX_TOKENS)]
    prompts = json.dumps([case.prompt for case in cases]).encode()
    done = subprocess.run(command, input=prompts, stdout=subprocess.PIPE, check=True)
    return list(json.loads(done.stdout))


def show(name: Path, cases: list[Case], replies: list[str], details: bool) -> None:
    pairs = zip(cases, replies, strict=True)
    others = [(c, reply) for c, reply in pairs if parsed_calls(reply) != parsed_calls(c.reply)]
    same, broken = len(cases) - len(others), sum(not parsed_calls(reply) for _, reply in others)
    print(f"| {name} | {same} of {len(cases)} ({same / len(cases):.0%}) | {broken} |", flush=True)
    for case, reply in others if details else ():
        print(f"    {case.request}\n        float: {case.reply!r}\n        found: {reply!r}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="the float checkpoint")
    parser.add_argument("exports", nargs="*", type=Path, help="with a context of 512 or more")
    parser.add_argument("--gguf", type=Path, action="append", default=[])
    parser.add_argument("--peer-python", type=Path, help="one that has llama-cpp-python")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--details", action="store_true", help="show each call that differs")
    parser.add_argument("--work", type=Path, default=Path("build/tool-calls"))
    arguments = parser.parse_args()
    if arguments.gguf and not arguments.peer_python:
        parser.error("--gguf needs --peer-python")

    asked = float_cases(arguments.model, arguments.work)
    cases = [case for case in asked if parsed_calls(case.reply)]
    print(f"The float model makes a call for {len(cases)} of {len(asked)} requests.\n")
    if not cases:
        raise SystemExit("There is nothing to compare.")
    print("| Weights | Equal to the float model's | Missing or malformed |\n|---|---|---|")
    for folder in arguments.exports:
        replies = list(export_replies(folder, cases, arguments.threads))
        show(folder, cases, replies, arguments.details)
    for model in arguments.gguf:
        replies = peer_replies(arguments.peer_python, model, cases, arguments.threads)
        show(model, cases, replies, arguments.details)


if __name__ == "__main__":
    main()
