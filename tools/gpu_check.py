"""Checks and times the CUDA backend on this machine's GPU: python -m tools.gpu_check MODEL

MODEL is an export for any board, or a checkpoint. It needs nvcc, make and a C compiler.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from edgellm import bundle
from edgellm.bundle.options import Options
from edgellm.errors import EdgellmError, MismatchError, ToolError
from edgellm.exporter import export
from edgellm.files import resources
from edgellm.targets.kernels.linux import host_features, usable_sets

GOAL = 0.70  # of the bandwidth, for a model of a billion parameters
SANITIZERS = "memcheck", "racecheck", "synccheck", "initcheck"
_SANITIZER_EXIT = 9

_PROBE = r"""
#include <cuda_runtime.h>
#include <stdio.h>

int main()
{
    cudaDeviceProp device;
    const cudaError_t result = cudaGetDeviceProperties(&device, 0);
    if (result != cudaSuccess) {
        fprintf(stderr, "%s", cudaGetErrorString(result));
        return 1;
    }
    printf("sm_%d%d", device.major, device.minor);
}
"""


def _run(purpose: str, *command: str | Path, allowed: int = 0) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise ToolError(f"Cannot {purpose}: {command[0]}: {error.strerror}.") from None
    if done.returncode not in (0, allowed):
        raise ToolError(f"Cannot {purpose}: {done.stderr.strip()[-2000:]}")
    return done.stdout


def find_nvcc() -> str:
    return os.environ.get("NVCC") or shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"


def architecture(nvcc: str, folder: Path) -> str:
    (folder / "probe.cu").write_text(_PROBE)
    _run("build with nvcc", nvcc, folder / "probe.cu", "-o", folder / "probe")
    return _run("find a GPU", folder / "probe")


def _export_for_here(model: str, arch: str, folder: Path) -> Path:
    """A copy of the export if this processor can build it, so that its very files are tested."""
    out, is_export = folder / "export", bundle.is_export(Path(model))
    if is_export:
        given = bundle.load_export(Path(model))
        usable = [kernels.name for kernels in usable_sets(host_features())]
        if given.board.cuda_arch and given.plan.kernels in usable:
            return shutil.copytree(model, out, ignore=shutil.ignore_patterns("*.o", "check"))
    print(f"Exporting for this machine and its {arch}.", file=sys.stderr)
    board = folder / "gpu-host"
    board.mkdir()
    host = (resources.BOARDS / "host" / "board.toml").read_text(encoding="utf-8")
    (board / "board.toml").write_text(f'cuda_arch = "{arch}"\n{host}', encoding="utf-8")
    export(model, board, out, Options() if is_export else Options.of(effort="quick"))
    if is_export:  # they are the same on every board, so the user's own must still hold
        shutil.copy(Path(model) / bundle.GOLDEN, out)
    return out


def _sanitize(nvcc: str, out: Path) -> None:
    """Runs the check under each of compute-sanitizer's tools."""
    beside = Path(nvcc).resolve().with_name("compute-sanitizer")
    program = shutil.which("compute-sanitizer") or beside
    for tool in SANITIZERS:
        log = out / f"{tool}.log"
        options = f"--tool={tool}", f"--error-exitcode={_SANITIZER_EXIT}", f"--log-file={log}"
        try:
            _run(f"pass {tool}", program, *options, out / "cuda" / "check", out, "1")
        except ToolError as error:
            said = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
            raise ToolError(f"{error}\n{said[:4000]}".strip()) from None


def check(
    model: str, tokens: int, peak_gb_per_s: float | None, sanitize: bool = False
) -> dict[str, Any]:
    nvcc = find_nvcc()
    with TemporaryDirectory() as scratch:
        arch = architecture(nvcc, Path(scratch))
        out = _export_for_here(model, arch, Path(scratch))
        settings = f"NVCC={nvcc}", f"CUDA_ARCH={arch}"
        _run("build the export", "make", "-C", out / "cuda", "check", *settings)
        command = out / "cuda" / "check", out, str(tokens)
        result = json.loads(_run("run the check", *command, allowed=MismatchError.exit_code))
        if sanitize and result["verified"]:
            _sanitize(nvcc, out)
            result["sanitizers"] = list(SANITIZERS)
    if "decode_bytes_per_s" in result:
        peak = peak_gb_per_s * 1e9 if peak_gb_per_s else result["copy_bytes_per_s"]
        result["bandwidth_share"] = result["decode_bytes_per_s"] / peak
    return result


def _describe(result: dict[str, Any], peak_gb_per_s: float | None) -> str:
    if not result["verified"]:
        return f"{result['gpu']} differs from golden.json at position {result['first_mismatch']}."
    lines = [
        f"{result['gpu']} equals golden.json at {result['positions']} positions.",
        f"Over {result['timed_tokens']} tokens:",
        f"  prefill  {result['prefill_tokens_per_s']:,.1f} tokens/s",
    ]
    if "bandwidth_share" in result:
        copy = f"the {result['copy_bytes_per_s'] / 1e9:.1f} GB/s of a copy on this GPU"
        lines += [
            f"  decode   {result['decode_tokens_per_s']:,.1f} tokens/s",
            f"Decoding reads {result['decode_bytes_per_s'] / 1e9:.1f} GB/s of weights: "
            f"{result['bandwidth_share']:.0%} of "
            f"{f'{peak_gb_per_s:g} GB/s' if peak_gb_per_s else copy}.",
            f"The goal is {GOAL:.0%} for a model of a billion parameters.",
        ]
    if passes := result.get("pass_seconds"):
        costs = (f"{rows}: {seconds / passes['1']:.2f}" for rows, seconds in passes.items())
        lines.append(f"A pass of several tokens, over a pass of one: {', '.join(costs)}.")
    if "sanitizers" in result:
        lines.append(f"compute-sanitizer finds nothing with {', '.join(result['sanitizers'])}.")
    return "\n".join(lines)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--tokens", type=int, default=128, help="how many to time")
    parser.add_argument(
        "--peak", type=float, metavar="GB/S", help="the rated bandwidth, in place of a measured one"
    )
    parser.add_argument("--sanitize", action="store_true", help="also run compute-sanitizer")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args(arguments)
    if given.tokens < 1 or (given.peak is not None and not given.peak > 0):
        parser.error("--tokens and --peak must be above 0")
    try:
        result = check(given.model, given.tokens, given.peak, given.sanitize)
    except EdgellmError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    print(json.dumps(result) if given.json else _describe(result, given.peak))
    return 0 if result["verified"] else MismatchError.exit_code


if __name__ == "__main__":
    sys.exit(main())
