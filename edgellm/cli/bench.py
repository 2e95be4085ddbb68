from contextlib import ExitStack
from pathlib import Path

import click

from edgellm.bundle import load_export
from edgellm.cli import devices
from edgellm.cli.common import PATH, Output, Result, board_option, json_command, port_option
from edgellm.codegen.firmware import Toolchain
from edgellm.device.loaders import FlashOptions
from edgellm.errors import InputError
from edgellm.session.opener import attach_device, load_device, start_device
from edgellm.verifier import check_backend, count_positions
from edgellm.verifier.bench import DEFAULT_POSITIONS, Benchmark, bench


@json_command("bench", "edgellm bench build/stories --board sim-m4 --profile")
@click.argument("folder", metavar="DIR", type=PATH)
@board_option()
@port_option()
@devices.positions_option(DEFAULT_POSITIONS)
@click.option("--profile", is_flag=True, help="Also give the cost of each op and layer.")
@devices.ssh_option
@devices.threads_option
@devices.emulator_option
@devices.toolchain_option
def command(
    out: Output,
    folder: Path,
    board: str | None,
    port: str | None,
    positions: int | None,
    profile: bool,
    ssh: str | None,
    threads: int | None,
    emulator: str | None,
    toolchain: Toolchain | None,
) -> Result:
    """Measure decoding and prefill: instructions on an emulator, and time on hardware.

    With --port it measures the firmware that is already on that device.
    """
    export = load_export(folder)
    count = count_positions(export, positions, DEFAULT_POSITIONS)
    if port and (emulator or toolchain or ssh or threads is not None):
        raise InputError(
            "--port uses the firmware as it is. Leave out --emulator, --toolchain, --ssh and "
            "--threads."
        )
    with ExitStack() as stack:
        if port:
            device = stack.enter_context(attach_device(export, port)).device
        elif ssh is not None:
            options = FlashOptions(ssh=ssh, threads=threads, emulator=emulator, toolchain=toolchain)
            device = stack.enter_context(load_device(export, board, options, out)).device
        else:
            starting = start_device(
                export,
                board,
                toolchain=toolchain,
                emulator=emulator,
                threads=threads,
                count_instructions=True,
                progress=out,
            )
            device = stack.enter_context(starting)
        result = bench(export, device, count, profile, out)
    _show_totals(out, result)
    if profile:
        _show_profile(out, result)
    check_backend(result.info, out)
    return result.summary() | devices.backend_keys(result.info)


def _show_totals(out: Output, result: Benchmark) -> None:
    summary = result.summary()
    how = "emulated" if result.emulated else "measured on hardware"
    out.say(f"{result.info.board}, {how}, over {len(result.tokens)} positions:")
    for phase in ("decode", "prefill"):
        figures = [
            f"{value:,} {key.removeprefix(f'{phase}_').replace('_per_', '/')}"
            for key, value in summary.items()
            if key.startswith(phase) and "_per_" in key
        ]
        out.say(f"  {phase:8}{', '.join(figures)}")
    if result.stack_bytes:
        out.say(f"  {'stack':8}{result.stack_bytes:,} bytes, with the firmware's own")
    if result.emulated:
        out.say("Instructions are not cycles: they leave out wait states and slow instructions.")


def _show_profile(out: Output, result: Benchmark) -> None:
    by_op = result.cost_by(lambda step: step.op)
    groupings = {
        "Op": dict(sorted(by_op.items(), key=lambda item: -item[1])),
        "Step, over all layers": result.cost_by(lambda step: step.role),
        "Layer": result.cost_by(lambda step: "outside" if step.layer is None else str(step.layer)),
    }
    total = sum(by_op.values()) or 1
    for title, costs in groupings.items():
        out.say()
        out.table(
            [title, f"{result.unit.capitalize()}/token", "Share"],
            [[name, cost, f"{cost / total:6.1%}"] for name, cost in costs.items()],
        )
