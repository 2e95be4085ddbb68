import signal

import pytest

from tests.support import quick


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run a sample that needs only PyPI")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.getoption("--quick"):
        config.pluginmanager.register(quick)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGELLM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
