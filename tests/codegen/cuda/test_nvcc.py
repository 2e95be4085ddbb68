"""The CUDA source through the real nvcc, and what an export holds for it."""

import re
import subprocess

import pytest

from edgellm.codegen import cuda
from edgellm.device.launch import serve
from edgellm.errors import InputError, ToolError
from edgellm.spec import ConvSpec, FfnSpec, IndexerSpec, LatentSpec, NormSpec
from edgellm.targets.boards import load_board
from edgellm.verifier import verify
from tests.support.cuda import gpu_board, gpu_export
from tests.support.exports import quick_export
from tests.support.models import FEATURES, attention, layer, random_model, tiny
from tests.support.needs import tool

JETSONS = {"nano": "sm_53", "xavier": "sm_72", "orin": "sm_87", "thor": "sm_110"}
EVERY_OP = tiny(  # wide enough for the largest blocks, whose threads have the fewest registers
    FEATURES["delta_rule"].layers[0],
    layer(ConvSpec(taps=3), FfnSpec(width=544), norm=NormSpec(kind="layer")),
    layer(
        attention(
            3,
            3,
            24,
            latent=LatentSpec(kv_rank=20, rope_dim=8),
            indexer=IndexerSpec(n_heads=2, head_dim=8, top_k=9),
            softcap=2.0,
            sink_logits=True,
            mask_size=80,
        )
    ),
)


@pytest.mark.parametrize("module", JETSONS)
def test_nvcc_compiles_each_jetsons_source_without_a_warning(module, tmp_path):
    """An architecture that this nvcc has dropped is compiled for the oldest that it has."""
    settings = {"types": (("*.down", "int8"), ("*.up", "int5")), "score_rows": 40}
    export = quick_export(random_model(EVERY_OP), tmp_path / "out", f"jetson-{module}", **settings)
    assert export.manifest["cuda_arch"] == JETSONS[module]
    known = subprocess.check_output([tool("nvcc"), "--list-gpu-code"], text=True).split()
    exact = JETSONS[module] in known
    command = ["nvcc", f"-arch={JETSONS[module] if exact else known[0]}", "-I../include"]
    command += ["--Werror=all-warnings", "-Wno-deprecated-gpu-targets", "--keep", "-Xptxas=-v"]
    command += ["-cubin" if exact else "-ptx", "model_gpu.cu"]
    done = subprocess.run(command, cwd=export.path / "cuda", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assembly = (export.path / "cuda" / "model_gpu.ptx").read_text()
    assert "dp4a.s32.s32" in assembly and re.search(r"ld\.global\.nc\.v4\.[ubs]32", assembly)
    assert ("mma.sync.aligned.m16n8k32" in assembly) == (module in ("orin", "thor"))
    assert not re.search(r"\.f(16|32|64)\b", assembly), "floats could differ from the simulator"
    spills = [int(count) for count in re.findall(r"(\d+) bytes spill stores", done.stderr)]
    assert bool(spills) == exact and sum(spills) <= 32  # a few words may come and go with an edit


def test_the_runner_links_with_cuda_and_verifies_with_or_without_a_gpu(tmp_path):
    export = gpu_export(random_model(tiny(layer())), tmp_path, chunk=1)
    make = [tool("make"), f"NVCC={tool('nvcc')}", "CFLAGS=-O0", "NVCCFLAGS=-O0"]
    for target in (["-C", "firmware"], ["-C", "cuda", "check"]):
        subprocess.run([*make, *target], cwd=export.path, check=True)
    runner = [str(export.path / "firmware" / "firmware"), str(export.path / "weights.bin")]
    with serve(runner) as device:
        assert verify(export, device, 4).verified
        said = device.info.backend, device.info.backend_detail
    assert said[0] == "cuda" or re.fullmatch(r"(CUDA|the GPU) .* \(.+\)", said[1])
    checked = subprocess.run(["cuda/check", "."], cwd=export.path, capture_output=True)
    assert checked.returncode == (0 if said[0] == "cuda" else 4)


def test_only_a_board_with_a_gpu_gets_cuda_and_the_model_stays_the_same(tmp_path):
    model = random_model(tiny(layer()))
    plain, gpu = quick_export(model, tmp_path / "plain"), gpu_export(model, tmp_path, chunk=1)
    assert plain.model_id == gpu.model_id
    assert not [file for file in plain.manifest["files"] if re.search("cuda|gpu|offload", file)]


def test_an_export_for_an_older_gpu_without_tvm_names_the_package(tmp_path, monkeypatch):
    monkeypatch.setattr(cuda, "find_spec", lambda name: None)
    with pytest.raises(ToolError, match="apache-tvm"):
        gpu_export(random_model(tiny(layer())), tmp_path, "sm_72")


@pytest.mark.parametrize("arch", ["87", "sm_35", "sm_87; make", ""])
def test_a_board_file_with_a_bad_architecture_is_refused(arch, tmp_path):
    with pytest.raises(InputError, match="cuda_arch.*sm_87"):
        load_board(gpu_board(tmp_path, arch))
