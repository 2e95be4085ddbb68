"""An export inside a user's own project, built without Python."""

import json
import re
import subprocess

import pytest

from edgellm.device.build import zig_cc
from tests.support.exports import quick_export
from tests.support.models import AWKWARD, FEATURES, random_model
from tests.support.native import STRICT
from tests.support.needs import ROOT, tool

CONSUMERS = ROOT / "tests" / "codegen" / "consumers"


def run(*command, cwd=None):
    done = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def golden(export):
    return json.loads((export.path / "golden.json").read_text())


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("my prøject")


@pytest.fixture(scope="module")
def first(project):
    model = random_model(AWKWARD)  # a tile times a chunk of 4 stays within main_loop.c's budget
    return quick_export(model, project / "first", name="first", context=40, chunk=4)


@pytest.fixture(scope="module")
def second(project):
    model = random_model(FEATURES["convolutions"])
    return quick_export(model, project / "second", name="Second", context=40, portable=True)


def test_cmake_links_two_models_into_a_cpp_program_with_one_scratch_arena(project, first, second):
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app C CXX)\n"
        "add_subdirectory(first)\nadd_subdirectory(second)\n"
        f'add_executable(app "{CONSUMERS / "two_models.cpp"}")\n'
        "target_compile_options(app PRIVATE -Wall -Wextra -Werror)\n"
        "target_link_libraries(app first Second)\n"
    )
    run(tool("cmake"), "-S", project, "-B", project / "build")
    run(tool("cmake"), "--build", project / "build")
    lines = run(project / "build" / "app", *golden(second)["tokens"]).splitlines()
    expected = first.simulator().feed(golden(second)["tokens"]).argmax(axis=1)
    assert [int(line.split()[0]) for line in lines] == expected.tolist()
    assert [int(line.split()[1]) for line in lines] == golden(second)["checksums"]


def test_a_main_loop_steps_within_a_budget_on_weights_from_a_partition(first, tmp_path):
    flags = [*STRICT, *first.cflags, "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover"]
    sources = [CONSUMERS / "main_loop.c", first.path / "src" / "first.c"]
    run(tool("gcc"), *flags, f"-I{first.path / 'include'}", *sources, "-o", tmp_path / "app")
    checksum, kicks = run(
        tmp_path / "app", first.path / "weights.bin", *golden(first)["tokens"]
    ).split()
    assert int(checksum) == golden(first)["checksums"][-1]
    assert int(kicks) > 40 * 100_000 // 20_000  # a token takes over 100,000 multiply-accumulates


def test_make_builds_a_library_whose_only_symbols_carry_its_name(second):
    run(tool("make"), "-C", second.path, "CFLAGS=-O1 -fno-stack-protector")
    symbols = re.findall(r" ([A-Za-z]) (\S+)", run(tool("nm"), second.path / "libSecond.a"))
    exported = [name for kind, name in symbols if kind.isupper() and kind != "U"]
    needed = {name for kind, name in symbols if kind == "U"}
    assert needed <= {"memcpy", "memset", "memmove", *exported}
    assert "Second_weights" in exported and all(name.startswith("Second_") for name in exported)
    assert not [name for kind, name in symbols if kind in "bB"]


def test_the_example_in_an_exports_readme_compiles_and_picks_the_simulators_token(second, tmp_path):
    example = re.search(r"```c\n(.*?)```", (second.path / "README.md").read_text(), re.S)[1]
    main = "int main(void) { const uint32_t prompt[] = {1, 2}; return next_token(prompt, 2); }\n"
    (tmp_path / "main.c").write_text(example + main)
    sources = [tmp_path / "main.c", "src/Second.c", "src/Second_weights.c"]
    run(tool("gcc"), *STRICT, "-Iinclude", *sources, "-o", tmp_path / "app", cwd=second.path)
    assert (
        subprocess.run([tmp_path / "app"]).returncode == second.simulator().feed([1, 2])[1].argmax()
    )


def test_the_library_also_compiles_as_cpp(second):
    command = [*zig_cc(), "-x", "c++", "-std=c++20", "-Wall", "-Werror", "-Iinclude", "-O0", "-c"]
    run(*command, "src/Second.c", "-o", second.path.parent / "as_cpp.o", cwd=second.path)
    assert (second.path.parent / "as_cpp.o").stat().st_size > 10_000


def test_an_export_holds_only_the_kernels_that_it_uses(first, second):
    def held(export):
        return {path.stem for path in (export.path / "src" / "runtime").iterdir()}

    assert "el_short_conv" in held(second)
    assert not held(first) & {"el_short_conv", "el_indexer", "el_join", "el_int8", "el_score"}
