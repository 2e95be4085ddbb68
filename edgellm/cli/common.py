"""What the commands share: --json, progress on standard error, and the common options."""

import functools
import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import click
from rich import progress as bars
from rich.console import Console
from rich.table import Table

from edgellm.progress import Advance, Progress

Result = dict[str, Any]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PATH = click.Path(path_type=Path)
_LOG_INTERVAL_S = 60
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}


class Size(click.ParamType):
    name = "bytes"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = re.sub("[_, ]", "", str(value).lower())
        if not (match := re.fullmatch(r"(0x[0-9a-f]{1,16}|\d{1,18})(?:([kmg])(?:ib)?)?", text)):
            self.fail(f"{value!r} is not a size. Write it like 4096, 0x1000 or 4K", param, ctx)
        return int(match[1], 16 if "x" in match[1] else 10) * _UNITS[match[2] or ""]


class Output(Progress):
    """A command's terminal. Under --json only the progress is shown, on standard error."""

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
        self._stdout = Console(quiet=as_json, **plain)
        self._stderr = Console(stderr=True, **plain)
        self._bars: bars.Progress | None = None

    def say(self, text: str = "", end: str = "\n") -> None:
        if not self.as_json:
            click.echo(text + end, nl=False)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        """Whole numbers get separators, and columns of them are aligned on the right."""
        table = Table(box=None, pad_edge=False)
        for column, title in enumerate(header):
            numeric = any(isinstance(row[column], int | float) for row in rows)
            table.add_column(title, justify="right" if numeric else "left", overflow="fold")
        for row in rows:
            table.add_row(*(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row))
        self._stdout.print(table)

    def note(self, message: str) -> None:
        self._stderr.print(message, soft_wrap=True)

    def warn(self, message: str) -> None:
        self._stderr.print(f"Warning: {message}", style="yellow", soft_wrap=True)

    @contextmanager
    def task(self, label: str, total: float | None = None) -> Iterator[Advance]:
        if not self._stderr.is_terminal:
            yield self._logged(label, total)
            return
        with self._display() as display:
            task = display.add_task(label, total=total)
            try:
                yield lambda amount=1: display.advance(task, amount)
            finally:
                display.remove_task(task)

    def _logged(self, label: str, total: float | None) -> Advance:
        """A log cannot redraw a bar, so it gets a line now and then."""
        self.note(f"{label}...")
        started = shown = time.monotonic()
        done = 0.0

        def advance(amount: float = 1) -> None:
            nonlocal done, shown
            done, now = done + amount, time.monotonic()
            if total and 0 < done < total and now - shown >= _LOG_INTERVAL_S:
                left = timedelta(seconds=round((now - started) * (total - done) / done))
                self.note(f"{label}: {done / total:.0%}, about {left} left")
                shown = now

        return advance

    @contextmanager
    def _display(self) -> Iterator[bars.Progress]:
        """Nested tasks share one live display."""
        if self._bars:
            yield self._bars
            return
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TimeRemainingColumn(),
            console=self._stderr,
            transient=True,
            redirect_stdout=False,
        )
        try:
            self._bars.start()
            yield self._bars
        finally:
            self._bars.stop()
            self._bars = None


def json_command(name: str, example: str) -> Callable[[Callable[..., Result]], click.Command]:
    """Makes a command of `function(out, **options)`. --json prints what the function returns."""

    def decorate(function: Callable[..., Result]) -> click.Command:
        @click.command(name, epilog=f"\b\nExample:\n  {example}")
        @click.option("--json", "as_json", is_flag=True, help="Write one JSON object.")
        @functools.wraps(function)
        def command(as_json: bool, **options: Any) -> None:
            result = function(Output(as_json), **options)
            if as_json:
                click.echo(json.dumps(result))

        return command

    return decorate


def board_option(required: bool = False, default: str | None = None) -> Callable[..., Any]:
    settings: dict[str, Any] = {"default": default, "show_default": True} if default else {}
    return click.option(
        "--board",
        required=required,
        metavar="B",
        help="A name from `edgellm boards`, or the folder of your own board.",
        **settings,
    )


def _refuse_blank(_context: click.Context, _option: click.Parameter, url: str | None) -> str | None:
    """An unset shell variable must not turn a run on a board into an emulated one."""
    if url is not None and not url.strip():
        raise click.BadParameter("it is empty")
    return url


def port_option(required: bool = False) -> Callable[..., Any]:
    return click.option(
        "--port",
        required=required,
        metavar="URL",
        callback=_refuse_blank,
        help="A serial port, or any pyserial URL.",
    )
