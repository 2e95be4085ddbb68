"""pytest fixtures that run one test on the simulator, in an emulator or on a board.

pytest imports this in every project that has edgellm installed, so it imports the rest late.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from edgellm.errors import EdgellmError, InputError

if TYPE_CHECKING:
    from edgellm.bundle import Export
    from edgellm.session.contract import Session

# The options that each kind of device takes.
_DEVICES = {
    "simulator": (),
    "emulator": ("board", "emulator", "toolchain"),
    "board": ("board", "toolchain", "port", "probe", "ssh", "no_flash"),
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "board": {"metavar": "B", "help": "a board's name or folder (default: the export's)"},
    "emulator": {"choices": ("unicorn", "qemu"), "help": "as for `edgellm flash`"},
    "toolchain": {"choices": ("zig", "gcc"), "help": "as for `edgellm flash`"},
    "port": {"metavar": "URL", "help": "the board's serial port"},
    "probe": {"metavar": "SERIAL", "help": "the debug probe, if there are several"},
    "ssh": {"metavar": "USER@HOST", "help": "a Linux board's address"},
    "no_flash": {"action": "store_true", "help": "the board already runs the export"},
}
_RAN_ON = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("edgellm")
    group.addoption("--edgellm-export", metavar="DIR", type=Path, help="the export to test")
    group.addoption(
        "--edgellm-device",
        choices=tuple(_DEVICES),
        default="simulator",
        help="what the edgellm_device fixture runs on (default: simulator)",
    )
    for name, settings in _OPTIONS.items():
        group.addoption(_flag(name), **settings)
    parser.addini("edgellm_export", "the export to test, relative to this file")


def pytest_configure(config: pytest.Config) -> None:
    kind = config.getoption("edgellm_device")
    given = [name for name in _OPTIONS if config.getoption(f"edgellm_{name}")]
    for name in given:
        if name not in _DEVICES[kind]:
            kinds = " or ".join(each for each, names in _DEVICES.items() if name in names)
            raise pytest.UsageError(f"{_flag(name)} needs --edgellm-device={kinds}.")
    if "no_flash" in given and set(given) != {"no_flash", "port"}:
        raise pytest.UsageError("--edgellm-no-flash takes --edgellm-port, and no other option.")
    if kind == "board" and config.getoption("numprocesses", None):
        raise pytest.UsageError("Only one process can use a board. Leave out -n.")


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if _RAN_ON in config.stash:
        terminalreporter.write_line(f"edgellm_device ran on {config.stash[_RAN_ON]}.")


@pytest.fixture(scope="session")
def edgellm_export(pytestconfig: pytest.Config) -> Export:
    """The export under test. Override it to make one in the tests."""
    from edgellm.bundle import load_export

    folder = pytestconfig.getoption("edgellm_export")
    with _without_traceback():
        if folder:
            return load_export(pytestconfig.invocation_params.dir / folder)
        if setting := pytestconfig.getini("edgellm_export"):
            base = pytestconfig.inipath.parent if pytestconfig.inipath else pytestconfig.rootpath
            return load_export(base / setting)
        raise InputError("Name an export: pass --edgellm-export=DIR, or set edgellm_export.")


@pytest.fixture
def edgellm_device(_edgellm_bench: _Bench) -> Session:
    """The export, running with an empty cache on what --edgellm-device chooses."""
    with _without_traceback():
        return _edgellm_bench.fresh_device()


@pytest.fixture(scope="session")
def _edgellm_bench(pytestconfig: pytest.Config, edgellm_export: Export) -> Iterator[_Bench]:
    with ExitStack() as stack:
        yield _Bench(pytestconfig, edgellm_export, stack)


class _Bench:
    """Keeps one device for the session, and starts another if a test has left it broken."""

    def __init__(self, config: pytest.Config, export: Export, stack: ExitStack) -> None:
        self.config, self.export, self.stack = config, export, stack
        self.device: Session | None = None
        self.failure: EdgellmError | None = None

    def fresh_device(self) -> Session:
        if self.failure:  # trying again for each test would only flash and wait again
            raise self.failure
        if self.device:
            try:
                self.device.reset()
                return self.device
            except EdgellmError:
                self.stack.close()
        try:
            self.device, self.config.stash[_RAN_ON] = self._start()
        except EdgellmError as error:
            self.failure = error
            raise
        return self.device

    def _start(self) -> tuple[Session, str]:
        from edgellm.device.loaders import FlashOptions
        from edgellm.session import opener

        kind = self.config.getoption("edgellm_device")
        if kind == "simulator":
            return self.stack.enter_context(opener.open_session(self.export)), "the simulator"
        options = {name: self.config.getoption(f"edgellm_{name}") for name in _DEVICES[kind]}
        board = opener.resolve_board(self.export, options.pop("board"))
        if options.pop("no_flash", False):
            opening = opener.attach_device(self.export, options["port"])
        elif kind == "board" and board.starts_itself:
            raise InputError(f"{board.name} is not a real board. Name one with --edgellm-board.")
        else:
            given = {name: value for name, value in options.items() if value}
            chosen = FlashOptions(emulate=kind == "emulator", **given)
            opening = opener.load_device(self.export, board, chosen)
        opened = self.stack.enter_context(opening)
        opened.device.check_weights()
        return opened.device, opened.where


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except EdgellmError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


def _flag(name: str) -> str:
    return f"--edgellm-{name.replace('_', '-')}"
