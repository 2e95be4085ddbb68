"""Gives a session its number of drafts, and a smaller export that makes them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

from edgellm.bundle import Export
from edgellm.bundle.options import Options
from edgellm.device import Device
from edgellm.device.drafter import Drafter, check_draft
from edgellm.device.sequence import FedSequence
from edgellm.device.speculation import set_speculation
from edgellm.progress import SILENT, Progress
from edgellm.session import opener
from edgellm.session.contract import Session
from edgellm.session.simulated import SimulatedDevice
from edgellm.simulator.drafts import MAX_DRAFTS
from edgellm.targets.boards import load_board


@contextmanager
def speculating(
    export: Export,
    session: Session,
    max_drafts: int | None = None,
    draft: Export | None = None,
    progress: Progress = SILENT,
    threads: int | None = None,
) -> Iterator[None]:
    """The draft runs in the simulator beside the simulator, and natively beside a device."""
    if draft:
        check_draft(export, draft, progress)
        max_drafts = MAX_DRAFTS if max_drafts is None else max_drafts
    with ExitStack() as stack:
        if max_drafts is not None and set_speculation(session, max_drafts, progress) and draft:
            small = stack.enter_context(_drafting(draft, session, progress, threads))
            session.drafter = Drafter(cast(FedSequence, small), draft, export)
            stack.callback(setattr, session, "drafter", None)
        yield
        if max_drafts is not None:
            session.speculate(None)


@contextmanager
def _drafting(
    draft: Export, beside: Session, progress: Progress, threads: int | None
) -> Iterator[Session]:
    if not isinstance(beside, Device):
        yield SimulatedDevice(draft, progress)
        return
    with ExitStack() as stack:
        if not draft.steers:  # every logit would cross the link
            progress.note("The draft has no steering, so a copy is planned for this computer.")
            copy = opener.temporary_export(draft, load_board("host"), Options.of(steering=True))
            draft = stack.enter_context(copy)
        yield stack.enter_context(
            opener.start_device(draft, "host", threads=threads, progress=progress)
        )
