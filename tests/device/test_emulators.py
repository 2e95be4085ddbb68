"""Start-up, ports and emulators, seen through a standalone program."""

import pytest

from edgellm.device import DeviceFault
from edgellm.device.emulators import choose_emulator
from edgellm.errors import InputError, ToolError
from edgellm.targets.boards import list_boards, load_board
from tests.support import needs
from tools.bare_metal import run_program

SIM_BOARDS = [board.name for board in list_boards() if board.name.startswith("sim-m")]
PROGRAM = r"""
#include "harness.h"

static volatile uint32_t loops[] = {1, 2, 3, 4, 5, 2000000}; /* the last outlasts SysTick */
static volatile uint32_t zeroed[2];

__attribute__((noinline)) static void spin(uint32_t count)
{
    __asm__ volatile(".syntax unified\n1: subs %0, #1\n dmb\n bne 1b" : "+l"(count) : : "cc");
}

__attribute__((noinline)) static void misbehave(char how)
{
    const volatile char *odd = (volatile char *)zeroed + 1;
    if (how == 'u') __asm__ volatile("ldr %0, [%0]" : "+l"(odd));
    if (how == 'i') __asm__ volatile("udf #0");
    if (how == 'b') *(volatile uint32_t *)0x70000000u = 1;
    zeroed[1] = 0;
}

__attribute__((noinline)) static int recurse(int depth)
{
    volatile int frame[64] = {depth};
    return depth ? recurse(depth + 1) + frame[0] : 0;
}

int main(void)
{
    char task;
    harness_read(&task, 1);
    misbehave(task);
    for (int i = 0; task == 'c' && i < 6; i++) {
        harness_start();
        spin(loops[i]);
        harness_print_number((int64_t)harness_stop());
        harness_print(" ");
    }
    for (int i = 0; task == 'e' && i < 256; i++) {
        char byte;
        harness_read(&byte, 1);
        harness_write(&byte, 1);
    }
    return task == 's' ? recurse(1) : (int)(zeroed[0] + loops[2]);
}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    source = tmp_path_factory.mktemp("program") / "program.c"
    source.write_text(PROGRAM)

    def run(board, emulator, task, **options):
        needs.tool("arm-none-eabi-gcc")
        needs.tool("qemu-system-arm")
        return run_program(
            [source], board, toolchain="gcc", emulator=emulator, stdin=task, **options
        )

    return run


@pytest.mark.parametrize("board", SIM_BOARDS)
def test_counts_are_exact_and_the_same_in_every_emulator(run, board):
    runs = [run(board, emulator, b"c") for emulator in load_board(board).emulators]
    counts = [int(word) for word in runs[0].text.split()]
    assert [count - counts[0] for count in counts] == [0, 3, 6, 9, 12, 3 * 1999999]
    assert 3 < counts[0] < 12  # one pass of the loop, and the call
    assert {(each.text, each.status) for each in runs} == {(runs[0].text, 3)}


@pytest.mark.parametrize("emulator", ["unicorn", "qemu"])
@pytest.mark.parametrize("board", ["sim-m0plus", "sim-m4"])
def test_every_byte_value_crosses_the_uart_unchanged(run, board, emulator):
    assert run(board, emulator, b"e" + bytes(range(256))).output == bytes(range(256))


@pytest.mark.parametrize(
    ("task", "cause"), [(b"i", "undefined instruction"), (b"b", "access to a bad address")]
)
def test_both_emulators_report_a_fault_at_the_same_pc(run, task, cause):
    places = set()
    for emulator in ("unicorn", "qemu"):
        with pytest.raises(DeviceFault, match=f"PC 0x\\w+ in misbehave: an {cause}") as caught:
            run("sim-m4", emulator, task)
        places.add(caught.value.details["pc"])
    assert len(places) == 1


@pytest.mark.parametrize("emulator", ["unicorn", "qemu"])
def test_a_stack_overflow_is_named(run, emulator):
    with pytest.raises(DeviceFault, match="the stack overflowed"):
        run("sim-m0plus", emulator, b"s")


@pytest.mark.parametrize("emulator", ["unicorn", "qemu"])
def test_the_m0plus_always_traps_unaligned_access(run, emulator):
    with pytest.raises(DeviceFault, match="in misbehave"):
        run("sim-m0plus", emulator, b"u")


def test_other_cores_trap_unaligned_access_on_request(run):
    assert run("sim-m4", None, b"u").status == 3
    with pytest.raises(DeviceFault, match="in misbehave: an unaligned access"):
        run("sim-m4", None, b"u", trap_unaligned=True)
    with pytest.raises(InputError, match="Use qemu"):
        run("sim-m4", "unicorn", b"u", trap_unaligned=True)


@pytest.mark.parametrize(
    ("board", "emulator", "remedy"),
    [("sim-m55", "unicorn", "--emulator qemu"), ("host", "qemu", "Leave out --emulator")],
)
def test_an_emulator_that_lacks_the_core_is_refused(board, emulator, remedy):
    with pytest.raises(InputError, match=remedy):
        choose_emulator(load_board(board), emulator)


def test_missing_qemu_is_named_with_the_alternative(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ToolError, match="qemu-system-arm.*--emulator unicorn"):
        choose_emulator(load_board("sim-m4"), "qemu")
