"""report.html: an export's memory map, buffer lifetimes, accuracy and speed on one page."""

from typing import Any

from edgellm.codegen.render import render
from edgellm.planner.placement import Placement

REPORT = "report.html"
_CHARTED_STEPS = 64  # the pattern repeats with each layer, and more would be too fine to read
GRADES_MARK = "<!-- answers -->\n"  # on both sides of them


def report_page(name: str, placement: Placement, quantisation: dict[str, Any]) -> str:
    graph, plan, program = placement.graph, placement.plan, placement.feeding
    steps = [op.out for op in graph.ops[: min(len(graph.row_ops), _CHARTED_STEPS)]]
    purposes = dict.fromkeys(purpose for region in plan.regions for purpose in region.contents)
    return render(
        REPORT,
        name=name,
        board=placement.request.board,
        plan=plan,
        hues={purpose: (210 + 137 * index) % 360 for index, purpose in enumerate(purposes)},
        encoder=graph.is_encoder,
        steps=steps,
        n_steps=len(graph.body) + 1,
        buffers={b: at for b, at in program.scratch.items() if b.first_step < len(steps)},
        scratch_bytes=program.scratch_bytes,
        quantisation=quantisation,
    )


def with_grades(page: str, file: str, grades: dict[str, Any]) -> str:
    """The page with these results of `eval --examples` as its first section, in place of any."""
    before, *earlier = page.split(GRADES_MARK)
    if not earlier:
        before, heading, rest = page.partition("<h2>")
        earlier = [heading + rest]
    section = render("grades.html", file=file, own=grades, **grades)
    return GRADES_MARK.join([before, section, earlier[-1]])
