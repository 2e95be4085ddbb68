"""One whole flash: plan the export for the board, load it, verify it, and keep it if it passes."""

from dataclasses import dataclass

from edgellm.bundle import Export
from edgellm.device.loaders import FlashOptions
from edgellm.progress import Progress
from edgellm.session.opener import BoardName, load_device
from edgellm.targets.protocol import Info
from edgellm.verifier.checks import check_backend, count_positions, verify
from edgellm.verifier.result import Verification


@dataclass(frozen=True)
class Flashed:
    where: str
    info: Info
    verification: Verification


def flash(
    export: Export,
    board: BoardName,
    options: FlashOptions,
    positions: int | None,
    progress: Progress,
    quick: bool = False,
) -> Flashed:
    count_positions(export, positions)  # a wrong number fails before any work
    with load_device(export, board, options, progress, identify=False) as opened:
        if not options.cpu_only:
            check_backend(opened.device.info, progress, options.require_gpu)
        result = verify(opened.export, opened.device, positions, progress, quick)
        if result.verified:
            opened.keep(progress)
        return Flashed(opened.where, opened.device.info, result)
