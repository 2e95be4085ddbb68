"""Each tuned Cortex-M kernel against the portable one, which runs on this machine."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from edgellm.codegen.render import TEMPLATES
from edgellm.codegen.runtime import runtime_files
from edgellm.device.build import compiler
from edgellm.targets.boards import load_board
from edgellm.targets.kernels import kernels_for
from edgellm.targets.kernels.kernel_set import PORTABLE
from tests.support.native import STRICT
from tests.support.needs import ROOT, tool
from tools.bare_metal import run_program

CASES = Path(__file__).with_name("cortex_m_cases.c")
BOARDS = ("sim-m0plus", "sim-m3", "sim-m4", "sim-m55")
HOST_HARNESS = """
#include <stdio.h>
#include "harness.h"
void harness_print(const char *text) { fputs(text, stdout); }
void harness_print_number(int64_t value) { printf("%lld", (long long)value); }
"""


def c_list(values):
    return str(values).translate(str.maketrans("[]()", "{}{}"))


def write_cases(folder, kernels, seed):
    """The program, with the kernels' headers and a description of their layouts."""
    roles = ("keys", "values", "both")
    lanes = [[kernels.cache_lanes(role, 0, kind) for kind in ("int8", "int16")] for role in roles]
    lines = [
        "#include <stdint.h>",
        f"#define SEED {seed}u",
        f"#define EL_CACHE_FLIP {kernels.cache_flip}u",
        "enum { KEYS, VALUES, BOTH };",
        f"static const uint8_t cache_lanes[3][2][2] = {c_list(lanes)};",
    ]
    for encoding, kernel in kernels.matrices.items():
        for axis in ("rows", "columns"):
            offsets = c_list(kernel.layout.offsets(axis[0]))
            lines.append(f"static const uint16_t {encoding}_{axis}[] = {offsets};")
    roots = [line.split('"')[1] for line in CASES.read_text().splitlines() if '"el_' in line]
    folder.mkdir(exist_ok=True)
    for name, text in {
        "layouts.h": "\n".join(lines) + "\n",
        **runtime_files(roots, kernels),
    }.items():
        (folder / name).write_text(text)
    shutil.copy(TEMPLATES / "edgellm.h", folder)
    return Path(shutil.copy(CASES, folder))


def checksums(text):
    return dict(line.split() for line in text.splitlines())


def portable_checksums(folder, seed):
    source = write_cases(folder, PORTABLE, seed)
    (folder / "host.c").write_text(HOST_HARNESS)
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover", f"-I{ROOT}/tools/bare_metal"]
    subprocess.run([tool("gcc"), *flags, source, "host.c", "-o", "cases"], cwd=folder, check=True)
    return checksums(subprocess.check_output([folder / "cases"], text=True))


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return {seed: portable_checksums(tmp_path_factory.mktemp("host"), seed) for seed in (1, 2)}


def tuned_checksums(source, board, toolchain, flags=()):
    tool("qemu-system-arm")
    if toolchain == "gcc":
        tool("arm-none-eabi-gcc")
    flags = [*STRICT, "-Wno-pedantic", *flags]  # the start-up code is not ISO C
    # Both compilers would otherwise use unaligned accesses of their own.
    flags += ["-mno-unaligned-access", "-fno-builtin"]
    run = run_program([source], board, toolchain=toolchain, flags=flags, trap_unaligned=True)
    return checksums(run.text)


@pytest.mark.parametrize(("toolchain", "seed"), [("zig", 1), ("gcc", 2)])
@pytest.mark.parametrize("board", BOARDS)
def test_every_kernel_equals_the_portable_one_with_unaligned_access_trapped(
    board, toolchain, seed, expected, tmp_path
):
    source = write_cases(tmp_path, kernels_for(load_board(board).cpu), seed)
    assert len(expected[seed]) == 11
    assert tuned_checksums(source, board, toolchain) == expected[seed]


def test_the_m7s_order_of_the_dsp_kernels_equals_the_portable_one(expected, tmp_path):
    source = write_cases(tmp_path, kernels_for(load_board("sim-m7").cpu), 2)
    assert tuned_checksums(source, "sim-m7", "gcc", ["-DEL_DUAL_ISSUE"]) == expected[2]


@pytest.mark.parametrize(
    ("board", "toolchain"), [("sim-m0plus", "gcc"), ("sim-m4", "zig"), ("sim-m55", "gcc")]
)
def test_an_unoptimised_build_with_frame_pointers_gives_the_same(
    board, toolchain, expected, tmp_path
):
    source = write_cases(tmp_path, kernels_for(load_board(board).cpu), 1)
    flags = ["-O0", "-fno-omit-frame-pointer"]
    assert tuned_checksums(source, board, toolchain, flags) == expected[1]


@pytest.mark.parametrize(
    ("name", "old", "new", "line"),
    [
        ("el_keys.h", "uqsub8", "usub8", "keys"),  # wrong for rare shifts only
        ("el_plain_softmax.h", "it ls\\n movls", "mov", "plain"),  # reads a slot too many
    ],
)
def test_a_planted_fault_shows_in_its_kernels_line_alone(expected, tmp_path, name, old, new, line):
    source = write_cases(tmp_path, kernels_for(load_board("sim-m4").cpu), 1)
    header = tmp_path / name
    header.write_text(header.read_text().replace(old, new))
    found = tuned_checksums(source, "sim-m4", "gcc")
    assert [name for name in found if found[name] != expected[1][name]] == [line]


@pytest.mark.parametrize(
    ("made_for", "built_for", "need"),
    [
        ("sim-m3", "sim-m0plus", "Thumb-2"),
        ("sim-m4", "sim-m3", "DSP"),
        ("sim-m55", "sim-m4", "Helium"),
    ],
)
def test_kernels_refuse_a_processor_that_lacks_their_instructions(
    made_for, built_for, need, tmp_path
):
    tool("arm-none-eabi-gcc")
    write_cases(tmp_path, kernels_for(load_board(made_for).cpu), 1)
    command = [*compiler(load_board(built_for).cpu, "gcc"), "-E", "el_int4.h"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode and re.search(f"These kernels need (the )?{need}", result.stderr)
