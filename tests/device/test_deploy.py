"""`flash --ssh` against a real sshd. The board is this machine, so most exports are for `host`."""

import json
import os
import platform
import shutil
import signal
import subprocess
import tarfile
from contextlib import suppress

import pytest

from edgellm.cli import run_command
from edgellm.device import deploy, emulators
from edgellm.device.shells import Shell
from tests.support import needs
from tests.support.devices import exported, with_faulty_gate
from tests.support.linux import null_modem
from tests.support.sshd import running_sshd

QUICK = ("--quick", "--toolchain", "gcc", "--positions", 3)


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    needs.tool("gcc")
    with running_sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def root(sshd, monkeypatch):
    """The model's folder on the board, which each test starts without."""
    monkeypatch.setenv("EDGELLM_SSH", sshd.client())
    monkeypatch.setenv("XDG_DATA_HOME", str(sshd.data))
    folder = sshd.data / "edgellm" / "small"
    yield folder
    with suppress(FileNotFoundError):
        pid = int((folder / "serving").read_text().split()[0])
        if os.path.realpath(f"/proc/{pid}/exe").startswith(str(folder)):
            os.kill(pid, signal.SIGTERM)
    shutil.rmtree(sshd.data, ignore_errors=True)


@pytest.fixture
def edgellm(capsys):
    def run(*arguments):
        code = run_command([*map(str, arguments), "--json"])
        return code, json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def flash(edgellm, sshd, root):
    return lambda export, *more: edgellm(
        "flash", export.path, "--ssh", sshd.destination, *QUICK, *more
    )


def model_in(folder):
    return json.loads((folder / "manifest.json").read_text())["model_id"]


def releases(root):
    return sorted(path.name for path in (root / "releases").iterdir())


def test_flash_copies_verifies_and_keeps_the_release_before(flash, root):
    first, second = exported("host"), exported("host", seed=1)
    code, result = flash(first)
    assert (code, result["verified"], model_in(root / "current")) == (0, True, first.model_id)
    assert (root / "current/weights.bin").read_bytes() == (first.path / "weights.bin").read_bytes()
    assert flash(second)[0] == 0
    assert (model_in(root / "current"), model_in(root / "previous")) == (
        second.model_id,
        first.model_id,
    )
    assert flash(second, "--threads", 3)[0] == 0  # a third release, since its unit differs
    assert len(releases(root)) == 2


def test_a_release_is_copied_again_only_if_it_is_damaged(flash, root):
    small, weights = exported("host"), root / "current/weights.bin"
    flash(small)
    (root / "current/mark").touch()
    assert flash(small)[0] == 0
    assert (root / "current/mark").exists()
    weights.write_bytes(weights.read_bytes()[:-1])
    assert flash(small)[0] == 0
    assert weights.read_bytes() == (small.path / "weights.bin").read_bytes()


@pytest.mark.parametrize("where", ["within a file", "between files"])
def test_an_interrupted_copy_leaves_the_deployment_working(where, flash, root, monkeypatch):
    first = exported("host")
    flash(first)
    before, add = releases(root), tarfile.TarFile.addfile

    def add_until_the_weights(archive, entry, file):
        if entry.name != "weights.bin":
            add(archive, entry, file)
        elif where == "within a file":
            archive.fileobj.write(entry.tobuf() + file.read(entry.size // 2))
            raise BrokenPipeError

    with monkeypatch.context() as patch:
        patch.setattr(tarfile.TarFile, "addfile", add_until_the_weights)
        code, result = flash(exported("host", seed=1))
    assert (code, result["verified"]) == (4, False)
    assert "Cannot install the export on ssh://" in result["error"]
    assert (releases(root), model_in(root / "current")) == (before, first.model_id)
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=root / "current", check=True)


def test_a_full_disk_on_the_board_leaves_the_deployment_working(flash, root, monkeypatch):
    first, command = exported("host"), Shell.command
    flash(first)
    before = releases(root)
    cramped = 'trap "" XFSZ; ulimit -f 8; '  # a write past 4 KiB fails
    monkeypatch.setattr(
        Shell, "command", lambda shell, script, *words: command(shell, cramped + script, *words)
    )
    code, result = flash(exported("host", seed=1))
    assert code == 4 and "Cannot install the export" in result["error"]
    assert (releases(root), model_in(root / "current")) == (before, first.model_id)
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=root / "current", check=True)


def test_a_release_that_fails_verification_never_becomes_current(flash, root, tmp_path):
    good = exported("host")
    flash(good)
    before = releases(root)
    code, result = flash(with_faulty_gate(good, tmp_path / "faulty", "out[EL_HEADER] ^= 1 << 20;"))
    assert (code, result["first_mismatch"]["position"]) == (6, 0)
    assert releases(root) == before == [(root / "current").resolve().name]


def test_the_runner_is_left_on_a_uart_and_replaced_by_the_next_flash(flash, edgellm):
    first, second = exported("host"), exported("host", seed=1)
    with null_modem() as (uart, port):
        assert flash(first, "--uart", uart, "--port", port)[0] == 0
        assert edgellm("verify", first.path, "--port", port, "--quick")[0] == 0
        assert flash(second)[0] == 0
        assert edgellm("verify", second.path, "--port", port, "--quick")[0] == 0
        code, result = flash(second, "--uart", "/dev/no-such-uart")
    assert code == 4
    assert "Cannot use /dev/no-such-uart as a UART" in result["error"]


def test_the_board_can_build_the_runner_itself(flash, root):
    needs.tool("make")
    code, result = flash(exported("host"), "--build-on-board")
    assert (code, result["verified"]) == (0, True)
    assert "firmware/firmware\n" not in (root / "current/SHA256SUMS").read_text()


def test_bench_measures_over_ssh_and_deploys_nothing(edgellm, sshd, root):
    code, result = edgellm("bench", exported("host").path, "--ssh", sshd.destination, *QUICK[1:])
    assert (code, result["measured_on"], releases(root)) == (0, "hardware", [])


def test_an_arm_runner_is_refused_by_a_board_that_cannot_run_it(flash, root):
    needs.tool("aarch64-linux-gnu-gcc")
    code, result = flash(exported("jetson-orin"))
    if code == 0:  # this machine is Arm, or hands Arm programs to QEMU
        assert result["verified"]
    else:
        assert f"not for this system, which is Linux {platform.machine()}" in result["error"]
        assert (code, releases(root)) == (4, [])


@pytest.mark.parametrize(
    ("client", "remedy"),
    [
        ({"known_hosts": "none_known"}, "Connect once with `ssh ssh://"),
        ({"known_hosts": "another_known"}, "ssh-keygen -R"),
        ({"key": "stranger"}, "ssh-copy-id"),
    ],
)
def test_host_keys_and_logins_are_checked(client, remedy, flash, sshd, monkeypatch):
    sshd.trust("another_known", "stranger")
    monkeypatch.setenv("EDGELLM_SSH", sshd.client(**client))
    code, result = flash(exported("host"))
    assert (code, sshd.data.exists()) == (4, False)
    assert remedy in result["error"]


def test_on_the_board_itself_flash_needs_no_ssh(edgellm, root, monkeypatch):
    orin, host_runner = exported("jetson-orin"), deploy.build_firmware(exported("host"), "gcc")
    # This machine stands in for the board, with its own build of the same model as the runner.
    monkeypatch.setattr(emulators.platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(deploy, "build_firmware", lambda *arguments: host_runner)
    files = deploy._export_files(exported("host"))
    monkeypatch.setattr(deploy, "_export_files", lambda export: files)
    monkeypatch.setenv("EDGELLM_SSH", "false")
    code, result = edgellm("flash", orin.path, *QUICK)
    assert (code, result["ran_on"]) == (0, "this computer, as jetson-orin")
    assert model_in(root / "current") == orin.model_id


def test_systemd_accepts_the_unit_and_its_command_serves(flash, edgellm, root, tmp_path):
    small = exported("host")
    flash(small, "--threads", 2)
    unit = shutil.copy(root / "edgellm-small@.service", tmp_path / "edgellm-small@ttyTHS1.service")
    checked = subprocess.run(
        [needs.tool("systemd-analyze"), "verify", unit], capture_output=True, text=True
    )
    assert checked.returncode == 0
    assert "edgellm-small" not in checked.stderr
    settings = dict(line.split("=", 1) for line in unit.read_text().splitlines() if "=" in line)
    folder = settings["WorkingDirectory"].replace("%%", "%")
    with null_modem() as (uart, port):
        command = settings["ExecStart"].replace("/dev/%I", uart).split()
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE) as service:
            try:
                assert service.stderr.readline().startswith(b"Serving on")
                assert edgellm("verify", small.path, "--port", port, "--quick")[0] == 0
            finally:
                service.terminate()


@pytest.mark.parametrize(
    ("board", "arguments", "message"),
    [
        ("rpi5", ["--ssh", "-oSomething=1"], "--ssh needs USER@HOST"),
        ("rpi5", ["--ssh", "pi@board and more"], "--ssh needs USER@HOST"),
        ("rpi5", ["--ssh", ""], "--ssh needs USER@HOST"),
        ("rpi5", ["--ssh", "pi@board", "--uart", "ttyS0"], "path of a device"),
        ("rpi5", ["--ssh", "pi@board", "--port", "COM3"], "--port needs --uart"),
        ("rpi5", ["--ssh", "pi@board", "--threads", 0], "from 1 to 256"),
        ("rpi5", ["--ssh", "pi@board", "--emulate"], "--ssh is for a real Linux board"),
        ("sim-m4", ["--ssh", "pi@board"], "--ssh is for a real Linux board"),
        ("rpi5", [], "--ssh USER@HOST, run this on the board itself, or pass --emulate"),
    ],
)
def test_bad_options_are_refused_at_once(board, arguments, message, edgellm, monkeypatch):
    monkeypatch.setattr(emulators.platform, "machine", lambda: "x86_64")
    code, result = edgellm("flash", "--board", board, "--dry-run", *arguments)
    assert code == 2
    assert message in result["error"]
