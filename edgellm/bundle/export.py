"""An export folder, as the host reads it."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from edgellm.bundle import blob, program_file
from edgellm.bundle.digests import has_digest
from edgellm.bundle.memory_plan import Plan
from edgellm.errors import InputError
from edgellm.files.textfiles import read_json
from edgellm.grammar import Grammar, Style, compile_schema
from edgellm.grammar.answering import Answerer
from edgellm.graph import Graph
from edgellm.graph.endless import make_endless
from edgellm.graph.numerics import ARITHMETIC_VERSION
from edgellm.importers.commands_file import COMMANDS, read_commands
from edgellm.model import Commands
from edgellm.simulator import Simulator
from edgellm.targets.boards import Board, load_board
from edgellm.tokenizer import Chat, Tokenizer, compile_chat, load_tokenizer

FORMAT = "edgellm export"
FORMAT_VERSION = 1

MANIFEST, PROGRAM, WEIGHTS, GOLDEN = "manifest.json", "program.json", "weights.bin", "golden.json"
TOKENIZER, BOARD = "tokenizer", "board"
INCOMING = ".incoming"  # holds the rest of a new export while its files move into place
# An export has none of these, and its tokenizer would follow them.
TOKENIZER_OVERRIDES = tuple(
    f"{TOKENIZER}/{name}"
    for name in (
        *("added_tokens.json", "special_tokens_map.json"),
        *("chat_template.json", "chat_template.jinja"),
    )
)
# How a manifest names the add-on and the transform that its readers ask about.
TOKENIZER_ADDON, RESIDUAL_ROTATION = "tokenizer", "residual rotation"
COMMANDS_ADDON = "commands"
STEERING_ADDON, SPECULATION_ADDON = "steering", "speculation"
RELEASE_ADDON = "release"


def json_digest(value: Any) -> str:
    """Of the meaning, so that line endings and indentation may change on the way."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Export:
    """The weights are read when `graph` is first used."""

    path: Path
    name: str
    model_id: str  # the same for every board
    plan: Plan
    manifest: dict[str, Any] = field(repr=False)
    # On what a re-export returns: the settings that it took over.
    kept: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def context(self) -> int:
        return self.plan.context

    @property
    def cflags(self) -> tuple[str, ...]:
        return tuple(self.manifest["cflags"])

    @property
    def step_names(self) -> tuple[str, ...]:
        return tuple(self.manifest["steps"])

    @property
    def endless(self) -> bool:
        return bool(self.manifest["endless"])

    @property
    def tokenizes(self) -> bool:
        """Whether the library has the tokenizer too."""
        return TOKENIZER_ADDON in self.manifest["addons"]

    @property
    def steers(self) -> bool:
        """Whether the library can rewind, and take masks, biases and penalties."""
        return STEERING_ADDON in self.manifest["addons"]

    @property
    def speculates(self) -> bool:
        """Whether the library can check several tokens in one pass."""
        return SPECULATION_ADDON in self.manifest["addons"]

    @property
    def layout_id(self) -> str | None:
        """Of an updatable export. Firmware takes the weights of any export that has its own."""
        return self.manifest.get("layout_id")

    @property
    def report(self) -> dict[str, Any]:
        """What the quantiser did."""
        return self.manifest["quantisation"]

    @property
    def hidden_is_rotated(self) -> bool:
        """The final-normed rows are in another basis than the checkpoint's."""
        return RESIDUAL_ROTATION in self.report["applied"]

    hidden_is_turned = hidden_is_rotated  # its name in 0.1.0

    @property
    def source(self) -> str | None:
        """The hub id or path of the float checkpoint. It may have moved since."""
        source = self.manifest["source"]
        return str((self.path / source["path"]).resolve()) if "path" in source else source.get("id")

    @property
    def digests(self) -> dict[str, str] | None:
        """Of each file as it was written. Release 0.1.0 recorded none."""
        return self.manifest.get("digests")

    @property
    def board_source(self) -> Path | None:
        """The folder of the user's own board, when the export was made. It may have gone since."""
        path = self.manifest.get("board_source", {}).get("path")
        return (self.path / path).resolve() if path else None

    @cached_property
    def board(self) -> Board:
        return load_board(self.path / BOARD / self.manifest["board"])

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        return load_tokenizer(self.path / TOKENIZER) if self.manifest["tokenizer"] else None

    @cached_property
    def chat(self) -> Chat | None:
        """The compiled chat template, if there is one that compiles."""
        try:
            return compile_chat(self.tokenizer) if self.tokenizer else None
        except InputError:
            return None

    @cached_property
    def outline(self) -> Graph:
        """The stored graph without its weights, for what runs on a device."""
        with _damage(self.path / PROGRAM):
            return program_file.read_shapes(self._program())

    def check_weights(self) -> None:
        """Raises InputError if the file is damaged, and keeps none of it in memory."""
        blob.check(self.path / WEIGHTS, self.manifest["weights"])

    def _program(self) -> dict[str, Any]:
        program = read_json(self.path / PROGRAM)
        if json_digest(program) != self.manifest["program"]:
            raise changed(self.path / PROGRAM)
        return program

    @cached_property
    def stored_graph(self) -> Graph:
        """As it was quantised, before any cache became a ring."""
        program = self._program()
        weights = blob.read(self.path / WEIGHTS, self.manifest["weights"])
        with _damage(self.path / PROGRAM):
            return program_file.read_graph(program, weights)

    @cached_property
    def graph(self) -> Graph:
        return make_endless(self.stored_graph, self.context) if self.endless else self.stored_graph

    @cached_property
    def grammar(self) -> Grammar | None:
        if (schema := self.manifest["schema"]) is None or self.commands:
            return None
        style = Style(**self.manifest.get("schema_style", {}))
        return compile_schema(json.loads(schema), self.tokenizer, self.outline.stop_tokens, style)

    @cached_property
    def commands(self) -> Commands | None:
        """Of a trained encoder."""
        if COMMANDS_ADDON not in self.manifest["addons"]:
            return None
        if not has_digest(self.path / COMMANDS, self.manifest["digests"][COMMANDS]):
            raise changed(self.path / COMMANDS)
        return read_commands(self.path / COMMANDS)

    @cached_property
    def answerer(self) -> Answerer | None:
        return Answerer(self.graph, self.commands, self.context) if self.commands else None

    def simulator(self) -> Simulator:
        return Simulator(self.graph, self.context)


def is_export(path: str | Path) -> bool:
    try:
        return read_json(Path(path) / MANIFEST).get("format") == FORMAT
    except InputError:
        return False


def load_export(path: str | Path) -> Export:
    folder = Path(path).absolute()
    if (folder / INCOMING / MANIFEST).is_file():
        raise InputError(
            f"An export to {path} was interrupted, or is still running, so its files are a mix of "
            "old and new. Run `edgellm export` with this -o again."
        )
    if not (folder / MANIFEST).is_file():
        problem = f"has no {MANIFEST}" if folder.is_dir() else "is not a folder"
        raise InputError(
            f"{path} {problem}, so it is not an export. Make one with `edgellm export`."
        )
    manifest = read_json(folder / MANIFEST)
    if manifest.get("format") != FORMAT:
        raise InputError(f"{path} is not an edgellm export. Make one with `edgellm export`.")
    with _damage(folder / MANIFEST):
        for key, known in (("format", FORMAT_VERSION), ("arithmetic", ARITHMETIC_VERSION)):
            if (version := manifest[f"{key}_version"]) > known:
                raise InputError(
                    f"{path} has {key} version {version}, but this edgellm knows only up to "
                    f"{known}. Upgrade edgellm."
                )
        if manifest["digest"] != json_digest(manifest | {"digest": None}):
            raise ValueError("its contents no longer match its digest")
        plan = Plan.from_json(manifest["plan"])
        export = Export(folder, manifest["name"], manifest["model_id"], plan, manifest)
        _check_data_files(export)
    return export


def changed(file: Path | str) -> InputError:
    return InputError(
        f"{file} was changed or belongs to another export. Restore it, or export the model again."
    )


def _check_data_files(export: Export) -> None:
    """The program and the weights are checked when they are read, and the C may be edited."""
    if export.digests is None:
        return
    for name, digest in export.digests.items():
        path = export.path / name
        if name == GOLDEN or name.startswith(f"{TOKENIZER}/"):
            # Nothing stands in for golden.json or a whole tokenizer, so those may be left out.
            in_use = (path if name == GOLDEN else path.parent).exists()
            if in_use and not has_digest(path, digest):
                raise changed(path)
    for name in TOKENIZER_OVERRIDES:
        if name not in export.digests and (export.path / name).exists():
            raise InputError(
                f"{export.path / name} was added, and would change the tokenizer on this computer "
                "but not on the device. Move it to the checkpoint, and export that again."
            )


@contextmanager
def _damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{path} is damaged: {problem}. Restore it, or export the model again."
        ) from None
