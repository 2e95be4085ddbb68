"""Emulates a board whose chip no emulator models: its core and memory, with a plain UART."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from edgellm.bundle import Export
from edgellm.bundle.memory_plan import Plan
from edgellm.codegen import firmware
from edgellm.device.build import build_firmware, scratch_folder
from edgellm.device.emulators import choose_emulator
from edgellm.device.processors import require_emulation
from edgellm.errors import InputError
from edgellm.graph.numerics import round_up
from edgellm.progress import Progress
from edgellm.targets.board_timing import Cores
from edgellm.targets.boards import Board, Region, load_board

_WITHOUT_CHIP = ("-DEL_STARTS_CORE=0", "-DEL_STREAMS=0")


def emulated_as(board: Board, emulator: str | None, plan: Plan | None = None) -> Board:
    """The board itself if the emulator can boot its image, and otherwise its bare core."""
    require_emulation(board)
    chosen = emulator or next(iter(board.emulators), None)
    used = {region.name for region in plan.regions if region.contents} if plan else set()
    lacking = chosen == "qemu" and board.qemu and used & set(board.qemu.lacks)
    if board.cpu.hosted or (chosen in board.emulators and not lacking):
        return board
    assert board.cpu.stand_in
    donor = load_board(board.cpu.stand_in.replace("cortex", "sim"))
    core = replace(
        board,
        cpu=replace(board.cpu, unicorn_model=donor.cpu.unicorn_model),
        folder=donor.folder,
        clock_hz=donor.clock_hz,
        port=donor.port,
        defines=donor.defines,
        qemu=donor.qemu,
        unicorn=donor.unicorn,
    )
    # unicorn maps memory at any address, but a QEMU machine has its own.
    if choose_emulator(core, emulator) == "unicorn":
        return core
    return replace(core, regions=tuple(_moved_into(donor, board)), unicorn=None, cores=Cores())


def describe_emulation(board: Board, machine: Board, emulator: str | None) -> str:
    if machine is board:
        return f"{emulator} runs the same image that would be loaded into {board.name}."
    reason = f"{emulator} does not model the chip of {board.name}"
    if board.qemu and board.qemu.lacks:
        reason += f" with its region {' and '.join(board.qemu.lacks)}"
    rest = ""
    if board.cores.chip:
        rest = " Its second core and its flash stream are "
        rest += "edgellm's own models." if machine.cores.chip else "not used."
    return (
        f"{reason}. It runs the same library on a bare {board.cpu.stand_in} with the board's "
        f"memory sizes, so the board's own start-up code and UART are not run.{rest}"
    )


def build_for_core(
    export: Export, core: Board, toolchain: firmware.Toolchain | None, progress: Progress
) -> Path:
    """The export's own library, weights and server, linked with the core's port."""
    files = firmware.firmware_files(export.name, core, export.plan, export.cflags)
    with scratch_folder() as scratch:
        for part in ("include", "src", "board", firmware.FOLDER):
            if (export.path / part).is_dir():
                shutil.copytree(export.path / part, scratch / part, copy_function=shutil.copyfile)
                (scratch / part).chmod(0o700)
        if (export.path / "weights.bin").is_file():
            shutil.copyfile(export.path / "weights.bin", scratch / "weights.bin")
        folder = scratch / firmware.FOLDER
        folder.mkdir(exist_ok=True)
        for source in export.board.port:
            (folder / source).unlink(missing_ok=True)
        for name in (*core.port, "board.h", firmware.LINKER_SCRIPT):
            (folder / name).write_text(files[name], encoding="utf-8")
        flags = _WITHOUT_CHIP if export.board.cores.chip and not core.cores.chip else ()
        return build_firmware(replace(export, path=scratch), toolchain, progress, flags)


def _moved_into(donor: Board, board: Board) -> Iterator[Region]:
    """The same sizes, each in the first of the donor's regions of its kind that has room."""
    taken = dict.fromkeys(donor.regions, 0)
    for region in board.regions:
        size = region.size_bytes
        homes = [r for r in taken if r.kind == region.kind and taken[r] + size <= r.size_bytes]
        if not homes:
            remedy = "Pass --emulator unicorn" if donor.unicorn else "Give it a smaller size_bytes"
            raise InputError(
                f"QEMU's {board.cpu.stand_in} has no room for the region {region.name} of "
                f"{board.name}. {remedy}, or name another machine in a [qemu] table."
            )
        if _is_boot_flash(region, board) and not _is_boot_flash(homes[0], donor):
            # The code must stay where the machine boots, but the weights need not.
            boot = next(each for each in taken if _is_boot_flash(each, donor))
            taken[boot] = boot.size_bytes
            yield replace(boot, name="emulator_boot")
        yield replace(region, origin=homes[0].origin + taken[homes[0]])
        taken[homes[0]] += round_up(size, 16)


def _is_boot_flash(region: Region, board: Board) -> bool:
    return region == next(each for each in board.regions if each.kind == "flash")
