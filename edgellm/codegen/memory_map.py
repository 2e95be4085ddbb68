"""Gives each buffer and tensor of a placement a name in C, with its address and its size."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from edgellm.codegen.render import c_value
from edgellm.planner.placement import Address, Copy, Placement, state_of, stored_bytes
from edgellm.planner.programs import JOB_BYTES, Program


@dataclass(frozen=True)
class Entry:
    name: str  # in the graph or the plan
    macro: str  # C has <macro>_AT and <macro>_BYTES
    address: Address
    size_bytes: int
    copy: Copy | None = None

    @property
    def c_address(self) -> Address | str:
        if self.copy is None:
            return self.address
        return f"EL_PLACED({c_value(self.address)}, {c_copy(self.copy)})"


@dataclass(frozen=True)
class Section:
    title: str
    entries: tuple[Entry, ...]

    @property
    def at(self) -> dict[str, str]:
        return {entry.name: f"{entry.macro}_AT" for entry in self.entries}


class MemoryMap:
    def __init__(self, placement: Placement) -> None:
        graph, request, feeding = placement.graph, placement.request, placement.feeding
        sizes = {
            **{name: stored_bytes(each, request.kernels) for name, each in graph.constants.items()},
            **feeding.prefix,
            **{addon.name: len(addon.data) for addon in request.addons},
            **feeding.state,
            **{state_of(a): a.state_size(placement.plan.context) for a in request.addons},
        }
        placed = [(name, at, sizes[name]) for name, at in placement.addresses.items()]
        self.weights = _section(
            "The weights, after their header",
            "WEIGHTS",
            (p for p in placed if p[1].arena is None),
            placement.fast.copies,
        )
        self.state = _section(
            "State, which lasts between calls", "STATE", (p for p in placed if p[1].arena)
        )
        addons = [
            (scratch_of(addon.name), Address(0, JOB_BYTES), addon.scratch_bytes)
            for addon in request.addons
            if addon.scratch_bytes
        ]
        self.scratch = _section(
            "Scratch. Buffers overlap if they are never in use at once",
            "SCRATCH",
            [("job", Address(0, 0), JOB_BYTES), *_buffers(feeding), *addons],
        )
        scoring = _buffers(placement.scoring) if placement.scoring else []
        self.scoring = _section("The same scratch, in packed scoring", "SCORING", scoring)

    @property
    def sections(self) -> list[Section]:
        every = self.weights, self.state, self.scratch, self.scoring
        return [section for section in every if section.entries]

    def at(self, scoring: bool = False) -> dict[str, str]:
        """The macro of each address that a program uses, by name."""
        return self.weights.at | self.state.at | (self.scoring if scoring else self.scratch).at


def c_copy(copy: Copy) -> str:
    return f"EL_AT(EL_COPIES({copy.memory}), {copy.offset:#x})"


def scratch_of(addon: str) -> str:
    return f"{addon}/scratch"


def identifiers(names: Iterable[str]) -> Mapping[str, str]:
    """A different lower-case C identifier for each name."""
    used, made = set(), {}
    for name in names:
        stem = word = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
        number = 1
        while word in used:
            word = f"{stem}_{(number := number + 1)}"
        used.add(word)
        made[name] = word
    return made


def _buffers(program: Program) -> list[tuple[str, Address, int]]:
    in_order_of_use = sorted(program.scratch.items(), key=lambda item: item[0].first_step)
    return [(each.name, Address(0, at), each.size_bytes) for each, at in in_order_of_use]


def _section(
    title: str,
    memory: str,
    placed: Iterable[tuple[str, Address, int]],
    copies: Mapping[str, Copy] | None = None,
) -> Section:
    placed = list(placed)
    words = identifiers(name for name, _, _ in placed)
    entries = (
        Entry(n, f"EL_{memory}_{words[n].upper()}", at, size, (copies or {}).get(n))
        for n, at, size in placed
    )
    return Section(title, tuple(entries))
