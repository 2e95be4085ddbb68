"""Checks a device against the simulator, and times it."""

from edgellm.verifier.checks import QUICK_POSITIONS, check_backend, count_positions, verify
from edgellm.verifier.result import Mismatch, Verification

__all__ = [
    "QUICK_POSITIONS",
    "Mismatch",
    "Verification",
    "check_backend",
    "count_positions",
    "verify",
]
