"""One whole flash: plan the export for the board, load it, verify it, and keep it if it passes."""

from dataclasses import dataclass

from edgellm.bundle import Export
from edgellm.device.launch import export_for_board
from edgellm.device.loaders import FlashOptions, choose_route
from edgellm.progress import Progress
from edgellm.targets.boards import Board
from edgellm.targets.protocol import Info
from edgellm.verifier.checks import Verification, check_backend, count_positions, verify


@dataclass(frozen=True)
class Flashed:
    where: str
    info: Info
    verification: Verification


def flash(
    export: Export, board: Board, options: FlashOptions, positions: int | None, progress: Progress
) -> Flashed:
    count = count_positions(export, positions)
    with export_for_board(export, board, progress) as planned:
        route = choose_route(board, options, planned.plan)
        with route.load(planned, progress) as device:
            check_backend(device.info, progress, options.require_gpu)
            result = verify(planned, device, count, progress)
            if result.verified:
                route.keep(progress)
            return Flashed(route.where, device.info, result)
