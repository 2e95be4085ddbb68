"""The planner's bounds for code, against what both compilers make of a whole library."""

import subprocess
from dataclasses import replace

import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from edgellm.device.build import compiler
from edgellm.exporter import plan
from edgellm.targets.boards import load_board
from tests.support.exports import quick_export, quick_options
from tests.support.models import FEATURES, layer, random_model, tiny
from tests.support.needs import tool

PLAIN = tiny(layer(ffn=replace(layer().ffn, width=70)), vocab_size=99)
RICH = tiny(
    *(FEATURES[case].layers[1] for case in ("indexer", "gates_and_head_counts", "latent")),
    *(spec.layers[0] for spec in FEATURES.values() if spec.dim == 48 and spec.layers[0].mixer),
    logit_softcap=4.0,
    logit_scale=0.6,
    vocab_size=99,
)
MODELS = {
    "plain": (PLAIN, {}),
    "rich": (RICH, {"score_rows": 8, "kv": "int16", "types": (("*.up", "int8"),)}),
}


def section_sizes(export, toolchain, folder, *more):
    """What is left once the linker has dropped the routines that nothing calls."""
    tool("arm-none-eabi-gcc")
    flags = ["-std=c99", "-O2", "-Iinclude", "-DEL_CODE_IN_RAM", *export.cflags, *more]
    command = [word for word in compiler(export.board.cpu, toolchain) if word[:4] != "-Wl,"]
    command += [*flags, "-c", "src/model.c"]
    subprocess.run([*command, "-o", folder / "whole.o"], cwd=export.path, check=True)
    collect = ["-r", "--gc-sections", "--gc-keep-exported", "--force-group-allocation"]
    subprocess.run(
        ["arm-none-eabi-ld", *collect, "whole.o", "-o", "kept.o"], cwd=folder, check=True
    )
    with (folder / "kept.o").open("rb") as file:
        return {
            section.name: section["sh_size"]
            for section in ELFFile(file).iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and "ARM.ex" not in section.name
        }


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", ["sim-m0plus", "sim-m3", "sim-m4", "sim-m55"])
def test_the_bounds_for_code_are_safe_and_tight(name, model, tmp_path):
    spec, settings = MODELS[model]
    board = replace(load_board(name), hot_code_in_ram=True)
    export = quick_export(random_model(spec), tmp_path / "out", board, context=40, **settings)
    sizes = [section_sizes(export, toolchain, tmp_path) for toolchain in ("zig", "gcc")]
    largest = max(sum(sections.values()) for sections in sizes)
    hot = max(sections[".ramfunc"] for sections in sizes)
    assert 0.75 * export.plan.code_bytes < largest <= export.plan.code_bytes
    assert 0.5 * export.plan.hot_code_bytes < hot <= export.plan.hot_code_bytes - 512  # veneers


@pytest.mark.parametrize(("name", "model"), [("pico", "rich"), ("pico2", "plain")])
def test_the_bounds_hold_with_two_cores_a_stream_and_hot_steps(name, model, tmp_path):
    spec, settings = MODELS[model]
    export = quick_export(
        random_model(spec), tmp_path / "out", name, context=40, weights_in="flash", **settings
    )
    contents = export.plan.regions[1].contents
    for toolchain in ("zig", "gcc"):
        sizes = section_sizes(export, toolchain, tmp_path, "-DEDGELLM_FAST=1")
        stored = sum(size for section, size in sizes.items() if not section.startswith(".bss"))
        hot = sum(size for section, size in sizes.items() if section.startswith(".ramfunc"))
        assert stored <= export.plan.code_bytes
        assert contents["hot code"] < hot <= contents["hot code"] + contents["hot steps"] - 768


@pytest.mark.parametrize("name", ["sim-m0plus", "sim-m55"])
def test_the_bound_holds_for_portable_kernels_which_clang_unrolls(name, tmp_path):
    export = quick_export(random_model(PLAIN), tmp_path / "out", name, context=40, portable=True)
    assert sum(section_sizes(export, "zig", tmp_path).values()) <= export.plan.code_bytes


def test_hot_code_goes_to_ram_only_where_the_board_asks_and_has_room():
    model, pico = random_model(PLAIN), load_board("pico")
    roomy = plan(model, pico, quick_options(context=40, chunk=8))
    assert roomy.regions[1].contents["hot code"] == roomy.hot_code_bytes > 0
    spare = roomy.regions[1].size_bytes - roomy.ram_bytes + roomy.fast_ram_bytes
    tight = plan(model, pico, quick_options(context=40, chunk=8, reserve_ram_bytes=spare + 1))
    assert (tight.fits, tight.hot_code_bytes) == (True, 0)
    assert plan(model, "nucleo-f446re", quick_options(context=40)).hot_code_bytes == 0
