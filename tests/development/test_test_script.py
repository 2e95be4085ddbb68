"""tools/test.sh, in a copy of its folder, with stand-ins for everything that it installs with."""

import os
import re
import shutil
import subprocess

import pytest

from edgellm.device.process import raw_pseudo_terminal
from tests.support.needs import ROOT

SCRIPT = ROOT / "tools/test.sh"
APT_SIZES = "Need to get 12.3 MB of archives.\nAfter this operation, 456 MB of additional disk"
QUESTION = "Install the system packages with sudo? [y/N]"


class Machine:
    """Its PATH holds only stand-ins and text tools, so nothing real can be installed."""

    def __init__(self, folder):
        self.folder, self.log = folder, folder / "log"
        for name in ("tools", "bin", ".venv/bin"):
            (folder / name).mkdir(parents=True)
        shutil.copy(SCRIPT, folder / "tools")
        for name in ("dirname", "env", "grep", "sed", "sort", "xargs", "echo"):
            (folder / "bin" / name).symlink_to(shutil.which(name))
        for name in ("python3", "npm", "ruff", "mypy", "lint-imports", "pytest"):
            self.program(name)
        self.program("../.venv/bin/pip")
        self.program("id", "echo 1000")
        self.program("sudo", '"$@"')
        self.program("apt-get", f'case "$*" in *--print-uris*) echo "{APT_SIZES}" ;; esac')

    def program(self, name, body=""):
        path = self.folder / "bin" / name
        path.write_text(f'#!/bin/sh\necho "{path.name} $*" >>"{self.log}"\n{body}\n')
        path.chmod(0o755)

    def run(self, *arguments, typed=None, status=0, **variables):
        """With `typed`, the input is a terminal. Returns what the script printed."""
        keyboard, terminal = raw_pseudo_terminal()
        try:
            os.write(keyboard, (typed or "").encode())
            done = subprocess.run(
                [self.folder / "tools/test.sh", *arguments],
                stdin=subprocess.DEVNULL if typed is None else terminal,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={"PATH": str(self.folder / "bin"), **variables},
                text=True,
                timeout=60,
            )
        finally:
            os.close(keyboard)
            os.close(terminal)
        assert done.returncode == status, done.stdout
        return done.stdout

    def calls(self, start):
        return [line for line in self.log.read_text().splitlines() if line.startswith(start)]

    @property
    def installed(self):
        return " ".join(self.calls("apt-get install -y")).split()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "a clone")


@pytest.mark.parametrize("typed", ["n\n", "\n", "yesterday\n"])
def test_declining_uses_no_sudo_and_still_runs_the_tests(machine, typed):
    assert re.search("will be skipped: .*qemu-system-arm", machine.run("-x", typed=typed))
    assert not machine.calls("sudo") and not machine.installed
    assert machine.calls("pytest")[0].endswith(" -x")


@pytest.mark.parametrize("typed", ["y\n", "Yes\n"])
def test_it_names_the_packages_and_their_sizes_and_then_asks(machine, typed):
    machine.program("cmake")
    said, asked, after = machine.run(typed=typed).partition(QUESTION)
    assert asked and "skipped" not in after
    assert re.search(r"Python packages.* [\d.]+ GB", said) and re.search(r"npm .* \d+ MB", said)
    assert "12.3 MB" in said and "456 MB" in said
    named = re.search("with sudo apt-get: (.*)", said)[1].split()
    assert named == [word for word in machine.installed[2:] if not word.startswith("-")]
    assert "qemu-system-arm" in named and not {"cmake", "openssh-server"} & set(named)
    assert len(machine.calls("sudo")) == 2 and machine.calls("pytest")


@pytest.mark.parametrize(("typed", "variables"), [(None, {}), ("n\n", {"CI": "1"})])
def test_without_a_terminal_or_in_ci_it_does_not_ask(machine, typed, variables):
    assert "[y/N]" not in machine.run(typed=typed, **variables)
    assert "qemu-system-arm" in machine.installed and machine.calls("pytest")


def test_root_needs_no_sudo(machine):
    machine.program("id", "echo 0")
    assert "sudo" not in machine.run(typed="y\n")
    assert machine.installed and not machine.calls("sudo")


def test_a_refused_sudo_stops_ci_and_nobody_else(machine):
    machine.program("sudo", "exit 1")
    assert "could not be installed" in machine.run(status=1, CI="1")
    assert not machine.calls("pytest")
    assert "will be skipped" in machine.run() and machine.calls("pytest")


def test_it_says_when_apt_knows_no_size(machine):
    machine.program("apt-get", 'case "$*" in *--print-uris*) exit 100 ;; esac')
    assert "apt cannot tell their size" in machine.run(typed="y\n") and machine.installed


def test_without_apt_it_names_what_is_missing_and_does_not_ask(machine):
    (machine.folder / "bin/apt-get").unlink()
    said = machine.run(typed="y\n")
    assert "will be skipped" in said and "[y/N]" not in said and not machine.calls("sudo")


def test_quick_installs_one_locked_list_and_nothing_else(machine):
    assert "[y/N]" not in machine.run("-x", "--quick", typed="y\n")
    assert not machine.calls(("sudo", "apt-get", "npm"))
    locked, project = machine.calls("pip")
    assert "--require-hashes" in locked and locked.endswith("requirements/quick.txt")
    assert "--no-deps" in project and machine.calls("pytest")[0].endswith(" -x --quick")


def test_an_old_python_is_refused_before_anything_is_installed(machine):
    shutil.rmtree(machine.folder / ".venv")
    machine.program("python3", "exit 1")
    assert "Python 3.11 or later" in machine.run(status=1) and not machine.installed
