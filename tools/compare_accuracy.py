"""Measures exports and llama.cpp side by side, on the same texts and by the same method.

    python -m tools.compare_accuracy build/smol --llama-cpp DIR --gguf smol-f32.gguf \\
        --prose wikitext2-test.txt --imatrix-text wikitext2-valid.txt

DIR holds llama-imatrix, llama-quantize and llama-perplexity. The GGUF file is the exports' own
checkpoint, unquantised. Each side is compared with its own float run; the table gives both float
perplexities, which agree if both read the same tokens with the same model.
"""

import argparse
import re
import subprocess
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import gguf

from edgellm.bundle import load_export
from edgellm.device.native_logits import native_logits
from edgellm.files.textfiles import read_text
from edgellm.graph.constants import weight_bytes
from edgellm.importers import load_model
from edgellm.lower import lower
from edgellm.quant.evaluation import CHUNK_TOKENS, evaluate, text_chunks
from edgellm.session.opener import export_for_board

# The arguments of llama-quantize. Each type is measured with the importance matrix, and without.
PEERS = {
    "Q8_0": ["Q8_0"],
    "Q4_K_M": ["Q4_K_M"],
    "IQ4_NL": ["IQ4_NL"],
    "Q4_0": ["Q4_0"],
    "Q4_0_pure": ["--pure", "--token-embedding-type", "q4_0", "Q4_0"],
}
IMATRIX_CHUNKS = 8


@dataclass(frozen=True)
class Text:
    name: str
    path: Path
    chunks: int


@dataclass(frozen=True)
class Score:
    kl: float
    kl_error: float
    top1: float
    float_perplexity: float

    def __str__(self) -> str:
        return f"{self.kl:.4f} ± {self.kl_error:.4f}, {self.top1:.1%} ({self.float_perplexity:.2f})"


Row = tuple[str, int, list[Score]]


def export_row(folder: Path, texts: list[Text]) -> Row:
    export = load_export(folder)
    assert export.source and export.tokenizer
    graph, reference = export.stored_graph, lower(load_model(export.source))
    scores = []
    with export_for_board(export, "host") as planned, native_logits(planned) as logits:
        for text in texts:
            chunks = text_chunks(read_text(text.path), export.tokenizer, CHUNK_TOKENS, text.chunks)
            result = evaluate(graph, reference, chunks, exact_logits=logits)
            scores.append(Score(result.kl, result.kl_error, result.top1, result.float_perplexity))
    return f"edgellm {export.report['effort']}", weight_bytes(graph.constants), scores


def peer_rows(arguments: argparse.Namespace, texts: list[Text]) -> Iterator[Row]:
    work: Path = arguments.work
    work.mkdir(parents=True, exist_ok=True)

    def tool(name: str, *words: object) -> str:
        command = [str(word) for word in (arguments.llama_cpp / f"llama-{name}", *words)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
        return done.stdout + done.stderr

    def run(name: str, model: Path, text: Text, *words: object) -> str:
        size = ("-c", CHUNK_TOKENS, "-b", CHUNK_TOKENS, "--chunks", text.chunks)
        inputs = ("-m", model, "-f", text.path, "--no-escape")
        return tool(name, *inputs, *size, "-t", arguments.threads, *words)

    def base(text: Text) -> tuple[str, Path]:
        return "--kl-divergence-base", work / f"{text.name}.logits"

    imatrix = work / "imatrix.gguf"
    calibration = Text("calibration", arguments.imatrix_text, IMATRIX_CHUNKS)
    run("imatrix", arguments.gguf, calibration, "--no-ppl", "-o", imatrix)
    for text in texts:
        run("perplexity", arguments.gguf, text, *base(text))
    for name, weighted in product(arguments.peers, (False, True)):
        *options, kind = PEERS[name]
        model = work / f"{name}{'-imatrix' * weighted}.gguf"
        options += ["--imatrix", str(imatrix)] * weighted
        tool("quantize", *options, arguments.gguf, model, kind, arguments.threads)
        logs = [run("perplexity", model, text, *base(text), "--kl-divergence") for text in texts]
        size = sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(model).tensors)
        yield f"llama.cpp {model.stem}", size, [read_score(log) for log in logs]


def read_score(log: str) -> Score:
    def figures(label: str) -> list[float]:
        match = re.search(rf"{label}\s*:\s*([\d.]+)\s*±\s*([\d.]+)", log)
        if match is None:
            raise SystemExit(f"llama-perplexity did not report {label}:\n{log[-2000:]}")
        return [float(figure) for figure in match.groups()]

    kl, kl_error = figures(r"Mean\s+KLD")
    return Score(kl, kl_error, figures("Same top p")[0] / 100, figures(r"Mean PPL\(base\)")[0])


def show(row: Row) -> None:
    name, size, scores = row
    print(f"| {name} | {size:,} | {' | '.join(map(str, scores))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("exports", nargs="*", type=Path)
    parser.add_argument("--prose", type=Path, help="leave it out to measure only chat and code")
    parser.add_argument("--chat", type=Path, default=Path(__file__).with_name("accuracy_chat.txt"))
    parser.add_argument("--code", type=Path, default=Path(textwrap.__file__))
    parser.add_argument("--chunks", type=int, default=4, help="of the chat and the code, or 0")
    parser.add_argument("--llama-cpp", type=Path, help="leave it out to measure only the exports")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--gguf", type=Path)
    parser.add_argument("--imatrix-text", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--work", type=Path, default=Path("build/accuracy"))
    arguments = parser.parse_args()
    if arguments.llama_cpp and not (arguments.gguf and arguments.imatrix_text):
        parser.error("--llama-cpp needs --gguf and --imatrix-text")

    texts = [Text("Prose", arguments.prose, 8)] if arguments.prose else []
    if arguments.chunks:
        texts += [
            Text("Chat", arguments.chat, arguments.chunks),
            Text("Code", arguments.code, arguments.chunks),
        ]
    print("KL ± its standard error, top-1 agreement (float perplexity)\n")
    print(f"| Weights | Bytes | {' | '.join(text.name for text in texts)} |")
    print("|---" * (2 + len(texts)) + "|")
    for folder in arguments.exports:
        show(export_row(folder, texts))
    for row in peer_rows(arguments, texts) if arguments.llama_cpp else ():
        show(row)


if __name__ == "__main__":
    main()
