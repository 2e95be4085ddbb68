from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click

from edgellm.bundle import load_export
from edgellm.cli import devices
from edgellm.cli.common import PATH, Output, Result, board_option, json_command, port_option
from edgellm.cli.sentence_bench import bench_sentence
from edgellm.codegen.firmware import Toolchain
from edgellm.device.launch import timing_emulator
from edgellm.device.loaders import FlashOptions
from edgellm.errors import InputError
from edgellm.session.opener import attach_device, export_for_board, load_device, start_device
from edgellm.verifier import check_backend, count_positions
from edgellm.verifier.bench import DEFAULT_POSITIONS, Benchmark, StepCost, bench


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
    """Measure decoding and prefill: time on hardware, and on an emulator instructions
    with the time that the cycle model estimates.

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
            export = stack.enter_context(export_for_board(export, board, out))
            starting = start_device(
                export,
                toolchain=toolchain,
                emulator=emulator,
                threads=threads,
                count_instructions=True,
                timed=True,
                progress=out,
            )
            device = stack.enter_context(starting)
        if export.commands:
            return bench_sentence(out, export, device, positions, profile)
        result = bench(export, device, count, profile, out)
        if not (port or result.cycles) and (follows := timing_emulator(export.board)):
            out.note(f"The cycle model follows a second run, in {follows}.")
            with start_device(export, toolchain=toolchain, emulator=follows, timed=True) as device:
                result = replace(result, cycles=bench(export, device, count, profile, out).cycles)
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
    if result.cycles:
        out.say(f"Estimated by the cycle model, at {result.cycles.clock_hz / 1e6:g} MHz:")
        for phase in ("decode", "prefill"):
            cycles = summary[f"estimated_{phase}_cycles_per_token"]
            rate = summary[f"estimated_{phase}_tokens_per_s"]
            out.say(f"  {phase:8}{cycles:,} cycles/token, {rate:,g} tokens/s")
    elif result.emulated:
        out.say("Instructions are not cycles: they leave out wait states and slow instructions.")
    if planned := result.planned_tokens_per_s:
        found = summary.get("decode_tokens_per_s") or summary.get("estimated_decode_tokens_per_s")
        beside = f", which is {planned / found - 1:+.0%} from this" if found else ""
        out.say(f"The plan estimated {planned:,g} tokens/s over the first 128 positions{beside}.")


def _show_profile(out: Output, result: Benchmark) -> None:
    groupings: dict[str, Callable[[StepCost], str]] = {
        "Op": lambda step: step.op,
        "Step, over all layers": lambda step: step.role,
        "Layer": lambda step: "outside" if step.layer is None else str(step.layer),
    }
    for title, key in groupings.items():
        columns = {f"{result.unit.capitalize()}/token": result.cost_by(key)}
        columns |= {"Estimated cycles": result.cycles_by(key)} if result.cycles else {}
        shared = list(columns.values())[-1]
        names = sorted(shared, key=lambda name: -shared[name]) if title == "Op" else list(shared)
        total = sum(shared.values()) or 1
        out.say()
        out.table(
            [title, *columns, "Share"],
            [
                [name, *(costs[name] for costs in columns.values()), f"{shared[name] / total:6.1%}"]
                for name in names
            ],
        )
