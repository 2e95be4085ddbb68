"""Runs what a frozen release holds. Freezing records the results, and later versions repeat it."""

import subprocess
import sys

from cobs import cobs

from edgellm.device.build import build_firmware
from tests.support.needs import tool


def python_output(release, work):
    command = [sys.executable, release / "program.py", release / "export", work]
    return subprocess.check_output(command, text=True)


def c_output(release, export, work):
    sources = [release / "program.c", "src/frozen.c", "src/frozen_weights.c"]
    flags = ["-std=c99", "-Wall", "-Werror", "-Iinclude", "-I.", *export.cflags]
    subprocess.run([tool("gcc"), *flags, *sources, "-o", work / "c"], cwd=export.path, check=True)
    return subprocess.check_output([work / "c"], text=True)


def replies(host_export, requests):
    """The firmware's reply to each request's bytes, in hex, without the ticks or the CRC.

    A HELLO reply is cut after the protocol's version, since the rest describes the build.
    """
    command = [build_firmware(host_export, "gcc"), host_export.path / "weights.bin"]
    sent = subprocess.run(
        command, input=b"".join(requests), capture_output=True, timeout=600
    ).stdout
    messages = [cobs.decode(run)[:-4] for run in sent.split(b"\0") if run]
    hello_reply, *others = (message for message in messages if message[1] == 0x80)
    return [(hello_reply[:6] + hello_reply[16:20]).hex(), *((m[:8] + m[16:]).hex() for m in others)]
