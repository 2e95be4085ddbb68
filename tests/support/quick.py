"""The quick tier, `pytest --quick`: the first case of most tests, with only PyPI's packages.

A new test joins without being listed. One that asks for more skips, even if this machine has it.
"""

import shutil
import sys
from contextlib import contextmanager

import pytest

from tests.support import needs

# What pyproject.toml's `test` extra adds to `test-quick`.
LEFT_OUT_PACKAGES = ("torch", "transformers", "pyocd", "rp2040py")
# Folders, files or tests, by the start of their ids, that would take too much of the two minutes.
TOO_SLOW = (
    *(f"tests/{folder}/" for folder in ("boards", "cli", "codegen", "commands", "compat")),
    *(f"tests/{folder}/" for folder in ("device", "e2e", "exporter", "server", "session")),
    *(f"tests/{folder}/" for folder in ("targets/kernels", "timing", "training", "verifier")),
    *(f"tests/test_{name}.py" for name in ("api", "docs", "pytest_plugin")),
    *(f"tests/grammar/test_{name}.py" for name in ("decode", "matcher", "sentences")),
    *(f"tests/graph/test_{name}.py" for name in ("endless", "shortlist")),
    *(f"tests/quant/test_{name}.py" for name in ("compensation", "pipeline")),
    "tests/importers/test_hub.py",
)
# These stay all the same, so that the tier goes from a checkpoint to verified firmware.
WORTH_THE_TIME = (
    "tests/cli/test_demo.py",
    "tests/compat/test_releases.py::test_the_export_opens",
    "tests/exporter/test_export.py",
    "tests/session/test_contract.py",
)


def sample(items):
    first = {}
    for item in items:
        if item.nodeid.startswith(WORTH_THE_TIME) or not item.nodeid.startswith(TOO_SLOW):
            first.setdefault(item.nodeid.partition("[")[0], item)
    return list(first.values())


@contextmanager
def without_left_out_packages():
    for name in LEFT_OUT_PACKAGES:
        sys.modules.setdefault(name, None)
    try:
        yield
    except (ModuleNotFoundError, pytest.Collector.CollectError) as error:
        name = getattr(error.__cause__ or error, "name", None) or ""
        if name.partition(".")[0] not in LEFT_OUT_PACKAGES:
            raise
        needs.lacking(name)


class Module(pytest.Module):
    def collect(self):
        with without_left_out_packages():
            return super().collect()


def pytest_configure(config):
    def which(name, *arguments, real=shutil.which, **keywords):
        """So that `--toolchain gcc` skips a test that forgot `needs.tool`."""
        if str(name).endswith("gcc"):
            needs.outside(name)
        return real(name, *arguments, **keywords)

    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setattr(needs, "quick_tier", True)
    patch.setattr(shutil, "which", which)


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    kept = sample(items)
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with without_left_out_packages():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with without_left_out_packages():
        return (yield)
