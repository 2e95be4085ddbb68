"""Run Llama-style models on microcontrollers and small Linux boards, verified bit for bit.

The names in `__all__` and the module `edgellm.spec` are public. Every other module is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from edgellm._version import __version__
from edgellm.errors import (
    DoesNotFitError,
    EdgellmError,
    InputError,
    LinkError,
    MismatchError,
    QualityError,
    ToolError,
)
from edgellm.progress import Progress

if TYPE_CHECKING:
    from edgellm.api import (
        answer,
        connect,
        embed,
        export,
        flash,
        load,
        plan,
        score,
        simulate,
        speculate,
        start,
        train,
        verify,
    )
    from edgellm.bundle import Export
    from edgellm.bundle.memory_plan import Plan
    from edgellm.device import Device
    from edgellm.importers import build_model, load_model, save_model
    from edgellm.model import Model
    from edgellm.session.chat import Chat
    from edgellm.session.contract import Session
    from edgellm.session.simulated import SimulatedDevice
    from edgellm.simulator.sampling import Sampler
    from edgellm.verifier import Verification

__all__ = [
    "Chat",
    "Device",
    "DoesNotFitError",
    "EdgellmError",
    "Export",
    "InputError",
    "LinkError",
    "MismatchError",
    "Model",
    "Plan",
    "Progress",
    "QualityError",
    "Sampler",
    "Session",
    "SimulatedDevice",
    "ToolError",
    "Verification",
    "__version__",
    "answer",
    "build_model",
    "connect",
    "embed",
    "export",
    "flash",
    "load",
    "load_model",
    "plan",
    "save_model",
    "score",
    "simulate",
    "speculate",
    "start",
    "train",
    "verify",
]

# These modules import numpy and more, so they wait for first use and `edgellm --help` stays quick.
_HOMES = {
    "api": "answer connect embed export flash load plan score simulate speculate start train "
    "verify",
    "bundle": "Export",
    "bundle.memory_plan": "Plan",
    "device": "Device",
    "importers": "build_model load_model save_model",
    "model": "Model",
    "session.chat": "Chat",
    "session.contract": "Session",
    "session.simulated": "SimulatedDevice",
    "simulator.sampling": "Sampler",
    "verifier": "Verification",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"edgellm.{home}"), name)
    raise AttributeError(f"module 'edgellm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
