"""Checks the device's own tokenizer, and text on its way into the model and out of it."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from edgellm.device import Device, calls
from edgellm.device.calls import Outcome
from edgellm.device.client import text_arguments
from edgellm.simulator.sampling import Sampler
from edgellm.targets.protocol import Command, Encoding, Status
from edgellm.tokenizer import StopScanner, Tokenizer
from edgellm.tokenizer.stops import MAX_STOP_BYTES
from edgellm.verifier.draws import FLAT, aim_at
from edgellm.verifier.jobs import WARM, expect_generation, words_of
from edgellm.verifier.refusals import expect_status
from edgellm.verifier.run import Run

_TEXTS = (
    "Once upon a time, there was a little girl.",
    "  It's 12345 or\t3.14,\r\n\n   WE'LL see!  ",
    "Grüße, e\u0301\u0323 日本語 한글 🙂",
    "<0x40></s><|im_end|> ▁x",
    "the" * 20 + "-" * 40,
    "a",
)
_MORE_TEXTS = (
    "",
    "we're I've I'm he'd isn't they'll 'x '",
    "\x7f\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff",
    "\x1c\x85\xa0\u1680\u2000\u200a\u2028\u2029\u202f\u205f\u3000a\x0b\x0c\x1f\u3000",
    "\u1112\u1161\u11ab A\u030a\u0327 \u212b ٣٤ @Z[`z{/9:0",
)
# Overlong, cut short, a stray continuation, a surrogate, and past the last character.
_NOT_UTF8 = (
    *(b"\xc1\xbf", b"\xe0\x9f\xbf", b"\xf0\x8f\xbf\xbf", b"a\xe6\x97", b"\xc3a", b"\x80"),
    *(b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xf5\x80\x80\x80", b"\xc3\xc0"),
)
_SYSTEM = " Be brief."
_DRAWN_TOKENS = 8
_DRAWN_TEXTS = 24
_MOST_BYTES = 256  # fits the smallest reply, even if every byte becomes U+FFFD
_REPLY_TOKENS = 10


def check_text(run: Run) -> None:
    tokenizer = run.export.tokenizer
    if not tokenizer or not (device := run.device_with(Command.ENCODE, "the tokenizer")):
        return
    run.restart()
    with run.progress.task("Comparing text"):
        _check_tokenizer(run, device, tokenizer)
        run.covered.append("encode and decode" + ", and chat turns" * bool(run.export.chat))
        if run.graph.causal and run.device_with(Command.FEED_TEXT, "feed_text and generate_text"):
            _check_feeding(run, device, tokenizer)
            _check_generation(run, device, tokenizer)
            run.covered.append(
                f"feed_text{', feed_turn' * bool(run.export.chat)} and generate_text"
            )


def _check_tokenizer(run: Run, device: Device, tokenizer: Tokenizer) -> None:
    rng, context = random.Random(0), run.export.context
    drawn = [
        rng.choices(range(tokenizer.size), k=_DRAWN_TOKENS)
        for _ in range(4 if run.quick else _DRAWN_TEXTS)
    ]
    texts = [*_TEXTS]
    if not run.quick:  # words of the model's own, also run together so that long ones form
        spelled = [tokenizer.decode(ids)[: _MOST_BYTES // 8] for ids in drawn]
        texts += [*_MORE_TEXTS, *spelled, "".join(filter(str.isalpha, "".join(spelled)))[:150]]
    for text, kind, system, expected in _encodings(run, tokenizer, texts):
        if len(expected) <= context and device.can_encode(text, system or ""):
            found = device.encode(text, kind, system)
            run.compare("tokenizer", found, expected, f"It encodes {text!r} as")
    for ids in *map(tokenizer.encode, texts), *drawn:
        ids = ids[: min(context, device.info.buffer_words)]
        if sum(len(tokenizer.token_bytes[token]) for token in ids) <= _MOST_BYTES:
            decoded = device.decode(ids)
            run.compare("tokenizer", decoded, tokenizer.decode(ids), f"It decodes {ids} as")
    for data in _NOT_UTF8[: 1 if run.quick else None]:
        expect_status(run, device, Status.TEXT, Command.ENCODE, [0, 0, *text_arguments(data)])
    expect_status(run, device, Status.TOKEN, Command.DECODE, [run.graph.vocab_size])
    too_long = "1 " * context
    if device.can_encode(too_long) and len(tokenizer.encode(too_long, start=False)) > context:
        arguments = [Encoding.TEXT, 0, *text_arguments(too_long.encode())]
        expect_status(run, device, Status.FULL, Command.ENCODE, arguments)


def _encodings(
    run: Run, tokenizer: Tokenizer, texts: Sequence[str]
) -> Iterator[tuple[str, Encoding, str | None, list[int]]]:
    for text in texts:
        yield text, Encoding.START_AND_TEXT, None, tokenizer.encode(text)
    yield texts[0], Encoding.TEXT, None, tokenizer.encode(texts[0], start=False)
    if chat := run.export.chat:
        for text in _TEXTS[1], _TEXTS[3], *(() if run.quick else _MORE_TEXTS):
            yield text, Encoding.FIRST_TURN, None, chat.encode_turn(text, first=True)
            yield text, Encoding.NEXT_TURN, None, chat.encode_turn(text, first=False)
            if chat.first_turn_with_system:
                ids = chat.encode_turn(text, first=True, system=_SYSTEM)
                yield text, Encoding.FIRST_TURN, _SYSTEM, ids


def _check_feeding(run: Run, device: Device, tokenizer: Tokenizer) -> None:
    def feed(text: str, ids: list[int], as_turn: bool = False, system: str | None = None) -> None:
        op, fed = "feed_turn" if as_turn else "feed_text", ids if run.fits(len(ids)) else []
        if fed:
            run.simulator.advance(fed)
        expected = Outcome(len(ids) if fed == ids else Status.FULL, run.simulator.position)
        found = calls.feed_text(device, text.encode(), as_turn, system, fed)
        run.compare(op, found, expected, f"For {text!r} it gives")
        if fed:
            run.compare_state(op)

    prefix = run.graph.prefix
    run.restart()
    for text in ("a é",) if run.quick else ("a é", _TEXTS[0] + " Then "):
        feed(text, tokenizer.encode(text, start=not run.simulator.position))
    found = calls.feed_text(device, _NOT_UTF8[0], False, None, ())
    run.compare("feed_text", found, Outcome(Status.TEXT, run.simulator.position))
    if not (chat := run.export.chat):
        return
    first = not run.graph.prefix_opens_chat
    with_system = first and chat.first_turn_with_system and not run.quick
    for system in (_SYSTEM, None) if with_system else (None,):
        run.restart()
        ids = chat.encode_turn("Hi", first=first, system=system)
        skips = first and bool(prefix) and ids[:1] == [tokenizer.start_token]
        feed("Hi", ids[skips:], True, system)
    if not run.quick and run.simulator.position > len(prefix):
        feed("So", chat.encode_turn("So", first=False), True)


def _check_generation(run: Run, device: Device, tokenizer: Tokenizer) -> None:
    def reply(sampler: Sampler | None, stops: Sequence[str] = (), halts: bool = False) -> str:
        decoder, scanner = tokenizer.decoder(run.simulator.recent), StopScanner(stops)
        pieces: list[str] = []

        def take(token: int) -> bool:
            pieces.append(scanner.push(decoder.push(token) if token < tokenizer.size else ""))
            return scanner.stopped or (halts and bool(pieces[-1]))

        count = 3 if run.quick else _REPLY_TOKENS
        expected, fed = expect_generation(run, sampler, count, take)
        text = "".join(pieces) + scanner.push(decoder.flush()) + scanner.flush()
        strings = [stop.encode() for stop in stops]
        found = calls.generate_text(device, words_of(sampler), count, halts, strings, fed)
        if len(text.encode()) <= _MOST_BYTES:
            expected = replace(expected, tokens=(), text=text.encode())
            run.compare("generate_text", found, expected, f"With the stops {list(stops)} it gives")
        run.compare_state("generate_text")
        return text

    # A text opens behind the start token, where SentencePiece's space is dropped.
    opening = [tokenizer.start_token] if tokenizer.start_token is not None else run.seeded_tokens(1)
    word = next((i for i, b in enumerate(tokenizer.token_bytes) if _is_spaced_word(b)), None)
    run.restart(opening)
    spaced = None if word is None else aim_at(run.simulator, word)
    text = reply(spaced)
    if run.quick:
        return
    # The same reply again: cut by a stop string, past two that only begin, and by the callback.
    if plain := max(text.split("\ufffd"), key=len).replace("\0", "")[:8]:
        for stops in [plain[len(plain) // 2 :]], [plain[:3] + "\x01", text[-1] + "\x01", "\x02"]:
            if not any("\0" in stop or "\ufffd" in stop for stop in stops):
                run.restart(opening)
                reply(spaced, stops)
    run.restart(run.seeded_tokens(1))
    if word is not None and (spaced := aim_at(run.simulator, word)):
        reply(spaced, halts=True)
    for sampler in None, WARM, FLAT:
        reply(sampler)
    for stop in b"", b"x" * (MAX_STOP_BYTES + 1), _NOT_UTF8[0]:
        found = calls.generate_text(device, words_of(None), 1, False, [stop], ())
        run.compare("generate_text", found, Outcome(Status.ARGUMENT, run.simulator.position))


def _is_spaced_word(text: bytes) -> bool:
    return text.startswith(b" ") and text[1:].isalpha() and len(text) < 16
