"""Boards: a processor, its memory regions and how to reach it, read from `board.toml`."""

import itertools
import re
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from edgellm.errors import InputError
from edgellm.files import resources
from edgellm.files.textfiles import read_text
from edgellm.targets.board_cpus import CPUS as CPUS
from edgellm.targets.board_cpus import Cpu as Cpu
from edgellm.targets.board_cpus import read_cpu
from edgellm.targets.board_loaders import (
    Loader,
    OpenOcd,
    Usb,
    read_loaders,
    read_usb,
    read_usb_serial,
)
from edgellm.targets.board_table import IDENTIFIER, NAME, REQUIRED, Table
from edgellm.targets.board_timing import Cores, Timing, read_caches, read_cores, read_timing

BOARD_FILE = "board.toml"
SHARED_PORTS = resources.TEMPLATES / "firmware" / "ports"

_ADDRESS_SPACE = 1 << 32
_MAX_FILE_BYTES = 1 << 16
_MAX_DOTS = 256  # on a line: tomllib takes quadratic time and memory over a dotted key
_MAX_REGIONS = 16


@dataclass(frozen=True)
class Region:
    name: str
    kind: Literal["flash", "ram"]
    origin: int
    size_bytes: int
    timing: Timing | None = None  # None: it has no wait states
    sector_bytes: tuple[int, ...] = ()  # what a loader erases at once, in order; the last repeats

    def sector_from(self, offset: int) -> int | None:
        """Where the first sector at or after the offset begins, if the sectors are known."""
        start = 0
        for size in self.sector_bytes:
            start += size * (start < offset)
        if not self.sector_bytes:
            return None
        return start + max(-((start - offset) // self.sector_bytes[-1]), 0) * self.sector_bytes[-1]


@dataclass(frozen=True)
class Qemu:
    """The QEMU machine that boots the board's image."""

    machine: str
    properties: tuple[str, ...] = ()  # each is passed to -global
    serial: int = 0  # which of the machine's UARTs the port uses
    lacks: tuple[str, ...] = ()  # the board's regions that the machine does not have


@dataclass(frozen=True)
class Unicorn:
    """The one peripheral that the board's image needs beside the core."""

    uart: str
    uart_base: int


@dataclass(frozen=True)
class Board:
    """RAM regions are listed fastest first. The first flash region holds the code, and the first
    RAM region holds the stack and the firmware's variables."""

    name: str
    folder: Path = field(compare=False)
    cpu: Cpu
    clock_hz: int
    regions: tuple[Region, ...]
    evidence: str
    # Upper bounds for the firmware around the library: start-up, port and protocol server.
    firmware_flash_bytes: int
    firmware_ram_bytes: int
    firmware_stack_bytes: int
    description: str = ""
    port: tuple[str, ...] = ()  # the sources that implement port.h
    defines: tuple[tuple[str, int], ...] = ()  # macros for those sources
    qemu: Qemu | None = None
    unicorn: Unicorn | None = None
    loaders: tuple[Loader, ...] = ()  # the first that is available is used
    usb: Usb | None = None
    wiring: str = ""  # how to reach the UART, if the board's own USB does not
    cuda_arch: str | None = None  # of its GPU, such as "sm_87"
    hot_code_in_ram: bool = False  # code runs faster from the first RAM region than from flash
    emulated_only: bool = False  # no hardware has this memory map
    cores: Cores = Cores()  # noqa: RUF009
    usb_serial: Usb | None = None  # the port that the firmware itself presents

    @property
    def starts_itself(self) -> bool:
        """Whether the board exists only on this computer."""
        return self.emulated_only or self.name == "host"

    @property
    def files(self) -> tuple[str, ...]:
        """What a copy of the board needs beside its board file."""
        scripts = [s for each in self.loaders if isinstance(each, OpenOcd) for s in each.scripts]
        return (*self.port, *(script for script in scripts if (self.folder / script).is_file()))

    @property
    def emulators(self) -> tuple[str, ...]:
        """The emulators that can boot the board's image, the default first."""
        return ("unicorn",) * bool(self.unicorn) + ("qemu",) * bool(
            self.qemu or self.cpu.qemu_model
        )

    def port_path(self, source: str) -> Path:
        """A file in the board's folder wins over the shared port of the same name."""
        own = self.folder / source
        return own if own.is_file() else SHARED_PORTS / source


def list_boards() -> list[Board]:
    """The built-in boards, with numbers in their names in numeric order."""
    folders = [path.parent for path in resources.BOARDS.glob(f"*/{BOARD_FILE}")]
    folders.sort(key=lambda path: re.sub(r"\d+", lambda run: run[0].zfill(8), path.name))
    return [_read_board(folder / BOARD_FILE) for folder in folders]


def load_board(name_or_folder: str | Path) -> Board:
    """A built-in board by name, or a user's by the path of its folder or its `board.toml`."""
    built_in = sorted(path.parent.name for path in resources.BOARDS.glob(f"*/{BOARD_FILE}"))
    if isinstance(name_or_folder, str) and name_or_folder in built_in:
        return _read_board(resources.BOARDS / name_or_folder / BOARD_FILE)
    path = Path(name_or_folder)
    if path.is_file() and path.name == BOARD_FILE:
        return _read_board(path)
    if (path / BOARD_FILE).is_file():
        return _read_board(path / BOARD_FILE)
    raise InputError(
        f"'{name_or_folder}' is neither a board nor a folder with a {BOARD_FILE}. "
        f"The boards are {', '.join(built_in)}."
    )


def _read_board(path: Path) -> Board:
    text = read_text(path, _MAX_FILE_BYTES)
    for number, line in enumerate(text.split("\n"), start=1):
        if line.count(".") > _MAX_DOTS:
            raise InputError(f"{path} has over {_MAX_DOTS} dots on line {number}. Shorten it.")
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct the file.") from None
    keys = "name description cpu clock_hz evidence port regions defines firmware qemu unicorn"
    keys += " loaders usb wiring cuda_arch hot_code emulated_only kernels compiler caches cores"
    keys += " usb_serial"
    top = Table(path, "", values, keys)
    folder = path.resolve().parent
    cpu = read_cpu(top)
    firmware = top.table("firmware", "flash_bytes ram_bytes stack_bytes")
    defines = top.table("defines", None)
    folder_name = re.sub(r"[^A-Za-z0-9_.]+", "-", folder.name).strip("-_.")[:40] or "board"
    regions = _read_regions(top, cpu)
    name = top.word("name", top.get("name", str, folder_name), NAME, "my-board")
    board = Board(
        name=name,
        folder=folder,
        cpu=cpu,
        clock_hz=top.number("clock_hz", 0, 2**32 - 1, 0)
        if cpu.hosted
        else top.number("clock_hz", 1000, 2**32 - 1),
        regions=regions,
        evidence=top.get("evidence", str, "none"),
        firmware_flash_bytes=firmware.number("flash_bytes", 0, 2**30, 12288),
        firmware_ram_bytes=firmware.number("ram_bytes", 2048, 2**30, 3072),
        firmware_stack_bytes=firmware.number("stack_bytes", 256, 2**30, 768),
        description=top.get("description", str, ""),
        port=tuple(
            top.word("port", source, NAME + r"\.([chS]|ld)", "port.c")
            for source in top.get("port", list, ["port.c"] * cpu.has_firmware)
        ),
        defines=tuple(
            (defines.word(key, key, IDENTIFIER, "UART_BASE"), defines.number(key, 0, 2**32 - 1))
            for key in defines.values
        ),
        qemu=_read_qemu(top, cpu, regions),
        unicorn=_read_unicorn(top, cpu),
        loaders=read_loaders(top, [region.name for region in regions if region.kind == "flash"]),
        usb=read_usb(top),
        usb_serial=read_usb_serial(top),
        wiring=top.get("wiring", str, ""),
        cuda_arch=_read_cuda_arch(top, cpu),
        hot_code_in_ram="hot_code" in values and top.choice("hot_code", ("flash", "ram")) == "ram",
        emulated_only=top.get("emulated_only", bool, name.startswith("sim-")),
        cores=read_cores(top, cpu.name, cpu.hosted),
    )
    for source in board.port:
        if not board.port_path(source).is_file():
            shared = ", ".join(sorted(file.name for file in SHARED_PORTS.iterdir()))
            top.fail("port", f"needs {source} in {folder}, or a shared port: {shared}")
    return board


def _read_regions(top: Table, cpu: Cpu) -> tuple[Region, ...]:
    regions, caches = [], read_caches(top)
    if len(top.get("regions", list)) > _MAX_REGIONS:
        top.fail("regions", f"has too many entries. {_MAX_REGIONS} is the most")
    for index, values in enumerate(top.get("regions", list)):
        table = Table(
            top.path,
            f"regions[{index}].",
            values,
            "name kind origin size_bytes timing sector_bytes",
        )
        origin = table.number("origin", 0, _ADDRESS_SPACE - 16, 0 if cpu.hosted else REQUIRED)
        if origin % 16:
            table.fail("origin", f"must be a multiple of 16, not {origin:#x}")
        sectors = table.get("sector_bytes", list, [])
        if any(
            type(size) is not int or not 0 < size < _ADDRESS_SPACE or size % 16 for size in sectors
        ):
            table.fail("sector_bytes", "must list sizes that are multiples of 16, such as [4096]")
        region = Region(
            sector_bytes=tuple(sectors),
            name=table.word("name", table.get("name", str), IDENTIFIER, "sram"),
            kind=table.choice("kind", ("flash", "ram")),
            origin=origin,
            size_bytes=table.number(
                "size_bytes", 1, 2**48 if cpu.hosted else _ADDRESS_SPACE - origin
            ),
        )
        regions.append(replace(region, timing=read_timing(table, region.name, caches)))
    for (_, first), (index, second) in itertools.combinations(enumerate(regions), 2):
        if first.name == second.name:
            top.fail(f"regions[{index}].name", f"repeats {first.name!r}. Rename one of them")
        one, other = first.timing, second.timing
        shared = (
            one
            and other
            and {one.code_cache, one.data_cache} & {other.code_cache, other.data_cache}
        )
        if one and other and shared and shared != {None} and one.line_bytes != other.line_bytes:
            top.fail(
                f"regions[{index}].timing.line_bytes",
                f"must be {one.line_bytes}, because it shares a cache with {first.name}",
            )
        end = min(first.origin + first.size_bytes, second.origin + second.size_bytes)
        if max(first.origin, second.origin) < end and not cpu.hosted:
            top.fail(f"regions[{index}].origin", f"makes {second.name} overlap {first.name}")
    for kind in ("ram",) if cpu.hosted else ("flash", "ram"):
        if all(region.kind != kind for region in regions):
            top.fail("regions", f'needs a region with kind = "{kind}"')
    return tuple(regions)


def _read_cuda_arch(top: Table, cpu: Cpu) -> str | None:
    if "cuda_arch" not in top.values:
        return None
    if not cpu.hosted:
        top.fail("cuda_arch", f"must be left out, because a {cpu.name} cannot run CUDA")
    return top.word("cuda_arch", top.get("cuda_arch", str), r"sm_([5-9]\d|[1-9]\d\d)", "sm_87")


def _read_qemu(top: Table, cpu: Cpu, regions: tuple[Region, ...]) -> Qemu | None:
    if "qemu" not in top.values:
        return None
    if not cpu.runs_here:
        top.fail("qemu", f"must be left out, because edgellm cannot emulate a {cpu.name}")
    table = top.table("qemu", "machine properties serial lacks")
    names = "|".join(region.name for region in regions)
    return Qemu(
        machine=table.word("machine", table.get("machine", str), NAME, "mps2-an386"),
        properties=tuple(
            table.word("properties", text, r"[\w.-]+=\w+", "nrf51-soc.sram-size=65536")
            for text in table.get("properties", list, [])
        ),
        serial=table.number("serial", 0, 15, 0),
        lacks=tuple(
            table.word("lacks", name, names, regions[-1].name)
            for name in table.get("lacks", list, [])
        ),
    )


def _read_unicorn(top: Table, cpu: Cpu) -> Unicorn | None:
    if "unicorn" not in top.values:
        return None
    if cpu.unicorn_model is None:
        top.fail("unicorn", f"must be left out, because unicorn has no {cpu.name}")
    table = top.table("unicorn", "uart uart_base")
    return Unicorn(
        uart=table.choice("uart", ("cmsdk", "nrf51")),
        uart_base=table.number("uart_base", 0, _ADDRESS_SPACE - 4096),
    )
