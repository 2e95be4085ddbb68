from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from edgellm.bundle import load_export
from edgellm.bundle.options import Options
from edgellm.cli import devices
from edgellm.cli.common import FILE, PATH, Output, Result, board_option, json_command, port_option
from edgellm.device.hardware import build_images
from edgellm.device.loaders import FlashOptions
from edgellm.errors import InputError
from edgellm.files import resources
from edgellm.session.opener import export_for_board, resolve_board, route_to, temporary_export
from edgellm.targets.board_loaders import LOADER_KINDS
from edgellm.verifier import count_positions
from edgellm.verifier.checks import QUICK_POSITIONS
from edgellm.verifier.flasher import flash


@json_command("flash", "edgellm flash build/stories --board sim-m4")
@click.argument("folder", metavar="[DIR]", type=PATH, required=False)
@board_option()
@port_option()
@click.option("--emulate", is_flag=True, help="Run the board's firmware in an emulator.")
@devices.emulator_option
@devices.toolchain_option
@devices.positions_option()
@devices.quick_option
@devices.junit_option
@devices.ssh_option
@click.option("--uart", metavar="DEVICE", help="Leave the runner serving this port of the board.")
@click.option("--serve", metavar="[HOST:]PORT", help="Leave `edgellm serve` running as a service.")
@click.option("--api-key-file", type=FILE, help="Holds the key that its clients must send.")
@click.option("--no-api-key", is_flag=True, help="Let anyone who reaches that address use it.")
@click.option("--build-on-board", is_flag=True, help="Build with the Linux board's own make.")
@devices.threads_option
@devices.require_gpu_option
@click.option("--cpu-only", is_flag=True, help="Leave the board's GPU unused, and build no CUDA.")
@click.option(
    "--loader",
    type=click.Choice(LOADER_KINDS),
    help="`command` also allows the board file's command to run.  [default: the first that works]",
)
@click.option("--probe", metavar="SERIAL", help="The debug probe, if there are several.")
@click.option("--drive", type=PATH, help="Where the board's drive is mounted.")
@click.option("--gdb", metavar="HOST:PORT", help="Load through a GDB server that already runs.")
@click.option("--unlock", is_flag=True, help="Allow ALL of the chip to be ERASED, to unlock it.")
@click.option(
    "--safe-clock", is_flag=True, help="Leave the PLL off, for a board that stays silent."
)
@click.option("--weights-only", is_flag=True, help="Keep the updatable firmware that runs.")
@click.option("--save", type=PATH, metavar="DIR", help="Only write the images, to this folder.")
@click.option("--dry-run", is_flag=True, help="Print the steps, and do none of them.")
def command(
    out: Output,
    folder: Path | None,
    board: str | None,
    positions: int | None,
    quick: bool,
    junit: Path | None,
    save: Path | None,
    dry_run: bool,
    **options: Any,
) -> Result:
    """Build the firmware, load it, and verify it bit for bit over serial.

    Without DIR it uses the bundled model. Without --board it uses the export's board.
    """
    with devices.unverified_on_error(junit), ExitStack() as stack:
        export, chosen = load_export(folder) if folder else None, FlashOptions(**options)
        target = resolve_board(export, board)
        if export is None:
            route_to(None, target, chosen)  # bad options fail at once
            bundled = temporary_export(resources.DEMO_MODEL, target, Options(effort="quick"), out)
            export = stack.enter_context(bundled)
        route = route_to(export, target, chosen)
        if save and (dry_run or chosen.port or chosen.emulate or chosen.emulator):
            raise InputError("--save only writes files. Leave out --dry-run, --port and --emulate.")
        if save and chosen.weights_only:
            raise InputError("The export's weights.bin is that image already. Leave out --save.")
        if save and (flags := chosen.deploy_flags()):
            raise InputError(f"--save only writes files. Leave out {flags[0]}.")
        count = count_positions(export, positions, QUICK_POSITIONS if quick else None)
        if dry_run:
            replan = [f"Plan the export again for {target.name}"] if target != export.board else []
            steps = [*replan, *route.steps, f"Compare {count} positions with the simulator"]
            for number, step in enumerate(steps, 1):
                out.say(f"{number}. {step}")
            return {"verified": False, "positions": 0, "first_mismatch": None, "steps": steps}
        if save:
            planned = stack.enter_context(export_for_board(export, target, out))
            images = build_images(planned, chosen.toolchain, chosen.safe_clock, save, out)
            paths = [str(path) for path in images.paths]
            out.say(f"Wrote {', '.join(paths)}.")
            return {"verified": False, "positions": 0, "first_mismatch": None, "images": paths}
        done = flash(export, target, chosen, positions, out, quick)
    summary = devices.report(out, done.verification, done.where, junit)
    backend = devices.backend_keys(done.info)
    return {"board": target.name, "ran_on": done.where, **backend, **summary}
