"""Times llama.cpp's greedy replies. It runs in the peer's own environment.

    python peer.py MODEL.gguf THREADS CONTEXT

Each line of standard input is JSON: a prompt's tokens, the most tokens to draw, the stop tokens,
and how many drafts prompt lookup may make. Each answer is the tokens after the first, the passes
that they took, and the seconds. The drafts are those of llama-cpp-python's own prompt lookup, but
the loop is on the C interface, so that the wrapper's bookkeeping is not counted.
"""

import json
import sys
import time

import llama_cpp
import numpy as np
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding


class Peer:
    def __init__(self, path: str, threads: int, context: int) -> None:
        self.model = llama_cpp.Llama(
            path,
            n_ctx=context,
            n_batch=context,
            n_threads=threads,
            n_threads_batch=threads,
            verbose=False,
        )
        self.batch = llama_cpp.llama_batch_init(context, 0, 1)
        self.held: list[int] = []

    def picks(self, tokens: list[int], n_rows: int) -> list[int]:
        """Runs what the cache lacks of the tokens. Gives the best token after each of the last."""
        pairs = enumerate(zip(self.held, tokens, strict=False))
        shared = next((at for at, (a, b) in pairs if a != b), len(self.held))
        shared, ctx, batch = min(shared, len(tokens) - n_rows), self.model.ctx, self.batch
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(ctx), 0, shared, -1)
        batch.n_tokens = count = len(tokens) - shared
        for row, token in enumerate(tokens[shared:]):
            batch.token[row], batch.pos[row] = token, shared + row
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, 0
            batch.logits[row] = row >= count - n_rows
        if llama_cpp.llama_decode(ctx, batch):
            raise RuntimeError("llama_decode failed")
        self.held, shape = tokens, (self.model.n_vocab(),)
        rows = (llama_cpp.llama_get_logits_ith(ctx, row) for row in range(count - n_rows, count))
        return [int(np.ctypeslib.as_array(row, shape).argmax()) for row in rows]

    def reply(self, prompt: list[int], most: int, stops: list[int], n_drafts: int) -> list[float]:
        lookup = LlamaPromptLookupDecoding(num_pred_tokens=n_drafts)
        tokens, passes = prompt + self.picks(prompt, 1), 0
        started = time.perf_counter()
        while len(tokens) - len(prompt) < most and tokens[-1] not in stops:
            drafts = lookup(np.array(tokens, np.intc)).tolist() if n_drafts else []
            drafts = drafts[: most - (len(tokens) - len(prompt)) - 1]
            picks, passes = self.picks(tokens + drafts, 1 + len(drafts)), passes + 1
            for pick, draft in zip(picks, [*drafts, None], strict=True):
                tokens = [*tokens, pick]
                if pick != draft or pick in stops:
                    break
        return [len(tokens) - len(prompt) - 1, passes, time.perf_counter() - started]


def main(path: str, threads: str, context: str) -> None:
    peer = Peer(path, int(threads), int(context))
    for line in sys.stdin:
        print(json.dumps(peer.reply(*json.loads(line))), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
