"""How a user's own build puts the inner loops in RAM, where the plan has them there."""

from typing import NamedTuple

from edgellm.bundle.memory_plan import Plan
from edgellm.targets.boards import Board


class HotCode(NamedTuple):
    macro: str  # of el_routine.h
    sections: str  # what the linker script must then copy to RAM


PICO_SDK = HotCode("EL_CODE_IN_PICO_RAM", ".time_critical.*")
RAMFUNC = HotCode("EL_CODE_IN_RAM", ".ramfunc")


def hot_code(board: Board, plan: Plan) -> HotCode | None:
    if not plan.hot_code_bytes:
        return None
    return PICO_SDK if "rp2.c" in board.port else RAMFUNC
