import re
import sys
import tempfile
from pathlib import Path

import click

from edgellm.errors import EdgellmError
from edgellm.targets.kernels.linux import host_features, usable_sets
from tools.compilers import TARGETS, Project, board_of, make_project, same_bits
from tools.compilers.matrix import Case, cases
from tools.compilers.toolchains import Compiler


def outcome(project: Project, compiler: Compiler, case: Case) -> tuple[bool, str]:
    try:
        same = same_bits(project, compiler, case.flags)
    except EdgellmError as error:
        if case.refusal and re.search(case.refusal, str(error)):
            return True, "stopped, with advice"
        return False, str(error)[:1500]
    if case.refusal:
        return False, "built, and should have stopped"
    return same, "same bits" if same else "other bits"


@click.command()
@click.option("--kernels", "targets", type=click.Choice(list(TARGETS)), multiple=True)
@click.option(
    "--compiler",
    "names",
    multiple=True,
    default=("gcc", "zig"),
    help="gcc, zig, or the path of a GCC or clang for those kernels. Repeat it for several.",
)
@click.option("--case", "wanted", multiple=True, help="The name of a set of flags.")
def main(targets: tuple[str, ...], names: tuple[str, ...], wanted: tuple[str, ...]) -> None:
    """Build and run every kernel set under every set of flags."""
    usable, results = [kernels.name for kernels in usable_sets(host_features())], []
    for target in targets or TARGETS:
        board = board_of(target)
        if board.name == "host" and target not in usable:
            click.echo(f"{target}: not run, because this processor lacks it")
            continue
        with tempfile.TemporaryDirectory() as folder:
            project = make_project(board, Path(folder))
            for compiler in map(Compiler, names):
                try:
                    version = compiler.version(board.cpu)
                except EdgellmError as error:
                    raise click.ClickException(str(error)) from None
                for case in cases(board.cpu, compiler).values():
                    if not wanted or case.name in wanted:
                        passed, words = outcome(project, compiler, case)
                        results.append(passed)
                        label = f"{target:9}{compiler.family:6}{version:<3}{case.name:14}"
                        click.echo(label + (words if passed else f"FAILED: {words}"))
    click.echo(f"{sum(results)} passed, {results.count(False)} failed")
    sys.exit(not (results and all(results)))


main()
