"""The runner, `flash` and the GPU script, built by the export's own Makefiles for the shim."""

import io
import json
import os
import re
import subprocess
from contextlib import redirect_stdout
from dataclasses import replace

import pytest

from edgellm.cli import run_command
from edgellm.device.build import build_firmware
from edgellm.device.launch import serve
from edgellm.errors import ToolError
from edgellm.files import resources
from edgellm.importers import load_model
from edgellm.session.opener import start_device
from edgellm.session.simulated import SimulatedDevice
from edgellm.simulator.sampling import Sampler
from edgellm.spec import ConvSpec
from edgellm.verifier import verify
from tests.support.cuda import RealGpuLibrary, assert_same_logits, gpu_export, shim_nvcc
from tests.support.devices import copy_of, exported
from tests.support.models import attention, layer, random_model, tiny
from tests.support.schemas import integer, record
from tools import gpu_check

SCHEMA = record(room={"enum": ["kitchen", "hall", "attic"]}, level=integer(0, 99))


@pytest.fixture(scope="module")
def nvcc(tmp_path_factory):
    return shim_nvcc(tmp_path_factory.mktemp("bin"))


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """With a tokenizer, a schema, and a prefix that ends inside a block of keys."""
    demo = load_model(resources.DEMO_MODEL)
    spec = tiny(layer(ConvSpec(taps=3)), layer(attention(2, 1)), vocab_size=demo.spec.vocab_size)
    model = replace(random_model(spec), tokenizer=demo.tokenizer, stop_tokens=demo.stop_tokens)
    folder = tmp_path_factory.mktemp("gpu")
    return gpu_export(model, folder, prefix="Turn the light on.", schema=SCHEMA, score_rows=16)


@pytest.fixture(scope="module")
def deployed(export, nvcc, tmp_path_factory):
    """What `flash` reports on a board with nvcc and a GPU, and the command of its runner."""
    data = tmp_path_factory.mktemp("data")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{nvcc.parent}:{os.environ['PATH']}")
        patch.setenv("XDG_DATA_HOME", str(data))
        flashed = edgellm("flash", export.path, "--positions", 4, "--require-gpu")
    current = data / "edgellm" / "model" / "current"
    return flashed, [str(current / "firmware" / "firmware"), str(current / "weights.bin")]


def edgellm(*arguments):
    with redirect_stdout(io.StringIO()) as printed:
        code = run_command([*map(str, arguments), "--json"])
    return code, json.loads(printed.getvalue())


def log_of(command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.returncode, done.stderr


def test_flash_builds_with_the_boards_nvcc_and_verifies_on_its_gpu(deployed):
    (code, result), runner = deployed
    assert (code, result["verified"], result["backend"]) == (0, True, "cuda")
    assert "Running on the GPU: CPU shim, sm_87.\n" in log_of(runner)[1]


def test_the_prefix_the_schema_and_traces_work_on_the_gpu(deployed, export):
    with serve(deployed[1]) as device:
        assert (device.info.backend, device.info.backend_detail) == ("cuda", "CPU shim, sm_87")
        assert device.trace(5) == export.simulator().trace(5)
        assert "speculation" in verify(export, device, 4).passed
        results = []
        for target in (device, SimulatedDevice(export)):
            target.reset()
            first = target.checksum()
            target.feed(range(40))
            answer = target.generate_answer(export.grammar, Sampler(1.5, seed=3))
            results.append((first, answer, target.checksum()))
    assert results[0] == results[1]


def test_without_a_gpu_the_runner_falls_back_and_says_so(deployed, export, monkeypatch):
    monkeypatch.setenv("SHIM_FAILING_CALL", "1")
    reason = "CUDA finds no usable GPU (a planted fault)"
    assert f"Falling back to the CPU kernels: {reason}.\n" in log_of(deployed[1])[1]
    with serve(deployed[1]) as device:
        assert (device.info.backend, device.info.backend_detail) == ("cpu", reason)
        assert verify(export, device, 2).verified
    code, log = log_of([*deployed[1], "--require-gpu"])
    assert code == 4 and f"--require-gpu is set, but {reason}" in log


def test_a_runner_whose_tensor_cores_are_wrong_finds_that_at_its_start(
    deployed, export, monkeypatch
):
    monkeypatch.setenv("SHIM_SWAPS_FRAGMENTS", "1")
    reason = "the GPU's results differ from the golden checksums (the weights are intact)"
    with serve(deployed[1]) as device:
        assert (device.info.backend, device.info.backend_detail) == ("cpu", reason)
        assert verify(export, device, 2).verified
    code, log = log_of([*deployed[1], "--require-gpu"])
    assert code == 4 and reason in log


def test_a_gpu_that_fails_later_ends_the_runner_with_the_cause(deployed, monkeypatch):
    monkeypatch.setenv("SHIM_FAILING_CALL", "400")
    with serve(deployed[1]) as device, pytest.raises(ToolError, match="GPU failed"):
        for _ in range(400):
            device.checksum()


def test_a_runner_built_without_nvcc_says_so(export):
    with start_device(export, toolchain="gcc") as device:
        info = device.info
    assert (info.backend, info.backend_detail) == ("cpu", "this runner was built without nvcc")
    code, result = edgellm("flash", export.path, "--emulate", "--toolchain", "gcc", "--require-gpu")
    assert code == 4 and "built without nvcc" in result["error"]


@pytest.mark.parametrize("building", [("--toolchain", "gcc"), ("--build-on-board",)])
def test_cpu_only_leaves_nvcc_and_the_gpu_alone(building, export, tmp_path, monkeypatch, capsys):
    (tmp_path / "nvcc").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "nvcc").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert edgellm("flash", export.path, "--positions", 2, *building)[0] == 4
    code, result = edgellm("flash", export.path, "--positions", 2, "--cpu-only", *building)
    assert (code, result["verified"], result["backend"]) == (0, True, "cpu")
    assert "fallen back" not in capsys.readouterr().err
    assert edgellm("flash", export.path, "--cpu-only", "--require-gpu")[0] == 2


# In place of CUDA, it reports the most memory that any finished child of the runner has held.
START_GPU = """
#include <stdio.h>
#include <sys/resource.h>
int model_start_gpu(void *model, char *report, size_t size)
{
    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    snprintf(report, size, "%ld MiB", children.ru_maxrss / 1024);
    return -1;
}
int model_stop_gpu(void *model) { return 0; }
"""


def test_the_page_cache_is_pushed_out_before_cuda_starts_if_that_helps(export, tmp_path):
    (tmp_path / "gpu.c").write_text(START_GPU)
    meminfo = tmp_path / "meminfo"
    flags = ["-O0", "-DSERVED_WITH_CUDA", f'-DMEMINFO_FILE="{meminfo}"', str(tmp_path / "gpu.c")]
    runner = [build_firmware(export, "gcc", more_flags=flags), export.path / "weights.bin"]

    def occupied_mib(free_mib, available_mib):
        meminfo.write_text(
            f"MemTotal: 8000000 kB\nMemFree: {free_mib << 10} kB\n"
            f"MemAvailable: {available_mib << 10} kB\n"
        )
        return int(re.search(r"(\d+) MiB", log_of(runner)[1])[1])

    assert 64 <= occupied_mib(1, 128 + 64) < 72  # 128 MiB are spared
    assert occupied_mib(4000, 6000) == occupied_mib(1, 100) == 0


def test_a_board_without_a_gpu_cannot_be_made_to_use_one():
    code, result = edgellm("flash", exported("host").path, "--toolchain", "gcc", "--require-gpu")
    assert code == 4 and "host has no GPU" in result["error"]


def sanitizer(folder, monkeypatch, script):
    (folder / "compute-sanitizer").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def test_the_script_repeats_what_a_sanitizer_found(tmp_path, monkeypatch):
    sanitizer(tmp_path, monkeypatch, 'echo "Invalid read" > "${3#*=}"; exit "${2#*=}"')
    with pytest.raises(ToolError, match=r"pass memcheck:\s+Invalid read"):
        gpu_check._sanitize("nvcc", tmp_path)


def test_the_tests_for_a_real_gpu_build_and_run_with_another_nvcc(nvcc, export, monkeypatch):
    monkeypatch.setenv("NVCC", str(nvcc))
    assert_same_logits(RealGpuLibrary(export), list(range(5)), [4, 1])


def test_the_script_checks_an_export_for_another_board_and_reports_its_speed(
    nvcc, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("NVCC", str(nvcc))
    given = exported("sim-m4", tiny(layer(attention(2, 1))), context=8)
    sanitizer(tmp_path, monkeypatch, f'echo $1 >> {tmp_path}/tools; shift 3; exec "$@"')
    options = "--json", "--tokens", "3", "--peak", "68", "--sanitize"
    assert gpu_check.main([str(given.path), *options]) == 0
    result = json.loads(capsys.readouterr().out)
    assert re.findall(r"--tool=(\w+)", (tmp_path / "tools").read_text()) == result["sanitizers"]
    assert list(result["pass_seconds"]) == ["1", "2"] and "racecheck" in result["sanitizers"]
    assert (result["verified"], result["positions"], result["timed_tokens"]) == (True, 8, 3)
    read_bytes = result["bandwidth_share"] * 68e9 / result["decode_tokens_per_s"]
    assert read_bytes == pytest.approx(given.plan.weight_bytes, rel=0.1)


def test_the_script_catches_a_faulty_kernel_in_a_model_that_only_scores(
    nvcc, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("NVCC", str(nvcc))
    spec = tiny(layer(attention(2, 1, causal=False)))
    good = gpu_export(random_model(spec), tmp_path, context=8)
    assert gpu_check.main([str(good.path)]) == 0
    assert "equals golden.json at 8 positions" in capsys.readouterr().out
    right, wrong = b"dots.y * even_scale", b"dots.z * even_scale"  # two of the mma's results
    bad = copy_of(good, tmp_path / "bad", "cuda/el_fragment.cuh", lambda c: c.replace(right, wrong))
    assert gpu_check.main([str(bad.path)]) == 6
    assert "differs from golden.json at position" in capsys.readouterr().out


def test_the_script_says_when_there_is_no_gpu(nvcc, monkeypatch, capsys):
    monkeypatch.setenv("NVCC", str(nvcc))
    monkeypatch.setenv("SHIM_FAILING_CALL", "1")
    assert gpu_check.main(["anything"]) == 4
    assert "Cannot find a GPU: a planted fault" in capsys.readouterr().err
