"""What the commands that use a device share: options, and the report of a verification."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from edgellm.cli.common import Output, Result
from edgellm.cli.junit import write_report
from edgellm.codegen.firmware import TOOLCHAINS
from edgellm.device.emulators import EMULATORS
from edgellm.errors import EdgellmError
from edgellm.targets.protocol import Info
from edgellm.verifier import Verification

toolchain_option = click.option(
    "--toolchain", type=click.Choice(TOOLCHAINS), help="The compiler.  [default: zig]"
)
emulator_option = click.option(
    "--emulator",
    type=click.Choice(EMULATORS),
    help="The emulator.  [default: unicorn, where it has the core]",
)
ssh_option = click.option("--ssh", metavar="USER@HOST", help="The Linux board, through your ssh.")
threads_option = click.option(
    "--threads",
    type=int,
    metavar="N",
    help="Threads on `host` or a Linux board.  [default: one for each processor, up to 16]",
)
require_gpu_option = click.option(
    "--require-gpu", is_flag=True, help="Fail if the board falls back to its CPU."
)
junit_option = click.option(
    "--junit",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a JUnit XML report, also on failure.",
)


quick_option = click.option(
    "--quick", is_flag=True, help="Try each function once, over few positions. It proves less."
)


def positions_option(most: int | None = None) -> Callable[..., Any]:
    default = f"{most}, or the context if that is less" if most else "the whole context"
    return click.option(
        "--positions",
        type=click.IntRange(min=1),
        metavar="N",
        help=f"How many tokens to run.  [default: {default}]",
    )


@contextmanager
def unverified_on_error(junit: Path | None) -> Iterator[None]:
    """A run that could not finish still gives its JSON keys, and leaves no older report behind."""
    try:
        yield
    except EdgellmError as error:
        error.details = {"verified": False, "positions": 0, "first_mismatch": None, **error.details}
        if junit:
            write_report(junit, "edgellm", error)
        raise
    except (Exception, KeyboardInterrupt) as error:
        if junit:
            write_report(junit, "edgellm", EdgellmError(str(error) or "Interrupted."))
        raise


def backend_keys(info: Info) -> Result:
    return {"backend": info.backend, "backend_detail": info.backend_detail}


def report(out: Output, result: Verification, where: str, junit: Path | None) -> Result:
    if junit:
        write_report(junit, where, result)
    result.require()
    verdict = "Quick check passed" if result.quick else "Verified"
    out.say(
        f"{verdict} on {where}: every logit equals the simulator's at {result.positions} positions."
    )
    out.say(f"Checks passed: {', '.join(result.passed)}.")
    for title, items in ("Covered", result.covered), ("Not covered", result.not_covered):
        if items:
            out.say("\n  ".join([f"{title}:", *items]))
    if result.quick:
        out.say("For the whole check, leave out --quick.")
    return result.summary()
