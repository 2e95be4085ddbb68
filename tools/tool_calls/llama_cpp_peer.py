"""Decodes greedily with llama.cpp. It runs in the peer's own environment.

    python llama_cpp_peer.py MODEL.gguf THREADS MAX_TOKENS < prompts.json

Reads a list of prompts as token ids, and prints the list of replies.
"""

import json
import sys
from itertools import islice, takewhile

import llama_cpp


def main(path: str, threads: str, max_tokens: str) -> None:
    count = int(threads)
    model = llama_cpp.Llama(path, n_ctx=1024, n_threads=count, n_threads_batch=count, verbose=False)
    replies = []
    for prompt in json.load(sys.stdin):
        tokens = islice(model.generate(prompt, temp=0, repeat_penalty=1), int(max_tokens))
        reply = list(takewhile(lambda token: token != model.token_eos(), tokens))
        replies.append(model.detokenize(reply, special=True).decode(errors="replace"))
    print(json.dumps(replies))


if __name__ == "__main__":
    main(*sys.argv[1:])
