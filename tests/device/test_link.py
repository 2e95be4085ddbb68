"""Real firmware behind a pseudo-terminal that loses, garbles and interrupts."""

import random
import termios
import time
from collections import Counter

import pytest

from edgellm.device import Timing, connect
from edgellm.device.build import build_firmware
from edgellm.device.link import DeviceRestarted, Link
from edgellm.device.ports import open_port
from edgellm.errors import LinkError, MismatchError
from edgellm.targets.protocol import Command, Frame, FrameReader, Kind, Status
from edgellm.verifier import sequence, verify
from tests.support.devices import EAGER, Line, exported, host_program

IMPATIENT = Timing(retry_s=0.01, give_up_s=0.3)
BANNER = b"\r\nBoot ROM 1.2\r\n\xff\x00\x00PLL locked\r\n"


@pytest.fixture(scope="module")
def small():
    return exported("host", score_rows=8)


@pytest.fixture(scope="module")
def program(small):
    return host_program(small)


class Lossy(Line):
    """The seed picks which faults the line has, and how often."""

    def __init__(self, command, seed, seen):
        super().__init__(command)
        self.rng, self.seen = random.Random(seed), seen
        self.rate = self.rng.choice((0.0005, 0.002, 0.004))  # of damage, per byte
        self.resets = self.rng.sample(range(1, 40), self.rng.randrange(3))  # by request
        self.cut = self.rng.randrange(1, 25) if self.rng.random() < 0.1 else None
        self.requests = 0

    def banner(self):
        return BANNER[: self.rng.randrange(len(BANNER))]

    def to_device(self, data):
        self.requests += 1
        if self.requests == self.cut:
            self.unplug()
        if self.requests in self.resets:
            self.seen["reset"] += 1
            self.boot()
        return self.to_host(data)

    def to_host(self, data):
        data = bytearray(data)
        while data and self.rng.random() < min(self.rate * len(data), 0.5):
            at, byte = self.rng.randrange(len(data)), self.rng.randrange(256)
            kind, data[at : at + 1] = self.rng.choice(
                (("drop", []), ("flip", [data[at] ^ 1 << byte % 8]), ("insert", [byte, data[at]]))
            )
            self.seen[kind] += 1
        return bytes(data)


@pytest.fixture
def simulate_once(monkeypatch):
    simulate, references = sequence.simulate, {}

    def remembered(export, positions, progress):
        if positions not in references:
            references[positions] = simulate(export, positions)
        return references[positions]

    monkeypatch.setattr(sequence, "simulate", remembered)


def outcomes_over_lossy_lines(export, program, seeds):
    seen = Counter()
    for seed in seeds:
        with Lossy(program, seed, seen).running() as line:
            try:
                with connect(line.port, timing=EAGER) as device:
                    seen[verify(export, device, 4, quick=True).failed or "verified"] += 1
            except LinkError:
                assert line.device_end is None, f"seed {seed} gave up on a line that works"
                seen["link failure"] += 1
    return seen


@pytest.mark.parametrize("first_seed", range(0, 1000, 250))
def test_a_lossy_line_verifies_or_reports_the_link(simulate_once, first_seed):
    export = exported("host", steering=False)
    seen = outcomes_over_lossy_lines(
        export, host_program(export), range(first_seed, first_seed + 250)
    )
    assert seen["verified"] + seen["link failure"] == 250
    assert seen["verified"] > 200
    assert seen["link failure"] > 5
    assert min(seen[fault] for fault in ("drop", "flip", "insert", "reset")) > 50


def test_a_lossy_line_never_passes_a_bad_device(tmp_path):
    export = exported("host", steering=False)
    weights = bytearray((export.path / "weights.bin").read_bytes())
    weights[len(weights) // 2] ^= 1
    (tmp_path / "weights.bin").write_bytes(weights)
    program = host_program(export, tmp_path / "weights.bin")
    seen = outcomes_over_lossy_lines(export, program, range(100))
    assert seen["weights"] + seen["link failure"] == 100
    assert seen["weights"] > 90


def test_a_board_that_resets_when_opened_is_sent_hello_until_it_answers(small, program):
    class SlowBoot(Line):
        def to_device(self, data):
            if len(self.from_host) < 100:
                self.say(BANNER)
                return b""
            return data

    with SlowBoot(program).running() as line, connect(line.port, timing=EAGER) as device:
        assert verify(small, device, 4, quick=True).verified
        assert device.health().retries > 4


def test_modem_commands_between_frames_are_skipped_and_counted(small, program):
    class Probed(Line):
        def to_device(self, data):
            return b"AT+GCAP\r" + data

    with Probed(program).running() as line, connect(line.port, timing=EAGER) as device:
        assert verify(small, device, 4, quick=True).verified
        assert device.health().rejected > 10


def test_the_device_ignores_its_own_frames(small, program):
    class EchoingHost(Line):
        def to_host(self, data):
            self.process.stdin.write(data)
            return data

    with EchoingHost(program).running() as line, connect(line.port) as device:
        device.check_weights()
        assert device.health().retries == 0


def test_no_write_is_longer_than_64_bytes(small, program):
    with Line(program).running() as line, connect(line.port) as device:
        device.feed(range(small.context))
    assert max(len(run) + 2 for run in line.from_host.split(b"\0")) == 63


def test_a_lost_reply_does_not_run_the_request_twice(small, program):
    class Forgetful(Line):
        replies = 0

        def to_host(self, data):
            self.replies += 1
            return data if self.replies % 3 == 0 else b""

    with Forgetful(program).running() as line, connect(line.port, timing=EAGER) as device:
        assert verify(small, device, 6, quick=True).verified
        assert device.health().restarts == 0


def test_a_restart_is_hidden_by_replaying_what_was_fed_and_scored(small, program):
    class Resettable(Line):
        pressed = False

        def to_device(self, data):
            if self.pressed:
                self.pressed = False
                self.boot()
            return data

    simulator = small.simulator()
    with Resettable(program).running() as line, connect(line.port) as device:
        device.feed(range(30))
        device.score([[1, 2], [3]])
        line.pressed = True
        mantissas, _ = device.score_hidden(2)
        assert (mantissas == simulator.score([[1, 2], [3]], "causal")[0].mantissas[2]).all()
        assert (device.logits() == simulator.feed(range(30))[-1]).all()
        assert device.health().restarts == 1


def test_a_board_that_keeps_restarting_is_a_link_failure(program):
    class BrownOut(Line):
        def to_device(self, data):
            if any(frame.kind == Command.FEED for frame in FrameReader().feed(data)):
                self.boot()
            return data

    with BrownOut(program).running() as line, connect(line.port) as device:
        with pytest.raises(LinkError, match="restarted 4 times.*power supply"):
            device.feed([1])
        assert device.position == 0


def test_a_restart_into_other_firmware_is_not_a_mismatch_of_output(program):
    class Reflashed(Line):
        def to_device(self, data):
            if self.command is not program and self.boots == 1:
                self.boot()
            return data

    with Reflashed(program).running() as line, connect(line.port) as device:
        line.command = host_program(exported("host", seed=1))
        with pytest.raises(MismatchError, match="restarted with other firmware"):
            device.feed([1])


def test_a_working_device_may_take_longer_than_the_timeout(program):
    class Slow(Line):
        def to_device(self, data):
            for frame in FrameReader().feed(data):
                for _ in range(25 * (frame.kind == Command.FEED)):
                    self.say(Frame(Kind.WORKING, frame.session, frame.sequence).encode())
                    time.sleep(0.1)
            return data

    with Slow(program).running() as line, connect(line.port, timing=Timing(2, 2)) as device:
        device.feed([1])
        assert device.position == 1


@pytest.mark.parametrize(
    ("spoil", "message"), [("unplug", "link on .* failed"), ("power_off", "stopped answering")]
)
def test_losing_the_device_in_mid_run_is_a_link_failure(small, program, spoil, message):
    class Cut(Line):
        def to_device(self, data):
            if len(self.from_host) > 150:
                getattr(self, spoil)()
            return data

    with Cut(program).running() as line, connect(line.port, timing=Timing(0.05, 1.5)) as device:  # noqa: SIM117
        with pytest.raises(LinkError, match=message):
            verify(small, device)


def answering(answer):
    class Impostor(Line):
        def to_device(self, data):
            self.say(answer(data))

    return Impostor(None)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda data: b"", "stayed silent"),
        (lambda data: b"\xe0\x1c\x80\x00\xfe", "garbage.*115200 baud"),
        (lambda data: b"temperature=21\r\n", "temperature=21.*another program"),
        (lambda data: b"AT\r", "ID_MM_DEVICE_IGNORE"),
    ],
)
def test_each_kind_of_wrong_answer_has_its_own_message(answer, message):
    with answering(answer).running() as line, pytest.raises(LinkError, match=message):  # noqa: SIM117
        with connect(line.port, timing=IMPATIENT):
            pass


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda data: data, "echoes what is sent"),
        (lambda data: b"\r\nUbuntu 22.04 ttyTHS1\r\n\r\njetson login: ", "login console.*nvgetty"),
        (lambda data: data.replace(b"\0", b"^@"), "login console"),
    ],
)
def test_an_echo_or_a_console_gets_nothing_more(answer, message):
    with answering(answer).running() as line, pytest.raises(LinkError, match=message):  # noqa: SIM117
        with connect(line.port, timing=Timing(retry_s=30, give_up_s=60)):
            pass
    assert len(FrameReader().feed(bytes(line.from_host))) == 1


def test_a_port_left_in_cooked_mode_is_made_raw(small, program):
    line = Line(program)
    settings = termios.tcgetattr(line.host_end)
    settings[0] |= termios.ICRNL | termios.IXON
    settings[1] |= termios.OPOST | termios.ONLCR
    settings[3] |= termios.ECHO | termios.ICANON | termios.ISIG
    termios.tcsetattr(line.host_end, termios.TCSANOW, settings)
    tokens = [0x0A, 0x0D, 0x03, 0x11, 0x13]
    with line.running(), connect(line.port) as device:
        device.feed(tokens)
        assert (device.logits() == small.simulator().feed(tokens)[-1]).all()


@pytest.fixture
def link(program):
    with Line(program).running() as line, open_port(line.port) as port:
        yield Link(port, EAGER)


def words(*values):
    return b"".join(value.to_bytes(4, "little") for value in values)


def test_a_request_before_the_handshake_has_no_session(link):
    with pytest.raises(DeviceRestarted):
        link.request(Command.RESET)


def test_the_server_refuses_bad_requests_and_stays_usable(link):
    link.hello()
    for command, data, status in [
        (63, b"", Status.UNKNOWN_COMMAND),
        (Command.FEED, words(0), Status.MALFORMED),
        (Command.FEED, words(0, 1) + b"\1", Status.MALFORMED),
        (Command.FEED, words(1, 1), Status.POSITION),
        (Command.FEED, words(0, 96), Status.TOKEN),
        (Command.FEED, bytes(40_000), Status.MALFORMED),
        (Command.LOGITS, words(0, 0, 2**32 - 1), Status.MALFORMED),
        (Command.LOGPROBS, bytes(20_000), Status.MALFORMED),
        (Command.SCORE, words(0, 2**32 - 1, 1), Status.MALFORMED),
        (Command.SCORE, words(0, 2, 1, 2**32 - 1, 5), Status.MALFORMED),
        (Command.SCORE, words(0, 1, 1, 5, 5), Status.MALFORMED),
        (Command.CHECKSUM, words(0), Status.EMPTY),
        (Command.FEED, words(0, 1), Status.OK),
    ]:
        assert link.request(command, data).status == status, (command, data[:24])


def test_random_requests_never_upset_the_sanitizers(small):
    flags = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    program = build_firmware(small, "gcc", more_flags=flags)
    rng, statuses = random.Random(0), Counter()
    with (
        Line([program, small.path / "weights.bin"]).running() as line,
        open_port(line.port) as port,
    ):
        link = Link(port, Timing())
        link.hello()
        for _ in range(4000):
            choices = (0, 0, 1, 1, 2, 3, rng.randrange(100), rng.randrange(2**32), 2**32 - 1)
            data = words(*(rng.choice(choices) for _ in range(rng.randrange(8))))
            statuses[link.request(rng.randrange(Command.HEALTH, 24), data).status] += 1
    assert statuses[Status.OK] > 400
    assert len(statuses) > 6
