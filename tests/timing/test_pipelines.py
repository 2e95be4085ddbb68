"""The cycle model's decoder against binutils, and its rules against the manuals' examples."""

import re
import subprocess

import pytest

from edgellm.device.build import compiler
from edgellm.device.cycles.pipelines import PIPELINES, block_cycles
from edgellm.device.cycles.qemu_clock import QemuClock
from edgellm.device.cycles.thumb import PC, Kind, decode
from tests.support.devices import exported
from tests.support.needs import tool
from tools.timing.loops import assemble, int4_loop_cycles

CONDITION = "(eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
MNEMONICS = {
    Kind.LOAD: "ldr(b|h|sb|sh)?|tb[bh]",
    Kind.STORE: "str[bh]?",
    Kind.LOAD_MANY: "ldrd|ldm(ia|db)?|pop|vpop",
    Kind.STORE_MANY: "strd|stm(ia|db)?|push|vpush",
    Kind.MULTIPLY: "muls?|ml[as]|sm(ul|la)[btw][bt]|smlad|smuad|smmulr?",
    Kind.LONG_MULTIPLY: "[su]m(ull|lal)(tt|bb)?",
    Kind.DIVIDE: "[su]div",
    Kind.SHIFT: "(lsl|lsr|asr|ror)s?",
    Kind.BITS: "[su]xt(b|h|b16)|rev(16)?|clz|[su]bfx|bf[ic]|[su]sat",
    Kind.SIMD: "pkh(bt|tb)|[su]q?(add|sub)(8|16)|q(add|sub)|sel|[su]xta[bh]",
    Kind.BRANCH: "b|bl|bx|blx|cbn?z|wls",
    Kind.LOOP_END: "le",
    Kind.IT: "it[te]*",
    Kind.VECTOR_MEMORY: "v(ldr|str)[bhw]t?",
    Kind.VECTOR_MULTIPLY: "vml?al?v?a?|vmladava?|vmlaldava?|vmul(h|l[bt])?|vqr?dmulh|vaddva?",
    Kind.VECTOR_INTEGER: "vand|vshr|vshl|vadd|vsub|vdup|veor|vorr",
}
NUMBERS = {"sl": 10, "fp": 11, "ip": 12, "sp": 13, "lr": 14, "pc": 15}


def registers(text):
    names = re.findall(r"\b(?:r\d+|sl|fp|ip|sp|lr|pc)\b", text)
    return [1 << NUMBERS.get(name, 0 if name in NUMBERS else int(name[1:])) for name in names]


@pytest.mark.parametrize("board", ["sim-m0plus", "sim-m4", "sim-m55"])
def test_a_whole_library_decodes_as_binutils_reads_it(board, tmp_path):
    objdump, export = tool("arm-none-eabi-objdump"), exported(board)
    command = [*compiler(export.board.cpu, "gcc"), "-O1", "-Iinclude", "-c", f"src/{export.name}.c"]
    subprocess.run([*command, "-o", tmp_path / "model.o"], cwd=export.path, check=True)
    listing = subprocess.check_output(
        [objdump, "-d", "-marmv8.1-m.main", tmp_path / "model.o"], text=True
    )
    lines = re.findall(r":\t(\w{4})(?: (\w{4}))? +\t([a-z][a-z0-9]*)\S*\t?([^;@<\n]*)", listing)
    seen = set()
    for first, second, mnemonic, operands in lines:
        if mnemonic in ("lsll", "lsrl", "asrl"):  # rare, and timed as the ORR that they look like
            continue
        (found,) = decode(bytes.fromhex(first)[::-1] + bytes.fromhex(second)[::-1])
        line, named = f"{mnemonic} {operands}", registers(operands)
        kinds = [
            k for k, names in MNEMONICS.items() if re.fullmatch(f"({names}){CONDITION}", mnemonic)
        ]
        if kinds:
            assert found.kind in kinds, line
            seen.add(found.kind)
        elif mnemonic[0] != "v" and not found.writes & PC:
            assert found.kind in (Kind.ALU, Kind.SHIFT, Kind.SHIFTED, Kind.BITS, Kind.SYSTEM), line
        if (
            mnemonic[0] != "v"
            and mnemonic != "nop"
            and found.kind not in (Kind.BRANCH, Kind.LOOP_END)
        ):
            used = found.writes | found.reads | found.early | found.late
            assert used & 0x5FFF == sum(set(named)) & 0x5FFF, line
            if (
                found.kind in (Kind.LOAD, Kind.MULTIPLY, Kind.SHIFT, Kind.BITS)
                and "tb" not in mnemonic[:2]
            ):
                assert found.writes == named[0], line
    assert len(lines) > 3000 and len(seen) >= 8


@pytest.mark.parametrize(
    ("core", "code", "cycles"),
    [
        ("m0plus", "adds r0, r1; muls r0, r1; ldr r0, [r1]; str r0, [r1]", 6),
        ("m0plus", "ldm r0!, {r1-r3}; push {r4, lr}", 7),
        ("m3", "mla r0, r1, r2, r0; mul r3, r1, r2", 3),
        ("m4", "ldr r0, [r4]; ldr r1, [r4, #4]; ldr r2, [r4, #8]; adds r0, r1", 5),
        ("m4", "ldr r0, [r4]; ldr r1, [r0]", 5),
        ("m4", "ldr r0, [r4]; str r0, [r5]", 2),
        ("m4", "ldm r0!, {r1-r4}; smlad r5, r1, r2, r5; udiv r0, r1, r2", 13),
        ("m33", "ldr r0, [r4]; adds r0, #1", 3),
        ("m33", "ldr r0, [r4]; adds r1, #1; adds r0, #1", 3),
        ("m33", "smlad r0, r1, r2, r0; smlad r0, r3, r4, r0; lsrs r0, #1", 4),
        ("m33", "add r0, r1, r2, lsl #3; adds r0, #1; muls r1, r2; ldm r0!, {r1-r4}", 9),
        ("m7", "adds r0, #1; adds r1, #1; adds r2, #1; adds r3, #1", 2),
        ("m7", "adds r0, #1; adds r0, #1", 2),
        ("m7", "mul r0, r4, r5; mul r1, r4, r5; str r2, [r4]; str r3, [r4]", 4),
        ("m7", "ldr r0, [r4]; ldr r1, [r4, #4]", 1),
        ("m7", "ldr r0, [r4]; ldr r1, [r4, #8]", 2),
        ("m7", "adds r7, #1; ldm r0!, {r1-r5}; adds r6, #1", 5),
        ("m7", "ldr r0, [r4]; mul r1, r0, r5", 3),
        ("m55", "vand q0, q1, q2; vand q3, q1, q2; vand q4, q1, q2", 5),
        ("m55", "vldrb.8 q0, [r0]; vand q3, q0, q2; vmladava.s8 r2, q3, q1", 3),
    ],
)
def test_straight_code_takes_what_the_sources_say(core, code, cycles):
    tool("arm-none-eabi-as")
    assert PIPELINES[f"cortex-{core}"]().run(decode(assemble(code))) == cycles


@pytest.mark.parametrize(("core", "again"), [("m0plus", 3), ("m4", 3), ("m33", 3), ("m7", 1)])
def test_a_taken_branch_costs_its_refill(core, again):
    tool("arm-none-eabi-as")
    code = assemble("1: subs r0, #1; bne 1b; nop")

    def read(address, size):
        return code[address : address + size]

    assert block_cycles(f"cortex-{core}", read, (0, 4), (0, 4)) == again
    assert block_cycles(f"cortex-{core}", read, (0, 4), (4, 2)) == 1


def test_the_m7s_int4_loop_takes_at_most_22_cycles_for_32_weights():
    tool("arm-none-eabi-gcc")
    step, whole = int4_loop_cycles("sim-m7")
    assert step == 18 and whole <= 22.5
    assert int4_loop_cycles("sim-m4")[0] == 38  # 28 single cycles, and two loads of four words


@pytest.mark.parametrize("piece", [1, 37, 10_000])
def test_qemus_log_gives_the_same_marks_in_any_pieces(piece):
    tool("arm-none-eabi-as")
    code = assemble("1: subs r0, #1; bne 1b; nop")

    def trace(address):
        return f"Trace 0: 0x7f00 [00800408/{address:08x}/00000110/ff020200] f\n"

    log = "----\nIN: f\n0x00000000:  \nOBJD-T: 0138fdd1\n\n" + trace(0) * 3
    log += trace(0) + "Stopped execution of TB chain before 0x7f00 [00000000] f\n" + trace(0)
    log += "----\nIN: f\n0x00000004:  46c0       nop\n\n" + trace(4) + trace(0)
    clock = QemuClock("cortex-m33", lambda at, size: code[at : at + size], 4, range(0))
    for start in range(0, len(log), piece):
        clock.add(log[start : start + piece].encode())
    assert clock.marks == [2 + 3 * 3 + 1]
