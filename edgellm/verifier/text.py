"""Compare a device's own tokenizer, chat template and decoder with the host's."""

import random
from collections.abc import Iterator

from edgellm.bundle import Export
from edgellm.device.client import Device
from edgellm.targets.protocol import Encoding

_TEXTS = (
    "Once upon a time, there was a little girl.",
    "  It's 12345 or\t3.14,\r\n\n   WE'LL see!  ",
    "Grüße, e\u0301\u0323 日本語 한글 🙂",
    "<0x40></s><|im_end|> ▁x",
    "the" * 20 + "-" * 40,
    "a",
)
_SYSTEM = " Be brief."
_DECODED_TOKENS = 8
_DECODED_BYTES = 256  # fits the smallest reply, even if every byte becomes U+FFFD


def find_text_difference(export: Export, device: Device) -> str | None:
    """A sentence about the first difference, if there is one."""
    for text, kind, system, expected in _encodings(export):
        if len(expected) <= export.context:
            found = device.encode(text, kind, system)
            if found != expected:
                return f"It encodes {text!r} as {found}, not {expected}."
    tokenizer, rng = export.tokenizer, random.Random(0)
    assert tokenizer
    drawn = (rng.choices(range(tokenizer.size), k=_DECODED_TOKENS) for _ in range(4))
    for ids in *map(tokenizer.encode, _TEXTS), *drawn:
        ids = ids[: export.context]
        if sum(len(tokenizer.token_bytes[token]) for token in ids) <= _DECODED_BYTES:
            decoded = device.decode(ids)
            if decoded != tokenizer.decode(ids):
                return f"It decodes {ids} as {decoded!r}, not {tokenizer.decode(ids)!r}."
    return None


def _encodings(export: Export) -> Iterator[tuple[str, Encoding, str | None, list[int]]]:
    assert export.tokenizer
    for text in _TEXTS:
        yield text, Encoding.START_AND_TEXT, None, export.tokenizer.encode(text)
    if chat := export.chat:
        for text in _TEXTS[1], _TEXTS[3]:
            yield text, Encoding.FIRST_TURN, None, chat.encode_turn(text, first=True)
            yield text, Encoding.NEXT_TURN, None, chat.encode_turn(text, first=False)
            if chat.first_turn_with_system:
                ids = chat.encode_turn(text, first=True, system=_SYSTEM)
                yield text, Encoding.FIRST_TURN, _SYSTEM, ids
