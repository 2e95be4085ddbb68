"""An optional part of an export's library, such as its tokenizer."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Addon:
    """The planner places its bytes, and the code generator includes its C after the engine.

    For a name of "x" the C gets the addresses EL_X_AT, EL_X_STATE_AT and EL_X_SCRATCH_AT, and the
    sizes EL_X_STATE_BYTES and EL_X_SCRATCH_BYTES. Any job overwrites that scratch.
    """

    name: str
    source: str  # its header, under templates/runtime
    declarations: str = ""  # for the export's public header
    defines: Mapping[str, int | str] = field(default_factory=dict)
    data: bytes = b""  # stored in the weights, on 16 bytes
    identity: str = ""  # what else its code and its data must agree on, such as a schema
    state_bytes: int = 0
    state_bytes_per_token: int = 0  # more, for each token of the context
    scratch_bytes: int = 0
    code_bytes: int = 0  # an upper bound
    stack_bytes: int = 0  # the most that it adds to a call of the engine
    firmware_ram_bytes: int = 0  # the variables of its commands in the serial server
    firmware_snapshots: int = 0  # how many of the model's state those commands want to keep
    printer: str = ""  # for the packages' examples: C that prints an answer
    files: Mapping[str, str] = field(default_factory=dict)  # more text files, by path in the export

    def state_size(self, context: int) -> int:
        return self.state_bytes + self.state_bytes_per_token * context
