"""A POSIX shell on a Linux board: through the system's ssh, or on this machine."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from edgellm.device.process import require_posix
from edgellm.errors import InputError, ToolError

_DESTINATION = re.compile(r"[\w\[][\w.@:%/\[\]+\\-]*")
_SHOWN_CHARACTERS = 2000
_SSH_FAILED = 255
_SSH_REMEDIES = {
    "IDENTIFICATION HAS CHANGED": "If the board was reinstalled, forget its old key with "
    "`ssh-keygen -R HOST`. If it was not, find out who answers at that address.",
    "Host key verification failed": "Connect once with `ssh {0}`, and check the key that it shows.",
    "Permission denied": "Check the user's name, or install your key with `ssh-copy-id {0}`.",
}


@dataclass(frozen=True)
class Shell:
    name: str  # for messages
    ssh: tuple[str, ...] = ()  # the command up to the destination; empty for this machine

    def command(self, script: str, *arguments: str) -> list[str]:
        """The arguments reach the script as $1 and so on, whatever is in them."""
        words = ["sh", "-c", script, "sh", *arguments]
        return [*self.ssh, shlex.join(words)] if self.ssh else words

    def run(
        self,
        purpose: str,
        script: str,
        *arguments: str,
        send: Callable[[IO[bytes]], None] | None = None,
    ) -> list[str]:
        """The lines of its output, after whatever the user's login files print."""
        # Files, because an ssh that stays in the background would hold pipes open.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            command = self.command(script, *arguments)
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=errors)
            assert process.stdin
            try:
                with suppress(BrokenPipeError), process.stdin:  # its own message says why
                    if send:
                        send(process.stdin)
                code = process.wait()
            finally:
                process.kill()
                process.wait()
            if code:
                said = _text(errors)[-_SHOWN_CHARACTERS:].strip() or f"exit code {code}."
                raise ToolError(f"Cannot {purpose} {self.name}: {said}{self._remedy(code, said)}")
            return _text(output).splitlines()

    def _remedy(self, code: int, said: str) -> str:
        if not self.ssh or code != _SSH_FAILED:
            return ""
        known = [remedy for sign, remedy in _SSH_REMEDIES.items() if sign in said]
        return "\n" + [*known, "Check that `ssh {0}` works, and try again."][0].format(self.name)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def check_destination(destination: str) -> None:
    if not _DESTINATION.fullmatch(destination):
        raise InputError(
            f"--ssh needs USER@HOST, ssh://USER@HOST:PORT or a name from your ssh configuration, "
            f"not {destination!r}."
        )


@contextmanager
def open_shell(destination: str | None) -> Iterator[Shell]:
    """Every command shares one connection, so ssh asks for a password at most once.

    EDGELLM_SSH may name another command, such as `ssh -i KEY`. ssh checks host keys as ever.
    """
    require_posix("Deploying")
    if destination is None:
        yield Shell("this computer")
        return
    check_destination(destination)
    program = _ssh_program()
    with tempfile.TemporaryDirectory(prefix="edgellm-") as folder:

        def ssh(*options: str) -> tuple[str, ...]:
            shared = ("-T", "-e", "none", "-S", f"{folder.replace('%', '%%')}/s")
            return (*program, *shared, *options, "--", destination)

        lasting = ("ControlPersist=120", "ConnectTimeout=20", "ServerAliveInterval=10")
        Shell(destination, ssh("-M", *(f"-o{option}" for option in lasting))).run("reach", ":")
        try:
            yield Shell(destination, ssh("-oControlMaster=no", "-oBatchMode=yes"))
        finally:
            subprocess.run(ssh("-O", "exit"), stdin=subprocess.DEVNULL, capture_output=True)


def _ssh_program() -> list[str]:
    try:
        words = shlex.split(os.environ.get("EDGELLM_SSH", "")) or ["ssh"]
    except ValueError as error:
        raise InputError(f"EDGELLM_SSH is not a command: {error}. Correct its quotes.") from None
    if not shutil.which(words[0]):
        raise ToolError(f"{words[0]} is not on the PATH. Install the OpenSSH client.")
    return words
