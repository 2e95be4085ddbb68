"""Gets firmware into a real microcontroller: picks a loader, loads, and finds the serial port."""

import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from pathlib import Path

from edgellm.bundle import Export
from edgellm.codegen.firmware import Toolchain
from edgellm.device import attached, drives, load_command, ports, probes, usb_serial
from edgellm.device.build import build_firmware, scratch_folder
from edgellm.device.client import Device
from edgellm.device.images import Images, write_images
from edgellm.device.launch import connect
from edgellm.device.link import Timing
from edgellm.device.probes import Unavailable
from edgellm.device.processors import require_firmware
from edgellm.device.update import require_updatable, weights_images, weights_place
from edgellm.errors import EdgellmError, InputError, LinkError, MismatchError, ToolError
from edgellm.progress import SILENT, Progress
from edgellm.targets.board_loaders import Drive, LoadCommand, Loader, Mps3Drive, Probe, Uf2Drive
from edgellm.targets.boards import Board

_BUTTON_WAIT_S = 120.0
_BUTTON_POLL_S = 0.5
_BESIDE_PROBE_WAIT_S = 3.0
_STILL_RUNNING = Timing(give_up_s=2.0)


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """Each field is named after its flag."""

    loader: str | None = None  # one of the board's kinds, in place of the first that is available
    probe: str | None = None  # a USB serial number
    drive: str | Path | None = None
    gdb: str | None = None  # a GDB server's address
    unlock: bool = False  # allows a locked chip to be erased
    safe_clock: bool = False
    weights_only: bool = False

    def given(self) -> list[str]:
        names = (field.name for field in fields(LoadOptions) if getattr(self, field.name))
        return [f"--{name.replace('_', '-')}" for name in names]


@dataclass(frozen=True)
class _Ready:
    label: str
    load: Callable[[Images], None]
    needs_reset: bool = False


def build_images(
    export: Export,
    toolchain: Toolchain | None = None,
    safe_clock: bool = False,
    folder: Path | None = None,
    progress: Progress = SILENT,
) -> Images:
    """In the folder, or beside the build in the cache."""
    if export.board.cpu.hosted:
        raise InputError(
            f"{export.board.name} runs a program, not an image. Use `make -C firmware`."
        )
    require_firmware(export.board)
    elf = build_firmware(export, toolchain, progress, ["-DSAFE_CLOCK=1"] * safe_clock)
    return write_images(elf, export.board, folder or elf.parent)


class Hardware:
    """Making one checks the options, and touches nothing."""

    def __init__(self, board: Board, port: str | None, options: LoadOptions) -> None:
        self.board, self.port, self.options = board, port, options
        self._other_ports: list[str] = []  # of boards like it that ran while it was a drive
        if options.probe and not probes.is_plain_serial(options.probe):
            raise InputError("--probe takes a serial number, as `edgellm doctor` lists them.")
        if options.gdb and (options.loader or options.drive or options.probe or options.unlock):
            raise InputError(
                "With --gdb the server chooses the board. Leave out --loader, --drive, --probe "
                "and --unlock."
            )
        if options.weights_only and (
            options.gdb or options.drive or options.unlock or options.safe_clock
        ):
            raise InputError(
                "--weights-only leaves the firmware as it is, and needs openocd or pyocd. Leave "
                "out --gdb, --drive, --unlock and --safe-clock."
            )
        self._gdb_arguments = probes.gdb_arguments(options.gdb) if options.gdb else None
        self.loaders = [] if options.gdb else [each for each in board.loaders if self._suits(each)]
        asked = (
            options.weights_only
            or options.loader
            or options.drive
            or options.probe
            or options.unlock
        )
        if asked and not self.loaders:
            kinds = ", ".join(loader.kind for loader in board.loaders) or "none"
            raise InputError(
                f"No loader of {board.name} takes these options. Its loaders are: {kinds}. --drive "
                "is for a copy, and --probe, --unlock and --weights-only are for openocd and "
                "pyocd."
            )

    def steps(self) -> list[str]:
        ways = [self._describe(loader) for loader in self.loaders]
        if self._gdb_arguments:
            ways = [f"run `{shlex.join(['gdb', *self._gdb_arguments])}`"]
        usb = self.board.usb
        if self.port:
            reach = f"Open {self.port}"
        elif own := self.board.usb_serial:
            reach = (
                f"Find the firmware's own USB serial port, {own.vendor:04x}:{own.products[0]:04x}"
            )
        elif usb and usb.serial_port is not None:
            reach = f"Find the serial port of USB vendor {usb.vendor:04x}"
        else:
            reach = "Open the serial port, which --port must name"
        if self.options.weights_only:
            return [reach, "Ask the firmware if it takes the weights", f"Load them: {ways[0]}"]
        return [
            "Write it as ELF, HEX and BIN"
            + ", and UF2" * any(isinstance(each, Uf2Drive) for each in self.board.loaders),
            "Load it: " + ("; if that is not available, ".join(ways) or "use your own tool"),
            f"{reach}. {self.board.wiring}".rstrip(". "),
        ]

    @contextmanager
    def load(
        self, export: Export, toolchain: Toolchain | None, progress: Progress
    ) -> Iterator[Device]:
        images = build_images(export, toolchain, self.options.safe_clock, progress=progress)
        try:
            ready = self._load_with_first(images, progress)
            port = self.port or self._find_port()
        except EdgellmError as error:
            error.details |= {"image": str(images.elf), "images": [str(p) for p in images.paths]}
            raise
        timing = Timing()
        if ready.needs_reset:
            progress.note("Press the board's reset button (PBRST), so that it loads the new files.")
            _wait_for_reset(port)
            timing = Timing(give_up_s=_BUTTON_WAIT_S)
        wait_s = ports.AFTER_FLASH_WAIT_S
        with connect(port, wait_s=wait_s, timing=timing, image=images.elf) as device:
            self._check_clock(device, progress)
            yield device

    @contextmanager
    def update(self, export: Export, progress: Progress) -> Iterator[Device]:
        """Loads the weights alone."""
        require_updatable(export)
        port = self.port or self._find_port("Nothing was loaded")
        with connect(port) as running:
            place = weights_place(export, running)
        with scratch_folder() as folder:
            self._load_with_first(weights_images(export, place, folder), progress)
        with connect(port, wait_s=ports.AFTER_FLASH_WAIT_S) as device:
            yield device

    def _suits(self, loader: Loader) -> bool:
        options = self.options
        if options.loader not in (None, loader.kind):
            return False
        if isinstance(loader, Probe):
            return not options.drive
        if options.weights_only:  # the others erase what they like
            return False
        if isinstance(loader, LoadCommand):
            return not (options.drive or options.probe or options.unlock)
        return not options.unlock and (bool(options.drive) or not options.probe)

    def _describe(self, loader: Loader) -> str:
        if isinstance(loader, Drive):
            return drives.describe_copy(loader)
        if isinstance(loader, LoadCommand):
            return load_command.describe(loader)
        words = probes.probe_arguments(loader, self.board, self.options.probe, self.options.unlock)
        return f"run `{shlex.join([loader.kind, *words])}`"

    def _load_with_first(self, images: Images, progress: Progress) -> _Ready:
        """Gives the loader that did it. None is tried after one that has reached the chip."""

        def load(ready: _Ready) -> _Ready:
            with progress.task(f"Loading {self.board.name} through {ready.label}"):
                ready.load(images)
            return ready

        reasons = []
        if self._gdb_arguments:
            if tool := probes.find_tool("gdb"):
                command = [*tool, *self._gdb_arguments]
                return load(
                    _Ready("gdb", lambda it: probes.load_through_gdb(command, it.elf.parent))
                )
            reasons.append(f"gdb is not installed. {probes.INSTALL['gdb']}")
        for loader in self.loaders:
            ready = None
            try:
                ready = self._ready(loader, images, progress)
                return load(ready)
            except Unavailable as reason:
                reasons.append(f"{loader.kind}: {reason}")
                if (ready or isinstance(loader, LoadCommand)) and loader is not self.loaders[-1]:
                    progress.warn(f"Passing over the loader {reasons[-1]}")
        listed = "".join(f"\n- {reason}" for reason in reasons) or " It names no way to load it."
        if self.options.weights_only:
            raise ToolError(f"Cannot load {self.board.name}.{listed}")
        raise ToolError(
            f"Cannot load {self.board.name}.{listed}\nThe image is {images.uf2 or images.elf}, "
            "with other formats beside it. Load it with your own tool and run `edgellm verify DIR "
            "--port PORT`, or pass --emulate to run without the board."
        )

    def _ready(self, loader: Loader, images: Images, progress: Progress) -> _Ready:
        if isinstance(loader, LoadCommand):
            allow = self.options.loader == loader.kind
            command = load_command.prepare(loader, images, self.port, allow)
            progress.note(f"Running the board file's command: {shlex.join(command)}")
            return _Ready(loader.words[0], lambda _: load_command.load(command))
        return self._drive(loader) if isinstance(loader, Drive) else self._probe(loader)

    def _drive(self, loader: Drive) -> _Ready:
        named = self.options.drive

        def mounted() -> list[Path]:
            candidates = [Path(named)] if named else attached.drives()
            return [drive for drive in candidates if drives.is_drive_of(loader, drive)]

        found = mounted()
        if not found and isinstance(loader, Uf2Drive) and self._restart_in_boot_loader():
            found = usb_serial.wait_for(mounted, ports.AFTER_FLASH_WAIT_S)
        if not found:
            raise Unavailable(
                f"{named} is not this board's drive, so nothing was written to it."
                if named
                else drives.why_no_drive(loader)
            )
        if len(found) > 1:
            raise ToolError(
                f"Several boards are attached: {', '.join(map(str, found))}. Nothing was loaded. "
                "Choose one with --drive."
            )
        self._other_ports = usb_serial.matching_ports(self.board)
        return _Ready(
            str(found[0]),
            lambda images: drives.copy_to_drive(loader, found[0], images),
            needs_reset=isinstance(loader, Mps3Drive),
        )

    def _restart_in_boot_loader(self) -> bool:
        """Only a board that runs edgellm's firmware, and only if it is clear which is meant."""
        running = [p for p in usb_serial.matching_ports(self.board, True) if self.port in (None, p)]
        return len(running) == 1 and usb_serial.restart_in_boot_loader(running[0])

    def _probe(self, loader: Probe) -> _Ready:
        if not (tool := probes.find_tool(loader.kind)):
            raise Unavailable(f"It is not installed. {probes.INSTALL[loader.kind]}")
        unlock = self.options.unlock
        command = [*tool, *probes.probe_arguments(loader, self.board, self._choose_probe(), unlock)]
        return _Ready(
            loader.kind,
            lambda images: probes.load_through_probe(loader, command, images.elf.parent, unlock),
        )

    def _choose_probe(self) -> str | None:
        """Its serial number. Left to themselves, the tools may take whichever they see first."""
        usb = self.board.usb
        if self.options.probe:
            return self.options.probe
        if not usb:
            raise Unavailable("Name the probe with --probe, or give the board a [usb] table.")
        found = [device for device in attached.usb_devices() if device.matches(usb)]
        if not found:
            raise Unavailable(
                f"No debug probe of USB vendor {usb.vendor:04x} is attached. Plug it in with a "
                "data cable, or name another with --probe."
            )
        owner = attached.serial_number_of(self.port) if self.port else None
        chosen = [device for device in found if owner and device.serial_number == owner] or found
        number = chosen[0].serial_number
        number = number if number and probes.is_plain_serial(number) else None
        if len(chosen) > 1 or (len(found) > 1 and not number):
            raise ToolError(
                f"Several probes are attached: {', '.join(map(str, found))}. Nothing was loaded. "
                "Choose one with --probe or --port."
            )
        if remedy := chosen[0].permission_remedy:
            raise Unavailable(f"You may not open {chosen[0]}. {remedy}")
        return number

    def _find_port(self, state: str = "The firmware is loaded, but not verified") -> str:
        usb, found = self.board.usb, []
        if self.board.usb_serial and not self.options.safe_clock:  # which leaves USB off
            has_probe = usb and any(device.matches(usb) for device in attached.usb_devices())
            wait_s = _BESIDE_PROBE_WAIT_S if has_probe else ports.AFTER_FLASH_WAIT_S
            if own := usb_serial.new_port(self.board, self._other_ports, wait_s):
                return own
        if usb and usb.serial_port is not None:
            # A bridge on the board may come back late. A separate one is there or it is not.
            wait_s = 0.0 if self.board.wiring else ports.AFTER_FLASH_WAIT_S
            try:
                found = ports.find_ports(usb.vendor, usb.products, self.options.probe, None, wait_s)
            except LinkError as error:
                if not self.board.wiring:
                    raise LinkError(f"{state}. {error}") from None
            if usb.serial_port < len(found):
                return found[usb.serial_port]
        wiring = f" {self.board.wiring}" if self.board.wiring else ""
        raise LinkError(
            f"{state}, because its port is unknown.{wiring} "
            "Then pass --port, or run `edgellm verify DIR --port PORT`."
        )

    def _check_clock(self, device: Device, progress: Progress) -> None:
        actual_hz, rated_hz = device.info.core_hz, self.board.clock_hz
        if actual_hz and actual_hz != rated_hz and not self.options.safe_clock:
            progress.warn(
                f"The core runs at {actual_hz / 1e6:g} MHz, not {rated_hz / 1e6:g}, because its "
                "PLL did not start. Results are the same, but slower. Check the board's power."
            )


def _wait_for_reset(port: str) -> None:
    """Until firmware that already runs has stopped, so that it is not verified in its place."""
    deadline = time.monotonic() + _BUTTON_WAIT_S
    with suppress(LinkError, MismatchError), connect(port, timing=_STILL_RUNNING) as earlier:
        while not earlier.health().restarts:
            if time.monotonic() > deadline:
                raise ToolError(
                    f"The board was not reset within {_BUTTON_WAIT_S:g} s. Reset it, then run "
                    f"`edgellm verify DIR --port {port}`."
                )
            time.sleep(_BUTTON_POLL_S)
