"""Each package's example is built on this computer, and must print the simulator's text."""

import json
import os
import subprocess

import pytest
import yaml

import edgellm
from edgellm.codegen.packages import PACKAGES
from edgellm.device.launch import serve
from edgellm.errors import InputError
from edgellm.files.resources import DEMO_MODEL
from edgellm.session.simulated import SimulatedDevice
from edgellm.verifier import verify
from tests.support import encoders, models, needs
from tests.support.devices import SMALL
from tests.support.exports import quick_export, stories_export

ARDUINO_H = """
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
inline unsigned long millis() { return clock() / 1000; }
inline void yield() {}
static struct Port {
    int available() { return fflush(stdout) == 0; }
    int read() { int byte = getchar(); if (byte < 0) exit(0); return byte; }
    void begin(long) {}
    explicit operator bool() { return true; }
    void write(const uint8_t *bytes, size_t count) { fwrite(bytes, 1, count, stdout); }
    void print(const char *text) { fputs(text, stdout); }
    void println(long number) { printf("%ld\\n", number); }
    void println(unsigned long number) { printf("%lu\\n", number); }
} Serial;
"""
ARDUINO_MAIN = "void setup(); void loop();\nint main() { setup(); loop(); }\n"
ARDUINO_PLATFORM = """
name=Stub
version=1.0.0
recipe.c.o.pattern=cc -c -Wall -Wextra -Werror {includes} "{source_file}" -o "{object_file}"
recipe.cpp.o.pattern=c++ -c -Wall -Wextra {includes} "{source_file}" -o "{object_file}"
recipe.preproc.macros=c++ -w -x c++ -E -CC {includes} "{source_file}" -o "{preprocessed_file_path}"
recipe.ar.pattern=ar rcs "{archive_file_path}" "{object_file}"
recipe.c.combine.pattern=c++ {object_files} "{build.path}/{archive_file}" -o "{build.path}/program"
"""
# As much of Zephyr's build as a module meets.
ZEPHYR_CONFIG = """
project(Zephyr C)
add_executable(app)
target_include_directories(app PRIVATE "${CMAKE_CURRENT_LIST_DIR}")
file(STRINGS "${CMAKE_SOURCE_DIR}/prj.conf" settings REGEX "=y$")
string(REPLACE "=y" "" setting "${settings}")
set(${setting} y)
macro(zephyr_library_named name)
    set(library ${name})
    add_library(${name} STATIC)
    target_link_libraries(app PRIVATE ${name})
endmacro()
function(zephyr_include_directories)
    include_directories(${ARGN})
    target_include_directories(app PRIVATE ${ARGN})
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
add_subdirectory("${EXTRA_ZEPHYR_MODULES}/zephyr" module)
"""


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages") / "my export"
    return stories_export(
        folder, "pico", name="story", context=32, portable=True, packages=tuple(PACKAGES)
    )


@pytest.fixture(scope="module")
def story(stories):
    device, prompt = SimulatedDevice(stories), stories.tokenizer.encode("Once")
    device.feed(prompt)
    text = stories.tokenizer.decode([*prompt, *device.generate(None, 24)]).removeprefix("Once")
    assert text.startswith(" upon a time")
    return text


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_by_hand(library, folder):
    """As PlatformIO would: every source of the library, with `src` as the only include path."""
    write(folder, {"Arduino.h": ARDUINO_H, "core.cpp": ARDUINO_MAIN})
    sources = [
        *library.glob("src/**/*.[cS]"),
        *library.glob("examples/generate/main.cpp"),
        "core.cpp",
    ]
    flags = ["-Wall", "-Wextra", "-Werror", "-Wno-unused-variable", "-I.", f"-I{library}/src"]
    run(needs.tool("gcc"), *flags, *sources, "-lstdc++", "-o", "sketch", cwd=folder)
    return run(folder / "sketch")


def build_sketch(stories, sketch, tmp_path):
    core = {"cores/stub/Arduino.h": ARDUINO_H, "cores/stub/main.cpp": ARDUINO_MAIN}
    boards = "pc.name=PC\npc.build.core=stub\npc.build.board=PC\n"
    write(
        tmp_path / "hardware/test/stub",
        core | {"platform.txt": ARDUINO_PLATFORM, "boards.txt": boards},
    )
    (tmp_path / "build").mkdir()
    run(
        needs.tool("arduino-builder"),
        *("-hardware", tmp_path / "hardware", "-hardware", "/usr/share/arduino-builder"),
        *("-tools", tmp_path / "hardware", "-libraries", stories.path / "arduino"),
        *("-fqbn", "test:stub:pc", "-build-path", tmp_path / "build"),
        stories.path / f"arduino/story/examples/{sketch}/{sketch}.ino",
    )
    return tmp_path / "build" / "program"


def test_arduino_builder_finds_the_library_and_builds_its_sketch(stories, story, tmp_path):
    assert run(build_sketch(stories, "Generate", tmp_path)) == story


def test_the_verify_sketch_answers_the_whole_check(stories, tmp_path):
    with serve([str(build_sketch(stories, "Verify", tmp_path))]) as device:
        result = verify(stories, device)
    assert (result.problem, result.not_covered) == (None, ())


def test_the_platformio_library_stands_alone_and_says_how_it_was_tested(stories, story, tmp_path):
    library = stories.path / "platformio" / "story"
    manifest = json.loads((library / "library.json").read_text())
    assert "never been built with PlatformIO" in manifest["description"]
    assert (library / "src" / manifest["headers"]).is_file()
    assert build_by_hand(library, tmp_path) == story


def test_the_zephyr_module_builds_with_stubs_of_zephyrs_functions(stories, story, tmp_path):
    module = yaml.safe_load((stories.path / "zephyr" / "module.yml").read_text())
    assert "\nconfig EDGELLM_STORY\n" in (stories.path / module["build"]["kconfig"]).read_text()
    kernel = "#include <stdio.h>\n#define printk printf\n"
    write(tmp_path, {"ZephyrConfig.cmake": ZEPHYR_CONFIG, "zephyr/kernel.h": kernel})
    example, environment = (
        stories.path / "zephyr/example",
        os.environ | {"ZEPHYR_BASE": str(tmp_path)},
    )
    run(needs.tool("cmake"), "-S", example, "-B", tmp_path / "build", env=environment)
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build" / "app") == story


@pytest.mark.parametrize("causal", [True, False])
def test_the_example_suits_a_model_without_text(tmp_path, causal):
    model = models.random_model(SMALL if causal else models.FEATURES["non_causal"])
    settings = {"context": 32, "portable": True, "packages": ("platformio",), "score_rows": 4}
    made = quick_export(model, tmp_path / "export", "sim-m4", **settings)
    printed = build_by_hand(made.path / "platformio" / "model", tmp_path)
    if causal:
        (device := SimulatedDevice(made)).feed([1])
    assert printed.split() == (
        [str(token) for token in device.generate(None, 24)] if causal else []
    )


def test_on_a_teensy_the_weights_stay_in_flash(stories, tmp_path):
    source = stories.path / "arduino/story/src/story_weights.c"
    run(needs.tool("arm-none-eabi-gcc"), "-D__IMXRT1062__", "-c", source, cwd=tmp_path)
    run("arm-none-eabi-objcopy", "-Obinary", "-j.progmem", "story_weights.o", "w", cwd=tmp_path)
    assert (tmp_path / "w").read_bytes() == (stories.path / "weights.bin").read_bytes()


@pytest.mark.parametrize(
    ("board", "package", "complaint"),
    [("host", "arduino", "is for a microcontroller"), ("pico", "mbed", "Use arduino, platformio")],
)
def test_a_package_that_cannot_work_is_refused(tmp_path, board, package, complaint):
    with pytest.raises(InputError, match=complaint):
        quick_export(models.random_model(SMALL), tmp_path / "out", board, packages=(package,))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["encoder", "decoder"])
def test_with_a_schema_the_example_prints_the_struct(tmp_path, kind):
    settings = {"portable": True, "packages": ("platformio",)}
    if kind == "decoder":
        settings |= {"schema": DEMO_MODEL / "schema.json", "context": 128}
    model = DEMO_MODEL if kind == "decoder" else encoders.random_encoder(n_layers=1)
    export = quick_export(model, tmp_path / "out", "pico2", **settings)
    printed = build_by_hand(export.path / "platformio/model", tmp_path).splitlines()
    expected = edgellm.answer(export, "turn on the light")
    assert f"confidence = {expected.fixed_confidence * 100 // 65536 / 100:.2f}" in printed
    if kind == "decoder":
        assert printed[1:] == [
            'value.device = "light"',
            'value.room = "here"',
            'value.action = "on"',
        ]
    else:
        assert f"value.where.at.floor = {expected.value['where']['at']['floor']}" in printed
        assert f"value.mode = {json.dumps(expected.value['mode'], ensure_ascii=False)}" in printed
        quoted = [line.partition(" = ")[2] for line in printed if line.startswith("value.guests[]")]
        assert quoted == expected.value["guests"]
