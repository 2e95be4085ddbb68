"""Rules for the package as a whole. pyproject.toml has the order of its imports."""

import ast
import shutil
import subprocess

import edgellm
from tests.support.needs import ROOT, tool

PACKAGE = ROOT / "edgellm"
SOURCES = {
    path.relative_to(PACKAGE): ast.parse(path.read_text(encoding="utf-8"))
    for path in PACKAGE.rglob("*.py")
}


def owner(path):
    return path.parts[0].removesuffix(".py")


def test_the_top_of_the_package_stays_small():
    assert len(list(PACKAGE.glob("*.py"))) <= 12


def test_no_module_hides_a_public_function():
    assert not set(map(owner, SOURCES)) & set(edgellm.__all__)


def test_the_import_contract_catches_an_import_from_a_later_stage(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "edgellm", ignore=shutil.ignore_patterns("demo_model"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    with (tmp_path / "edgellm/graph/numerics.py").open("a") as file:
        file.write("def late():\n    import edgellm.planner\n")
    command = [tool("lint-imports"), "--no-cache"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "edgellm.graph is not allowed to import edgellm.planner" in done.stdout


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
