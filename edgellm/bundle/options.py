"""The settings of an export: each one's default, its check, and what a re-export does with it."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import Field, dataclass, field, fields
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

from edgellm.errors import InputError
from edgellm.grammar.wide_schema import MAX_ITEMS, MAX_STRING
from edgellm.graph.formats import DEFAULT, FORMATS, WeightType
from edgellm.graph.ops import CacheType

Effort = Literal["quick", "normal", "best"]
WeightsIn = Literal["auto", "flash", "ram"]
SchemaStyle = Literal["auto", "compact", "spaced"]
Package = Literal["arduino", "platformio", "zephyr"]

# A check takes a value and its flag, and gives the value in the form that the record holds.
Check = Callable[[Any, str], Any]

# A model's name becomes a header's name and a prefix of symbols, so it must not hide these.
_TAKEN_NAMES = re.compile(
    r"(el|edgellm)(_.*)?|port|board|frame|server|terminal|served_model|protocol|startup|commands?"
    r"|std(int|def|io|lib|arg|bool|atomic)|strings?|math|limits|assert|errno|time|signal|features"
    r"|inttypes|ctype|float|unistd|fcntl|pthread|sched|poll|termios|endian|alloca|malloc|memory"
)


def _name(name: Any, flag: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,30}", _text(name, flag)):
        raise InputError(
            f"The name {name!r} is not a C identifier of at most 31 characters. Start with a "
            "letter, and use only letters, digits and underscores."
        )
    if _TAKEN_NAMES.fullmatch(name.lower()):
        raise InputError(f"The name {name!r} is taken by C or by the firmware. Choose another.")
    return name


def _text(value: Any, flag: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{flag} takes text, not {value!r}. Pass a string.")
    return value


def _switch(value: Any, flag: str) -> bool:
    return bool(value)


def _file(value: Any, flag: str) -> Path:
    if not isinstance(value, str | PathLike):
        raise InputError(f"{flag} takes a file, not {value!r}. Pass its path.")
    return Path(value)


def _place(value: Any, flag: str) -> str:
    if not isinstance(value, str | PathLike):
        raise InputError(f"{flag} takes a folder or a Hugging Face id, not {value!r}.")
    return str(value)


def _document(value: Any, flag: str) -> Path | dict[str, Any]:
    return value if isinstance(value, dict) else _file(value, flag)


def _whole(least: int | None = None) -> Check:
    def check(value: Any, flag: str) -> int:
        if not isinstance(value, Integral) or int(value) >= 2**63:
            raise InputError(f"{flag} must be a whole number under 2^63, not {value!r}.")
        if least is not None and int(value) < least:
            raise InputError(f"{flag} must be at least {least}, not {value}.")
        return int(value)

    return check


def _one_of(choices: Collection[str]) -> Check:
    def check(value: Any, flag: str) -> str:
        if value not in tuple(choices):
            raise InputError(f"{flag} is {value!r}. Use one of {', '.join(choices)}.")
        return value

    return check


def _types(pairs: Any, flag: str) -> tuple[tuple[str, str], ...]:
    if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise InputError(f"{flag} takes pairs of a pattern and a type. Write [('embed', 'int8')].")
    kind_of = _one_of(FORMATS)
    return tuple((_text(p, flag), kind_of(kind, f"The type for {p!r}")) for p, kind in pairs)


def _packages(names: Any, flag: str) -> tuple[str, ...]:
    for name in (names := [names] if isinstance(names, str) else list(names)):
        if name not in get_args(Package):
            choices = ", ".join(get_args(Package))
            raise InputError(f"There is no package called {name!r}. Use {choices}.")
    return tuple(dict.fromkeys(names))


def _kept(default: Any, flag: str, check: Check, digest: bool = False) -> Any:
    """A re-export keeps it, unless it is given again or reset."""
    about = {"flag": flag, "check": check, "kept": True, "digest": digest}
    return field(default=default, metadata=about)


def _fixed(default: Any, flag: str, check: Check, digest: bool = False) -> Any:
    """It went into the quantised weights, so a re-export cannot change it."""
    about = {"flag": flag, "check": check, "kept": False, "digest": digest}
    return field(default=default, metadata=about)


@dataclass(frozen=True, kw_only=True)
class Options:
    """docs/command-line.md describes each. A manifest has a digest of each that can be long."""

    name: str = _kept("model", "--name", _name)
    host_tokenizer: bool = _kept(False, "--host-tokenizer", _switch)
    prefix: str | None = _kept(None, "--prefix", _text)
    system: str | None = _kept(None, "--system", _text)
    schema: Path | dict[str, Any] | None = _kept(None, "--schema", _document, digest=True)
    max_string: int = _kept(MAX_STRING, "--max-string", _whole(1))
    max_items: int = _kept(MAX_ITEMS, "--max-items", _whole(1))
    schema_style: SchemaStyle = _kept("auto", "--schema-style", _one_of(get_args(SchemaStyle)))
    packages: tuple[Package, ...] = _kept((), "--package", _packages)
    kv: CacheType = _kept("int8", "--kv", _one_of(get_args(CacheType)))
    context: int | None = _kept(
        None, "--context", _whole()
    )  # None: what fits. The planner checks it
    chunk: int | None = _kept(None, "--chunk", _whole(1))  # None: what spare RAM allows
    score_rows: int = _kept(0, "--score-rows", _whole(0))
    shortlist: int = _kept(0, "--shortlist", _whole(0))
    endless: bool = _kept(False, "--endless", _switch)
    steering: bool | None = _kept(None, "--steering", _switch)  # None: on a Linux board
    speculation: bool | None = _kept(None, "--speculation", _switch)  # None: likewise
    portable: bool = _kept(False, "--portable", _switch)
    updatable: bool = _kept(False, "--updatable", _switch)
    reserve_ram_bytes: int = _kept(0, "--reserve-ram", _whole(0))
    reserve_flash_bytes: int = _kept(0, "--reserve-flash", _whole(0))
    cores: int | None = _kept(None, "--cores", _whole(1))  # None: all that the firmware can use
    weights_in: WeightsIn = _kept("auto", "--weights-in", _one_of(get_args(WeightsIn)))
    fast_library: bool = _kept(False, "--fast-library", _switch)

    tokenizer: Path | None = _fixed(None, "--tokenizer", _file, digest=True)
    adapter: str | None = _fixed(None, "--adapter", _place)
    prune_vocabulary: str | None = _fixed(None, "--prune-vocabulary", _text, digest=True)
    weights: WeightType = _fixed(DEFAULT.name, "--weights", _one_of(FORMATS))
    types: tuple[tuple[str, WeightType], ...] = _fixed((), "--tensor-type", _types)
    effort: Effort = _fixed("normal", "--effort", _one_of(get_args(Effort)))
    calibration: str | None = _fixed(None, "--calibration", _text, digest=True)
    max_weight_bytes: int | None = _fixed(None, "--max-weight-bytes", _whole(0))
    seed: int = _fixed(0, "--seed", _whole(0))

    # The settings that were given or reset, even if they equal their default.
    stated: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    def __post_init__(self) -> None:
        changed = set()
        for name, setting in SETTINGS.items():
            if (value := getattr(self, name)) is not None:
                value = setting.metadata["check"](value, flag_of(name))
                object.__setattr__(self, name, value)
            if value != setting.default:
                changed.add(name)
        object.__setattr__(self, "stated", self.stated | changed)
        if self.calibration is not None and self.effort == "quick":
            raise InputError("--effort quick does not calibrate. Leave it or --calibration out.")
        if self.prefix is not None and self.system is not None:
            raise InputError("--system is a prefix too. Give either it or --prefix.")
        if self.speculation and self.steering is False:
            raise InputError("--speculation needs steering. Leave out it or --no-steering.")
        if self.endless and self.score_rows:
            raise InputError("An endless export cannot score. Make one export for each purpose.")

    @classmethod
    def of(cls, reset: Iterable[str] | None = None, **settings: Any) -> "Options":
        """None leaves a setting unstated. `reset` names kept settings that take their default."""
        if unknown := [name for name in settings if name not in SETTINGS]:
            raise InputError(f"There is no setting called `{unknown[0]}`. Check its name.")
        given = {name: value for name, value in settings.items() if value is not None}
        if not given.get("types", True):
            del given["types"]
        resets = {name for word in reset or () for name in _kept_settings(word)}
        return cls(**given, stated=frozenset(given) | resets)

    def to_json(self) -> dict[str, Any]:
        def stored(name: str) -> Any:
            value = getattr(self, name)
            if value is not None and SETTINGS[name].metadata["digest"]:
                return {"sha256": _digest(value)}
            return json.loads(json.dumps(value))

        return {name: stored(name) for name in SETTINGS}

    def as_flags(self, names: Iterable[str]) -> list[str]:
        """For a person to read: text and files are named by their flag alone."""
        flags = []
        for name in names:
            value, flag = getattr(self, name), flag_of(name)
            if isinstance(value, tuple):
                flags += [f"{flag} {each}" for each in value]
            elif value is False:
                flags.append(f"--no-{flag[2:]}")
            elif isinstance(value, bool) or name in ("prefix", "system", "schema"):
                flags.append(flag)
            else:
                flags.append(f"{flag} {value}")
        return flags


SETTINGS: dict[str, Field[Any]] = {each.name: each for each in fields(Options) if each.metadata}
KEPT = tuple(name for name, setting in SETTINGS.items() if setting.metadata["kept"])
FIXED = tuple(name for name in SETTINGS if name not in KEPT)


def flag_of(name: str) -> str:
    return SETTINGS[name].metadata["flag"]


def _kept_settings(word: str) -> Iterable[str]:
    """By a setting's name in Python, by its flag without the dashes, or `all`."""
    if found := [name for name in KEPT if word in ("all", name, flag_of(name)[2:])]:
        return found
    choices = ", ".join(flag_of(name)[2:] for name in KEPT)
    raise InputError(f"--reset does not know {word!r}. Use all, or one of {choices}.")


def _digest(value: str | Path | dict[str, Any]) -> str | None:
    if isinstance(value, Path):
        if not value.is_file():  # a pipe, which has been read, or a folder
            return None
        with value.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    text = value if isinstance(value, str) else json.dumps(value)
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
