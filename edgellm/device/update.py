"""Loads new weights under firmware that stays, once that firmware has said that it takes them."""

from pathlib import Path

from edgellm.bundle import WEIGHTS, Export
from edgellm.device.client import Device
from edgellm.device.images import Images, intel_hex
from edgellm.errors import InputError, MismatchError
from edgellm.targets.boards import Region
from edgellm.targets.protocol import Command

_WHOLE = "Flash all of it, without --weights-only."


def require_updatable(export: Export) -> None:
    if export.layout_id is None:
        raise InputError(f"{export.path} was not exported with --updatable. {_WHOLE}")
    if export.plan.weights_offset is None:
        raise InputError(
            f"The sectors of {export.board.name}'s flash are not known, so erasing the weights "
            "could erase code. Give the region `sector_bytes` in the board file, and export again."
        )


def weights_place(export: Export, device: Device) -> Region:
    """Where the running firmware has its weights. Raises MismatchError unless it takes these."""
    if Command.LAYOUT not in device.info.commands:
        raise MismatchError(f"The device's firmware is not updatable. Nothing was loaded. {_WHOLE}")
    words = device.request(Command.LAYOUT, n_results=9)
    if words[1:9].astype("<u4").tobytes().decode("latin-1") != export.layout_id:
        raise MismatchError(
            "The device's firmware is for other shapes, another schema or other settings, so it "
            f"would refuse these weights. Nothing was loaded. {_WHOLE}"
        )
    address = int(words[0])
    for region in export.board.regions:
        offset = address - region.origin
        if 0 <= offset < region.size_bytes and region.sector_from(offset) == offset:
            return Region(region.name, region.kind, address, region.size_bytes - offset)
    raise MismatchError(
        f"The device has its weights at {address:#010x}, which does not begin a sector of its "
        f"flash, so erasing them would erase more. Nothing was loaded. {_WHOLE}"
    )


def weights_images(export: Export, place: Region, folder: Path) -> Images:
    """Only the HEX, under the name that the probes' commands have."""
    _ = export.stored_graph  # which refuses a damaged file
    image = folder / "firmware.hex"
    image.write_bytes(intel_hex({place: (export.path / WEIGHTS).read_bytes()}))
    return Images(elf=folder / "firmware.elf", hex=image, bins={}, uf2=None)
