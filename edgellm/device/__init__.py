"""Devices: build firmware, start it in an emulator, and talk to it over a serial link."""

from edgellm.device.client import DamagedWeightsError, Device, Health
from edgellm.device.faults import DeviceFault
from edgellm.device.launch import connect
from edgellm.device.link import Timing

__all__ = [
    "DamagedWeightsError",
    "Device",
    "DeviceFault",
    "Health",
    "Timing",
    "connect",
]
