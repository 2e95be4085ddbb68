import os
import select
import signal
import subprocess
import sys

import pytest

from edgellm.device import DeviceFault
from edgellm.device.launch import serve
from edgellm.device.process import serial_process
from edgellm.errors import ToolError

PARENT = """
import signal, sys, time
from edgellm.device.process import serial_process
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
with serial_process(sys.argv[1:]):
    time.sleep(600)
"""


def stubborn_program(fifo):
    """It never reads its input. It and its child hold the FIFO open for as long as they live."""
    os.mkfifo(fifo)
    return ["sh", "-c", 'trap "" TERM HUP; exec 3>"$0"; sleep 600 & echo up >&3; wait', str(fifo)]


def has_ended(fifo_reader):
    return select.select([fifo_reader], [], [], 60)[0] and fifo_reader.read() == b""


def test_a_program_and_its_children_end_with_the_block(tmp_path):
    with serial_process(stubborn_program(tmp_path / "alive")):
        alive = (tmp_path / "alive").open("rb", buffering=0)
        assert alive.readline() == b"up\n"
    with alive:
        assert has_ended(alive)


@pytest.mark.parametrize("cause", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_a_program_ends_with_its_parent(tmp_path, cause):
    command = [sys.executable, "-c", PARENT, *stubborn_program(tmp_path / "alive")]
    with subprocess.Popen(command) as parent, (tmp_path / "alive").open("rb", buffering=0) as alive:
        assert alive.readline() == b"up\n"
        parent.send_signal(cause)
        assert has_ended(alive)


def test_an_emulator_that_stops_is_quoted():
    failure = pytest.raises(ToolError, match="qemu stopped with exit code 3. It said: no machine")
    with failure, serve(["sh", "-c", "echo no machine >&2; exit 3"], "qemu"):
        pass


def test_a_hosted_crash_is_a_fault_and_not_a_link_failure():
    command = ["sh", "-c", "ulimit -c 0; head -c 1 >/dev/null; kill -s SEGV $$"]
    with pytest.raises(DeviceFault, match="crashed with SIGSEGV"), serve(command):
        pass


def test_a_missing_program_is_named():
    with pytest.raises(ToolError, match="Cannot start no-such-program"), serve(["no-such-program"]):
        pass
