"""Opens a session: plans the export for the board, picks a route, and checks what answers."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgellm.bundle import Export
from edgellm.bundle.options import Options
from edgellm.codegen.firmware import Toolchain
from edgellm.device import Device, Timing, connect
from edgellm.device.build import scratch_folder
from edgellm.device.launch import start_firmware
from edgellm.device.loaders import FlashOptions, Route, choose_route
from edgellm.errors import DoesNotFitError, InputError, MismatchError
from edgellm.progress import SILENT, Progress
from edgellm.session.contract import Session
from edgellm.session.simulated import SimulatedDevice
from edgellm.targets import protocol
from edgellm.targets.boards import BOARD_FILE, Board, load_board

BoardName = Board | str | Path | None  # None means the export's own

# What a copy for the generated firmware leaves out: it has no application beside it.
_FOR_APPLICATIONS = ("packages", "reserve_ram_bytes", "reserve_flash_bytes")


@dataclass(frozen=True)
class Opened:
    device: Device
    export: Export  # as it is planned for the device's board, if it was loaded here
    where: str  # for a verdict, such as "sim-m4, emulated by unicorn"
    keep: Callable[[Progress], None] = lambda progress: None  # once it is verified


@contextmanager
def open_session(
    export: Export,
    board: BoardName = None,
    port: str | None = None,
    progress: Progress | None = None,
    **tools: Any,
) -> Iterator[Session]:
    """On a board that is started here, on the device at a port, or else on the simulator."""
    if board and port:
        raise InputError("--board starts a device and --port reaches a running one. Give only one.")
    if not board and any(tools.values()):
        raise InputError("--emulator and --toolchain choose how a device starts. Add --board.")
    if board:
        with start_device(export, board, progress=progress or SILENT, **tools) as device:
            yield device
    elif port:
        with attach_device(export, port) as opened:
            opened.device.reset()
            yield opened.device
    else:
        yield SimulatedDevice(export, progress)


@contextmanager
def start_device(
    export: Export,
    board: BoardName = None,
    *,
    toolchain: Toolchain | None = None,
    emulator: str | None = None,
    threads: int | None = None,
    count_instructions: bool = False,
    timed: bool = False,
    progress: Progress = SILENT,
) -> Iterator[Device]:
    """Builds the firmware and runs it on this computer, until the block ends."""
    export.check_weights()
    with (
        export_for_board(export, board, progress) as planned,
        start_firmware(
            planned, toolchain, emulator, threads, count_instructions, progress, timed
        ) as device,
    ):
        device.outline = planned.outline
        yield device


@contextmanager
def load_device(
    export: Export,
    board: BoardName,
    options: FlashOptions,
    progress: Progress = SILENT,
    identify: bool = True,
) -> Iterator[Opened]:
    """Builds the firmware and loads it as `edgellm flash` does.

    A caller that reports the wrong firmware itself turns `identify` off.
    """
    route_to(export, board, options)  # bad options fail before any work
    _check_files(export, progress)
    with export_for_board(export, board, progress) as planned:
        route = route_to(planned, None, options)
        with route.load(planned, progress) as device:
            if identify:
                check_identity(planned, device)
            yield Opened(device, planned, route.where, route.keep)


@contextmanager
def attach_device(
    export: Export,
    port: str,
    baud: int = protocol.BAUD,
    timing: Timing | None = None,
    identify: bool = True,
    progress: Progress = SILENT,
) -> Iterator[Opened]:
    """The device that already runs the export."""
    if not identify:  # the caller is about to verify it, so it needs the simulator anyway
        _check_files(export, progress)
    with connect(port, baud=baud, timing=timing) as device:
        if identify:
            check_identity(export, device)
        yield Opened(device, export, f"{device.info.board} at {port}")


def _check_files(export: Export, progress: Progress) -> None:
    from edgellm.exporter import edits  # a run on the simulator needs none of what it imports

    edits.check_undigested_files(export, progress)


def route_to(export: Export | None, board: BoardName, options: FlashOptions) -> Route:
    """Checks the options, and touches nothing."""
    target = resolve_board(export, board)
    return choose_route(target, options, export.plan if export and target == export.board else None)


def resolve_board(export: Export | None, board: BoardName) -> Board:
    if export and (board is None or board == export.board.name):
        is_folder = board is not None and Path(export.board.name, BOARD_FILE).is_file()
        return load_board(Path(export.board.name)) if is_folder else export.board
    if board is None:
        raise InputError("Name an export, a --board from `edgellm boards`, or both.")
    return board if isinstance(board, Board) else load_board(board)


def check_identity(export: Export, session: Session) -> None:
    """Raises MismatchError unless the session has the export's model."""
    info = session.info if isinstance(session, Device) else None
    if info and info.start_status and protocol.Command.LAYOUT in info.commands:
        session.reset()  # it has no model id, and its refusal says why
    if session.model_id != export.model_id or (info and info.n_steps != len(export.step_names)):
        found = f"'{info.name}' ({info.model_id})" if info else session.model_id
        raise MismatchError(
            f"The device runs other firmware: it has the model {found}, and this export is "
            f"'{export.name}' ({export.model_id}). Load it with `edgellm flash`."
        )
    if isinstance(session, Device):
        session.outline = export.outline


@contextmanager
def export_for_board(
    export: Export, board: BoardName, progress: Progress = SILENT
) -> Iterator[Export]:
    """The export itself if it is for the board; otherwise a copy, planned again, in the cache.

    Either way, it names each edit that a build of what it yields would leave out.
    """
    from edgellm.exporter import edits

    target = resolve_board(export, board)
    if target != export.board:
        made_for = "an earlier state of " * (target.name == export.board.name) + export.board.name
        progress.note(
            f"The export is for {made_for}, so a copy with the same weights is planned for "
            f"{target.name}."
        )
    elif target is not export.board and (newer := edits.board_edits(export, target.folder)):
        progress.alert(
            f"The board in {target.folder} has changed in {', '.join(newer)}, so a copy of the "
            "export is built with it. Export again to bring the export itself up to date."
        )
    else:
        edits.report_unbuilt_board_edits(export, progress)
        yield export
        return
    with ExitStack() as stack:
        try:
            options = Options.of(reset=_FOR_APPLICATIONS)
            copy = stack.enter_context(temporary_export(export, target, options, progress))
        except DoesNotFitError:
            options = Options.of(reset=(*_FOR_APPLICATIONS, "chunk", "cores", "weights_in"))
            copy = stack.enter_context(temporary_export(export, target, options, progress))
            progress.note(f"Its chunk is {copy.plan.chunk}, since {export.plan.chunk} do not fit.")
        yield copy


@contextmanager
def temporary_export(
    source: Export | Path, board: Board, options: Options, progress: Progress = SILENT
) -> Iterator[Export]:
    """Only its firmware's image stays in the cache, so it cannot go stale or be shared."""
    from edgellm.exporter import export  # most runs need none of what it imports

    with scratch_folder() as scratch:
        yield export(source, board, scratch / "export", options, progress)
