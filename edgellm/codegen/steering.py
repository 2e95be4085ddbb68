"""Rewinding, snapshots and steered sampling as an optional part of an export's library."""

from collections.abc import Mapping

from edgellm.bundle import STEERING_ADDON
from edgellm.planner.addons import Addon
from edgellm.planner.placement import Placement
from edgellm.planner.snapshots import HEADER_BYTES
from edgellm.targets.boards import Cpu

# Upper bounds for GCC and clang at -O2, with the firmware's commands.
_CODE_BYTES = 6144
_STACK_BYTES = 640


def firmware_biases(cpu: Cpu) -> int:
    """How many logit biases the firmware has room for."""
    return 1024 if cpu.hosted else 32


def steering_addon(cpu: Cpu, vocab_size: int) -> Addon:
    block = 8192 if cpu.hosted else 128  # a bit on the stack for each of these tokens
    return Addon(
        name=STEERING_ADDON,
        source="steering/el_steer.h",
        defines={"EL_PENALTY_BLOCK": f"{block}u"},
        state_bytes_per_token=4,
        code_bytes=_CODE_BYTES,
        stack_bytes=_STACK_BYTES + block // 8,
        firmware_ram_bytes=8 * firmware_biases(cpu) + vocab_size // 8 + 96,
        firmware_snapshots=4 if cpu.hosted else 1,
    )


def snapshot_defines(placement: Placement, at: Mapping[str, str], prefix: str) -> dict[str, str]:
    if not (snapshots := placement.snapshots):
        return {}
    parts = (f"{at[name]}, {at[name].removesuffix('_AT')}_BYTES" for name in snapshots.parts)
    return {
        "EL_REWINDS": f"{prefix}_REWINDS",
        "EL_SNAPSHOT_SIZE": f"{prefix}_SNAPSHOT_SIZE",
        "EL_SNAPSHOT_HEADER_BYTES": f"{HEADER_BYTES}u",
        "EL_SNAPSHOT_PARTS": ", ".join(parts),
    }
