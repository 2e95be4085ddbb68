import os
import sys
from types import SimpleNamespace

import pytest
from serial.tools import list_ports

from edgellm.device import attached, drives, ports


class Desk:
    """A computer with made-up USB devices, drives and tools. No real one can be reached."""

    def __init__(self, folder):
        self.folder, self.ports, self.drives = folder, [], []
        (folder / "usb").mkdir()
        (folder / "bin").mkdir()

    def plug(self, vendor, product, serial_number, *port_paths, called="Probe"):
        number = len(list((self.folder / "usb").iterdir())) + 1
        fields = {"idVendor": f"{vendor:04x}", "idProduct": f"{product:04x}", "product": "Probe"}
        fields |= {"serial": serial_number, "busnum": 1, "devnum": number}
        (device := self.folder / "usb" / f"1-{number}").mkdir()
        (self.folder / "usb" / f"1-{number}:1.0").mkdir()
        for name, value in fields.items():
            (device / name).write_text(f"{value}\n")
        (node := self.folder / "nodes" / "001" / f"{number:03}").parent.mkdir(
            parents=True, exist_ok=True
        )
        node.touch()
        common = {"vid": vendor, "pid": product, "serial_number": serial_number, "product": called}
        self.ports += [
            SimpleNamespace(
                device=path, location=f"1-{number}:1.{i}", description="Probe", **common
            )
            for i, path in enumerate(port_paths)
        ]
        return node

    def mount(self, name, files):
        drive = self.folder / name
        for path, text in files.items():
            (drive / path).parent.mkdir(parents=True, exist_ok=True)
            (drive / path).write_text(text)
        self.drives.append(drive)
        return drive

    def install(self, tool, says="", code=0):
        """It records its arguments, and fails unless the image is in its working folder."""
        script = self.folder / "bin" / tool
        script.write_text(
            f"#!{sys.executable} -IS\nimport os, sys\n"
            f"open({str(script) + '.log'!r}, 'a').write('|'.join(sys.argv[1:]) + '\\n')\n"
            f"print({says!r})\n"
            f"sys.exit({code} or not ('--version' in sys.argv or os.path.isfile('firmware.hex')))\n"
        )
        script.chmod(0o755)

    def calls(self, tool):
        log = self.folder / "bin" / f"{tool}.log"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture
def desk(tmp_path, monkeypatch):
    desk = Desk(tmp_path)

    def find_tool(kind):
        script = tmp_path / "bin" / kind
        return [str(script)] if script.exists() else None

    def access(path, mode, real=os.access):
        """By the file's mode alone, so that root is refused too."""
        return real(path, mode) and os.stat(path).st_mode >> 6 & mode == mode  # noqa: PTH116

    monkeypatch.setattr("edgellm.device.probes.find_tool", find_tool)
    monkeypatch.setattr(os, "access", access)
    monkeypatch.setattr(attached, "USB_DEVICES", tmp_path / "usb")
    monkeypatch.setattr(attached, "USB_NODES", tmp_path / "nodes")
    monkeypatch.setattr(attached, "drives", lambda: desk.drives)
    monkeypatch.setattr(list_ports, "comports", lambda: desk.ports)
    monkeypatch.setattr(ports, "AFTER_FLASH_WAIT_S", 0.2)
    monkeypatch.setattr(drives, "_VERDICT_WAIT_S", 0.0)
    return desk
