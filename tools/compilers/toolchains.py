"""How GCC and clang are told of a processor, and how each links."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edgellm.codegen.firmware import LINKER_SCRIPT
from edgellm.device.build import zig_cc
from edgellm.errors import ToolError
from edgellm.targets.boards import CPUS, Cpu

Family = Literal["gcc", "clang"]


def run(command: Sequence[str | Path], folder: Path | None = None) -> str:
    if not shutil.which(command[0]):
        raise ToolError(f"{command[0]} is not on the PATH. Install it, or name another compiler.")
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        ending = f"{Path(command[0]).name} ended with {done.returncode}"
        raise ToolError(f"{ending}:\n{done.stdout}{done.stderr}")
    return done.stdout


@dataclass(frozen=True)
class Compiler:
    """`name` is "gcc" for each processor's usual one, "zig" for zig's clang, or a program."""

    name: str

    @property
    def family(self) -> Family:
        return "clang" if self.name == "zig" or "clang" in Path(self.name).name else "gcc"

    def version(self, cpu: Cpu) -> int:
        return int(run([*self.command(cpu, ()), "-dumpversion"]).split(".")[0])

    def command(self, cpu: Cpu, flags: Sequence[str]) -> list[str]:
        """Of the flags, it takes only the float ABI, which all of a program must share."""
        if self.family == "gcc":
            program = cpu.gcc if self.name == "gcc" else self.name
            return [program, *_processor(cpu, flags), *([] if cpu.hosted else ["-fno-pie"])]
        if cpu.hosted and self.name == "zig":
            return [*zig_cc(), *cpu.zig_flags, "-fno-sanitize=all"]
        if cpu.hosted:
            return [self.name, *(["--target=aarch64-linux-gnu"] if cpu.qemu_model else [])]
        processor = [flag for flag in _processor(cpu, flags) if flag != "-mfpu=auto"]
        words = [self.name]
        if self.name == "zig":  # as itself, since `zig cc` drops or rewrites many flags
            headers = Path(zig_cc()[0]).parent / "lib" / "include"
            words = [*zig_cc()[:-1], "clang", f"-isystem{headers}"]
        return [*words, "--target=arm-none-eabi", *processor]

    def linker(self, cpu: Cpu, flags: Sequence[str], objects: Sequence[str]) -> list[str]:
        collect = ["--gc-sections"] if "-ffunction-sections" in flags else []
        if cpu.hosted:
            if self.family == "clang":  # the other flags would ask for run-time libraries
                flags = ["-fuse-ld=lld", *(f for f in flags if f.startswith(("-O", "-flto")))]
            static = ["-static"] if cpu.qemu_model else []
            wrapped = [f"-Wl,{word}" for word in collect]
            return [*self.command(cpu, flags), *flags, *static, *wrapped, *objects]
        libraries = [_library(cpu, flags, name) for name in ("libc.a", "libgcc.a")]
        words = [f"-T{LINKER_SCRIPT}", "--build-id=none", *collect]
        if self.family == "gcc":
            wrapped = [f"-Wl,{word}" for word in words]
            bare = ["-nostdlib", "-static"]
            return [*self.command(cpu, flags), *flags, *bare, *wrapped, *objects, *libraries]
        if self.name == "zig":
            lld = [*zig_cc()[:-1], "ld.lld"]
        else:
            lld = [run([self.name, "-print-prog-name=ld.lld"]).strip()]
        partitions = ["--lto-partitions=4"] if "-flto" in flags else []
        return [*lld, *words, *partitions, *objects, *libraries]


def _processor(cpu: Cpu, flags: Sequence[str]) -> list[str]:
    abi = [flag for flag in flags if flag.startswith("-mfloat-abi")]
    return [flag for flag in cpu.gcc_flags if not (abi and flag.startswith("-mfloat-abi"))] + abi


def _library(cpu: Cpu, flags: Sequence[str], file: str) -> str:
    """The usual GCC's, whichever compiler is tried. Those of the M3 serve both soft ABIs."""
    soft = any(flag.startswith("-mfloat-abi=soft") for flag in flags)
    processor = CPUS["cortex-m3"] if soft else cpu
    return run([cpu.gcc, *processor.gcc_flags, f"-print-file-name={file}"]).strip()
