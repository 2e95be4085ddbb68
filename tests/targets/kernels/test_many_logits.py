"""The vector loop that counts a segment of logits, against the engine's own loop."""

import subprocess
from pathlib import Path

import pytest

from edgellm.codegen.render import TEMPLATES
from edgellm.codegen.runtime import runtime_files
from edgellm.targets.kernels.linux import host_features, usable_sets
from tests.support import needs


@pytest.mark.parametrize(("borrow", "status"), [("borrow;", 0), ("borrow / 2;", 1)])
def test_logits_that_are_counted_together_fill_the_same_buckets(borrow, status, tmp_path):
    if "vector" not in (kernels := usable_sets(host_features())[0]).folders:
        pytest.skip("This processor has no vector kernels.")
    for name, text in runtime_files(["el_many_logits.h"], kernels).items():
        (tmp_path / name).write_text(text.replace("- borrow;", f"- {borrow}"))
    source, program = Path(__file__).with_name("many_logits.c"), tmp_path / "program"
    flags = ["-O1", "-march=native", "-fsanitize=undefined", "-fno-sanitize-recover"]
    includes = [f"-I{tmp_path}", f"-I{TEMPLATES}"]
    subprocess.run([needs.tool("gcc"), *flags, *includes, source, "-o", program], check=True)
    assert subprocess.run([program]).returncode == status
