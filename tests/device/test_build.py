import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from elftools.elf.elffile import ELFFile

from edgellm.codegen import firmware
from edgellm.device import build
from edgellm.device.build import build_firmware, compile_cached, compiler, zig_cc
from edgellm.device.emulators import emulator_command
from edgellm.device.launch import serve
from edgellm.errors import InputError, ToolError
from edgellm.files import resources
from edgellm.session.opener import start_device
from edgellm.targets.boards import load_board
from edgellm.verifier import verify
from tests.support import models, needs
from tests.support.devices import copy_of, exported

# What a compiler may call on its own: copying, and integer arithmetic that a core lacks.
ALLOWED = re.compile(
    r"mem(cpy|set|move|cmp)|__(clz|ctz)[sd]i2|__gnu_thumb1_case_\w+|__aeabi_"
    r"(mem(cpy|set|move|clr)[48]?|u?idiv(mod)?|u?ldivmod|lmul|llsl|llsr|lasr|unwind_cpp_pr[01])"
)


@pytest.fixture(autouse=True)
def compilers():
    needs.tool("gcc")
    needs.tool("arm-none-eabi-gcc")


def forbidden_symbols(export, toolchain, output):
    flags = [flag for flag in compiler(export.board.cpu, toolchain) if not flag.startswith("-Wl,")]
    command = [*flags, "-O2", "-Iinclude", *export.cflags, "-c", "src/small.c", "-o", output]
    subprocess.run(command, cwd=export.path, check=True)
    with output.open("rb") as file:
        symbols = list(ELFFile(file).get_section_by_name(".symtab").iter_symbols())
    wanted = {
        symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF" and symbol.name
    }
    return {name for name in wanted if not ALLOWED.fullmatch(name)}


@pytest.mark.parametrize(("board", "toolchain"), [("sim-m0plus", "gcc"), ("sim-m4", "zig")])
def test_the_library_needs_no_heap_libm_stdio_or_floats(tmp_path, board, toolchain):
    library = exported(board, models.AWKWARD, context=37, chunk=5, score_rows=6)
    assert forbidden_symbols(library, toolchain, tmp_path / "library.o") == set()


def test_the_allow_list_catches_the_heap_and_floats(tmp_path):
    planted = b"#include <stdlib.h>\nvoid *f(float x) { return malloc((size_t)x); }\n"
    bad = copy_of(exported("sim-m0plus"), tmp_path / "bad", "src/small.c", lambda _: planted)
    assert forbidden_symbols(bad, "gcc", tmp_path / "bad.o") == {"malloc", "__aeabi_f2uiz"}


@pytest.mark.parametrize("toolchain", ["zig", "gcc"])
@pytest.mark.parametrize("board", ["host", "sim-m0plus", "sim-m4"])
def test_the_firmware_compiles_without_warnings(tmp_path, board, toolchain):
    folder = exported(board, score_rows=8).path
    flags = [f for f in compiler(load_board(board).cpu, toolchain) if not f.startswith("-Wl,")]
    flags += ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Werror", f"-I{folder / 'include'}"]
    subprocess.run([*flags, "-c", *folder.glob("firmware/*.c")], cwd=tmp_path, check=True)


@pytest.mark.parametrize(("board", "toolchain"), [("host", "gcc"), ("sim-m4", "zig")])
def test_the_makefile_builds_the_firmware_and_follows_the_weights(tmp_path, board, toolchain):
    good = exported(board)
    folder = copy_of(good, tmp_path / "my modèle").path
    image = folder / "firmware" / firmware.image_name(good.board.cpu)
    settings = [f"TOOLCHAIN={toolchain}", f"ZIG={shlex.join(zig_cc()[:-1])}"]
    weights = folder / "weights.bin"
    for expected in (None, "weights"):
        subprocess.run([needs.tool("make"), "-s", "-C", image.parent, *settings], check=True)
        hosted = good.board.cpu.hosted
        with serve(
            [image, weights] if hosted else emulator_command(good.board, image, "unicorn")
        ) as device:
            assert verify(good, device, 3).failed == expected
        weights.write_bytes(weights.read_bytes()[:-40] + b"\x55" * 40)


def test_builds_are_reused_until_an_input_changes(tmp_path):
    def build_it():
        command = [needs.tool("gcc"), "-E", "a.c"]
        return compile_cached(command, tmp_path, [tmp_path / "a.c"], "a.i")

    (tmp_path / "a.c").write_text("first")
    with ThreadPoolExecutor(4) as pool:
        (first,) = {job.result() for job in [pool.submit(build_it) for _ in range(4)]}
    inode = first.stat().st_ino
    assert build_it().stat().st_ino == inode
    (tmp_path / "a.c").write_text("second")
    assert "second" in build_it().read_text()
    assert "first" in first.read_text()


def test_the_cache_keeps_only_recent_builds(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGELLM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(build, "_KEPT_BUILDS", 2)
    (tmp_path / "a.c").touch()
    for number in range(4):
        compile_cached([needs.tool("gcc"), f"-DN={number}", "-E", "a.c"], tmp_path, [], "a.i")
    assert [len(list(part.iterdir())) for part in (tmp_path / "cache").iterdir()] == [2]


def test_a_failed_build_quotes_the_compiler(tmp_path):
    bad = copy_of(exported("host"), tmp_path / "bad", "src/small.c", lambda _: b"#error planted\n")
    with pytest.raises(ToolError, match="(?s)gcc failed to build.*#error planted"):
        build_firmware(bad, "gcc")
    (bad.path / "src" / "small.c").unlink()
    with pytest.raises(InputError, match="has lost src/small.c"):
        build_firmware(bad, "gcc")


def test_a_missing_compiler_and_a_bad_cache_are_named(tmp_path, monkeypatch):
    small = exported("sim-m4")
    (tmp_path / "file").touch()
    monkeypatch.setenv("EDGELLM_CACHE", str(tmp_path / "file"))
    with pytest.raises(ToolError, match="Set EDGELLM_CACHE"):
        build_firmware(small)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ToolError, match="arm-none-eabi-gcc is not on the PATH"):
        build_firmware(small, "gcc")


SPLIT_MEMORY = """
[[regions]]
name = "boot"
kind = "flash"
origin = 0
size_bytes = {code}
[[regions]]
name = "qspi"
kind = "flash"
origin = 0x21000000
size_bytes = 0x100000
[[regions]]
name = "tcm"
kind = "ram"
origin = 0x20000000
size_bytes = 0x4000
[[regions]]
name = "slow"
kind = "ram"
origin = 0x20100000
size_bytes = 0x6000
"""
HOOKS = """
#include "startup.h"
IN_SECTION(".vectors.device") static const interrupt_vector device_vectors[] = {fault_handler};
IN_SECTION(".boot_block") static const uint32_t boot_block[] = {0xB007B10Cu};
IN_SECTION(".signature") static const uint32_t signature[] = {0x51617u};
"""


def test_a_users_board_with_split_memory_runs_its_largest_context(tmp_path):
    folder, small = tmp_path / "my-board", exported("sim-m4")
    shutil.copytree(resources.BOARDS / "sim-m4", folder)
    text = (folder / "board.toml").read_text().replace("port = [", 'port = ["hooks.c", "more.ld", ')
    regions = SPLIT_MEMORY.format(
        code=small.plan.code_bytes + small.board.firmware_flash_bytes + 4096
    )
    text = text[: text.index("[[regions]]")] + regions + text[text.index("[defines]") :]
    (folder / "board.toml").write_text(text)
    (folder / "hooks.c").write_text(HOOKS)
    (folder / "more.ld").write_text(".signature : { KEEP(*(.signature)) } > region_qspi\n")
    largest = exported(folder).plan.max_context
    planned = exported(folder, context=largest)
    assert planned.plan.weights_region == "qspi"
    assert {arena.region for arena in planned.plan.arenas} == {"tcm", "slow"}
    for toolchain in firmware.TOOLCHAINS:
        with start_device(planned, toolchain=toolchain) as device:
            assert verify(planned, device, largest).problem is None
        with build_firmware(planned, toolchain).open("rb") as file:
            elf = ELFFile(file)
            text = elf.get_section_by_name(".text").data()
            assert text[64:72] == text[12:16] + bytes.fromhex("0CB107B0")
            assert elf.get_section_by_name(".signature")["sh_addr"] > 0x21000000
