"""Loads firmware by copying it to the drive that a board presents."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from edgellm.device.images import Images
from edgellm.errors import ToolError
from edgellm.targets.board_loaders import Drive, MbedDrive, Mps3Drive, Uf2Drive

_LABEL_BYTES = 4096
_RESTART_WAIT_S = 10.0
_VERDICT_WAIT_S = 3.0  # an ST-LINK mounts its drive again after a copy, to show any failure
_POLL_S = 0.1


def is_drive_of(loader: Drive, drive: Path) -> bool:
    """By the files that the board puts there, so that no other drive is ever written to."""
    match loader:
        case Uf2Drive():
            pattern = rf"^Board-ID: *{re.escape(loader.board_id)}\s*$"
            return bool(re.search(pattern, _label(drive, "INFO_UF2.TXT"), re.MULTILINE))
        case MbedDrive():
            pattern = rf"\?(code|auth)=({'|'.join(loader.codes)})"
            return bool(re.search(pattern, _label(drive, "MBED.HTM"), re.IGNORECASE))
        case Mps3Drive():
            return any(_image_lists(loader, drive))


def describe_copy(loader: Drive) -> str:
    match loader:
        case Uf2Drive():
            return f"copy firmware.uf2 to the {loader.board_id} drive"
        case MbedDrive():
            return "copy firmware.bin to the ST-LINK's drive"
        case Mps3Drive():
            return f"copy the BIN files to the MPS3's drive, and list them for {loader.design}"


def why_no_drive(loader: Drive) -> str:
    match loader:
        case Uf2Drive():
            name, how = loader.board_id, "Hold BOOTSEL while you plug the board in"
        case MbedDrive():
            name, how = "the board's ST-LINK", "Plug in the board's ST-LINK socket"
        case Mps3Drive():
            name, how = f"an MPS3 with {loader.design}", "Plug in Debug USB and press PBON"
    return f"No drive of {name} is mounted. {how}, and mount it or pass --drive."


def copy_to_drive(loader: Drive, drive: Path, images: Images) -> None:
    try:
        match loader:
            case Uf2Drive():
                _copy_uf2(loader, drive, images)
            case MbedDrive():
                _copy_mbed(drive, images)
            case Mps3Drive():
                _copy_mps3(loader, drive, images)
    except OSError as error:
        raise ToolError(
            f"Cannot write to {drive}: {error.strerror}. Check that it is mounted for writing and "
            "has room, and plug the board in again."
        ) from None


def _copy_uf2(loader: Uf2Drive, drive: Path, images: Images) -> None:
    assert images.uf2
    try:
        _write(drive / images.uf2.name, images.uf2.read_bytes())
    except OSError:
        # The board restarts with the last block, which can be before the file is closed.
        if not _drive_leaves(loader, drive, _VERDICT_WAIT_S):
            raise
    if not _drive_leaves(loader, drive, _RESTART_WAIT_S):
        raise ToolError(
            f"{drive} is still there after the copy, so the board did not take the image. "
            "Check that --board names this board."
        )


def _drive_leaves(loader: Uf2Drive, drive: Path, wait_s: float) -> bool:
    deadline = time.monotonic() + wait_s
    while is_drive_of(loader, drive):
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_S)
    return True


def _copy_mbed(drive: Path, images: Images) -> None:
    first, *others = images.bins.values()
    if others:
        raise ToolError("A drive takes only the first flash region. Choose another --loader.")
    _write(drive / first.name, first.read_bytes())
    time.sleep(_VERDICT_WAIT_S)
    if reason := _label(drive, "FAIL.TXT").strip():
        raise ToolError(
            f"The board refused the image: {reason!r}. Plug it in again, or try another --loader."
        )


def _copy_mps3(loader: Mps3Drive, drive: Path, images: Images) -> None:
    lines = ["TITLE: Images for edgellm", "", "[IMAGES]", f"TOTALIMAGES: {len(images.bins)}"]
    for number, (region, path) in enumerate(images.bins.items()):
        name = f"edgell{number:02}.bin"  # the controller takes 8.3 names only
        _write(drive / "SOFTWARE" / name, path.read_bytes())
        lines += [
            "",
            f"IMAGE{number}ADDRESS: {dict(loader.addresses)[region]:#010x}",
            f"IMAGE{number}UPDATE: AUTO",
            f"IMAGE{number}FILE: \\SOFTWARE\\{name}",
        ]
    for listing in _image_lists(loader, drive):  # one for each revision of the board
        if lines[0].encode() not in (earlier := listing.read_bytes()):
            _write(listing.with_suffix(".bak"), earlier)
        _write(listing, "\r\n".join([*lines, ""]).encode())


def _image_lists(loader: Mps3Drive, drive: Path) -> Iterator[Path]:
    with suppress(OSError):
        yield from sorted(drive.glob(f"MB/HBI0309?/{loader.design}/images.txt"))


def _label(drive: Path, name: str) -> str:
    """A small file at the top of the drive, whose name a mount may show in either case."""
    for spelling in (name, name.lower()):
        with suppress(OSError), (drive / spelling).open("rb") as file:
            return file.read(_LABEL_BYTES).decode(errors="replace")
    return ""


def _write(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
