"""What a firmware review asks of the generated C."""

import platform
import re
import subprocess

import pytest

import edgellm
from edgellm.codegen.memory_map import identifiers
from edgellm.codegen.render import TEMPLATES, c_define, c_fields
from edgellm.codegen.runtime import RUNTIME, runtime_files
from edgellm.files.resources import DEMO_MODEL
from edgellm.targets.kernels import KERNEL_SETS
from tests.support import needs
from tests.support.exports import quick_export
from tests.support.models import FEATURES, random_model
from tools.compilers import TARGETS, board_of

ARM = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    settings = {"schema": DEMO_MODEL / "schema.json", "prefix": "dim", "score_rows": 8}
    packages = ["arduino", "platformio", "zephyr"]
    out = tmp_path_factory.mktemp("review") / "demo"
    return quick_export(DEMO_MODEL, out, "sim-m4", context=64, packages=packages, **settings)


def failing_headers(headers, compiler, *flags):
    needs.tool(compiler[0])
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
    command = [*compiler, *flags, *strict, "-x", "c", *headers]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.stderr if result.returncode else ""


def failing_alone(export, compiler):
    headers = [*export.path.glob("include/*.h"), *export.path.glob("src/**/*.h")]
    assert len(headers) > 30
    return failing_headers(headers, compiler, *export.cflags, f"-I{export.path / 'include'}")


def test_each_header_compiles_alone(demo, tmp_path):
    assert not failing_alone(demo, ARM)
    endless = quick_export(random_model(FEATURES["convolutions"]), tmp_path / "out", endless=True)
    assert not failing_alone(endless, ["gcc"])
    feed = endless.path / "src/runtime/el_feed.h"
    feed.write_text(feed.read_text().replace('#include "el_job.h"', ""))
    assert "el_feed.h" in failing_alone(endless, ["gcc"])


@pytest.mark.parametrize("kernels", TARGETS)
def test_each_header_of_each_kernel_set_compiles_alone(kernels, tmp_path):
    board = board_of(kernels)
    if board.name == "host" and platform.machine() != "x86_64":
        pytest.skip("The host's compiler is not for x86-64.")
    chosen = KERNEL_SETS[kernels]
    folders = [name for name in chosen.folders if name != "portable" or kernels == "portable"]
    if kernels in ("neon", "dotprod", "i8mm"):  # arm_neon.h is slow, and x86-64 has the rest
        folders = folders[:1]
    names = {path.name for folder in folders for path in (RUNTIME / folder).iterdir()}
    for name, text in runtime_files(names, chosen).items():
        (tmp_path / name).write_text(text)
    headers, compiler = [tmp_path / name for name in names], [board.cpu.gcc, *board.cpu.gcc_flags]
    assert not failing_headers(headers, compiler, *chosen.cflags, f"-I{TEMPLATES}")


def test_each_source_states_its_licence(demo):
    sources = [p for p in demo.path.rglob("*") if p.suffix in (".c", ".h", ".cpp", ".ino", ".ld")]
    assert len(sources) > 200
    assert not [p for p in sources if "SPDX-License-Identifier: MIT" not in p.read_text()[:80]]


def test_the_steps_name_their_addresses_and_fields_in_lines_of_100_columns(demo):
    source = (demo.path / "src/model.c").read_text()
    assert f"edgellm {edgellm.__version__}" in source
    assert "0x" not in source and not re.search(r"\{(&|EL_)", source)
    assert "{.op = &el_norm, .params = &el_params_final_norm," in source
    for path in ("model.c", "model_memory_map.h", "runtime/el_config.h"):
        assert max(map(len, (demo.path / "src" / path).read_text().splitlines())) <= 100


def test_the_memory_map_accounts_for_the_weights_and_the_state(demo):
    text = (demo.path / "src/model_memory_map.h").read_text()
    pattern = r"_AT EL_AT\((\S+), (\w+)\)\n#define \w+_BYTES (\d+)u"
    entries = [(memory, int(at, 16), int(size)) for memory, at, size in re.findall(pattern, text)]
    sizes = {"EL_WEIGHTS": (32, (demo.path / "weights.bin").stat().st_size)}
    sizes["EL_ARENA(1)"] = 0, demo.plan.arenas[1].size_bytes
    for memory, (end, total) in sizes.items():
        for _, at, size in sorted(entry for entry in entries if entry[0] == memory):
            assert at == end
            end = -(-(at + size) // 16) * 16
        assert end == total


def test_names_that_differ_only_in_punctuation_get_their_own_identifiers():
    assert list(identifiers(["a.b", "a/b", "A+b", "a_b_2"]).values()) == [
        "a_b",
        "a_b_2",
        "a_b_3",
        "a_b_2_2",
    ]


def test_long_values_break_between_members():
    fields = {"none": {"a": 0}, "short": 1, "long": {"a": "x" * 60, "b": "y" * 60}}
    lines = [".short = 1,", ".long = {", f"    .a = {'x' * 60},", f"    .b = {'y' * 60},", "},"]
    assert c_fields(fields).splitlines() == [f"    {line}" for line in lines]
    assert c_define("A", "1u, " * 40).count(" \\\n    1u,") == 1
