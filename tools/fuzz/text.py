"""Fuzz the device's tokenizer: python -m tools.fuzz.text TOKENIZER --seeds 0 20 [--chat]

The C code, built with sanitizers for just this tokenizer's features, gets awkward text, damaged
UTF-8 and too little room. Its ids, errors and decoded text must be those of the host.
"""

import random
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from edgellm.files.resources import TEMPLATES
from edgellm.tokenizer import (
    Chat,
    StopScanner,
    Tokenizer,
    compile_chat,
    compile_tokenizer,
    load_tokenizer,
    table_info,
)

ERROR_FULL, ERROR_TEXT = -7, -11
SANITIZED = ("cc", "-std=c99", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
C_FLAGS = (
    *("-Wall", "-Wextra", "-Wconversion", "-Werror"),
    *(f"-I{TEMPLATES / folder}" for folder in ("runtime/text", "runtime/core", "export")),
)
_STOPS = ("\n\n", "the end")  # as in text_runner.c
_WORDS = (
    "the and cat sat on The A I in it e a s t re ve ll d m S RE Ll x "
    "'s 't 're 've 'm 'll 'd 'S 'RE 'Ve 'lL 'ſ ' '' ’s "
    '0 1 23 456 7890 ٣ ४२ ½ Ⅷ ² ① . , ! ?! -- ... ( ) _ @ # " \\ / $ € '
    "é ü ß Ω я ж 日本 語 の 한 글 ก ั 🙂 👩‍👩‍👧 🇫🇷 𝒜 ▁ ▁▁ Ġ \ufffd \ufeff "
    "e\u0301 \u0301 \u0323 \u0302 \u0308 \u0344 \u212b \u0958 \u0b47 \u0b3e \u0f73 "
    "\u1100 \u1161 \u11a8 가 \u0338 = \u2126 "
    "<0x40> <0x0A> <s> </s> <unk> <|im_end|> <|endoftext|> <think> <thin </think> <t> "
)
_FRAGMENTS = [
    *_WORDS.split(),
    *[" "] * 16,
    *["  ", "     ", "\n", "\n", "\n\n", "\r\n", "\r", "\t", " \n ", "\0", "\x0b", "\x1c", "\x7f"],
    *["\x85", "\xa0", "\u180e", "\u2000", "\u2028", "\u200b", "\u3000"],
]


def awkward_texts(seed: int, count: int, longest: int = 24) -> list[str]:
    """Seeded mixtures of words, contractions, digits, spaces, marks and any code point."""
    rng = random.Random(seed)

    def fragment() -> str:
        roll = rng.random()
        if roll < 0.08:
            point = rng.randrange(rng.choice([0x250, 0x3400, 0x20000, 0x110000]))
            return "" if 0xD800 <= point < 0xE000 else chr(point)
        return rng.choice(_FRAGMENTS) * (rng.randrange(2, 50) if roll > 0.99 else 1)

    texts = ("".join(fragment() for _ in range(rng.randrange(longest))) for _ in range(count))
    # These two decompose to two marks each, so a long run would pass the limit on a cluster.
    return [text for text in texts if "\u0344" * 20 not in text and "\u0f73" * 20 not in text]


def fuzz(
    tokenizer: Tokenizer,
    tables: bytes,
    seeds: Iterable[int],
    chat: Chat | None = None,
    compiler: Sequence[str] = SANITIZED,
) -> list[bytes]:
    """The inputs on which the C code differs from the host. A sanitizer's report raises."""
    cases = [case for seed in seeds for case in _cases(seed)]
    info = table_info(tables)
    with tempfile.TemporaryDirectory() as name:
        runner, path = Path(name) / "runner", Path(name) / "tables.bin"
        path.write_bytes(tables)
        source = Path(__file__).with_name("text_runner.c")
        features = f"-DEL_TEXT_FEATURES={int(info.features)}"
        subprocess.run([*compiler, *C_FLAGS, features, source, "-o", runner], check=True)
        lines = subprocess.check_output(
            [runner, path, str(info.work_bytes)],
            input=b"".join(b"%d,%d:%s" % (room, len(data), data) for room, data in cases),
        ).splitlines()
    return [
        data
        for (room, data), line in zip(cases, lines, strict=True)
        if line.decode() != _expected(tokenizer, chat, room, data)
    ]


def _cases(seed: int) -> Iterable[tuple[int, bytes]]:
    rng = random.Random(seed)
    for text in awkward_texts(seed, 500, longest=40):
        data = bytearray(text.encode())
        if data and rng.random() < 0.2:
            at = rng.randrange(len(data))
            data[at : at + rng.choice([1, len(data)])] = rng.randbytes(rng.randrange(2))
        yield rng.choice([4096, 4096, rng.randrange(60)]), bytes(data)


def _expected(tokenizer: Tokenizer, chat: Chat | None, room: int, data: bytes) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return f"{ERROR_TEXT} ="
    ids = chat.encode_turn(text, first=True) if chat else tokenizer.encode(text)
    if len(ids) > room:
        return f"{ERROR_FULL} ="
    scanner = StopScanner(_STOPS)
    decoded = scanner.push(tokenizer.decode(ids[::-1])) + scanner.flush()
    return " ".join(map(str, [len(ids), *ids, f"={decoded.encode().hex()}"]))


@click.command()
@click.argument("path", type=Path)
@click.option("--seeds", nargs=2, type=int, default=(0, 20), help="The first seed and the end.")
@click.option("--chat", "as_chat", is_flag=True, help="Encode each text as a chat's first turn.")
def main(path: Path, seeds: tuple[int, int], as_chat: bool) -> None:
    tokenizer = load_tokenizer(path)
    chat = compile_chat(tokenizer) if as_chat else None
    if differing := fuzz(tokenizer, compile_tokenizer(tokenizer, chat), range(*seeds), chat):
        raise click.ClickException(f"{len(differing)} inputs differ, such as {differing[0]!r}")
    click.echo("The device's tokenizer agreed with the host on every input.")


if __name__ == "__main__":
    main()
