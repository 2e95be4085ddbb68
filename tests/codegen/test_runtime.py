import re
from collections import defaultdict

import pytest

from edgellm.codegen.runtime import RUNTIME, runtime_files
from edgellm.targets.kernels import KERNEL_SETS

_DEFINITIONS = re.compile(
    r"^static[^(=;\n]*\b(el_\w+)\s*(?:[=\[]|\((?![^{;]*\);))"  # but not a prototype
    r"|^(?:}|typedef [^(\n]*) (el_\w+);|^#define (EL_\w+)",
    re.M,
)


def clashes(files):
    homes = defaultdict(set)
    for file, text in files.items():
        for names in _DEFINITIONS.findall(text):
            homes["".join(names)].add(file)
    return {name: found for name, found in homes.items() if len(found) > 1}


@pytest.mark.parametrize("kernels", KERNEL_SETS.values(), ids=KERNEL_SETS)
@pytest.mark.parametrize("addon", ["grammar", "commands"])
def test_any_mix_of_ops_and_add_ons_can_share_one_translation_unit(kernels, addon):
    folders = ("ops", "engine", "text", "steering", "speculation", addon)
    roots = [f"{folder}/{path.name}" for folder in folders for path in (RUNTIME / folder).iterdir()]
    files = runtime_files([*roots, "el_int4.h", "el_int5.h", "el_int8.h"], kernels)
    assert not clashes(files)
    assert clashes(files | {"planted.h": "static void el_max(void)"}).keys() == {"el_max"}
