"""Put a device's fault into words."""

from pathlib import Path

from edgellm.errors import MismatchError
from edgellm.targets.protocol import Fault


class DeviceFault(MismatchError):
    """The firmware crashed. `details` holds its `pc`, where that is known."""


def describe_fault(fault: Fault, image: Path | None) -> str:
    """With the image that the device runs, the addresses get their functions' names."""
    text = "The device had a hard fault"
    if not fault.stack_overflowed:
        text += f" at PC {_place(fault.pc, image)}"
    if fault.lr:
        text += f", with LR {_place(fault.lr, image)}"
    return f"{text}: {fault.cause}." if fault.cause else f"{text}."


def _place(address: int, image: Path | None) -> str:
    function = _function_at(address & ~1, image) if image else None
    return f"{address:#010x}" + (f" in {function}" if function else "")


def _function_at(address: int, image: Path) -> str | None:
    from elftools.elf.elffile import ELFFile  # slow to import, and rarely needed

    with image.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        for symbol in table.iter_symbols() if table else ():
            start = symbol["st_value"] & ~1
            if symbol["st_info"]["type"] == "STT_FUNC" and 0 <= address - start < symbol["st_size"]:
                return str(symbol.name)
    return None
