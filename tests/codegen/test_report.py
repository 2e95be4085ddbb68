"""report.html, as a browser shows it."""

import os
import re
import subprocess
from dataclasses import replace

import pytest

from edgellm.bundle.options import Options
from edgellm.codegen.report import report_page
from edgellm.planner import plan_memory
from edgellm.targets.boards import load_board
from tests.support.exports import quick_export
from tests.support.models import AWKWARD, random_model
from tests.support.needs import tool

# Appended to a copy of the page: it replaces the page by what the browser made of it.
PROBE = """<script>
const sizes = query =>
  [...document.querySelectorAll(query)].map(e => e.getBoundingClientRect().width);
const bar = document.querySelector(".bar");
const filled = [...bar.children].reduce((sum, e) => sum + e.getBoundingClientRect().width, 0);
document.body.textContent = [
  "boxes", sizes("svg rect").filter(width => width > 1).length,
  "filled", filled / bar.getBoundingClientRect().width,
  "overflow", document.documentElement.scrollWidth - document.documentElement.clientWidth,
  document.body.innerText].join(" ");
</script>"""


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "out"
    return quick_export(random_model(AWKWARD), out, "nucleo-f446re", context=64)


def test_a_browser_draws_the_plan_to_scale_from_that_one_file(export, tmp_path):
    page = (export.path / "report.html").read_text()
    assert not re.search(r"<script|src=|url\(|https?:", page)
    (tmp_path / "page.html").write_text(page + PROBE)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--disable-quic"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path / 'profile'}"]
    command = [tool("chromium"), *flags, "--dump-dom", (tmp_path / "page.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    boxes, filled, overflow = re.search(r"boxes (\S+) filled (\S+) overflow (\S+)", shown).groups()
    flash = export.plan.regions[0]
    assert int(boxes) > 30 and overflow == "0"
    assert float(filled) == pytest.approx(flash.used_bytes / flash.size_bytes, abs=0.01)
    assert f"estimated at {export.plan.estimated_tokens_per_s:,} tokens/s" in shown
    for text in (f"{export.plan.ram_bytes:,} bytes", "layers.1.ffn.down.weight", "cache and state"):
        assert text in shown


def test_names_stay_text(export):
    placement = plan_memory(export.graph, replace(load_board("sim-m4"), name="<b>"), Options())
    tensors = [export.report["tensors"][0] | {"name": "</table><script>"}]
    page = report_page("model", placement, export.report | {"tensors": tensors})
    assert "<b>" not in page and "&lt;/table&gt;&lt;script&gt;" in page
