"""An awkward model as real firmware, on every core, with both compilers and both emulators."""

import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from edgellm.device.build import build_firmware
from edgellm.session.opener import start_device
from edgellm.targets.boards import load_board
from edgellm.verifier import verify
from tests.support import models, needs
from tests.support.devices import SIM_BOARDS, exported

CONTEXT = 37  # a whole block of keys and part of another


def check_image_against_plan(image, plan):
    with image.open("rb") as file:
        elf = ELFFile(file)
        sections = {s.name: s for s in elf.iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_ALLOC}
    sizes = {name: section["sh_size"] for name, section in sections.items()}
    planned = {
        purpose: size for region in plan.regions for purpose, size in region.contents.items()
    }
    assert sizes.pop(".stack") == planned["stack"]
    for index, arena in enumerate(plan.arenas):
        assert sizes.pop(f".arena{index}") == arena.size_bytes
    code_allowance = planned["firmware code"] + plan.code_bytes
    assert sizes.pop(".weights") == plan.flash_bytes - code_allowance
    data = sizes.pop(".data", 0)
    assert (
        planned["firmware variables"] / 2
        < data + sizes.pop(".bss")
        <= planned["firmware variables"]
    )
    assert code_allowance / 3 < data + sum(sizes.values()) <= code_allowance


@pytest.mark.parametrize("toolchain", ["zig", "gcc"])
@pytest.mark.parametrize("name", ["host", *SIM_BOARDS])
def test_the_device_equals_the_simulator_up_to_a_full_cache(name, toolchain):
    board = load_board(name)
    needs.tool(board.cpu.gcc)
    needs.tool("qemu-system-arm")
    export = exported(name, models.AWKWARD, context=CONTEXT, chunk=5, score_rows=6)
    for emulator in board.emulators or [None]:
        with start_device(export, toolchain=toolchain, emulator=emulator) as device:
            result = verify(export, device)
            assert (result.problem, result.positions) == (None, CONTEXT)
            assert {"decode", "prefill", "full context", "score", "self-test"} <= set(result.passed)
            device.reset()
            assert device.trace(7) == export.simulator().trace(7)
            painted = device.health().stack_bytes
        if emulator:
            allowed = export.plan.stack_bytes + board.firmware_stack_bytes
            assert allowed / 5 < painted < allowed
    if not board.cpu.hosted:
        check_image_against_plan(build_firmware(export, toolchain), export.plan)
