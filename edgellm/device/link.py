"""The host's end of the protocol: one request at a time, repeated until it is answered."""

import re
import secrets
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import serial

from edgellm.device import ports
from edgellm.device.faults import DeviceFault, describe_fault
from edgellm.errors import EdgellmError, LinkError
from edgellm.targets import protocol
from edgellm.targets.protocol import Command, Fault, Frame, FrameReader, Kind, Status

_TICKS = struct.Struct("<Q")
_BACK_OFF = 1.5
_SHOWN_BYTES = 60
# A prompt that waits for an answer, or a zero byte as a terminal driver echoes it.
_CONSOLE = re.compile(rb"(login|[Pp]assword): ?\Z|\^@.{1,3}\xfa", re.DOTALL)
_MODEM_PROBE = re.compile(rb"AT[+\r]")


@dataclass(frozen=True)
class Timing:
    """Both measure silence: a device that says it is still working gets as long as it needs."""

    retry_s: float = 0.4  # until a request is first repeated
    give_up_s: float = 8.0


@dataclass(frozen=True)
class Reply:
    status: int
    ticks: int
    data: bytes


class DeviceRestarted(Exception):
    """The device does not know the session, so it has lost its state."""


class Link:
    """`autopsy` may give a better error than a link failure, such as an emulator's crash."""

    def __init__(
        self,
        port: serial.Serial,
        timing: Timing,
        image: Path | None = None,
        autopsy: Callable[[], EdgellmError | None] = lambda: None,
    ) -> None:
        self.retries = 0
        self._port, self._timing, self._image, self._autopsy = port, timing, image, autopsy
        self._reader = FrameReader()
        self._session = secrets.randbelow(0xFFFF)
        self._sequence = 0
        self._ever_answered = False
        try:
            port.timeout = min(timing.retry_s / 2, 0.1)
            port.write_timeout = timing.give_up_s
        except ports.PORT_ERRORS as error:
            raise self._lost(error) from None

    def hello(self) -> Reply:
        """Starts a new session, in which the device's cache is empty."""
        self._session = self._session % 0xFFFF + 1
        return self.request(Command.HELLO)

    def request(
        self, command: int, data: bytes = b"", quiet: bool = False, extra_s: float = 0.0
    ) -> Reply:
        """Sends data of any length. `extra_s` allows for work during which the device is silent."""
        step = protocol.MAX_REQUEST_DATA
        *early, last = range(0, len(data) or 1, step)
        for offset in early:
            part = self._exchange(Command.PART, offset, data[offset : offset + step])
            if part.flags != Status.OK:
                return Reply(part.flags, 0, b"")
        answer = self._exchange(command, last, data[last:], protocol.FLAG_QUIET * quiet, extra_s)
        result = answer.data[_TICKS.size :]
        while len(result) < answer.offset:
            if not (page := self._exchange(Command.MORE, len(result)).data[_TICKS.size :]):
                raise LinkError("The device sent less than it announced. Flash it again.")
            result += page
        (ticks,) = _TICKS.unpack_from(answer.data.ljust(_TICKS.size, b"\0"))
        return Reply(answer.flags, ticks, result)

    def _exchange(
        self, kind: int, offset: int, data: bytes = b"", flags: int = 0, extra_s: float = 0.0
    ) -> Frame:
        self._sequence = (self._sequence + 1) % 256
        request = Frame(kind, self._session, self._sequence, flags, offset, data)
        try:
            reply = self._repeat_until_answered(request, self._timing.give_up_s + extra_s)
        except ports.PORT_ERRORS as error:
            raise self._lost(error) from None
        self._ever_answered = True
        if reply.flags == Status.NO_SESSION:
            raise DeviceRestarted
        return reply

    def _repeat_until_answered(self, request: Frame, give_up_s: float) -> Frame:
        wire, interval_s = request.encode(), self._timing.retry_s
        self._port.write(wire)
        sent = heard = time.monotonic()
        while True:
            for frame in self._reader.feed(self._port.read(self._port.in_waiting or 1)):
                self._check_for_trouble(frame, request)
                if (frame.session, frame.sequence) == (request.session, request.sequence):
                    if frame.kind == Kind.REPLY:
                        return frame
                    if frame.kind == Kind.WORKING:
                        sent = heard = time.monotonic()
            if not self._ever_answered and _CONSOLE.search(self._reader.noise):
                raise LinkError(
                    f"{self._port.port} leads to a login console, not to edgellm's firmware. "
                    f"Use --ssh, or free the UART on that board. {ports.console_remedy()}"
                )
            now = time.monotonic()
            # Bytes that wait mean that this process was held up, not that the device is silent.
            if now - heard > give_up_s * (2 if self._port.in_waiting else 1):
                raise self._autopsy() or LinkError(self._explain_silence(give_up_s))
            if now - sent > interval_s:
                self._port.write(wire)
                self.retries += 1
                sent, interval_s = now, min(interval_s * _BACK_OFF, give_up_s / 8)

    def _check_for_trouble(self, frame: Frame, request: Frame) -> None:
        if frame.kind == Kind.FAULT:
            fault = Fault.decode(frame.data)
            raise DeviceFault(
                f"{describe_fault(fault, self._image)} Reset it, and check that the board file "
                "describes its processor and memory.",
                pc=None if fault.stack_overflowed else fault.pc,
            )
        if frame == request:
            raise LinkError(
                f"{self._port.port} echoes what is sent to it. Look for a wire between TX and RX, "
                f"or a console on the other end. {ports.console_remedy()}"
            )

    def _explain_silence(self, waited_s: float) -> str:
        name, noise = str(self._port.port), self._reader.noise
        if shared := ports.sharing_remedy(name):
            return f"No answer came from {name}, which another program may be reading. {shared}"
        if self._ever_answered:
            return (
                f"The device on {name} stopped answering for {waited_s:g} s. "
                "Check its cable and its power, then reset it."
            )
        if not noise and name.startswith("socket://"):
            return (
                f"{name} stayed silent for {waited_s:g} s. Check that the device is running. A "
                "runner serves one client at a time, and drops an idle one for another only after "
                "its --idle-timeout, so try again later."
            )
        if not noise:
            return (
                f"{name} stayed silent for {waited_s:g} s. Check that the board is powered and "
                "flashed, that this is its port, and that TX and RX are crossed."
            )
        sample = noise[-_SHOWN_BYTES:]
        if _MODEM_PROBE.search(noise):
            return (
                f"Modem commands are arriving on {name}: {sample!r}. {ports.MODEM_MANAGER_REMEDY}"
            )
        if re.fullmatch(rb"[\t\n\r\x1b -~]+", noise):
            return (
                f"{name} sends text but no frames: {sample!r}. The board runs another program, "
                "so load the export with `edgellm flash`."
            )
        return (
            f"{name} sends garbage: {sample!r}. Check that both ends use {self._port.baudrate} "
            "baud, that the board's clock is the one in its board file, and that ground is wired."
        )

    def _lost(self, error: Exception) -> EdgellmError:
        if isinstance(error, serial.SerialTimeoutException):
            cause = "it takes no more data. Check its flow control"
        elif str(self._port.port).startswith("socket://"):
            cause = (
                f"{error}. Check its server, and connect again. A runner drops an idle client "
                "when another one waits"
            )
        else:
            cause = f"{error}. Check the cable, and that no other program has the port open"
        return self._autopsy() or LinkError(f"The link on {self._port.port} failed: {cause}.")
