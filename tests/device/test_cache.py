"""The cache holds all that builds leave, mends itself, and keeps nothing of a build that ended."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from edgellm.device.build import compile_cached, scratch_folder, zig_cc
from tests.support import needs


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGELLM_CACHE", str(tmp_path / "cache"))
    (tmp_path / "a.c").write_text("int answer(void) { return 42; }")
    return tmp_path / "cache"


def eventually(condition):
    for _ in range(6000):
        if result := condition():
            return result
        time.sleep(0.01)
    pytest.fail("it never happened")


@pytest.mark.parametrize("size", [0, 100])
def test_a_cached_file_that_was_cut_short_is_built_again(cache, tmp_path, size):
    def build():
        return compile_cached([needs.tool("gcc"), "-c", "a.c"], tmp_path, [], "a.o")

    whole = build().read_bytes()
    os.truncate(build(), size)
    assert build().read_bytes() == whole


def test_zig_keeps_to_the_cache_and_gets_over_damage_there(cache, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    for name in ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home))
    (tmp_path / "build.zig").touch()  # beside which zig would put its local cache
    flags = ["-O2", "-shared", "-nostdlib", "-fno-sanitize=all", "-fno-stack-protector", "a.c"]
    whole = compile_cached([*zig_cc(), *flags], tmp_path, [], "a.so")
    assert not list(home.iterdir()) and not (tmp_path / ".zig-cache").exists()
    size = whole.stat().st_size
    objects = list((cache / "zig").rglob("*.o"))
    assert objects
    for path in (whole, *objects):
        os.truncate(path, 100)
    assert compile_cached([*zig_cc(), *flags], tmp_path, [], "a.so").stat().st_size > size / 2


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_leaves_no_compiler_and_no_folder(cache, tmp_path, ending):
    script = (
        "import pathlib, signal; from edgellm.device.build import compile_cached\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "driver = ['/bin/sh', '-c', 'sleep 600 & echo $! > pid.new; mv pid.new pid; wait']\n"
        f"compile_cached(driver, pathlib.Path({str(tmp_path)!r}), [], 'a.o')"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as build:
        eventually((tmp_path / "pid").exists)
        grandchild = psutil.Process(int((tmp_path / "pid").read_text()))
        assert list(cache.glob("partial-*"))
        build.send_signal(ending)

    def has_ended():
        try:
            return grandchild.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(has_ended)
    eventually(lambda: not list(cache.iterdir()))


def test_what_a_power_cut_left_goes_but_not_what_is_in_use(cache):
    with scratch_folder() as in_use:
        (abandoned := cache / "partial-old").mkdir()
        for folder in (in_use, abandoned):
            os.utime(folder, (0, 0))
        with scratch_folder():
            assert in_use.exists() and not abandoned.exists()
