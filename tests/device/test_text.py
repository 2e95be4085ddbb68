"""Text on running firmware: the protocol's commands, `verify`, and the plain terminal."""

import json
import subprocess
from dataclasses import replace

import pytest
import serial

from edgellm.bundle.options import Options
from edgellm.device import connect
from edgellm.device.build import build_firmware
from edgellm.errors import InputError
from edgellm.exporter import export as export_again
from edgellm.files.resources import DEMO_MODEL
from edgellm.session.opener import start_device
from edgellm.session.simulated import SimulatedDevice
from edgellm.targets.protocol import Command, Encoding
from edgellm.verifier import verify
from tests.e2e.test_every_core import check_image_against_plan
from tests.support import needs
from tests.support.devices import Line, copy_of, host_program
from tests.support.exports import quick_export, stories_export
from tests.support.text import text_model

CONTEXT = 48


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    return stories_export(tmp_path_factory.mktemp("stories"), "host", context=CONTEXT)


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    model = replace(text_model("qwen"), stop_tokens=tuple(range(4, 2500, 12)))  # brief replies
    return quick_export(model, tmp_path_factory.mktemp("chat"), context=700)


def typed(export, keys):
    """What the terminal shows, when each line is typed before any answer begins."""
    shown = subprocess.run(host_program(export), input=keys, capture_output=True, check=True).stdout
    assert b"\0" not in shown and b"\n" not in shown.replace(b"\r\n", b"")
    return shown.decode(errors="replace").replace("\r\n", "\n")


def continuation(export, prompt):
    simulated, ids = SimulatedDevice(export), export.tokenizer.encode(prompt)
    simulated.feed(ids)
    drawn = simulated.generate(None, CONTEXT + 1 - len(ids))
    return export.tokenizer.decode([next(drawn) for _ in range(CONTEXT + 1 - len(ids))], ids)


@pytest.mark.parametrize(("board", "toolchain"), [("sim-m0plus", "gcc"), ("sim-m4", "zig")])
def test_every_text_feature_verifies_on_a_core_within_its_plan(chatty, tmp_path, board, toolchain):
    needs.tool("arm-none-eabi-gcc")
    export = export_again(chatty, board, tmp_path / "out", Options(context=100))
    with start_device(export, toolchain=toolchain) as device:
        result = verify(export, device, positions=4)
        assert result.problem is None and "tokenizer" in result.passed
        stack_bytes = export.plan.stack_bytes + export.board.firmware_stack_bytes
        assert device.health().stack_bytes < stack_bytes
        ticks = []
        for size in 100, 800:
            start = device.ticks
            assert device.encode(" " * size) == export.tokenizer.encode(" " * size)
            ticks.append(device.ticks - start)
        assert ticks[1] < 8 * 2 * ticks[0]
    check_image_against_plan(build_firmware(export, toolchain), export.plan)


@pytest.mark.parametrize(
    ("file", "right", "wrong", "sign"),
    [
        ("el_bpe.h", b"token) == left", b"token) < left", "encodes"),
        ("el_text_decode.h", b"text.bytes[0] == ' '", b"0", "decodes"),
    ],
)
def test_verify_catches_a_fault_in_the_tokenizer(stories, tmp_path, file, right, wrong, sign):
    faulty = copy_of(
        stories, tmp_path / "x", f"src/runtime/{file}", lambda c: c.replace(right, wrong)
    )
    with start_device(faulty, toolchain="gcc") as device:
        result = verify(faulty, device, positions=2)
    assert (result.failed, result.first_mismatch.op) == ("tokenizer", "tokenizer")
    assert f"It {sign}" in result.problem


def test_long_results_come_in_pages_and_bad_requests_are_refused(chatty):
    needs.tool("arm-none-eabi-gcc")
    with start_device(chatty, "sim-m4", toolchain="gcc") as device:
        text = "1" * 690
        assert len(text) > device.info.buffer_words
        assert device.encode(text) == chatty.tokenizer.encode(text)
        with pytest.raises(InputError, match="cannot hold"):
            device.encode("1" * 700)
        with pytest.raises(InputError, match="too long"):
            device.encode("a" * 4000)
        with pytest.raises(InputError, match="cannot take"):
            device.encode("\u0301" * 70)
        with pytest.raises(InputError, match="out of range"):
            device.encode("a", Encoding.NEXT_TURN, system="late")
        assert device._link.request(Command.ENCODE, bytes(12) + b"\5\0\0\0abcd").status == -66


@pytest.mark.parametrize("end", [b"\r", b"\n", b"\r\n"])
def test_any_line_end_gets_one_answer(stories, end):
    answer = continuation(stories, "One day")
    assert typed(stories, b"One day" + end) == f"One day\n{answer} [the context is full]\n> "


def test_editing_keys_change_the_line(stories):
    shown = typed(stories, "junk\x03\bOne\x1b[1;5D d\x1bOAé\x7fx\bay\r".encode())
    assert f"\n{continuation(stories, 'One day')} [" in shown


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (b"\r\n", "\nedgellm, with the model 'model'. Type a line. Ctrl-C stops an answer.\n> "),
        (b"AT+GCAP\r", "AT+GCAP\n\n> "),
        (b"caf\xe9\r", "caf\ufffd\n[set the terminal to UTF-8]\n> "),
        (b"a" * 300 + b"\r", "a" * 200 + "\n[the line is too long]\n> "),
        (b"One\0\x05day\r", "One"),
        (b"\x05\xfa\x06a\r\n\r\n\0", ""),
        (
            b"\0\r\rAT\r",
            "\nedgellm, with the model 'model'. Type a line. Ctrl-C stops an answer.\n> AT\n\n> ",
        ),
    ],
    ids=["help", "modem", "latin1", "long", "zero", "frame_without_zero", "stray_zero"],
)
def test_what_is_not_a_prompt_starts_no_answer(stories, keys, expected):
    assert typed(stories, keys) == expected


@pytest.mark.parametrize("key", [b"\x03", b"\0"])
def test_ctrl_c_or_a_frame_stops_the_answer(stories, key):
    assert typed(stories, b"Once upon a\rignored\r" + key) == "Once upon a\n time\n> "


def test_with_a_schema_the_terminal_gives_the_answer_and_its_confidence(tmp_path):
    export = quick_export(DEMO_MODEL, tmp_path / "out", schema=DEMO_MODEL / "schema.json")
    prompt = json.loads((DEMO_MODEL / "demo.json").read_text())["prompts"][0]
    simulated, chat = SimulatedDevice(export), export.chat
    simulated.feed(
        chat.encode_turn(prompt, first=True) if chat else export.tokenizer.encode(prompt)
    )
    answer = simulated.generate_answer(export.grammar)
    expected = f"{prompt}\n{answer.text}\nConfidence: {int(answer.confidence * 100) / 100:.2f}\n> "
    assert typed(export, f"{prompt}\r".encode() * 2) == expected * 2


def test_the_terminal_keeps_a_conversation_and_the_host_never_notices(chatty):
    simulated, replies = SimulatedDevice(chatty), []
    for first in True, False:
        simulated.feed(chatty.chat.encode_turn("the cat", first=first))
        text = chatty.tokenizer.decode(simulated.generate(None, 256))
        replies.append("".join(c for c in text if c >= " " or c in "\n\t").replace("\n", "\r\n"))
    assert replies[0] != replies[1]
    with Line(host_program(chatty)).running() as line, connect(line.port) as device:
        device.feed([9, 8, 7])
        before = device.checksum()
        port = serial.Serial(line.port, timeout=30)
        for reply in replies:
            expected = f"the cat\r\n{reply}\r\n> ".encode()
            port.write(b"the cat\r")
            assert port.read(len(expected)) == expected
        assert (device.checksum(), device.health().restarts) == (before, 1)
        port.close()
