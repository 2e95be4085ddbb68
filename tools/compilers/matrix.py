"""The flags that firmware projects use, in sets, and what each set must lead to."""

from collections.abc import Iterator
from typing import NamedTuple

from edgellm.targets.boards import Cpu
from tools.compilers.toolchains import Compiler, Family


class Case(NamedTuple):
    name: str
    flags: tuple[str, ...]
    refusal: str = ""  # what the compiler's error must say; otherwise, the simulator's bits


def _case(name: str, *flags: str, refusal: str = "") -> Case:
    return Case(name, tuple(" ".join(flags).split()), refusal)


def cases(cpu: Cpu, compiler: Compiler) -> dict[str, Case]:
    family, version = compiler.family, compiler.version(cpu)
    own = _linux(cpu, compiler) if cpu.hosted else _cortex_m(cpu, family, version)
    return {case.name: case for case in (*_everywhere(cpu, family, version), *own)}


def _everywhere(cpu: Cpu, family: Family, version: int) -> Iterator[Case]:
    gcc, bare = family == "gcc", not cpu.hosted
    yield _case(
        "protected",
        "-O0 -g -fno-omit-frame-pointer -fstack-protector-all -finstrument-functions",
        "-funsigned-char -fshort-enums",
    )
    profiler = "-pg" if bare else "-pg -no-pie" * gcc
    yield _case("profiled", "-Og --coverage -fsigned-char -fno-short-enums", profiler)
    yield _case(
        "sanitized",
        "-O1 -fPIC -fstack-protector-strong -fsanitize=undefined",
        "-fsanitize-undefined-trap-on-error" if gcc else "-fsanitize-trap=undefined",
        "-fno-sanitize=signed-integer-overflow" * _needs_compiler_rt(family, version),
    )
    yield _case(
        "partitioned",
        "-O2 -g -ffunction-sections -fdata-sections",
        "-flto -flto-partition=max -fipa-ra" if gcc else "-flto=thin",
    )
    yield _case(
        "whole-program", "-O3 -flto", "-mno-unaligned-access -mfloat-abi=softfp" * _fpu(cpu)
    )
    yield _case(
        "hardened",
        "-Os -fwrapv -fno-strict-aliasing -fno-builtin",
        "-fpatchable-function-entry=2" * (version >= 8 and not bare),
        "-ftrivial-auto-var-init=pattern" * (version >= 12 or not gcc),
        "-fzero-call-used-regs=used-gpr" * (gcc and version >= 12),
        _branch_protection(cpu, family, version),
    )
    yield _case("packed", "-O0 -fpack-struct", refusal="fpack_struct")
    if cpu.name != "host":
        yield _case("big-endian", "-O0 -mbig-endian -ffreestanding", refusal="without -mbig-endian")


def _needs_compiler_rt(family: Family, version: int) -> bool:
    """To check a 64-bit product for overflow. Programs here are linked with libgcc."""
    return family == "clang" and version < 14


def _fpu(cpu: Cpu) -> bool:
    return "-mfloat-abi=hard" in cpu.gcc_flags


def _branch_protection(cpu: Cpu, family: Family, version: int) -> str:
    if cpu.name == "host":
        return "-fcf-protection=full" * (version >= 8)
    able = cpu.hosted or (cpu.kernels in ("dsp", "helium") and family == "clang")
    return "-mbranch-protection=standard" * able


def _cortex_m(cpu: Cpu, family: Family, version: int) -> Iterator[Case]:
    gcc, tuned = family == "gcc", cpu.kernels != "portable"
    if gcc or version >= 17 or cpu.name != "cortex-m0plus":
        yield _case("execute-only", "-Os -mpure-code -mno-unaligned-access")
    yield _case("in-ram", "-Os -flto -ffunction-sections -mlong-calls -DEL_CODE_IN_RAM")
    smallest = "-Oz" if version >= 12 else "-Os"
    traps = "-ftrapv" * (not _needs_compiler_rt(family, version))
    yield _case("unwound", smallest, "-funwind-tables -fexceptions -fno-inline -ffast-math", traps)
    if not gcc and version >= 22:
        icall = "-O1 -flto -fvisibility=hidden -fsanitize=cfi-icall -fno-sanitize-ignorelist"
        yield _case("cfi", icall, refusal="without -fsanitize=cfi-icall" * tuned)
        if cpu.name != "cortex-m0plus":  # where clang's checks fault even in plain C
            yield _case("kcfi", "-O1 -fsanitize=kcfi")
    if _fpu(cpu):
        refusal = "-mfloat-abi=hard or softfp" * (cpu.kernels == "helium")
        yield _case("soft-float", "-O1 -mfloat-abi=soft", refusal=refusal)

    def reserving(name: str, flags: str, named: str) -> Case:
        return _case(name, flags, refusal=f"{named}.*--portable" * tuned)

    yield reserving("r9", "-Os -ffixed-r9", "-ffixed-r")
    if gcc:
        yield reserving("r7", "-O1 -ffixed-r7", "-ffixed-r")
        yield reserving("r11-lto", "-O1 -flto -ffixed-r11", "-ffixed-r")
        yield reserving("pic-base", "-O1 -fPIC -msingle-pic-base -mpic-register=r9", "pic-base")
    elif tuned:
        yield reserving("rwpi", "-O0 -frwpi", "-frwpi")
    if tuned:
        yield _case("borrowed", "-O1 -ffixed-r9 -DEL_BORROW_RESERVED")


def _linux(cpu: Cpu, compiler: Compiler) -> Iterator[Case]:
    if cpu.name == "host":
        yield _case("intel-syntax", "-O1 -masm=intel -mno-red-zone")
    elif compiler.name != "zig":  # which has its own flags for a processor's features
        yield _case("reserved", "-O1 -ffixed-x18 -mstrict-align -mcpu=cortex-a53")
        yield _case("no-vectors", "-O0 -mgeneral-regs-only", refusal="without -mgeneral-regs-only")
