"""The options of `run`, `chat` and `serve` that set how tokens are drafted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from edgellm.bundle import Export, load_export
from edgellm.cli.common import PATH, Output
from edgellm.device.drafter import check_draft
from edgellm.errors import InputError
from edgellm.session.contract import Session
from edgellm.simulator.drafts import MAX_DRAFTS

_OPTIONS = (
    click.option(
        "--speculate",
        type=click.IntRange(min=0),
        metavar="N",
        help=f"Draft up to N tokens for each pass, {MAX_DRAFTS} at most; 0 is off. The reply stays "
        "the same.  [default: as many as pay]",
    ),
    click.option(
        "--draft",
        type=PATH,
        metavar="DIR",
        help="A smaller export with the same vocabulary, which also drafts.",
    ),
)


def speculation_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def load_draft(export: Export, folder: Path | None, speculate: int | None) -> Export | None:
    if folder is None:
        return None
    if speculate == 0:
        raise InputError("--speculate 0 turns drafting off. Leave out it or --draft.")
    check_draft(export, draft := load_export(folder))
    return draft


@contextmanager
def open_target(
    out: Output,
    export: Export,
    speculate: int | None = None,
    draft: Path | None = None,
    **target: Any,
) -> Iterator[Session]:
    """A wrong draft is refused before any device starts."""
    from edgellm.session.opener import open_session  # `serve` needs neither
    from edgellm.session.speculating import speculating

    small = load_draft(export, draft, speculate)
    if small and export.manifest["schema"] and (target.get("board") or target.get("port")):
        out.warn("A device makes a whole answer to its schema by itself, so --draft does not help.")
    with (
        open_session(export, progress=out, **target) as session,
        speculating(export, session, speculate, small, out),
    ):
        yield session
