import random
import re
import struct
import subprocess
import zlib

import pytest

from edgellm.files import resources
from edgellm.targets import protocol
from edgellm.targets.protocol import (
    Command,
    Fault,
    Frame,
    FrameReader,
    Info,
    Kind,
    Status,
    TickUnit,
)
from tests.support import needs

FIRMWARE = resources.TEMPLATES / "firmware"


def random_frame(rng):
    data = bytes(rng.choice((0, rng.randrange(256))) for _ in range(rng.randrange(49)))
    return Frame(rng.randrange(256), rng.randrange(65536), rng.randrange(256), 0, 7, data)


def test_a_frame_has_the_documented_bytes():
    message = bytes([0xFA, 6, 0x34, 0x12, 9, 1, 0, 0, 5, 0])
    crc = zlib.crc32(message).to_bytes(4, "little")
    assert 0 not in crc
    wire = bytes([0, 7, 0xFA, 6, 0x34, 0x12, 9, 1, 1, 2, 5, 5]) + crc + b"\0"
    assert Frame(Command.FEED, 0x1234, 9, 1, 0, b"\5\0").encode() == wire


def test_the_longest_request_fits_one_usb_packet():
    assert len(Frame(1, 1, 1, 1, 1, b"\1" * protocol.MAX_REQUEST_DATA).encode()) <= 64


def test_frames_survive_a_banner_and_any_split():
    rng = random.Random(0)
    frames = [random_frame(rng) for _ in range(200)]
    stream = b"".join(b"boot v1\r\n" + frame.encode() for frame in frames)
    reader, found = FrameReader(), []
    while stream:
        size = rng.randrange(1, 90)
        found += reader.feed(stream[:size])
        stream = stream[size:]
    assert found == frames
    assert reader.noise.endswith(b"boot v1\r\n")


def test_damage_gives_no_wrong_frame_and_never_costs_the_next():
    rng = random.Random(1)
    for _ in range(5000):
        first, second = random_frame(rng), random_frame(rng)
        wire = bytearray(first.encode())
        at = rng.randrange(len(wire))
        wire[at : at + 1] = rng.choice(
            ([], [wire[at] ^ 1 << rng.randrange(8)], [rng.randrange(256), wire[at]])
        )
        assert FrameReader().feed(bytes(wire) + second.encode()) in ([second], [first, second])


def test_endless_noise_takes_bounded_memory():
    reader = FrameReader()
    for noise in (b"x" * 100_000, b"y\0" * 1000):
        assert reader.feed(noise) == []
        assert len(reader.noise) <= 512


def c_constants(path, prefix):
    found = re.findall(rf"\b{prefix}(\w+) = (-?\w+)", path.read_text())
    return {name: int(value, 0) for name, value in found}


def test_python_and_c_agree_on_every_number():
    def members(enum):
        return {member.name: member.value for member in enum}

    header = FIRMWARE / "protocol.h"
    library = c_constants(resources.TEMPLATES / "export" / "edgellm.h", "EDGELLM_ERROR_")
    assert c_constants(header, "COMMAND_") == members(Command)
    assert c_constants(header, "KIND_") == members(Kind)
    assert members(Status).items() <= ({"OK": 0} | library | c_constants(header, "STATUS_")).items()
    assert c_constants(FIRMWARE / "port.h", "PORT_TICKS_") == members(TickUnit)
    assert f"PROTOCOL_VERSION {protocol.PROTOCOL_VERSION}u" in header.read_text()


def hello_reply(version=1, names=b"abc model sim-m4\0"):
    return struct.pack("<IQi11I", version, 1 << 63 | 0b1001, 0, *range(10), 1) + names


def test_a_hello_reply_may_have_later_commands_and_fields():
    info = Info.decode(hello_reply() + b"\1\2\3\4")
    assert info.commands == {Command.HELLO, Command.HEALTH}
    assert (info.model_id, info.board, info.tick_unit) == ("abc", "sim-m4", TickUnit.INSTRUCTIONS)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (hello_reply(version=2), "protocol 2"),
        (hello_reply()[:20], "too short"),
        (hello_reply(names=b"a b \x1b[2J\0"), "does not name"),
    ],
)
def test_a_strange_hello_reply_is_refused(data, cause):
    with pytest.raises(ValueError, match=cause):
        Info.decode(data)


def test_an_unhandled_interrupt_is_named():
    assert Fault(0, 0, 16 + 38, 0, 0).cause == "interrupt 38 has no handler"


@pytest.mark.parametrize("planted", [False, True])
def test_fuzzing_the_frame_reader_finds_only_a_planted_fault(tmp_path, planted):
    source = (FIRMWARE / "frame.c").read_text()
    faulty = source.replace("return code == count;", "return 1;")
    assert faulty != source
    (tmp_path / "frame.c").write_text(faulty if planted else source)
    harness = needs.ROOT / "tools" / "fuzz" / "frame_reader.c"
    flags = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-I{FIRMWARE}"]
    command = [needs.tool("cc"), *flags, harness, tmp_path / "frame.c", "-o", tmp_path / "fuzz"]
    subprocess.run(command, check=True)
    run = subprocess.run([tmp_path / "fuzz", "1", "30000"], capture_output=True, text=True)
    if planted:
        assert "memcmp" in run.stderr
    else:
        assert run.returncode == 0, run.stderr
        assert int(run.stdout.split()[2]) > 5000
