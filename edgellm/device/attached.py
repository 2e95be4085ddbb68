"""What is plugged into this computer: USB devices, and the drives that boards present."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from serial.tools import list_ports

from edgellm.targets.board_loaders import Usb

USB_DEVICES = Path("/sys/bus/usb/devices")
USB_NODES = Path("/dev/bus/usb")

# Boards present FAT drives. Looking into every mount could hang on a network share.
_FAT = re.compile(r"fat|msdos|lifs|drvfs|9p", re.IGNORECASE)


@dataclass(frozen=True)
class UsbDevice:
    vendor: int
    product: int
    serial_number: str | None
    name: str
    node: Path | None = None  # on Linux, the file that a probe's tool must open

    def __str__(self) -> str:
        return f"{self.name} ({self.vendor:04x}:{self.product:04x}, serial {self.serial_number})"

    def matches(self, usb: Usb) -> bool:
        return self.vendor == usb.vendor and (not usb.products or self.product in usb.products)

    @property
    def permission_remedy(self) -> str | None:
        if not self.node or not self.node.exists() or os.access(self.node, os.R_OK | os.W_OK):
            return None
        return (
            f'Put SUBSYSTEM=="usb", ATTR{{idVendor}}=="{self.vendor:04x}", TAG+="uaccess" in '
            "/etc/udev/rules.d/60-edgellm.rules, then plug the board in again."
        )


def usb_devices() -> list[UsbDevice]:
    """Linux lists every device. Elsewhere only those with a serial port can be seen."""
    if USB_DEVICES.is_dir():
        devices = []
        for folder in sorted(USB_DEVICES.iterdir()):
            with suppress(ValueError):  # an interface, or a device that has just left
                devices.append(_read_device(folder))
        return devices
    return list(
        {
            (port.vid, port.pid, port.serial_number): UsbDevice(
                port.vid, port.pid or 0, port.serial_number, port.product or port.description
            )
            for port in list_ports.comports()
            if port.vid is not None
        }.values()
    )


def serial_number_of(port: str) -> str | None:
    """Of the USB device that a serial port belongs to."""
    path = os.path.realpath(port)
    found = (each for each in list_ports.comports() if each.device in (port, path))
    return next((each.serial_number for each in found), None)


def drives() -> list[Path]:
    import psutil  # only loading needs it

    mounts = psutil.disk_partitions(all=True)
    return sorted({Path(mount.mountpoint) for mount in mounts if _FAT.search(mount.fstype)})


def _read_device(folder: Path) -> UsbDevice:
    def field(name: str) -> str:
        try:
            return (folder / name).read_text(errors="replace").strip()
        except OSError:
            return ""

    return UsbDevice(
        vendor=int(field("idVendor"), 16),
        product=int(field("idProduct"), 16),
        serial_number=field("serial") or None,
        name=field("product") or "USB device",
        node=USB_NODES / f"{int(field('busnum')):03}" / f"{int(field('devnum')):03}",
    )
