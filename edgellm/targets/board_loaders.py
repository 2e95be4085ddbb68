"""What a board file says about loading firmware: its `[[loaders]]` and its `[usb]` table."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from edgellm.targets.board_table import IDENTIFIER, NAME, WORD_MAX, Table

_SCRIPT = rf"({NAME}/){{0,3}}{NAME}\.cfg"
_MAX_LOADERS = 16
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_IMAGES = ("elf", "hex", "bin", "uf2")
_MAX_COMMAND_CHARACTERS = 1000  # so that whoever is asked to allow it can read it


@dataclass(frozen=True)
class Usb:
    """The debug probe or serial bridge that the board is reached through."""

    vendor: int
    products: tuple[int, ...]  # empty for any
    serial_port: int | None  # which of its ports leads to the firmware's UART, if any does


@dataclass(frozen=True)
class Uf2Drive:
    kind: ClassVar = "uf2"
    family: int
    board_id: str  # as in the drive's INFO_UF2.TXT


@dataclass(frozen=True)
class MbedDrive:
    kind: ClassVar = "mbed"
    codes: tuple[str, ...]  # the board's codes, as in the drive's MBED.HTM


@dataclass(frozen=True)
class Mps3Drive:
    kind: ClassVar = "mps3"
    design: str  # the FPGA image's folder
    addresses: tuple[tuple[str, int], ...]  # where the controller sees each flash region


@dataclass(frozen=True)
class OpenOcd:
    kind: ClassVar = "openocd"
    scripts: tuple[str, ...]  # in the board's folder, or in OpenOCD's own
    speed_khz: int  # 0 leaves it to the scripts
    unlock: str | None  # the command that erases a locked chip


@dataclass(frozen=True)
class PyOcd:
    kind: ClassVar = "pyocd"
    target: str


@dataclass(frozen=True)
class LoadCommand:
    kind: ClassVar = "command"
    words: tuple[str, ...]  # a program and its arguments, which may hold placeholders

    @property
    def placeholders(self) -> set[str]:
        return {name for word in self.words for name in _PLACEHOLDER.findall(word)}

    def filled(self, values: Mapping[str, str]) -> list[str]:
        """In one pass, so that a value is never searched for placeholders."""
        return [_PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in self.words]


Drive = Uf2Drive | MbedDrive | Mps3Drive
Probe = OpenOcd | PyOcd
Loader = Drive | Probe | LoadCommand

_KEYS = {
    "uf2": "family board_id",
    "mbed": "codes",
    "mps3": "design addresses",
    "openocd": "scripts speed_khz unlock",
    "pyocd": "target",
    "command": "command",
}
LOADER_KINDS = tuple(_KEYS)


def read_usb(top: Table) -> Usb | None:
    if "usb" not in top.values:
        return None
    table = top.table("usb", "vendor products serial_port")
    products = table.get("products", list, [])
    if not all(type(product) is int and 0 <= product <= 0xFFFF for product in products):
        table.fail("products", "must be a list of USB product numbers, such as [0x374B]")
    return Usb(
        vendor=table.number("vendor", 0, 0xFFFF),
        products=tuple(products),
        serial_port=table.number("serial_port", 0, 15) if "serial_port" in table.values else None,
    )


def read_usb_serial(top: Table) -> Usb | None:
    if "usb_serial" not in top.values:
        return None
    table = top.table("usb_serial", "vendor product")
    return Usb(table.number("vendor", 0, 0xFFFF), (table.number("product", 0, 0xFFFF),), 0)


def read_loaders(top: Table, flash_regions: list[str]) -> tuple[Loader, ...]:
    entries = top.get("loaders", list, [])
    if len(entries) > _MAX_LOADERS:
        top.fail("loaders", f"has {len(entries)} entries, and {_MAX_LOADERS} is the most")
    loaders = []
    for index, values in enumerate(entries):
        prefix = f"loaders[{index}]."
        other = '. For any other tool, use kind = "command"'
        kind = Table(top.path, prefix, values, None).choice("kind", LOADER_KINDS, other)
        table = Table(top.path, prefix, values, f"kind {_KEYS[kind]}")
        loaders.append(_read_loader(kind, table, flash_regions))
    has_family = any(isinstance(each, Uf2Drive) for each in loaders)
    for index, each in enumerate(loaders):
        if isinstance(each, LoadCommand) and "uf2" in each.placeholders and not has_family:
            top.fail(f"loaders[{index}].command", "has {uf2}, so add a uf2 loader for its family")
    return tuple(loaders)


def _read_command(table: Table) -> LoadCommand:
    example = '["teensy_loader_cli", "--mcu=TEENSY41", "-w", "{hex}"]'
    words = table.values.get("command")
    if not (words and isinstance(words, list) and all(isinstance(word, str) for word in words)):
        table.fail("command", f"must list a program and its arguments, such as {example}")
    text = " ".join(words)
    if not text.isprintable() or len(text) > _MAX_COMMAND_CHARACTERS:
        table.fail("command", f"must be at most {_MAX_COMMAND_CHARACTERS} printable characters")
    if not words[0] or _PLACEHOLDER.search(words[0]):
        table.fail("command", f"must start with a program, as {example} does")
    loader = LoadCommand(tuple(words))
    images = ", ".join(f"{{{name}}}" for name in _IMAGES)
    if unknown := sorted(loader.placeholders - {*_IMAGES, "port"}):
        table.fail("command", f"has {{{unknown[0]}}}. The placeholders are {images} and {{port}}")
    if loader.placeholders.isdisjoint(_IMAGES):
        table.fail("command", f"does not name the image. Add one of {images}")
    return loader


def _read_loader(kind: str, table: Table, flash_regions: list[str]) -> Loader:
    match kind:
        case "uf2":
            board_id = table.word("board_id", table.get("board_id", str), NAME, "RPI-RP2")
            return Uf2Drive(table.number("family", 1, WORD_MAX), board_id)
        case "command":
            return _read_command(table)
        case "mbed":
            return MbedDrive(table.words("codes", "[0-9A-Fa-f]{4}", "0777"))
        case "mps3":
            addresses = table.table("addresses", " ".join(flash_regions))
            return Mps3Drive(
                table.word("design", table.get("design", str), IDENTIFIER, "AN547"),
                tuple((name, addresses.number(name, 0, WORD_MAX)) for name in flash_regions),
            )
        case "openocd":
            unlock = table.get("unlock", str, None)
            return OpenOcd(
                table.words("scripts", _SCRIPT, "board/st_nucleo_f4.cfg"),
                table.number("speed_khz", 0, 100_000, 0),
                unlock and table.word("unlock", unlock, IDENTIFIER, "nrf52_recover"),
            )
    return PyOcd(table.word("target", table.get("target", str), NAME, "stm32h743xx"))
