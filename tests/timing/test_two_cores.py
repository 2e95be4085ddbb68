"""The Picos' second core and flash stream in unicorn: the same bits in any order of turns."""

import re
import subprocess
from contextlib import contextmanager

import pytest
from elftools.elf.elffile import ELFFile

from edgellm.device.bare_core import build_for_core, emulated_as
from edgellm.device.build import compiler
from edgellm.device.emulators import unicorn_command
from edgellm.device.launch import serve
from edgellm.errors import EdgellmError
from edgellm.progress import SILENT
from edgellm.session.opener import start_device
from edgellm.session.simulated import SimulatedDevice
from edgellm.spec import FfnSpec
from edgellm.verifier import verify
from tests.support.devices import SMALL, copy_of, exported
from tests.support.models import FEATURES, layer, tiny
from tests.support.native import STRICT
from tests.support.needs import ROOT, tool
from tools.bare_metal import run_program

TOKENS = [5, 17, 3, 80, 41]
LENDING = """
#include "harness.h"
static uint8_t scratch[MODEL_ARENA_0_SIZE] __attribute__((aligned(16)));
static uint8_t state[MODEL_ARENA_1_SIZE] __attribute__((aligned(16)));
static model_context context;
static volatile uint32_t words;
void multicore_fifo_push_blocking(uint32_t word) { words++; el_send(word); }
uint32_t multicore_fifo_pop_blocking(void) { return el_receive(); }
int main(void)
{
    const edgellm_arena arenas[] = {{scratch, sizeof scratch}, {state, sizeof state}};
    uint32_t token = 5, checksum = 0;
    const int status = el_start_core()
        || model_init(&context, model_weights, MODEL_WEIGHTS_SIZE, arenas)
        || model_set_parallel(&context, on_both_cores, NULL)
        || model_feed(&context, &token, 1) || model_checksum(&context, &checksum);
    harness_print_number(checksum);
    harness_print(" ");
    harness_print_number(words / 2u);
    return status;
}
"""


@contextmanager
def in_turns(export, seed):
    tool("arm-none-eabi-gcc")
    machine = emulated_as(export.board, "unicorn")
    image = build_for_core(export, machine, "gcc", SILENT)
    with serve(unicorn_command(machine, image, seed=seed), "unicorn", image) as device:
        yield device


def agrees(export, session):
    """After a chunk, and then after each single token."""
    expected = SimulatedDevice(export)
    for tokens in (TOKENS, *([token] for token in TOKENS[:3])):
        session.feed(tokens)
        expected.feed(tokens)
        if session.checksum() != expected.checksum():
            return False
    return True


@pytest.mark.parametrize(
    ("board", "spec", "settings"),
    [
        ("pico2", SMALL, {"weights_in": "flash"}),
        ("pico", FEATURES["gates_and_head_counts"], {}),
        ("pico2", FEATURES["latent"], {"weights_in": "flash", "score_rows": 6}),
    ],
)
def test_any_order_of_turns_gives_the_simulators_bits(board, spec, settings):
    export = exported(board, spec, **settings)
    assert (export.plan.cores, export.plan.streams) == (2, bool(settings))
    for seed in range(2):
        with in_turns(export, seed) as device:
            assert agrees(export, device)
    with start_device(export, toolchain="gcc") as device:
        assert verify(export, device, 3).problem is None


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        # The two cores share a buffer.
        ("el_attention.h", "p->work, work_row)", "p->work, 0 * work_row)"),
        # A panel is read before it has come.
        (
            "el_rp2_stream.h",
            "    el_await_stream();\n    EL_STREAM_ADDRESS",
            "    EL_STREAM_ADDRESS",
        ),
    ],
)
def test_a_planted_race_is_caught(file, right, wrong, tmp_path):
    original = exported("pico2", SMALL, weights_in="flash")
    faulty = copy_of(
        original,
        tmp_path / "faulty",
        f"src/runtime/{file}",
        lambda text: text.replace(right.encode(), wrong.encode()),
    )
    try:
        with in_turns(faulty, 0) as device:
            assert not agrees(faulty, device)
    except EdgellmError as error:
        assert "before the last had ended" in str(error)


def test_the_cache_may_live_in_psram_while_the_weights_stream():
    export = exported("pico-plus-2", SMALL, context=8192, reserve_ram_bytes=480_000)
    assert "psram" in {arena.region for arena in export.plan.arenas} and export.plan.cores == 2
    with in_turns(export, 0) as device:
        assert agrees(export, device)


def test_prefill_reads_a_wide_tile_from_a_copy():
    export = exported("sim-m0plus", tiny(layer(ffn=FfnSpec(width=448))))
    assert "panels" in export.plan.regions[1].contents and not export.plan.streams
    tool("arm-none-eabi-gcc")
    with start_device(export, toolchain="gcc") as device:
        assert agrees(export, device)


@pytest.mark.parametrize("asked", [False, True])
def test_a_library_takes_ram_a_core_and_dma_only_if_asked(asked, tmp_path):
    tool("arm-none-eabi-gcc")
    export = exported("pico2", SMALL, weights_in="flash", fast_library=asked)
    assert export.plan.arenas == exported("sim-m33").plan.arenas
    flags = [
        *STRICT,
        "-O1",
        "-DEL_CODE_IN_RAM",
        "-Iinclude",
        "-c",
        f"src/{export.name}.c",
        "-o",
        tmp_path / "model.o",
    ]
    subprocess.run([*compiler(export.board.cpu, "gcc"), *flags], cwd=export.path, check=True)
    with (tmp_path / "model.o").open("rb") as file:
        sizes = {section.name: section["sh_size"] for section in ELFFile(file).iter_sections()}
    ram = sum(n for name, n in sizes.items() if name.startswith((".bss", ".data", ".ramfunc.")))
    listing = subprocess.check_output(
        ["arm-none-eabi-objdump", "-d", tmp_path / "model.o"], text=True
    )
    assert ("\tsev" in listing, "\tdmb" in listing, ram > 0) == (asked,) * 3
    assert ram <= export.plan.fast_ram_bytes


def test_an_application_lends_its_core_as_the_guide_shows(tmp_path):
    """The library takes no core itself, so the SDK's launch and FIFO calls are played by ours."""
    tool("arm-none-eabi-gcc")
    guide = (ROOT / "docs" / "placement.md").read_text(encoding="utf-8")
    example = re.search(r"```c\n(.*?)```", guide, re.DOTALL)[1]
    export = exported("pico2", SMALL, weights_in="flash")
    runtime = export.path / "src" / "runtime"
    launch = (runtime / "el_rp2_core.h").read_text().replace('#include "el_fast.h"', "")
    source = tmp_path / "main.c"
    source.write_text(
        example.replace("model", export.name)
        + "#define EL_STARTS_CORE 1\n#define EL_CORE_STACK_BYTES 4096\n#define EL_HOT\n"
        + launch.replace("    el_serve_halves();", "    core_1();")
        + LENDING.replace("model", export.name).replace("MODEL", export.name.upper())
    )
    name, board = export.name, emulated_as(export.board, "unicorn")
    sources = [source, *(export.path / "src" / f"{name}{part}.c" for part in ("", "_weights"))]
    flags = [f"-I{folder}" for folder in (export.path, export.path / "include", runtime)]
    run = run_program(
        sources, board, toolchain="gcc", flags=flags, depends_on=[export.path / "weights.bin"]
    )
    simulated = SimulatedDevice(export)
    simulated.feed([5])
    checksum, hand_overs = map(int, run.text.split())
    assert (run.status, checksum) == (0, simulated.checksum()) and hand_overs >= 8
