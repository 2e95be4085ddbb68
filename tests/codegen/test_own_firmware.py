"""An application's own build tests itself, and answers `edgellm verify`."""

import subprocess

import pytest

from edgellm.device.launch import serve
from edgellm.verifier import verify
from tests.support import models, needs
from tests.support.devices import exported, with_faulty_gate
from tests.support.native import STRICT

COUNTING = """
#include <stdio.h>
#include "small.h"
static uint8_t a[SMALL_ARENA_0_SIZE] __attribute__((aligned(16)));
static uint8_t b[SMALL_ARENA_1_SIZE] __attribute__((aligned(16)));
int main(void)
{
    static small_context ctx;
    static small_self_test_state state;
    const edgellm_arena arenas[] = {{a, sizeof a}, {b, sizeof b}};
    small_init(&ctx, small_weights, SMALL_WEIGHTS_SIZE, arenas);
    for (uint32_t budget = 1000; budget <= 100000; budget *= 100) {
        int status, calls = 1;
        for (; (status = small_self_test(&ctx, &state, budget)) == EDGELLM_PENDING; calls++) {
        }
        printf("%d %d %u ", status, calls, small_position(&ctx));
    }
    return 0;
}
"""


def self_tested(export, folder):
    (folder / "main.c").write_text(COUNTING)
    sources = [folder / "main.c", *export.path.glob("src/*.c")]
    command = [needs.tool("gcc"), *STRICT, *export.cflags, "-I.", "-Iinclude", *sources]
    subprocess.run([*command, "-o", folder / "main"], cwd=export.path, check=True)
    return [int(word) for word in subprocess.check_output([folder / "main"]).split()]


@pytest.mark.parametrize("spec", [models.tiny(models.layer()), models.FEATURES["non_causal"]])
def test_the_self_test_passes_in_slices_and_catches_a_fault(spec, tmp_path):
    good = exported("host", spec, portable=True)
    status, many, position, again, few, _ = self_tested(good, tmp_path)
    assert (status, again, position) == (0, 0, 0) and many > 2 * few > 2
    only_in_prefill = "if (pass->end_row > 1u) out[EL_HEADER + 1] ^= 1 << 27;"
    bad = with_faulty_gate(good, tmp_path / "bad", only_in_prefill)
    assert self_tested(bad, tmp_path)[::3] == [-15, -15]


def test_the_cmake_example_verifies_and_the_library_alone_has_none_of_it(tmp_path):
    export = exported("host", score_rows=8)
    for step in (["-S", export.path / "verify/example", "-B", tmp_path], ["--build", tmp_path]):
        subprocess.run([needs.tool("cmake"), *step], check=True, capture_output=True)
    with serve([str(tmp_path / "example")]) as device:
        result = verify(export, device)
    assert (result.problem, result.not_covered) == (None, ())
    for library in tmp_path.glob("small/*.a"):
        listed = subprocess.check_output(["nm", "-g", "--defined-only", library], text=True)
        names = [line.split()[-1] for line in listed.splitlines() if " " in line]
        assert names and all(name.startswith("small_") for name in names)
    core = subprocess.check_output(["nm", *tmp_path.glob("small/**/small.c.o")], text=True)
    assert "small_feed" in core and "self_test" not in core and "verify" not in core


@pytest.mark.parametrize("compiler", [["gcc", *STRICT], ["g++", "-Wall", "-Werror", "-x", "c++"]])
def test_the_server_is_warning_free_c_and_cpp(compiler):
    export = exported("host", score_rows=8)
    sources = ["verify/small_verify.c", "src/small_self_test.c"]
    command = [needs.tool(compiler[0]), *compiler[1:], "-Iinclude", "-fsyntax-only", *sources]
    subprocess.run(command, cwd=export.path, check=True)
