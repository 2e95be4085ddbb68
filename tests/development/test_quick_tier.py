"""`pytest --quick`, on a small suite of its own."""

import os
import re
import shutil
import subprocess
import sys

from tests.support.needs import ROOT

SUITE = """
import shutil, pytest
from tests.support import needs

@pytest.mark.parametrize("case", [1, 2])
def test_cases(case): pass
def test_program(): needs.tool("sh")
def test_undeclared_compiler(): shutil.which("arm-none-eabi-gcc")
def test_download(): needs.outside("a model")
def test_package(): import rp2040py.cli
def test_fixture(package): pass
def test_data(): needs.shared_file("no-such-file")
def test_mistake(): import no_such_package

@pytest.fixture
def package(): import rp2040py
"""


def outcomes(folder, *arguments):
    (folder / "rp2040py").mkdir()
    (folder / "rp2040py/cli.py").touch()
    (folder / "test_suite.py").write_text(SUITE)
    (folder / "test_module.py").write_text("import rp2040py\ndef test_import(): pass")
    shutil.copy(ROOT / "tests/conftest.py", folder)
    env = {"PATH": os.defpath, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-v", *arguments]
    done = subprocess.run(command, cwd=folder, env=env | {"CI": "1"}, capture_output=True)
    assert done.returncode == 1, done.stdout
    return dict(re.findall(r"^\w+\.py::test_(\S+) ([A-Z]+)", done.stdout.decode(), re.M))


def test_it_takes_first_cases_and_skips_every_outside_need_but_no_mistake(tmp_path):
    skipped = ("program", "undeclared_compiler", "download", "package", "fixture", "data")
    expected = {"cases[1]": "PASSED", "mistake": "FAILED"} | dict.fromkeys(skipped, "SKIPPED")
    assert outcomes(tmp_path, "--quick") == expected


def test_without_it_ci_skips_nothing(tmp_path):
    found = outcomes(tmp_path)
    assert len(found) == 10
    assert {name for name in found if found[name] != "PASSED"} == {"data", "mistake"}
