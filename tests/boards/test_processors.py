"""Boards whose processor is none of the built-in boards'."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from edgellm.cli import run_command
from edgellm.device.build import build_firmware, zig_cc
from edgellm.device.launch import serve
from edgellm.errors import InputError
from edgellm.files import resources
from edgellm.targets.boards import load_board
from edgellm.verifier import verify
from tests.support import needs
from tests.support.devices import exported

GUIDE = (needs.ROOT / "docs" / "boards.md").read_text(encoding="utf-8")
OTHERS = GUIDE.partition("## Other processors")[2]
RISC_V = re.search(r"```toml\n(.*?)```", OTHERS, re.DOTALL)[1]
# Linux's system calls stand for a UART, so that QEMU needs no chip.
RISC_V_APPLICATION = """
#include "small_verify.h"
static long call(long number, long file, const uint8_t *byte)
{
    register long a0 __asm__("a0") = file, a1 __asm__("a1") = (long)byte, a2 __asm__("a2") = 1;
    register long a7 __asm__("a7") = number;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a7) : "memory");
    return a0;
}
static void send(const uint8_t *bytes, size_t count) { while (count--) call(64, 1, bytes++); }
static unsigned long milliseconds(void) { return 0; }
void _start(void)
{
    static uint8_t a[SMALL_ARENA_0_SIZE] __attribute__((aligned(16)));
    static uint8_t b[SMALL_ARENA_1_SIZE] __attribute__((aligned(16)));
    static small_context ctx;
    const edgellm_arena arenas[] = {{a, sizeof a}, {b, sizeof b}};
    small_init(&ctx, small_weights, SMALL_WEIGHTS_SIZE, arenas);
    if (small_verify_start(&ctx, send, milliseconds)) call(93, 1, 0);
    for (uint8_t byte; call(63, 0, &byte) == 1;) small_verify_receive(byte);
    call(93, 0, 0);
}
"""


def written(folder, text):
    (folder / "mine").mkdir(exist_ok=True)
    (folder / "mine" / "board.toml").write_text(text)
    return str(folder / "mine")


def like(folder, board, cpu, more=""):
    text = (resources.BOARDS / board / "board.toml").read_text()
    text = re.sub(r"(?m)^cpu = .*$", lambda _: f'cpu = "{cpu}"\n{more}', text)
    return written(folder, text)


@pytest.fixture
def edgellm(capsys):
    def run(*arguments):
        code = run_command([*map(str, arguments), "--json"])
        printed = capsys.readouterr()
        return code, json.loads(printed.out), printed.err

    return run


@pytest.mark.parametrize(
    ("cpu", "toolchain", "kernels", "core"),
    [
        ("cortex-m85", "zig", "helium", "cortex-m55"),
        ("cortex-m85", "gcc", "helium", "cortex-m55"),
        ("cortex-m23", "gcc", "portable", "cortex-m33"),
        ("cortex-m0", "gcc", "portable", "cortex-m0plus"),
    ],
)
def test_another_cortex_m_verifies_on_a_core_that_runs_its_code(
    cpu, toolchain, kernels, core, tmp_path, edgellm
):
    needs.tool("qemu-system-arm")
    needs.tool("arm-none-eabi-gcc")
    export = exported(like(tmp_path, "nrf52840-dk", cpu))
    assert export.plan.kernels == kernels
    flags = ("--emulate", "--toolchain", toolchain, "--positions", 3)
    code, result, _ = edgellm("flash", export.path, *flags)
    assert (code, result["verified"]) == (0, True)
    assert f"as a bare {core} " in result["ran_on"]


def test_a_risc_v_library_gives_the_simulators_bits_in_a_project_of_its_own(tmp_path):
    export = exported(written(tmp_path, RISC_V))
    (tmp_path / "main.c").write_text(RISC_V_APPLICATION)
    sources = [*export.path.glob("src/*.c"), "verify/small_verify.c", tmp_path / "main.c"]
    flags = ["-target", "riscv32-freestanding", "-O1", "-fno-sanitize=all", "-I.", "-Iinclude"]
    program = tmp_path / "program"
    subprocess.run([*zig_cc(), *flags, *sources, "-o", program], cwd=export.path, check=True)
    with serve([needs.tool("qemu-riscv32"), str(program)]) as device:
        verify(export, device, 5).require()


def test_its_makefile_uses_the_boards_compiler_and_all_else_names_the_way_out(tmp_path, edgellm):
    out = tmp_path / "out"
    code, _, said = edgellm(
        "export", exported("sim-m4").path, "--board", written(tmp_path, RISC_V), "-o", out
    )
    assert code == 0 and "rv32imac gets the portable kernels" in said
    steps = subprocess.check_output([needs.tool("make"), "-n"], cwd=out, text=True)
    assert re.search(r"^riscv32-unknown-elf-gcc .*-march=rv32imac -mabi=ilp32 ", steps, re.M)
    assert "\nriscv32-unknown-elf-ar " in steps
    firmware = subprocess.run(["make", "-C", out / "firmware"], capture_output=True, text=True)
    assert firmware.returncode and "into your own project" in firmware.stderr
    for words in (["flash"], ["flash", "--emulate"], ["flash", "--save", tmp_path], ["bench"]):
        code, result, _ = edgellm(*words, out)
        assert code == 2 and "into your own project" in result["error"], words
    host = ("--board", "host", "--toolchain", "gcc", "--positions", 2)
    assert edgellm("flash", out, *host)[1]["verified"]


def test_another_linux_processor_gets_a_runner_once_its_compiler_is_known(tmp_path, edgellm):
    bare = exported.__wrapped__(like(tmp_path, "rpi5", "cortex-a55"))
    for words, way_out in [
        (["flash"], "--build-on-board"),
        (["flash", "--emulate"], "--board host"),
        (["bench"], "--board host"),
        (["flash", "--dry-run", "--ssh", "board"], "`zig_target`"),
        (["flash", "--dry-run", "--ssh", "board", "--toolchain", "gcc"], "`gcc`"),
    ]:
        code, result, _ = edgellm(*words, bare.path)
        assert code == 2 and way_out in result["error"], words
    compiler = f"""
        compiler.gcc = "{Path(needs.tool("aarch64-linux-gnu-gcc")).name}"
        compiler.gcc_flags = ["-mcpu=cortex-a55", "-static"]
        compiler.zig_target = "aarch64-linux-musl"
        compiler.zig_cpu = "cortex_a55"
    """
    export = exported.__wrapped__(like(tmp_path, "rpi5", "cortex-a55", compiler))
    assert edgellm("flash", export.path, "--dry-run", "--ssh", "board")[0] == 0
    makefile = (export.path / "firmware" / "Makefile").read_text()
    assert "-target aarch64-linux-musl -mcpu=cortex_a55 " in makefile
    runner = [str(build_firmware(export, "gcc")), str(export.path / "weights.bin")]
    with serve([needs.tool("qemu-aarch64"), "-cpu", "max", *runner]) as device:
        verify(export, device, 3).require()


@pytest.mark.parametrize(
    ("slip", "meant"),
    [
        ("cortex-m0+", "cortex-m0plus"),
        ("Cortex-M4", "cortex-m4"),
        ("cortex-m4f", "cortex-m4"),
        ("cortex_m33", "cortex-m33"),
        ("ARM Cortex-M7", "cortex-m7"),
        ("m55", "cortex-m55"),
        ("cotrex-m85", "cortex-m85"),
        ("cortex-m44", "cortex-m4"),
        ("cortex-a766", "cortex-a76"),
    ],
)
def test_a_slip_of_the_finger_does_not_get_the_slow_kernels(slip, meant, tmp_path):
    with pytest.raises(InputError, match=f"a slip for '{meant}'"):
        load_board(like(tmp_path, "pico", slip))


@pytest.mark.parametrize(
    ("cpu", "more"),
    [
        *((name, "") for name in ("xtensa-lx7", "riscv32", "esp32s3", "cortex-r5", "cortex-a7")),
        ("cortex-m56", 'kernels = "portable"'),
        ("cortex-m4", 'kernels = "portable"'),
    ],
)
def test_any_other_processor_gets_the_portable_kernels(cpu, more, tmp_path):
    assert load_board(like(tmp_path, "pico", cpu, more)).cpu.kernels == "portable"


@pytest.mark.parametrize(
    ("right", "wrong", "key"),
    [
        ('"rv32imac"', '"rv32 */ x"', "cpu"),
        ('"riscv32-unknown-elf-gcc"', '"./gcc"', "compiler.gcc"),
        ('"-mabi=ilp32"', '"-mabi=$(shell x)"', "compiler.gcc_flags"),
        ('"-mabi=ilp32"', '"-fplugin=x.so"', "compiler.gcc_flags"),
        ('"-mabi=ilp32"', "1", "compiler.gcc_flags"),
        ("[compiler]", '[compiler]\nzig_cpu = "a"', "compiler.zig_target"),
        ("[compiler]", '[qemu]\nmachine = "virt"\n[compiler]', "qemu"),
    ],
)
def test_a_mistake_is_named_by_its_key(right, wrong, key, tmp_path):
    assert right in RISC_V
    with pytest.raises(InputError, match=f"`{key}`"):
        load_board(written(tmp_path, RISC_V.replace(right, wrong)))


@pytest.mark.parametrize(
    ("more", "emulated"),
    [
        ("", False),
        ("emulated_only = true", True),
        ('name = "sim-mine"', True),
        ('name = "sim-mine"\nemulated_only = false', False),
    ],
)
def test_a_copy_of_a_sim_board_is_hardware_unless_it_says_otherwise(
    more, emulated, tmp_path, edgellm
):
    board = like(tmp_path, "sim-m4", "cortex-m4", more)
    flash = ("flash", exported("sim-m4").path, "--board", board, "--dry-run")
    assert ("Boot it in unicorn" in edgellm(*flash)[1]["steps"]) == emulated
    code, result, _ = edgellm(*flash, "--port", tmp_path / "port")
    assert code == 2 * emulated
    assert ("emulated_only = false" in result.get("error", "")) == emulated
