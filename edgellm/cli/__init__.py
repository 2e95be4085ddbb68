"""The command line. Each command is a module that is imported only when it runs."""

import importlib
import json
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from edgellm._version import __version__
from edgellm.errors import EdgellmError, InputError, ToolError
from edgellm.files import resources

# The module edgellm.cli.<name> defines `command`.
COMMANDS = {
    "demo": "Run the bundled model on an emulated microcontroller.",
    "train": "Train a model that turns sentences into a struct.",
    "plan": "Show whether a model fits a board, and where each byte goes.",
    "export": "Quantise a model and generate C for a board.",
    "flash": "Build the firmware, load it, and verify it over serial.",
    "verify": "Check a running device against the simulator, bit for bit.",
    "run": "Generate text from a checkpoint, an export or a device.",
    "chat": "Talk with an export, in the simulator or on a device.",
    "serve": "Serve an export over HTTP, with OpenAI's API.",
    "score": "Score several questions about one state in a single pass.",
    "embed": "Give an encoder's embeddings of texts.",
    "eval": "Score an export on examples, or against its float checkpoint.",
    "bench": "Measure what a token costs on a board.",
    "boards": "List the boards.",
    "doctor": "Check compilers, emulators, probes, ports and permissions.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if resources.IS_SMALL_INSTALL and cmd_name != "serve":
            raise ToolError(f"This small install only serves. For `{cmd_name}`, install edgellm.")
        return importlib.import_module(f"edgellm.cli.{cmd_name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Example: edgellm demo",
)
@click.version_option(__version__, prog_name="edgellm")
def cli() -> None:
    """Run Llama-style models on microcontrollers and small Linux boards, verified bit for bit."""


def _fail(message: str, exit_code: int, as_json: bool, details: dict[str, Any]) -> int:
    click.echo(f"Error: {message}", err=True)
    if as_json:
        click.echo(json.dumps({**details, "error": message}, default=str))
    return exit_code


def _withdraw_reports(arguments: Sequence[str]) -> None:
    """Comes before parsing and imports, so that no way of ending leaves an earlier pass."""
    if {"-h", "--help"}.intersection(arguments):
        return
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        flag, joined, value = word.partition("=")
        if flag == "--junit":
            from edgellm.cli.junit import withdraw_report

            withdraw_report(Path(value if joined else following))


def run_command(arguments: Sequence[str]) -> int:
    """Runs one command line, and gives its exit code."""
    as_json = "--json" in arguments
    try:
        _withdraw_reports(arguments)
        return cli.main(list(arguments), prog_name="edgellm", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return InputError.exit_code
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "edgellm"
        message = f"{error.format_message().rstrip('.')}. See `{path} --help`."
        return _fail(message, InputError.exit_code, as_json, {})
    except EdgellmError as error:
        return _fail(str(error), error.exit_code, as_json, error.details)
    except OSError as error:
        place = f" at {error.filename}" if error.filename else ""
        message = f"{error.strerror or error}{place}. Check the path, its permissions and the disk."
        return _fail(message, InputError.exit_code, as_json, {})
    except MemoryError:
        message = "This computer ran out of memory. Use --effort quick, or a smaller --context."
        return _fail(message, InputError.exit_code, as_json, {})
    except (click.Abort, KeyboardInterrupt):
        return _fail("Interrupted.", 130, as_json, {})


def main() -> None:
    # A polite kill unwinds like Ctrl-C, so that emulators stop and temporary folders go.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    if cache := os.environ.get("EDGELLM_CACHE"):  # TVM may compile a bridge to an older torch
        os.environ.setdefault("TVM_FFI_CACHE_DIR", str(Path(cache, "tvm").absolute()))
    sys.exit(run_command(sys.argv[1:]))
