"""requirements/ agrees with pyproject.toml. If not, run `python -m tools.lock`."""

import re
import tomllib
from importlib import metadata

import pytest
from packaging.markers import default_environment
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import quick
from tests.support.needs import ROOT
from tools.lock import FOLDER, entries

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
QUICK = [*PYPROJECT["project"]["dependencies"], *EXTRAS["test-quick"]]
QUICK += PYPROJECT["build-system"]["requires"]  # edgellm is built without isolation
FULL = [line for line in EXTRAS["test"] if not line.startswith("edgellm[")]
PLATFORMS = [
    {"sys_platform": system, "platform_machine": machine, "python_full_version": python}
    for system, machine in (("linux", "x86_64"), ("linux", "aarch64"), ("darwin", "arm64"))
    for python in ("3.11.0", "3.14.0")
]


def locked(*names):
    return entries("".join((FOLDER / f"{name}.txt").read_text("utf-8") for name in names))


def applying(lines, platform):
    environment = {**default_environment(), "extra": "", **platform}
    return [r for r in map(Requirement, lines) if not r.marker or r.marker.evaluate(environment)]


def versions(pins, platform):
    return {pin.name: str(pin.specifier).removeprefix("==") for pin in applying(pins, platform)}


def unmet(wanted, pins, platform):
    pinned = versions(pins, platform)
    found = {need: pinned.get(canonicalize_name(need.name)) for need in applying(wanted, platform)}
    return [str(need) for need, pin in found.items() if not pin or pin not in need.specifier]


def test_the_lock_meets_pyproject_on_every_platform():
    for platform in PLATFORMS:
        assert not unmet(QUICK, locked("quick"), platform), __doc__
        assert not unmet(FULL + EXTRAS["torch"], locked("full", "torch"), platform), __doc__


@pytest.mark.parametrize("line", ["numpy<2", "not-locked"])
def test_a_requirement_that_the_lock_does_not_meet_is_found(line):
    assert unmet([*QUICK, line], locked("quick"), {}) == [line]


def test_the_lock_holds_versions_and_hashes_and_no_address():
    for name in ("quick", "full", "torch"):
        lines = (FOLDER / f"{name}.txt").read_text("utf-8").splitlines()
        pin = r"[a-z0-9-]+==[\w.]+( ; [\w '.<>=!()]+)?"
        allowed = rf"#[^/]*|({pin}|    --hash=sha256:[0-9a-f]{{64}})( \\)?"
        assert not [line for line in lines if not re.fullmatch(allowed, line)]
    assert all("--hash" in block for block in locked("quick", "full").values())
    assert "--hash" not in "".join(locked("torch").values())  # a hash would refuse the CPU build


def test_the_lock_holds_what_its_installed_packages_require():
    """pip installs it with --no-deps."""
    pins = locked("quick", "full", "torch")
    pinned = versions(pins, {})
    installed = {canonicalize_name(found.name): found for found in metadata.distributions()}
    checked = [found for name, found in installed.items() if pinned.get(name) == found.version]
    assert checked
    assert not [need for found in checked for need in unmet(found.requires or [], pins, {})]


def test_the_quick_tier_hides_exactly_the_packages_that_it_does_not_install():
    assert set(quick.LEFT_OUT_PACKAGES) == {Requirement(line).name for line in FULL}
    assert not set(quick.LEFT_OUT_PACKAGES) & set(versions(locked("quick"), {}))
