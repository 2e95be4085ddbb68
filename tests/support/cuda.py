"""Exports for a board with a GPU, and their CUDA built for the CPU shim or for a real GPU."""

import ctypes
import functools
import multiprocessing
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from edgellm.codegen.cuda.matmul import has_tensor_cores
from edgellm.errors import ToolError
from edgellm.files import resources
from edgellm.simulator import sampling
from tests.support.exports import quick_export
from tests.support.native import Library
from tests.support.needs import ROOT, outside, tool
from tools import gpu_check

SHIM = ROOT / "tests" / "codegen" / "cuda" / "shim"
ERROR_GPU = -13
# A GPU wraps where C++ may not, and faults on a misaligned load. TVM leaves unused variables.
SHIM_FLAGS = [
    *("-std=c++11", "-fPIC", f"-I{SHIM}", "-fwrapv", "-fno-strict-aliasing"),
    *("-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"),
    *(
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-unused",
        "-Wno-unused-parameter",
        "-Wno-unknown-pragmas",
    ),
]


class Counts(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_long)
        for name in (
            *("calls", "allocations", "open_handles", "launches", "mmas"),
            *("downloaded_bytes", "failing_call", "skipped_line", "has_lazy_memory"),
        )
    )


def gpu_board(folder, arch="sm_87"):
    """This machine, with a Jetson's GPU."""
    folder.mkdir(parents=True, exist_ok=True)
    host = (resources.BOARDS / "host" / "board.toml").read_text()
    (folder / "board.toml").write_text(f'cuda_arch = "{arch}"\n{host}')
    return folder


def gpu_export(source, folder, arch="sm_87", **settings):
    return quick_export(source, folder / "out", gpu_board(folder / "gpu-host", arch), **settings)


@functools.cache
def _compiled_shim():
    folder = tempfile.TemporaryDirectory()
    command = [tool("g++"), "-std=c++11", "-O1", "-fPIC", "-fvisibility-inlines-hidden", "-c"]
    subprocess.run([*command, SHIM / "shim.cpp", "-o", "shim.o"], cwd=folder.name, check=True)
    return folder


def shim_objects(export, flags=()):
    """What a program links in place of nvcc's output."""
    arch = export.board.cuda_arch.removeprefix("sm_")
    output = export.path.parent / "on_shim.o"
    if not output.exists():
        command = [tool("g++"), *SHIM_FLAGS, "-Og", f"-D__CUDA_ARCH__={arch}0", "-Iinclude", "-c"]
        source = [*flags, "-x", "c++", f"cuda/{export.name}_gpu.cu"]
        subprocess.run([*command, *source, "-o", output], cwd=export.path, check=True)
    return [str(output), str(Path(_compiled_shim().name) / "shim.o")]


class GpuLibrary(Library):
    """The C library with its GPU started, on the shim."""

    def __init__(self, export, flags=()):
        objects = shim_objects(export, flags)
        super().__init__(export, ("-O0", *objects, "-Wl,--no-as-needed", "-lstdc++"))
        self.counts = Counts.in_dll(self.dll, "shim_counts")
        assert self.start() == (0, "CPU shim, sm_87")

    def start(self):
        report = ctypes.create_string_buffer(200)
        return self.call("start_gpu", report, len(report)), report.value.decode()

    def skip_barrier(self, file, line):
        self._skipped = ctypes.c_char_p.in_dll(self.dll, "shim_skipped_file")
        self._skipped.value = file.encode()
        self.counts.skipped_line = line


def _has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


@functools.cache
def _architecture(nvcc):
    with tempfile.TemporaryDirectory() as folder:
        try:
            return gpu_check.architecture(nvcc, Path(folder))
        except ToolError as error:
            pytest.skip(str(error))


class RealGpuLibrary(Library):
    """The same on this machine's GPU. An export for an older one keeps to that one's kernels."""

    def __init__(self, export):
        outside("a GPU")
        nvcc = gpu_check.find_nvcc()
        arch, built = _architecture(nvcc), export.path.parent / "on_gpu"
        if has_tensor_cores(arch) and not has_tensor_cores(export.board.cuda_arch):
            arch = "sm_75"  # the driver compiles its PTX for the GPU
        source = ["-O2", "-Xcompiler=-fPIC", "-Iinclude", "-c", f"cuda/{export.name}_gpu.cu"]
        for step in [*source, "-o", f"{built}.o"], ["-shared", f"{built}.o", "-o", f"{built}.so"]:
            subprocess.run([nvcc, f"-arch={arch}", *step], cwd=export.path, check=True)
        super().__init__(export, ("-O0", "-Wl,--no-as-needed", f"{built}.so"))
        report = ctypes.create_string_buffer(200)
        assert self.call("start_gpu", report, len(report)) == 0, report.value


# What a test of the kernels' results runs on.
GPU_LIBRARIES = {"shim": GpuLibrary} | ({"gpu": RealGpuLibrary} if _has_driver() else {})


def lines_of(library, files, pattern):
    """The file and number of each line of the kernels that has the pattern."""
    return [
        (path.name, number)
        for path in sorted((library.export.path / "cuda").glob("el_*.cuh"))
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if path.match(files) and re.search(pattern, line)
    ]


def passes_without(library, file, line, exercise):
    """In a process of its own, since rubbish from shared memory may be used as a pointer."""

    def attempt():
        library.skip_barrier(file, line)
        exercise(library)

    child = multiprocessing.get_context("fork").Process(target=attempt)
    child.start()
    child.join()
    return child.exitcode == 0


def assert_same_steps(library, simulator, token):
    pairs = zip(
        library.export.step_names, library.trace(token), simulator.trace(token), strict=True
    )
    assert not [name for name, got, expected in pairs if got != expected]


def assert_same_logits(library, tokens, pieces):
    """Feeds the tokens in pieces of the given lengths."""
    expected, start = library.export.simulator().feed(tokens), 0
    library.reset()
    for count in pieces:
        library.feed(tokens[start : (start := start + count)])
        np.testing.assert_array_equal(library.logits(), expected[start - 1], f"after {start}")
    assert start == len(tokens)


def assert_same_scores(library, parts, mask):
    simulator = library.export.simulator()
    hidden, logits = simulator.score(parts, mask)
    assert library.score(parts, mask) == 0
    for row, expected in enumerate(hidden.mantissas):
        mantissas, exponent = library.score_hidden(row)
        np.testing.assert_array_equal(mantissas, expected, f"row {row}")
        assert exponent == hidden.exponents[row]
    tokens = [0, logits.shape[1] // 2, logits.shape[1] - 1]
    for row in (0, len(logits) - 1):
        expected = sampling.logprobs(logits[row], tokens, simulator.exp2)
        np.testing.assert_array_equal(library.score_logprobs(row, tokens), expected)


def shim_nvcc(folder):
    """A program called nvcc that builds for the shim, for the export's own Makefiles."""
    shim = Path(_compiled_shim().name) / "shim.o"
    flags = f"-w -fwrapv -fno-strict-aliasing -I{SHIM} -DCOPIED_BYTES=4096"
    folder.mkdir(exist_ok=True)
    (folder / "nvcc").write_text(f"""#!/bin/sh
linked="{shim} -lstdc++"
for argument; do
    shift
    case $argument in
    -arch=sm_*) arch=${{argument#*_}}0 ;;
    -Xcompiler=*) set -- "$@" "${{argument#*=}}" ;;
    *.cu) set -- "$@" -x c++ "$argument" -x none ;;
    -c) linked=; set -- "$@" -c "-D__CUDA_ARCH__=$arch" ;;
    *) set -- "$@" "$argument" ;;
    esac
done
exec {tool("gcc")} {flags} "$@" -O0 $linked
""")
    (folder / "nvcc").chmod(0o755)
    return folder / "nvcc"
