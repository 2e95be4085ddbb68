"""Decoding with and without speculation, beside llama.cpp with and without prompt lookup.

    python -m tools.speculation EXPORT TEXT --draft SMALL --gguf Q4_0.gguf --peer-python PYTHON

The requests are made from TEXT, which should be one that nothing was tuned on. All get the same
prompt tokens, draw greedily and take turns. The clock runs from the first token to the last. Every
reply of ours must equal the one without speculation. The peer's environment needs llama-cpp-python,
built on this machine.
"""

import argparse
import json
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from edgellm.bundle import Export, load_export
from edgellm.device.drafter import Drafter
from edgellm.session.chat import Chat
from edgellm.session.opener import start_device
from edgellm.session.speculating import speculating
from tools.speculation.tasks import KINDS, REUSING, requests

Tally = NDArray[np.float64]  # tokens after the first, passes, seconds
Contender = Callable[[list[int]], Tally]

OFF, PEER = "edgellm, `--speculate 0`", "llama.cpp"
_LOOKUP_DRAFTS = (3, 10)  # four rows suit its kernels, and ten is llama-cpp-python's default


def ours(
    chat: Chat,
    most: int,
    replies: dict[str, list[int]],
    settings: tuple[int | None, Drafter | None],
    prompt: list[int],
) -> Tally:
    chat.session.speculate(settings[0])
    chat.session.drafter = settings[1]
    reply = chat.complete(prompt, max_tokens=most)
    started = None
    for _ in reply.steps():
        started = started or (time.perf_counter() if reply.tokens else None)
    elapsed = time.perf_counter() - (started or time.perf_counter())
    if replies.setdefault(str(prompt), reply.tokens) != reply.tokens:
        raise SystemExit("Speculation has changed a reply.")
    drawn = len(reply.tokens) + (reply.finish_reason == "stop")
    return np.array([drawn - 1, reply.passes, elapsed])


@contextmanager
def peer(
    python: Path, model: Path, threads: int, export: Export, most: int
) -> Iterator[Callable[[int, list[int]], Tally]]:
    command = map(
        str, (python, Path(__file__).with_name("peer.py"), model, threads, export.context)
    )
    with subprocess.Popen(
        [*command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def reply(n_drafts: int, prompt: list[int]) -> Tally:
            assert process.stdin and process.stdout
            asked = [prompt, most, export.outline.stop_tokens, n_drafts]
            print(json.dumps(asked), file=process.stdin, flush=True)
            return np.array(json.loads(process.stdout.readline()))

        yield reply


def print_table(tallies: dict[str, dict[str, Tally]]) -> None:
    if set(REUSING) <= set(tallies):
        names = tallies[REUSING[0]]
        together = {name: np.sum([tallies[kind][name] for kind in REUSING], 0) for name in names}
        tallies = tallies | {"all three that reuse": together}
    print("| Replies | | Tokens | Tokens/s | Tokens for each pass | Over off | Over llama.cpp |")
    print("|---" * 7 + "|")
    for kind, rows in tallies.items():
        rates = {name: tokens / seconds for name, (tokens, _, seconds) in rows.items()}
        for name, (tokens, passes, _) in rows.items():
            ratios = [f"{rates[name] / rates[b]:.2f} x" if b in rates else "" for b in (OFF, PEER)]
            cells = [kind, name, f"{tokens:.0f}", f"{rates[name]:.1f}", f"{tokens / passes:.2f}"]
            print(f"| {' | '.join(cells + ratios)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--draft", type=Path)
    parser.add_argument("--gguf", type=Path)
    parser.add_argument("--peer-python", type=Path, default="python")
    parser.add_argument("--kind", choices=KINDS, action="append")
    parser.add_argument("--prompts", type=int, default=4, help="of each kind")
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    export, text = load_export(given.export), given.text.read_text("utf-8")
    sizes = {"edgellm": export.plan.weight_bytes}
    with ExitStack() as stack:
        device = stack.enter_context(start_device(export, threads=given.threads))
        chat = Chat(export, device)
        reply = partial(ours, chat, given.max_tokens, {})
        contenders: dict[str, Contender] = {
            OFF: partial(reply, (0, None)),
            "edgellm": partial(reply, (None, None)),
        }
        if given.draft:
            draft = load_export(given.draft)
            stack.enter_context(speculating(export, device, None, draft, threads=given.threads))
            contenders["edgellm, `--draft`"] = partial(reply, (15, device.drafter))
            sizes["its draft"] = draft.plan.weight_bytes
        if given.gguf:
            started = peer(given.peer_python, given.gguf, given.threads, export, given.max_tokens)
            theirs = stack.enter_context(started)
            contenders[PEER] = partial(theirs, 0)
            contenders |= {f"{PEER}, lookup of {n}": partial(theirs, n) for n in _LOOKUP_DRAFTS}
            sizes[PEER] = sum(int(t.n_bytes) for t in gguf.GGUFReader(given.gguf).tensors)
        tallies: dict[str, dict[str, Tally]] = defaultdict(lambda: defaultdict(lambda: np.zeros(3)))
        for kind in given.kind or KINDS:
            for request in requests(kind, text, given.prompts, given.seed):
                prompt = chat.prompter.encode(request["messages"], request.get("tools", ()))
                for name, contender in contenders.items():
                    tallies[kind][name] += contender(prompt)
    print_table(tallies)
    print(f"\nWeights, MB: {', '.join(f'{n} {size / 1e6:.0f}' for n, size in sizes.items())}.")
    print(f"{given.threads} threads, {export.plan.kernels}. The load was {os.getloadavg()[0]:.1f}.")


if __name__ == "__main__":
    main()
