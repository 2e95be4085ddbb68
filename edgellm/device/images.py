"""Turns a firmware ELF into the files that loaders take: BIN, Intel HEX and UF2."""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from edgellm.errors import ToolError
from edgellm.targets.board_loaders import Uf2Drive
from edgellm.targets.boards import Board, Region

RP2040_FAMILY, RP2350_ARM_FAMILY, RP2350_ANY_FAMILY = 0xE48BFF56, 0xE48BFF59, 0xE48BFF57

_ERASED = b"\xff"
_UF2_START, _UF2_END = (0x0A324655, 0x9E5D5157), struct.pack("<I", 0x0AB16F30)
_UF2_HAS_FAMILY, _UF2_HAS_TAGS = 0x2000, 0x8000
_UF2_BLOCK, _UF2_PAGE = 512, 256
_RP2350_LAST_PAGE, _RP2350_IGNORE_TAG = 0x10FFFF00, struct.pack("<I", 0x9957E304)
_BOOT_STAGE_BYTES = 252


@dataclass(frozen=True)
class Images:
    elf: Path
    hex: Path
    bins: dict[str, Path]  # by flash region; each starts at its region's origin
    uf2: Path | None

    @property
    def paths(self) -> list[Path]:
        return [self.elf, self.hex, *self.bins.values(), *([self.uf2] if self.uf2 else [])]


def write_images(elf: Path, board: Board, folder: Path) -> Images:
    """A copy of the ELF, and its flash contents in every format that the board can use."""
    contents = flash_contents(elf, board)
    family = next((each.family for each in board.loaders if isinstance(each, Uf2Drive)), None)
    if family == RP2040_FAMILY:
        _check_boot_stage(next(iter(contents.values())), board)
    folder.mkdir(parents=True, exist_ok=True)

    def write(name: str, data: bytes) -> Path:
        path = folder / name
        if not path.is_file() or path.read_bytes() != data:  # another process may be loading it
            path.write_bytes(data)
        return path

    return Images(
        elf=write("firmware.elf", elf.read_bytes()),
        hex=write("firmware.hex", intel_hex(contents)),
        bins={
            region.name: write(f"firmware-{region.name}.bin" if index else "firmware.bin", data)
            for index, (region, data) in enumerate(contents.items())
        },
        uf2=write("firmware.uf2", uf2(contents, family)) if family else None,
    )


def flash_contents(elf: Path, board: Board) -> dict[Region, bytes]:
    """What each flash region that is used holds, from its origin and without holes."""
    contents = {region: bytearray() for region in board.regions if region.kind == "flash"}
    for name, address, data in _stored_sections(elf):
        homes = [r for r in contents if r.origin <= address <= r.origin + r.size_bytes - len(data)]
        if not homes:
            raise ToolError(
                f"The section {name} is stored at {address:#010x}, outside the flash of "
                f"{board.name}. Give it `AT > region_<flash>` in the port's linker script."
            )
        held, offset = contents[homes[0]], address - homes[0].origin
        held += _ERASED * (offset + len(data) - len(held))
        held[offset : offset + len(data)] = data
    return {region: bytes(held) for region, held in contents.items() if held}


def intel_hex(contents: dict[Region, bytes]) -> bytes:
    from intelhex import IntelHex  # only loading needs it

    image, text = IntelHex(), io.StringIO()
    for region, data in contents.items():
        image.frombytes(data, region.origin)
    image.write_hex_file(text)
    return text.getvalue().encode()


def uf2(contents: dict[Region, bytes], family: int) -> bytes:
    pages = [
        (region.origin + offset, data[offset : offset + _UF2_PAGE].ljust(_UF2_PAGE, _ERASED))
        for region, data in contents.items()
        for offset in range(0, len(data), _UF2_PAGE)
    ]
    blocks = [
        _uf2_block(_UF2_HAS_FAMILY, address, number, len(pages), family, page)
        for number, (address, page) in enumerate(pages)
    ]
    if family == RP2350_ARM_FAMILY:
        # Erratum RP2350-E10: with a partition table, an A2 chip takes a file only after such a
        # block. The tag makes later chips skip it.
        flags, page = _UF2_HAS_FAMILY | _UF2_HAS_TAGS, b"\xef" * _UF2_PAGE + _RP2350_IGNORE_TAG
        blocks.insert(0, _uf2_block(flags, _RP2350_LAST_PAGE, 0, 2, RP2350_ANY_FAMILY, page))
    return b"".join(blocks)


def _uf2_block(
    flags: int, address: int, number: int, count: int, family: int, data: bytes
) -> bytes:
    header = struct.pack("<8I", *_UF2_START, flags, address, _UF2_PAGE, number, count, family)
    return (header + data).ljust(_UF2_BLOCK - len(_UF2_END), b"\0") + _UF2_END


def _stored_sections(elf: Path) -> Iterator[tuple[str, int, bytes]]:
    """By section, because a segment may also hold the ELF's own headers."""
    from elftools.elf.constants import SH_FLAGS
    from elftools.elf.elffile import ELFFile  # slow to import

    with elf.open("rb") as file:
        parsed = ELFFile(file)
        for segment in parsed.iter_segments("PT_LOAD"):
            for section in parsed.iter_sections():
                offset = section["sh_offset"] - segment["p_offset"]
                stored = section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_size"]
                if (
                    stored
                    and section["sh_type"] != "SHT_NOBITS"
                    and 0 <= offset < segment["p_filesz"]
                ):
                    yield section.name, segment["p_paddr"] + offset, section.data()


def _check_boot_stage(flash: bytes, board: Board) -> None:
    """The RP2040's ROM wants CRC-32/MPEG-2, and without it silently stays in its boot loader."""
    crc = 0xFFFFFFFF
    for byte in flash[:_BOOT_STAGE_BYTES]:
        crc ^= byte << 24
        for _ in range(8):
            crc = crc << 1 ^ (0x104C11DB7 if crc >> 31 else 0)
    if flash[_BOOT_STAGE_BYTES : _BOOT_STAGE_BYTES + 4] != crc.to_bytes(4, "little"):
        raise ToolError(
            f"The RP2040 would refuse this image: its second-stage loader must end with the word "
            f"{crc:#010x}. Correct that, or add rp2040_boot.S to the port of {board.name}."
        )
