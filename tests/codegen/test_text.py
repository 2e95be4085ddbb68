"""The text functions of a generated library, against the host's tokenizer and the simulator."""

import ctypes
import functools
import io
import subprocess
import sys
import tempfile
from dataclasses import replace

import numpy as np
import pytest

from edgellm.bundle.options import Options
from edgellm.cli import run_command
from edgellm.errors import InputError
from edgellm.exporter import export
from edgellm.files import resources
from edgellm.progress import Progress
from edgellm.session.simulated import SimulatedDevice
from edgellm.simulator.sampling import ONE, Sampler
from edgellm.tokenizer import Tokenizer
from tests.support.exports import quick_export, quick_options, stories_export
from tests.support.native import STRICT, Library, words
from tests.support.text import ERROR_ARGUMENT, text_model
from tools.fuzz.text import ERROR_FULL, ERROR_TEXT

TEXT_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
ERROR_TOKEN, ERROR_BUSY = -6, -9
CONTEXT = 160


@functools.cache
def _built(name, prefix):
    folder = tempfile.mkdtemp(dir=resources.cache_folder())
    if name == "stories":
        return Library(stories_export(folder, "host", context=CONTEXT, prefix=prefix), ["-O0"])
    return Library(quick_export(text_model(name), folder, context=CONTEXT), ["-O0"])


def built(name, prefix=None):
    library = _built(name, prefix)
    library.reset()
    return library, SimulatedDevice(library.export), library.export.tokenizer


def feed_text(library, text):
    data = text if isinstance(text, bytes) else text.encode()
    return library.call("feed_text", data, len(data))


def collect(library, function, *arguments):
    pieces = []
    callback = TEXT_CALLBACK(lambda _, text, size: pieces.append(ctypes.string_at(text, size)) or 0)
    result = library.call(function, *arguments, callback, None)
    return result, "".join(piece.decode() for piece in pieces)


def generate_text(library, max_tokens, sampler=None, stops=()):
    strings = (ctypes.c_char_p * (len(stops) + 1))(*(stop.encode() for stop in stops), None)
    settings = words(sampler.fixed()) if sampler else None
    return collect(library, "generate_text", settings, max_tokens, strings)


def test_stories_goes_from_text_to_text():
    library, _, tokenizer = built("stories")
    assert feed_text(library, "") == 1
    count, text = generate_text(library, 100, stops=["unused", " named"])
    assert text == "Once upon a time, there was a little girl"
    assert library.position == 1 + count == len(tokenizer.encode(text + " named"))


def test_only_the_first_text_gets_the_start_token_and_a_continuation_keeps_its_space():
    library, simulated, tokenizer = built("stories")
    ids = tokenizer.encode("Tom é") + tokenizer.encode("saw a", start=False)
    assert feed_text(library, "Tom é") + feed_text(library, "saw a") == len(ids)
    simulated.feed(ids)
    sampler = Sampler(temperature=0.7, seed=3, repetition_penalty=1.2)
    expected = tokenizer.decode(simulated.generate(sampler, 30), after=ids)
    assert generate_text(library, 30, sampler) == (30, expected)
    assert expected.startswith(" ")


@pytest.mark.parametrize("count", [CONTEXT - 1, CONTEXT, CONTEXT + 1, 10_000])
def test_text_fits_whole_or_leaves_the_state_alone(count):
    library, _, _ = built("stories")
    result = feed_text(library, " ".join(["the"] * (count - 1)))
    assert (result, library.position) == ((count, count) if count <= CONTEXT else (ERROR_FULL, 0))
    assert feed_text(library, "the") == {CONTEXT - 1: 1, CONTEXT: ERROR_FULL}.get(count, 2)


def test_text_so_far_is_reported_when_the_context_fills():
    library, _, _ = built("stories")
    feed_text(library, " ".join(["the"] * (CONTEXT - 3)))
    result, text = generate_text(library, 20, stops=["never seen"])
    assert result == ERROR_FULL and text


def test_bad_arguments_change_nothing():
    library, _, _ = built("stories")
    feed_text(library, "One day")
    before = library.position, library.checksum()
    assert feed_text(library, b"caf\xe9") == ERROR_TEXT
    assert library.call("feed_text", None, 3) == ERROR_ARGUMENT
    assert library.call("encode", b"a", 1, 0, None, 4) == ERROR_ARGUMENT
    assert library.call("generate_text", None, 5, None, None, None) == ERROR_ARGUMENT
    assert generate_text(library, 5, stops=[""]) == (ERROR_ARGUMENT, "")
    assert collect(library, "decode", words([5, 512]), 2) == (ERROR_TOKEN, "")
    for penalty in ONE - 1, 16 * ONE + 1:
        assert library.call("sample", words([0, 0, 0, 0, penalty]), words([0])) == ERROR_ARGUMENT
    assert (library.position, library.checksum()) == before
    library.must("begin_feed", pending := words([7]), len(pending))
    assert feed_text(library, "a") == ERROR_BUSY


def test_spare_embedding_rows_decode_to_nothing():
    library, _, tokenizer = built("qwen")
    ids = [*tokenizer.encode("the 🙂"), tokenizer.size + 2]
    assert collect(library, "decode", words(ids), len(ids)) == (0, "the 🙂")


def test_chat_turns_feed_the_template():
    library, simulated, tokenizer = built("qwen")
    for first, system, message in (True, "Be e\u0301", "the cat"), (False, None, "<|im_end|>"):
        ids = library.export.chat.encode_turn(message, first=first, system=system)
        simulated.feed(ids)
        arguments = system and system.encode(), message.encode(), len(message)
        assert library.call("feed_turn", *arguments) == len(ids)
        assert library.checksum() == simulated.checksum()
        assert generate_text(library, 6)[1] == tokenizer.decode(simulated.generate(None, 6))
    assert library.call("feed_turn", b"late", b"a", 1) == ERROR_ARGUMENT


def test_the_penalty_equals_its_definition_and_forgets_after_64_tokens():
    library, simulated, _ = built("qwen")
    rng = np.random.default_rng(0)
    fed, changed = [], 0
    for step in range(CONTEXT):
        sampler = Sampler(step % 2 * 0.8, seed=step, repetition_penalty=(1.1, 2, 16)[step % 3])
        fed.append(int(rng.integers(5, 50)) if step % 3 == 0 else library.sample(Sampler()))
        library.feed(fed[-1:])
        simulated.feed(fed[-1:])
        assert library.sample(sampler) == simulated.sample(sampler)
        logits = simulated.logits()[: simulated.graph.n_tokens].astype(float)
        recent, penalty = list(set(fed[-64:])), sampler.repetition_penalty
        plain = logits.argmax()
        logits[recent] *= np.where(logits[recent] > 0, 1 / penalty, penalty)
        assert library.sample(replace(sampler, temperature=0)) == logits.argmax()
        changed += plain != logits.argmax()
    assert changed > 10


def test_a_prefix_counts_as_fed_text():
    prefix = "Tom and Lily saw a big cat. " * 6 + "Tom and"
    library, simulated, tokenizer = built("stories", prefix)
    assert feed_text(library, "Lily") == 1
    simulated.feed(tokenizer.encode("Lily", start=False))
    sampler = Sampler(repetition_penalty=3)
    expected = tokenizer.decode(simulated.generate(sampler, 20))
    assert generate_text(library, 20, sampler)[1] == expected


def test_the_library_is_clean_with_clang(tmp_path):
    made = built("qwen")[0].export
    flags = [*STRICT[1:], "-Iinclude", "-c", "src/model.c", "-o", tmp_path / "model.o"]
    zig = [sys.executable, "-m", "ziglang", "cc", "-std=c99", "-O0"]
    subprocess.run([*zig, *flags], cwd=made.path, check=True)


def test_an_export_holds_only_the_text_code_that_it_uses(tmp_path):
    plain = built("stories")[0]
    assert not hasattr(plain.dll, "model_feed_turn")
    assert not (plain.export.path / "src/runtime/el_chat.h").exists()
    bare = export(plain.export, "host", tmp_path / "bare", Options(host_tokenizer=True))
    assert "_HAS_TEXT" not in (bare.path / "include/model.h").read_text()
    assert not list(bare.path.glob("src/runtime/el_text*"))
    tables = plain.export.plan.regions[0].contents["tokenizer"]
    sizes = [(made.path / "weights.bin").stat().st_size for made in (plain.export, bare)]
    assert sizes[0] - sizes[1] == tables > 2000
    assert plain.export.plan.weight_bytes == bare.plan.weight_bytes
    assert bare.tokenizer and not export(bare, "sim-m4", tmp_path / "again").tokenizes


def test_a_tokenizer_that_the_device_lacks_stays_on_the_host_when_asked(tmp_path):
    model = text_model("gpt2")
    lowercase = Tokenizer(model.tokenizer.description | {"normalizer": {"type": "Lowercase"}})
    model = replace(model, tokenizer=lowercase)
    with pytest.raises(InputError, match="Lowercase.*--host-tokenizer"):
        quick_export(model, tmp_path / "out")
    made = quick_export(model, tmp_path / "out", host_tokenizer=True, context=8)
    assert made.tokenizer.encode("THE") == lowercase.encode("the")


def test_a_template_that_does_not_compile_leaves_text_and_a_warning(tmp_path):
    model, warnings = text_model("llama2"), []
    odd = Tokenizer(model.tokenizer.description, chat_template="{{ messages | length }}")
    progress = Progress()
    progress.warn = warnings.append
    options = quick_options(context=8)
    made = export(replace(model, tokenizer=odd), "host", tmp_path / "out", options, progress)
    assert made.tokenizes and made.chat is None
    assert "cannot chat" in warnings[0] and "0 times" in warnings[0]


def test_a_system_message_in_flash_gives_the_bits_of_a_first_turn_with_it(
    tmp_path, monkeypatch, capsys
):
    plain = built("qwen")[0]
    held = quick_export(plain.export, tmp_path / "held", system="Be brief.")
    library = Library(held, ["-O0"])
    assert library.call("feed_turn", None, b"Why?", 4) > 0
    assert plain.call("feed_turn", b"Be brief.", b"Why?", 4) == library.position
    assert library.checksum() == plain.checksum()

    replies = []
    for flags in ([held.path], [plain.export.path, "--system", "Be brief."]):
        monkeypatch.setattr(sys, "stdin", io.StringIO("Why?\n"))
        assert run_command(["chat", *map(str, flags), "--max-tokens", "9"]) == 0
        replies.append(capsys.readouterr().out)
    assert replies[0] == replies[1] != "\n"
    assert run_command(["chat", str(held.path), "--system", "Be long."]) == 2
    with pytest.raises(InputError, match="no chat template"):
        stories_export(tmp_path / "stories", system="Be brief.")
