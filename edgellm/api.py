"""The functions that `import edgellm` offers. docs/python-api.md describes them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from edgellm import exporter, verifier
from edgellm.bundle import Export, load_export
from edgellm.bundle.memory_plan import Plan
from edgellm.bundle.options import Options
from edgellm.codegen.firmware import Toolchain
from edgellm.device import Device, Timing, launch
from edgellm.device.loaders import FlashOptions
from edgellm.exporter import Source
from edgellm.exporter.pipeline import open_source
from edgellm.grammar import Answer
from edgellm.graph.formats import WeightType
from edgellm.graph.numerics import Floats
from edgellm.progress import SILENT, Progress
from edgellm.session import answering, embedding, opener, scoring
from edgellm.session.contract import Session
from edgellm.session.scoring import QuestionScore
from edgellm.session.simulated import SimulatedDevice
from edgellm.session.speculating import speculating
from edgellm.simulator.interpreter import Mask
from edgellm.targets import protocol
from edgellm.training import trainer
from edgellm.verifier import Verification, flasher


class Settings(TypedDict, total=False):
    """The flags of `edgellm export`. Text that the command reads from a file is text here."""

    name: str
    context: int
    tokenizer: str | Path
    adapter: str | Path
    host_tokenizer: bool
    weights: WeightType
    types: Sequence[tuple[str, WeightType]]
    kv: Literal["int8", "int16"]
    effort: Literal["quick", "normal", "best"]
    calibration: str
    max_weight_bytes: int
    seed: int
    prune_vocabulary: str
    endless: bool
    prefix: str
    system: str
    schema: str | Path | dict[str, Any]
    max_string: int
    max_items: int
    schema_style: Literal["auto", "compact", "spaced"]
    packages: Sequence[Literal["arduino", "platformio", "zephyr"]]
    score_rows: int
    shortlist: int
    chunk: int
    steering: bool
    speculation: bool
    portable: bool
    updatable: bool
    reserve_ram_bytes: int
    reserve_flash_bytes: int
    cores: int
    weights_in: Literal["auto", "flash", "ram"]
    fast_library: bool
    reset: Sequence[str]


class Loading(TypedDict, total=False):
    """The flags of `edgellm flash` that choose how the firmware gets onto a board."""

    port: str
    emulate: bool
    emulator: Literal["unicorn", "qemu"]
    toolchain: Toolchain
    loader: str
    probe: str
    drive: str | Path
    gdb: str
    unlock: bool
    safe_clock: bool
    weights_only: bool
    ssh: str
    uart: str
    threads: int
    build_on_board: bool
    require_gpu: bool
    cpu_only: bool
    serve: str
    api_key_file: str | Path
    no_api_key: bool


def plan(
    model: Source, board: str | Path, *, progress: Progress = SILENT, **settings: Unpack[Settings]
) -> Plan:
    """Where every byte would go, from shapes alone. Raises DoesNotFitError with the deficit."""
    return exporter.plan(model, board, Options.of(**settings), progress)


def export(
    model: Source,
    board: str | Path,
    out: str | Path,
    *,
    progress: Progress = SILENT,
    **settings: Unpack[Settings],
) -> Export:
    """Quantises the model and writes the folder `out`, which must be new, empty or an export."""
    return exporter.export(model, board, out, Options.of(**settings), progress)


def load(folder: str | Path) -> Export:
    return load_export(folder)


def simulate(export: Export | str | Path) -> SimulatedDevice:
    """The host simulator, with the same methods and the same bits as a device."""
    return SimulatedDevice(_opened(export))


def start(
    export: Export | str | Path,
    board: str | Path | None = None,
    *,
    toolchain: Toolchain | None = None,
    emulator: Literal["unicorn", "qemu"] | None = None,
    progress: Progress = SILENT,
) -> AbstractContextManager[Device]:
    """Builds the firmware, and runs it in an emulator or on this computer until the block ends."""
    return opener.start_device(
        _opened(export), board, toolchain=toolchain, emulator=emulator, progress=progress
    )


def speculate(
    export: Export | str | Path,
    session: Session,
    max_drafts: int | None = None,
    *,
    draft: Export | str | Path | None = None,
    progress: Progress = SILENT,
) -> AbstractContextManager[None]:
    """Until the block ends, the smaller export `draft` also guesses the session's next tokens."""
    small = None if draft is None else _opened(draft)
    return speculating(_opened(export), session, max_drafts, small, progress)


def connect(
    port: str, *, baud: int = protocol.BAUD, timeout_s: float = Timing.give_up_s
) -> AbstractContextManager[Device]:
    """The device that already runs on a serial port or pyserial URL."""
    return launch.connect(port, baud=baud, timing=Timing(give_up_s=timeout_s))


def flash(
    export: Export | str | Path,
    board: str | Path | None = None,
    *,
    positions: int | None = None,
    quick: bool = False,
    progress: Progress = SILENT,
    **loading: Unpack[Loading],
) -> Verification:
    """Builds the firmware, loads it and verifies it. Raises MismatchError if it differs."""
    result = flasher.flash(
        _opened(export), board, FlashOptions(**loading), positions, progress, quick
    )
    result.verification.require()
    return result.verification


def verify(
    export: Export | str | Path,
    device: Session | str,
    *,
    positions: int | None = None,
    quick: bool = False,
    progress: Progress = SILENT,
) -> Verification:
    """Compares a session, or the device on a port, with the simulator. Raises MismatchError."""
    opened = _opened(export)
    with connect(device) if isinstance(device, str) else nullcontext(device) as reached:
        result = verifier.verify(opened, reached, positions, progress, quick)
    result.require()
    return result


def score(
    export: Export | str | Path,
    state: str,
    questions: Sequence[str],
    choices: Sequence[str] = (),
    mask: Mask | None = None,
    device: Session | None = None,
) -> list[QuestionScore]:
    """Ranks the choices for each question about the state. No device means the simulator."""
    return scoring.score(_opened(export), state, questions, choices, mask, device)


def train(
    examples: str | Path,
    schema: str | Path | dict[str, Any],
    out: str | Path,
    *,
    dev: str | Path | None = None,
    max_weight_bytes: int | None = None,
    teacher: str | None = trainer.TEACHER,
    seed: int = 0,
    steps: int | None = None,
    progress: Progress = SILENT,
) -> trainer.Trained:
    """Trains an encoder, and writes it to the folder `out`. No teacher means no download."""
    document, held_out = (
        schema if isinstance(schema, dict) else Path(schema),
        Path(dev) if dev else None,
    )
    settings = max_weight_bytes, teacher, seed, steps
    return trainer.train(Path(examples), document, Path(out), held_out, *settings, progress)


def answer(export: Export | str | Path, text: str, device: Session | None = None) -> Answer:
    """From a trained model, or a decoder with a schema. No device means the simulator."""
    opened = _opened(export)
    return answering.answer(opened, device or SimulatedDevice(opened), text)


def embed(
    model: Source,
    texts: Sequence[embedding.Text],
    *,
    device: Session | None = None,
    truncate: bool = False,
) -> Floats:
    """[texts, width]. A checkpoint runs in float, and an export in the simulator or on `device`."""
    return embedding.embed(open_source(model), texts, device, truncate)


def _opened(export: Export | str | Path) -> Export:
    return export if isinstance(export, Export) else load_export(export)
