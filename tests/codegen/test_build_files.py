"""An export's build files in a cross build: link-time optimisation, and the hot code's place."""

from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile

from edgellm.codegen.firmware import LINKER_SCRIPT
from edgellm.targets.boards import load_board
from tests.support.devices import SMALL
from tests.support.exports import quick_export
from tests.support.models import random_model
from tests.support.needs import tool
from tools.compilers import board_of, make_project, printed, program_sources, write_platform
from tools.compilers.toolchains import run

RAM = 0x20000000
M0PLUS = "-mcpu=cortex-m0plus -mthumb"
MAIN = """
#include "model.h"
model_context context;
edgellm_arena arenas[2];
uint32_t token;
int main(void)
{
    return model_init(&context, model_weights, MODEL_WEIGHTS_SIZE, arenas)
        || model_feed(&context, &token, 1);
}
"""
# As the linker scripts of the Pico SDK and of Zephyr have it: each knows only its own name.
SCRIPT = """
ENTRY(main)
MEMORY { FLASH : ORIGIN = 0x10000000, LENGTH = 2M  RAM : ORIGIN = 0x20000000, LENGTH = 256K }
SECTIONS {
    .text : { *(.text*) *(.rodata*) } > FLASH
    .data : { *(%s) *(.data*) } > RAM AT > FLASH
    .bss : { *(.bss*) } > RAM
}
"""
ZEPHYR = """
macro(zephyr_library_named name)
    set(library ${name})
    add_library(${name} STATIC)
endmacro()
function(zephyr_include_directories)
    include_directories(${ARGN})
endfunction()
function(zephyr_library_sources)
    target_sources(${library} PRIVATE ${ARGN})
endfunction()
function(zephyr_library_compile_definitions)
    target_compile_definitions(${library} PRIVATE ${ARGN})
endfunction()
function(zephyr_library_compile_options)
    target_compile_options(${library} PRIVATE ${ARGN} -O0)
endfunction()
set(CONFIG_EDGELLM_MODEL y)
set(CONFIG_EDGELLM_MODEL_CODE_IN_RAM y)
"""


def cmake(folder, lines, *settings):
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(app C)\n" + "\n".join(lines) + "\n"
    )
    cross = {
        "SYSTEM_NAME": "Generic",
        "C_COMPILER": tool("arm-none-eabi-gcc"),
        "C_FLAGS": M0PLUS,
        "TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "EXE_LINKER_FLAGS": f"-nostartfiles -Wl,--gc-sections -T{folder / LINKER_SCRIPT}",
    }
    defines = [f"-DCMAKE_{name}={value}" for name, value in cross.items()]
    run([tool("cmake"), "-S.", "-Bbuild", *defines, *settings], folder)
    run(["cmake", "--build", "build"], folder)
    return folder / "build" / "app"


def routines_in_ram(image):
    """Whether each routine is there, as a set, and the bytes of those that are."""
    with image.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        routines = [s for s in symbols if "_el_" in s.name and s.name[0] != "_" and s["st_size"]]
    assert len(routines) > 15
    places = [routine["st_value"] >= RAM for routine in routines]
    return set(places), sum(r["st_size"] for r, hot in zip(routines, places, strict=True) if hot)


def test_cmake_links_two_models_under_lto_and_runs_their_loops_from_ram(tmp_path):
    tool("qemu-system-arm")
    project = make_project(replace(board_of("armv6m"), hot_code_in_ram=True), tmp_path)
    program, hooks, flags = program_sources()
    platform = " ".join([f'"{hooks}"', *write_platform(project.board, tmp_path)])
    lines = [
        "add_subdirectory(narrow)\nadd_subdirectory(wide)",
        f'add_executable(app "{program}" {platform})',
        f"set_source_files_properties({platform} PROPERTIES COMPILE_OPTIONS -fno-lto)",
        "target_compile_options(app PRIVATE -O1 " + " ".join(f'"{flag}"' for flag in flags) + ")",
        "target_link_libraries(app narrow wide)",
    ]
    image = cmake(tmp_path, lines, "-DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON")
    assert printed(project.board, image) == project.expected
    assert routines_in_ram(image)[0] == {True}


@pytest.fixture(scope="module")
def pico(tmp_path_factory):
    tool("arm-none-eabi-gcc")
    folder, packages = tmp_path_factory.mktemp("pico") / "out", ("arduino", "platformio", "zephyr")
    return quick_export(random_model(SMALL), folder, "pico", context=32, packages=packages)


def application(folder, section):
    (folder / "main.c").write_text(MAIN)
    (folder / LINKER_SCRIPT).write_text(SCRIPT % section)


def link(folder, *words):
    flags = [*M0PLUS.split(), "-nostartfiles", "-Wl,--gc-sections", f"-T{LINKER_SCRIPT}", "-flto"]
    run(["arm-none-eabi-gcc", *flags, "main.c", *words, "-o", "app"], folder)
    return folder / "app"


@pytest.mark.parametrize(
    ("section", "setting", "in_ram"),
    [
        (".time_critical*", "", True),
        (".time_critical*", "set(MODEL_CODE_IN_RAM OFF)", False),
        (".itcm", 'add_compile_definitions(EL_FAST_SECTION=".itcm")', True),
    ],
)
def test_a_picos_cmake_target_has_its_loops_where_the_plan_does(
    section, setting, in_ram, pico, tmp_path
):
    application(tmp_path, section)
    lines = [
        setting,
        f'add_subdirectory("{pico.path}" model)',
        "add_executable(app main.c)\ntarget_link_libraries(app model)",
    ]
    places, size = routines_in_ram(cmake(tmp_path, lines))
    assert places == {in_ram} and size <= pico.plan.hot_code_bytes


def test_the_makefiles_archive_links_under_lto(pico, tmp_path):
    application(tmp_path, ".time_critical*")
    run([tool("make"), f"CFLAGS={M0PLUS} -flto", "AR=arm-none-eabi-gcc-ar"], pico.path)
    image = link(tmp_path, f"-I{pico.path}/include", pico.path / "libmodel.a")
    assert routines_in_ram(image)[0] == {True}


def test_the_zephyr_module_links_under_lto(pico, tmp_path):
    application(tmp_path, ".ramfunc")
    lines = [
        ZEPHYR,
        f'add_subdirectory("{pico.path}/zephyr" module)',
        "add_executable(app main.c)\ntarget_link_libraries(app edgellm_model)",
        f'target_include_directories(app PRIVATE "{pico.path}/include")',
    ]
    image = cmake(tmp_path, lines, "-DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON")
    assert routines_in_ram(image)[0] == {True}


@pytest.mark.parametrize(("package", "core"), [("arduino", "RP2040"), ("platformio", "SAMD")])
def test_a_flat_library_links_from_an_archive_under_lto(package, core, pico, tmp_path):
    application(tmp_path, ".time_critical*")
    source = pico.path / package / "model" / "src"
    flags = [*M0PLUS.split(), "-flto", f"-DARDUINO_ARCH_{core}"]
    run(["arm-none-eabi-gcc", *flags, f"-I{source}", "-c", *source.glob("*.c")], tmp_path)
    run(["arm-none-eabi-gcc-ar", "rcs", "lib.a", *tmp_path.glob("*.o")], tmp_path)
    assert routines_in_ram(link(tmp_path, f"-I{source}", "lib.a"))[0] == {core == "RP2040"}


def test_a_plan_without_hot_code_asks_for_no_ram(tmp_path):
    board = replace(load_board("pico"), hot_code_in_ram=False)
    made = quick_export(random_model(SMALL), tmp_path / "out", board, context=32)
    for file in ("CMakeLists.txt", "Makefile"):
        assert "RAM" not in (made.path / file).read_text()
