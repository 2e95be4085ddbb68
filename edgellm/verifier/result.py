"""What a verification found, and how much it looked at."""

from dataclasses import asdict, dataclass
from typing import Any

from edgellm.errors import MismatchError

SUSPECT_BUILD = (
    "Its weights are intact, so suspect that code: an edited source, the compiler or its flags. "
    "Export again, or try the other --toolchain."
)


@dataclass(frozen=True)
class Mismatch:
    position: int
    op: str  # a step's name, or that of a check or of the library's function


class Differs(MismatchError):
    def __init__(self, position: int, op: str, problem: str = "", advice: str = SUSPECT_BUILD):
        where = f"first at position {position}, in {op}"
        sentences = f"The device's output differs from the simulator's, {where}.", problem, advice
        super().__init__(" ".join(filter(None, sentences)))
        self.mismatch = Mismatch(position, op)


@dataclass(frozen=True)
class Verification:
    positions: int  # how many had every logit equal to the simulator's
    passed: tuple[str, ...]  # the names of the checks
    failed: str | None = None  # the check that ended the run
    problem: str | None = None
    first_mismatch: Mismatch | None = None
    quick: bool = False
    covered: tuple[str, ...] = ()  # in words
    not_covered: tuple[str, ...] = ()  # each with its reason

    @property
    def verified(self) -> bool:
        return self.failed is None

    def summary(self) -> dict[str, Any]:
        return {
            "verified": self.verified,
            "positions": self.positions,
            "first_mismatch": asdict(self.first_mismatch) if self.first_mismatch else None,
            "checks": list(self.passed),
            "quick": self.quick,
            "covered": list(self.covered),
            "not_covered": list(self.not_covered),
        }

    def require(self) -> None:
        """Raises MismatchError unless the device is verified."""
        if self.problem:
            raise MismatchError(self.problem, **self.summary())
