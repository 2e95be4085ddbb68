"""Runs llama.cpp's tokenizer test vectors: `python -m tools.gguf_vocabularies LLAMA_CPP/models`."""

import sys
from pathlib import Path

from edgellm.errors import InputError
from edgellm.importers.gguf.header import read_header
from edgellm.tokenizer import tokenizer_from_gguf

_SEPARATOR = "\n__ggml_vocab_test__\n"


def check(path: Path) -> str:
    try:
        tokenizer = tokenizer_from_gguf(read_header(path)[0])
    except InputError as error:
        return f"refused: {error}"
    assert tokenizer
    texts = Path(f"{path}.inp").read_bytes().decode().split(_SEPARATOR)[:-1]
    lines = Path(f"{path}.out").read_text(encoding="utf-8").splitlines()
    wrong = [
        text
        for text, line in zip(texts, lines, strict=True)
        if tokenizer.encode(text, start=False) != list(map(int, line.split()))
    ]
    summary = f"{len(texts) - len(wrong)} of {len(texts)}"
    return f"{summary}; WRONG for {wrong[0]!r:.80}" if wrong else summary


def main() -> None:
    wrong = False
    for vectors in sorted(Path(sys.argv[1]).glob("ggml-vocab-*.gguf.inp")):
        result = check(vectors.with_suffix(""))
        wrong |= "WRONG" in result
        print(f"{vectors.name.split('.')[0]}: {result}", flush=True)
    sys.exit(wrong)


if __name__ == "__main__":
    main()
