"""The runner of Linux boards and the host: its threads, lines, memory and processor check."""

import json
import os
import platform
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from edgellm.cli import run_command
from edgellm.codegen.firmware import platform_files
from edgellm.device import Timing, connect
from edgellm.device.build import build_firmware, compiler
from edgellm.device.emulators import counting, emulator_command
from edgellm.device.launch import serve
from edgellm.errors import LinkError, ToolError
from edgellm.files import resources
from edgellm.session.opener import start_device
from edgellm.verifier import verify
from tests.support import models, needs
from tests.support.devices import exported
from tests.support.linux import board_with, host_with, null_modem, runner
from tests.support.native import STRICT

# Wide enough that every kind of step goes to the pool, with a cache that outweighs the program.
WIDE = models.tiny(
    models.layer(models.attention(8, 8, 64), models.FfnSpec(width=600)), dim=256, vocab_size=700
)


@pytest.fixture
def small():
    needs.tool("gcc")
    return exported("host")


@pytest.fixture
def wide():
    needs.tool("gcc")
    return exported("host", WIDE, context=8192)


@contextmanager
def serving(command):
    """The process, and the first line that it logs."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            yield process, process.stderr.readline().decode()
        finally:
            process.kill()


def refusal(command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert not done.stdout
    return done.returncode, done.stderr


@pytest.mark.parametrize("threads", [1, 2, 5, 33])
def test_results_do_not_depend_on_the_number_of_threads(threads, wide):
    with start_device(wide, toolchain="gcc", threads=threads) as device:
        verify(wide, device, 70).require()


def test_the_pool_gives_out_each_unit_once_by_speed_and_has_no_data_race(tmp_path):
    hosted = resources.TEMPLATES / "firmware" / "hosted"
    sources = [Path(__file__).with_name("pool_check.c"), hosted / "pool.c"]
    flags = [*STRICT, "-O1", "-fsanitize=thread", "-pthread"]
    includes = [f"-I{hosted}", f"-I{resources.TEMPLATES / 'export'}"]
    program = tmp_path / "check"
    subprocess.run([needs.tool("gcc"), *flags, *includes, *sources, "-o", program], check=True)
    # The thread sanitizer of older compilers cannot cope with newer kernels' address layouts.
    subprocess.run([needs.tool("setarch"), "-R", program], check=True, timeout=300)


def test_memory_beyond_the_mapped_weights_is_within_a_tenth_of_the_plan(wide, tmp_path):
    noted = tmp_path / "pid"
    command = ["sh", "-c", 'echo $$ >"$0"; exec "$@"', noted, *runner(wide, "--threads", "4")]
    with serve(command) as device:
        device.feed(models.random_tokens(WIDE, wide.context))
        device.sample()
        process = Path("/proc", noted.read_text().strip())
        status, maps = (process / "status").read_text(), (process / "maps").read_text()
    used = int(re.search(r"RssAnon:\s*(\d+) kB", status)[1]) * 1024
    assert used == pytest.approx(wide.plan.ram_bytes, rel=0.1)
    assert re.search(r"r--p .*/weights\.bin$", maps, re.MULTILINE)
    assert re.search(r"Threads:\s*4$", status, re.MULTILINE)


def test_it_serves_a_uart_that_was_left_in_line_mode_and_keeps_others_off_it(small):
    with null_modem() as (uart, port), serving(runner(small, "--uart", uart)) as (_, said):
        assert said == f"Serving on {uart} at 115200 baud.\n"
        for _ in range(2):
            with connect(port) as device:
                verify(small, device, 3, quick=True).require()
        code, said = refusal(runner(small, "--uart", uart))
    assert (code, f"Another program is serving {uart}" in said) == (5, True)


@pytest.mark.parametrize("by_name", [True, False])
def test_a_login_console_on_the_uart_is_explained(by_name, small):
    with null_modem() as (uart, _), os.fdopen(os.open(uart, os.O_RDWR | os.O_NOCTTY), "rb") as line:
        name = uart.removeprefix("/dev/")
        getty = ["/sbin/agetty", "-c", "echo; read line", name if by_name else "-"]
        options = {"stdin": subprocess.PIPE if by_name else line, "stdout": subprocess.PIPE}
        with subprocess.Popen(getty, executable=shutil.which("sh"), **options) as console:
            console.stdout.readline()
            code, said = refusal(runner(small, "--uart", uart))
            console.kill()
    assert code == 5
    assert f"login console is running on {uart}" in said
    assert f"serial-getty@{name}" in said


def test_it_listens_only_when_asked_and_then_on_loopback(small):
    with serving(runner(small, "--listen", "0")) as (_, said):
        url = re.fullmatch(r"Serving on (socket://127\.0\.0\.1:\d+)\.\n", said)[1]
        for _ in range(2):
            with connect(url) as device:
                verify(small, device, 3, quick=True).require()
    command = ["sh", "-c", 'echo $$; exec "$@"', "sh", *runner(small)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as plain:
        plain.stdout.readline()
        plain.stdin.write(bytes(1 << 17))  # more than a pipe holds, so it has started to read
        plain.stdin.flush()
        files = [str(file.readlink()) for file in Path(f"/proc/{plain.pid}/fd").iterdir()]
    assert len(files) == 3


@contextmanager
def listening(export, idle_s):
    with serving(runner(export, "--listen", "0", "--idle-timeout", str(idle_s))) as (_, said):
        port = int(re.search(r":(\d+)\.$", said)[1])
        yield ("127.0.0.1", port), f"socket://127.0.0.1:{port}"


PATIENT = Timing(give_up_s=60)


def test_a_client_that_never_speaks_gives_way_whatever_the_timeout(small):
    with (
        listening(small, 86400) as (address, url),
        socket.create_connection(address),
        connect(url, timing=PATIENT) as device,
    ):
        verify(small, device, 2, quick=True).require()


def test_an_idle_client_is_dropped_only_for_one_that_waits(small):
    with listening(small, 1) as (_, url), connect(url, timing=PATIENT) as first:
        first.feed([1])
        time.sleep(1.5)
        first.feed([2])
        with connect(url, timing=PATIENT) as second:
            verify(small, second, 2, quick=True).require()
        with pytest.raises(LinkError, match="drops an idle client"):
            first.feed([3])


def test_within_the_timeout_the_first_client_stays_and_the_second_is_told_why(small):
    with listening(small, 86400) as (_, url), connect(url, timing=PATIENT) as first:
        with pytest.raises(LinkError, match="one client at a time"):
            connect(url, timing=Timing(give_up_s=1.5)).__enter__()
        verify(small, first, 2, quick=True).require()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--threads", "0"], 2, "--threads must be from 1 to 256, not '0'"),
        (["--threads", "2x"], 2, "not '2x'"),
        (["--threads"], 2, "Usage:"),
        (["--fast"], 2, "Usage:"),
        (["--baud", "9600"], 2, "Usage:"),
        (["--uart", "/dev/null", "--listen", "0"], 2, "Usage:"),
        (["--uart", "/dev/null", "--baud", "1234"], 2, "not a standard baud rate"),
        (["--uart", "/dev/null"], 5, "Cannot use /dev/null as a UART"),
        (["--uart", "/dev/null/serial0"], 5, "enable_uart=1"),
        (["--idle-timeout", "5"], 2, "Usage:"),
        (["--listen", "0", "--idle-timeout", "0"], 2, "--idle-timeout must be from 1"),
        (["--listen", "65536"], 2, "--listen must be from 0 to 65535"),
        (["--listen", "0", "--address", "loopback"], 2, "not an IPv4 address"),
    ],
)
def test_bad_arguments_are_explained(arguments, code, message, small):
    found, said = refusal(runner(small, *arguments))
    assert (found, message in said) == (code, True)


@pytest.mark.parametrize(("kernels", "lesser"), [("dotprod", "cortex-a53"), ("i8mm", "cortex-a76")])
def test_an_arm_runner_says_what_the_processor_lacks(kernels, lesser):
    qemu, _, _, *command = runner(exported(board_with(kernels).name))
    with pytest.raises(ToolError, match=f"exit code 4.*lacks the {kernels} instructions"):
        serve([qemu, "-cpu", lesser, *command]).__enter__()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it builds for this machine")
@pytest.mark.parametrize(
    ("kernels", "lesser", "toolchain"),
    [("avx2", "qemu64", "zig"), ("avxvnni", "Haswell", "zig"), ("avx512vnni", "Haswell", "gcc")],
)
def test_an_x86_runner_says_what_the_processor_lacks(kernels, lesser, toolchain):
    command = runner(exported(host_with(kernels)), toolchain=toolchain)
    code, said = refusal([needs.tool("qemu-x86_64"), "-cpu", lesser, *command])
    assert (code, f"lacks the {kernels} instructions" in said) == (4, True)


def test_the_runner_compiles_without_a_warning(small):
    build_firmware(small, "gcc", more_flags=[*STRICT, "-O0"])


def test_an_emulated_board_counts_instructions_repeatably_on_one_thread(capsys):
    export = exported(board_with("dotprod").name)
    command = ["bench", str(export.path), "--toolchain", "gcc", "--positions", "9", "--json"]
    runs = [(run_command(command), json.loads(capsys.readouterr().out)) for _ in range(2)]
    assert runs[0] == runs[1]
    first = runs[0][1]
    assert first["measured_on"] == "emulator"
    assert 0 < first["prefill_instructions_per_token"] < first["decode_instructions_per_token"]
    assert run_command([*command, "--threads", "2"]) == 2
    assert "one thread" in capsys.readouterr().out


def test_the_counter_agrees_with_a_loop_of_known_length(tmp_path):
    board = board_with("neon")
    files = platform_files(board, 0) | {
        "main.c": """
            #include <stdio.h>
            #include "port.h"
            int main(void) {
                port_init();
                for (long turns = 1; turns <= 100001; turns += 50000) {
                    long left = turns;
                    const uint64_t start = port_ticks();
                    __asm__ volatile("1: .rept 20\\n nop\\n .endr\\n subs %0, %0, 1\\n b.ne 1b"
                                     : "+r"(left) : : "cc");
                    printf("%lu\\n", port_ticks() - start);
                }
            }"""
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    subprocess.run([*compiler(board.cpu, "gcc"), "main.c", "posix.c"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(counting(emulator_command(board, tmp_path / "a.out", "qemu")))
    first, *others = map(int, printed.split())
    assert [count - first for count in others] == [22 * 50000, 22 * 100000]
