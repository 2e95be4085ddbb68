"""What a board file says about its processor: `cpu`, `kernels` and the `[compiler]` table."""

import difflib
import re
from dataclasses import dataclass, replace

from edgellm.targets.board_table import NAME, Table

_PLAIN = r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,79}"
# These go into Makefiles and commands, so none may hold a path, a space or a shell's sign.
_FLAG = r"-(m|f(?!plugin)|D|O|static|-specs=)[A-Za-z0-9_.,=+:-]{0,80}"
# Real cores whose names are as near to a known one as a slip of the finger is.
_OTHER_ARM_CORE = re.compile(
    r"cortex-a(5|7|8|9|12|15|17|32|320|34|35|55|510|520|65|73|75|76|77|78|78c|710|715|720|725)(ae)?"
    r"|cortex-r(4|5|7|8|52|52plus|82)(f|ae)?|cortex-x(1|1c|2|3|4|925)|neoverse-(e1|[nv][123])"
)
_LIKENESS = 0.8


@dataclass(frozen=True)
class Cpu:
    name: str  # as board.toml spells it, such as "cortex-m4"
    kernels: str  # the kernel set: "portable", "armv6m", "armv7m", "dsp", "helium", ...
    hosted: bool  # runs an operating system, so the weights are a mapped file
    zig_flags: tuple[str, ...] = ()
    gcc_flags: tuple[str, ...] = ()
    gcc: str = "gcc"
    unicorn_model: str | None = None  # unicorn's name for the core, where it has one
    qemu_model: str | None = None  # for a Cortex-A: the core as `qemu-aarch64 -cpu` names it
    stand_in: str | None = None  # for a Cortex-M: the emulated core that can run its code

    @property
    def dual_issue(self) -> bool:
        """Whether the DSP kernels are ordered for two instructions a cycle."""
        return self.name == "cortex-m7"

    @property
    def has_firmware(self) -> bool:
        """The start-up code is a Cortex-M's. Other bare processors get only the library."""
        return self.hosted or self.stand_in is not None

    @property
    def runs_here(self) -> bool:
        """Whether this computer can run its firmware, natively or in an emulator."""
        return self.name == "host" or bool(self.stand_in or self.qemu_model)


def _cortex_m(core: str, kernels: str, unicorn: str | None, zig: str = "", fpu: str = "") -> Cpu:
    # The hard-float ABI matters even to integer code: GCC drops Helium without it.
    abi, gcc_abi = ("eabihf", ("-mfloat-abi=hard", f"-mfpu={fpu}")) if fpu else ("eabi", ())
    return Cpu(
        name=f"cortex-{core}",
        kernels=kernels,
        hosted=False,
        zig_flags=("-target", f"thumb-freestanding-{abi}", f"-mcpu=cortex_{core}{zig}"),
        gcc_flags=(f"-mcpu=cortex-{core}", "-mthumb", *gcc_abi),
        gcc="arm-none-eabi-gcc",
        unicorn_model=unicorn,
        stand_in=f"cortex-{core}",
    )


def _portable_m(core: str, stand_in: str, gcc_flag: str = "") -> Cpu:
    cpu = replace(_cortex_m(core, "portable", None), stand_in=f"cortex-{stand_in}")
    return replace(cpu, gcc_flags=(gcc_flag, "-mthumb")) if gcc_flag else cpu


def _cortex_a(name: str, kernels: str, qemu_model: str, tuned_for: str) -> Cpu:
    # Only the kernels go beyond ARMv8.0, so the runner can check the processor before they run.
    # A static program starts on any Linux, whatever its C library.
    return Cpu(
        name=name,
        kernels=kernels,
        hosted=True,
        zig_flags=("-target", "aarch64-linux-musl"),
        gcc_flags=(f"-mtune={tuned_for}", "-static"),
        gcc="aarch64-linux-gnu-gcc",
        qemu_model=qemu_model,
    )


_M55 = _cortex_m("m55", "helium", None, "+mve_fp+fp_armv8d16", "auto")
CPUS = {
    cpu.name: cpu
    for cpu in (
        Cpu("host", "host", hosted=True, zig_flags=("-mcpu=baseline",)),
        _cortex_a("cortex-a53", "neon", "cortex-a53", "cortex-a53"),
        _cortex_a("cortex-a57", "neon", "cortex-a57", "cortex-a57"),
        _cortex_a("cortex-a72", "neon", "cortex-a72", "cortex-a72"),
        _cortex_a("carmel", "neon", "cortex-a72", "generic"),
        _cortex_a("cortex-a76", "dotprod", "cortex-a76", "cortex-a76"),
        _cortex_a("cortex-a78ae", "dotprod", "cortex-a76", "cortex-a76"),
        _cortex_a("neoverse-v3ae", "i8mm", "max", "generic"),
        _cortex_m("m0plus", "armv6m", "CORTEX_M0"),
        _cortex_m("m3", "armv7m", "CORTEX_M3"),
        _cortex_m("m4", "dsp", "CORTEX_M4", "+vfp4d16sp", "fpv4-sp-d16"),
        _cortex_m("m7", "dsp", "CORTEX_M7", "+fp_armv8d16", "fpv5-d16"),
        _cortex_m("m33", "dsp", "CORTEX_M33", "+dsp+fp_armv8d16sp", "fpv5-sp-d16"),
        _M55,
        # GCC 12.2 does not know the M85, and the M55's code runs on it.
        replace(
            _cortex_m("m85", "helium", None, "+mve_fp+fp_armv8d16", "auto"),
            gcc_flags=_M55.gcc_flags,
            stand_in=_M55.name,
        ),
        _portable_m("m0", "m0plus"),
        _portable_m("m1", "m0plus"),
        _portable_m("m23", "m33"),
        _portable_m("m35p", "m33"),
        _portable_m("m52", "m55", "-march=armv8.1-m.main"),
    )
}


def read_cpu(top: Table) -> Cpu:
    name = top.get("cpu", str)
    portable = "kernels" in top.values and top.choice("kernels", ("portable",))
    if name in CPUS:
        cpu = replace(CPUS[name], kernels="portable") if portable else CPUS[name]
    elif not portable and (meant := _likely_meant(name)):
        top.fail(
            "cpu",
            f"is {name!r}, which looks like a slip for {meant!r}. Correct it, or add kernels = "
            '"portable" if it is another processor',
        )
    else:
        hosted = "posix.c" in top.get("port", list, [])
        cpu = Cpu(top.word("cpu", name, NAME, "rv32imac"), "portable", hosted)
    return _with_compiler(cpu, top.table("compiler", "gcc gcc_flags zig_target zig_cpu"))


def _likely_meant(name: str) -> str | None:
    if _OTHER_ARM_CORE.fullmatch(name.lower()):
        return None
    known = {_bare(each): each for each in CPUS}
    bare = _bare(name)
    for spelling in (bare, f"cortex{bare}"):
        if exact := known.get(spelling) or known.get(spelling.removesuffix("f")):
            return exact
    near = difflib.get_close_matches(bare, known, 1, _LIKENESS)
    return known[near[0]] if near else None


def _bare(name: str) -> str:
    return re.sub(r"^arm|[^a-z0-9]", "", name.lower().replace("+", "plus"))


def _with_compiler(cpu: Cpu, table: Table) -> Cpu:
    """Each key replaces what the processor comes with."""

    def word(key: str, pattern: str, example: str) -> str:
        return table.word(key, table.get(key, str), pattern, example)

    if "gcc" in table.values:
        cpu = replace(cpu, gcc=word("gcc", f"({_PLAIN}-)?gcc", "riscv32-unknown-elf-gcc"))
    if "gcc_flags" in table.values:
        flags = table.get("gcc_flags", list)
        for flag in flags:
            if not (isinstance(flag, str) and re.fullmatch(_FLAG, flag)):
                table.fail(
                    "gcc_flags",
                    f"has {flag!r}, but takes only -m, -f, -D, -O, -static and --specs= flags, "
                    "one to an entry, with no path. Pass others to make, in CFLAGS",
                )
        cpu = replace(cpu, gcc_flags=tuple(flags))
    if "zig_target" in table.values or "zig_cpu" in table.values:
        zig = ["-target", word("zig_target", _PLAIN, "riscv64-linux-musl")]
        if "zig_cpu" in table.values:
            zig.append(f"-mcpu={word('zig_cpu', _PLAIN, 'cortex_m4')}")
        cpu = replace(cpu, zig_flags=tuple(zig))
    return cpu
