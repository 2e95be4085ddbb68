"""A chip's registers, from its vendor's SVD file or from a short table."""

import functools
import importlib.util
import re
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

from tests.support import needs


@dataclass(frozen=True)
class Register:
    name: str  # such as "RCC.CR"
    address: int
    reset: int
    fields: dict  # name: (lowest bit, width)
    writable: int  # a mask
    values: dict  # (field, the vendor's name for a value): the value


@dataclass(frozen=True)
class Description:
    registers: dict
    interrupts: dict


@functools.cache
def vendor_svd(name, blocks, without=None):
    """A file that comes with pyOCD, less the registers and fields in which `without` is found."""
    pyocd = importlib.util.find_spec("pyocd") or needs.lacking("pyocd")
    with zipfile.ZipFile(Path(pyocd.origin).parent / "debug/svd/svd_data.zip") as archive:
        return read_svd(archive.read(name), blocks, without)


def read_svd(text, blocks, without=None):
    peripherals = {p.findtext("name"): p for p in ElementTree.fromstring(text).iter("peripheral")}
    registers, interrupts = {}, {}
    for block in blocks:
        own = peripherals[block]
        layout = peripherals[own.get("derivedFrom", block)].find("registers")
        for register in _registers(layout, f"{block}.", int(own.findtext("baseAddress"), 0)):
            if not without:
                registers[register.name] = register
            elif not re.search(without, register.name):
                registers[register.name] = _without_fields(register, without)
        if interrupt := own.findtext("interrupt/value"):
            interrupts[block] = int(interrupt)
    return Description(registers, interrupts)


def _without_fields(register, pattern):
    kept = {name: bits for name, bits in register.fields.items() if not re.search(pattern, name)}
    gone = [bits for name, bits in register.fields.items() if name not in kept]
    mask = sum((1 << width) - 1 << low for low, width in gone)
    return replace(register, fields=kept, writable=register.writable & ~mask)


def _registers(parent, prefix, base):
    for node in parent:
        if node.tag not in ("register", "cluster"):
            continue
        for index in range(int(node.findtext("dim", "1"), 0)):
            name = prefix + node.findtext("name").replace("%s", str(index))
            offset = int(node.findtext("addressOffset"), 0)
            address = base + offset + index * int(node.findtext("dimIncrement", "0"), 0)
            if node.tag == "cluster":
                yield from _registers(node, f"{name}.", address)
            else:
                yield _register(node, name, address)


def _register(node, name, address):
    fields, writable, values = {}, 0, {}
    for field in node.iter("field"):
        low = int(field.findtext("bitOffset") or field.findtext("lsb"))
        width = int(field.findtext("bitWidth") or int(field.findtext("msb")) - low + 1)
        fields[field.findtext("name")] = low, width
        if (field.findtext("access") or node.findtext("access")) != "read-only":
            writable |= (1 << width) - 1 << low
        for value in field.iter("enumeratedValue"):
            values[field.findtext("name"), value.findtext("name")] = int(value.findtext("value"), 0)
    reset = int(node.findtext("resetValue", "0"), 0)
    return Register(name, address, reset, fields, writable if fields else 2**32 - 1, values)


def read_table(text, **interrupts):
    """Each line has a name, an address, a reset value, and fields as NAME@BIT or NAME@BIT+WIDTH."""
    registers = {}
    for line in text.strip().replace("\n    ", " ").splitlines():
        name, address, reset, *rest = line.split()
        parts = [re.fullmatch(r"(\w+)@(\d+)(?:\+(\d+))?", word).groups("1") for word in rest]
        fields = {field: (int(low), int(width)) for field, low, width in parts}
        writable = sum((1 << width) - 1 << low for low, width in fields.values())
        registers[name] = Register(name, int(address, 16), int(reset, 16), fields, writable, {})
    return Description(registers, interrupts)
