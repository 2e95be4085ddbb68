"""Run a program as a serial device: its standard input and output are a pseudo-terminal."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from edgellm.errors import ToolError

# Leads the process group, and kills it when its pipe closes: that is, when the parent has gone,
# however it went.
_GUARD = ("/bin/sh", "-c", "read line; kill -s KILL 0")
_EXIT_GRACE_S = 1.0
_SHOWN_CHARACTERS = 1500


@dataclass(frozen=True)
class Ending:
    code: int  # negative for a signal
    errors: str  # the end of its standard error


@dataclass(frozen=True)
class SerialProcess:
    port: str  # the path for pyserial
    command: Sequence[str]
    process: "subprocess.Popen[bytes]"
    _errors: IO[bytes]

    def ending(self) -> Ending | None:
        """How the program ended, or None if it still runs."""
        try:
            code = self.process.wait(_EXIT_GRACE_S)
        except subprocess.TimeoutExpired:
            return None
        self._errors.seek(0)
        text = self._errors.read().decode(errors="replace")
        return Ending(code, text[-_SHOWN_CHARACTERS:].strip())


def require_posix(what: str) -> None:
    if sys.platform == "win32":
        raise ToolError(
            f"{what} needs a pseudo-terminal and POSIX, which Windows lacks. Run edgellm in WSL "
            "(`wsl --install`). Exporting, the simulator and real microcontrollers work without it."
        )


@contextmanager
def serial_process(command: Sequence[str]) -> Iterator[SerialProcess]:
    """The program and its children end with the block, or with this process."""
    require_posix("A device on this computer")
    with ExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile())
        guard = stack.enter_context(
            subprocess.Popen(
                _GUARD,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
        )
        device_end, host_end = raw_pseudo_terminal()
        stack.callback(os.close, host_end)
        try:
            port = os.ttyname(host_end)
            process = subprocess.Popen(
                command, stdin=device_end, stdout=device_end, stderr=errors, process_group=guard.pid
            )
        except OSError as error:
            raise ToolError(f"Cannot start {command[0]}: {error.strerror}.") from None
        finally:
            os.close(device_end)  # so that the port fails as soon as the program ends
        stack.enter_context(process)
        try:
            yield SerialProcess(port, command, process, errors)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(guard.pid, signal.SIGKILL)


def raw_pseudo_terminal() -> tuple[int, int]:
    """The device's end and the host's end, with no echo and no translation."""
    import termios
    import tty

    device_end, host_end = os.openpty()
    tty.setraw(host_end)
    settings = termios.tcgetattr(host_end)
    settings[1] = 0  # QEMU turns output processing back on, so leave it nothing to do
    termios.tcsetattr(host_end, termios.TCSANOW, settings)
    return device_end, host_end
