"""A sample of tools.compilers: the simulator's bits under a user's flags, or an error."""

import functools
import re
import shutil
from dataclasses import replace

import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from edgellm.bundle import load_export
from edgellm.codegen.render import TEMPLATES
from edgellm.codegen.runtime import runtime_files
from edgellm.errors import ToolError
from edgellm.targets.kernels import KERNEL_SETS
from tests.support.linux import board_with
from tests.support.needs import tool
from tools.compilers import board_of, build, make_project, printed, same_bits
from tools.compilers.matrix import cases
from tools.compilers.toolchains import Compiler, run

TUNED = ("armv6m", "armv7m", "dsp", "helium")
GCC, CLANG = Compiler("gcc"), Compiler("zig")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    for program in ("qemu-system-arm", "arm-none-eabi-gcc"):
        tool(program)
    return functools.cache(lambda name: make_project(board_of(name), tmp_path_factory.mktemp(name)))


def cases_for(kernels, compiler):
    cpu = board_of(kernels).cpu
    tool(cpu.gcc)
    return cases(cpu, compiler)


@pytest.mark.parametrize(
    ("kernels", "compiler", "case"),
    [
        ("armv6m", "gcc", "protected"),
        ("armv6m", "gcc", "in-ram"),
        ("dsp", "gcc", "profiled"),
        ("armv7m", "zig", "protected"),
        ("armv7m", "gcc", "hardened"),
        ("dsp", "zig", "hardened"),
        ("helium", "gcc", "protected"),
        ("helium", "zig", "partitioned"),
        ("helium", "zig", "hardened"),
        ("portable", "gcc", "pic-base"),
        ("dotprod", "gcc", "protected"),
        ("avx2", "gcc", "intel-syntax"),
    ],
)
def test_two_models_in_one_image_give_the_simulators_bits(kernels, compiler, case, project):
    if board_of(kernels).cpu.hosted:
        board_with(kernels)
    flags = cases_for(kernels, Compiler(compiler))[case].flags
    assert same_bits(project(kernels), Compiler(compiler), flags)


def test_a_routine_that_spoils_its_arguments_is_caught(project, tmp_path):
    sound = project("dsp")
    copy = load_export(shutil.copytree(sound.exports[1].path, tmp_path / "wide"))
    header = copy.path / "src/runtime/el_norm_loops.h"
    header.write_text(header.read_text().replace('"   lsls r3, #16', '"   lsls r3, #15'))
    faulty = replace(sound, exports=(sound.exports[0], copy))
    found = printed(sound.board, build(faulty, GCC, ["-O0"], tmp_path))
    assert [a == b for a, b in zip(found, sound.expected, strict=True)] == [True] * 3 + [False] * 3


def compile_kernels(kernels, compiler, flags, folder, roots=None):
    """An object with every routine of the set, and none of the engine."""
    roots = roots or [path.name for path in (TEMPLATES.parent / "runtime/portable").iterdir()]
    roots = ["el_step.h", *sorted(set(roots) - {"el_processor.h"})]
    for name, text in runtime_files(roots, KERNEL_SETS[kernels]).items():
        (folder / name).write_text(text)
    (folder / "all.c").write_text("".join(f'#include "{root}"\n' for root in roots))
    command = compiler.command(board_of(kernels).cpu, flags)
    run([*command, *flags, f"-I{TEMPLATES}", "-c", "all.c"], folder)
    return folder / "all.o"


def symbols(path):
    with path.open("rb") as file:
        return {
            symbol.name for symbol in ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        }


@pytest.mark.parametrize(
    ("kernels", "name"),
    [("armv6m", "gcc"), ("armv6m", "zig"), ("helium", "gcc"), ("helium", "zig"), ("neon", "gcc")],
)
def test_a_flag_that_cannot_work_stops_the_build_and_is_named(kernels, name, tmp_path):
    compiler = Compiler(name)
    refused = [case for case in cases_for(kernels, compiler).values() if case.refusal]
    assert len(refused) >= 3
    for case in refused:
        flags = [*case.flags, *["-fno-lto"] * (name == "gcc")]  # or the error waits for the link
        with pytest.raises(ToolError, match=case.refusal):
            compile_kernels(kernels, compiler, flags, tmp_path, ["el_int4.h"])


@pytest.mark.parametrize(
    "processor",
    ["cortex-m0plus", "cortex-m23", "cortex-m4", "cortex-m0plus -U__GNUC__ -D__GNUC__=7"],
)
@pytest.mark.parametrize("level", ["-O0", "-Os"])
def test_only_a_reserved_register_trips_the_check(processor, level, tmp_path):
    tool("arm-none-eabi-gcc")

    def compiled(*flags):
        flags = [*f"-mcpu={processor}".split(), level, "-Wall", "-Wextra", "-Werror", *flags]
        return compile_kernels("armv6m", GCC, flags, tmp_path, ["el_shift.h"])

    busy = "-fno-omit-frame-pointer -fPIC -pg --coverage -fstack-protector-all -mapcs"
    made = compiled(*busy.split(), "-fzero-call-used-regs=used-gpr")
    thumb2 = "Thumb-2" in run(["arm-none-eabi-readelf", "-A", made])
    assert thumb2 == (processor == "cortex-m4")
    for flags in (["-ffixed-r5"], ["-fPIC", "-msingle-pic-base"]):
        with pytest.raises(ToolError, match="export --portable, or define EL_BORROW_RESERVED"):
            compiled(*flags)
        compiled(*flags, "-DEL_BORROW_RESERVED")


@pytest.mark.parametrize("kernels", TUNED)
def test_the_compiler_sees_no_routines_body(kernels, project, tmp_path):
    """With -fipa-ra, GCC 6 and 7 keep values in the registers that a body seems to leave alone."""
    defined = symbols(compile_kernels(kernels, GCC, ["-O0"], tmp_path))
    routines = {name.removeprefix("edgellm_") for name in defined if name[:11] == "edgellm_el_"}
    assert len(routines) > 20
    undefined = set()
    for made in project(kernels).exports:  # the index of an LTO object is the compiler's own view
        flags = ["-O0", "-flto", f"-I{made.path}/include", "-c", made.path / f"src/{made.name}.c"]
        run([*GCC.command(made.board.cpu, ()), *flags, "-o", "lto.o"], tmp_path)
        listed = run(["arm-none-eabi-gcc-nm", "lto.o"], tmp_path)
        found = re.findall(rf"(\w) {made.name}_(el_\w+)", listed)
        assert {kind for kind, _ in found} == {"U"}
        undefined |= {name for _, name in found}
    assert routines - undefined <= {"el_copy_words"}  # so the two models call them all


def data_in_code(path):
    """The sections that have both: the assembler marks data with the symbol $d."""
    with path.open("rb") as file:
        elf = ELFFile(file)
        marks = elf.get_section_by_name(".symtab").iter_symbols()
        marked = [elf.get_section(mark["st_shndx"]) for mark in marks if mark.name[:2] == "$d"]
        return [section.name for section in marked if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR]


@pytest.mark.parametrize("kernels", TUNED)
def test_no_routine_reads_its_own_section_so_it_can_be_execute_only(kernels, tmp_path):
    tool("arm-none-eabi-gcc")
    flags = ["-O1", "-mpure-code"]
    assert data_in_code(compile_kernels(kernels, GCC, flags, tmp_path)) == []
    with (tmp_path / "all.c").open("a") as file:
        file.write('EL_ROUTINE(int, el_planted, (void), "ldr r0, =0x12345678\\n bx lr\\n")\n')
    run(
        [*GCC.command(board_of(kernels).cpu, ()), *flags, f"-I{TEMPLATES}", "-c", "all.c"], tmp_path
    )
    assert data_in_code(tmp_path / "all.o") == [".text.edgellm_el_planted"]


def branch_faults(kernels, flags, folder):
    """The routines that start without a BTI, or that return in a way which needs one."""
    listing = run(
        [tool("arm-none-eabi-objdump"), "-d", compile_kernels(kernels, CLANG, flags, folder)]
    )
    routines = re.findall(r"<edgellm_(el_\w+)>:\n(.*?)(?:\n\n|\Z)", listing, re.S)
    assert len(routines) > 20
    return [
        name
        for name, code in routines
        if "f3af 800f" not in code.partition("\n")[0] or re.search(r"\bbx\s+ip", code)
    ]


@pytest.mark.parametrize("kernels", ["dsp", "helium"])
def test_branch_protection_gives_every_routine_its_landing_pad(kernels, tmp_path):
    flags = ["-O1", "-mcpu=cortex-m85"]
    assert branch_faults(kernels, [*flags, "-mbranch-protection=bti"], tmp_path) == []
    assert len(branch_faults(kernels, flags, tmp_path)) > 20
