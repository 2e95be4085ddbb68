"""The import order that docs/architecture.md states."""

import ast
import re

from tests.support.needs import ROOT

PACKAGE = ROOT / "edgellm"
TABLE = (
    (ROOT / "docs" / "architecture.md").read_text().partition("| Layer |")[2].partition("\n\n")[0]
)
ORDER = re.findall(r"`(\w+)`", TABLE)
SOURCES = {
    path.relative_to(PACKAGE): ast.parse(path.read_text(encoding="utf-8"))
    for path in PACKAGE.rglob("*.py")
}


def owner(path):
    return path.parts[0].removesuffix(".py")


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, _, rest = (base + alias.name).partition(".")
                if package == "edgellm":
                    yield name if (name := rest.partition(".")[0]) in ORDER else "__init__"


def too_early(module, tree):
    return [name for name in imported(tree) if ORDER.index(name) > ORDER.index(module)]


def test_the_table_lists_every_module_once():
    assert sorted(ORDER) == sorted(set(map(owner, SOURCES)))


def test_a_module_imports_only_those_before_it():
    found = {path: too_early(owner(path), tree) for path, tree in SOURCES.items()}
    assert not {path: names for path, names in found.items() if names}
    for planted in (
        "import edgellm.cli.run",
        "from edgellm import cli",
        "from edgellm.cli import x",
    ):
        assert too_early("ops", ast.parse(f"def late():\n    {planted}")) == ["cli"]


def test_only_the_command_line_prints():
    printers = {
        owner(path)
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("print", "click.echo")
    }
    assert printers == {"cli"}


def test_no_module_needs_unix_to_be_imported():
    unix_only = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}
    for path, tree in SOURCES.items():
        names = {a.name for node in tree.body if isinstance(node, ast.Import) for a in node.names}
        names |= {node.module for node in tree.body if isinstance(node, ast.ImportFrom)}
        assert not names & unix_only, path
