"""Checks a device against the simulator, and times it."""

from edgellm.verifier.checks import (
    DEFAULT_POSITIONS,
    Mismatch,
    Verification,
    check_backend,
    count_positions,
    simulate,
    verify,
)

__all__ = [
    "DEFAULT_POSITIONS",
    "Mismatch",
    "Verification",
    "check_backend",
    "count_positions",
    "simulate",
    "verify",
]
