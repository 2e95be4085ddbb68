from pathlib import Path

import click

from edgellm.bundle import load_export
from edgellm.cli import devices
from edgellm.cli.common import PATH, Output, Result, json_command, port_option
from edgellm.device import Timing
from edgellm.session.opener import attach_device
from edgellm.targets import protocol
from edgellm.verifier import check_backend, count_positions, verify


@json_command("verify", "edgellm verify build/stories --port /dev/ttyACM0")
@click.argument("folder", metavar="DIR", type=PATH)
@port_option(required=True)
@devices.positions_option()
@devices.quick_option
@devices.junit_option
@devices.require_gpu_option
@click.option(
    "--baud",
    type=click.IntRange(50, 100_000_000),
    default=protocol.BAUD,
    show_default=True,
    metavar="N",
    help="The port's rate.",
)
@click.option(
    "--timeout",
    "timeout_s",
    type=click.IntRange(1, 86_400),
    default=round(Timing.give_up_s),
    show_default=True,
    metavar="SECONDS",
    help="How long the device may stay silent.",
)
def command(
    out: Output,
    folder: Path,
    port: str,
    positions: int | None,
    quick: bool,
    junit: Path | None,
    require_gpu: bool,
    baud: int,
    timeout_s: int,
) -> Result:
    """Check that a running device computes the same bits as the simulator."""
    with devices.unverified_on_error(junit):
        export = load_export(folder)
        count_positions(export, positions)  # a wrong number fails before the port opens
        with attach_device(
            export, port, baud, Timing(give_up_s=timeout_s), identify=False, progress=out
        ) as opened:
            device = opened.device
            check_backend(device.info, out, require_gpu)
            result = verify(export, device, positions, out, quick)
    summary = devices.report(out, result, opened.where, junit)
    return {"board": device.info.board, **devices.backend_keys(device.info), **summary}
