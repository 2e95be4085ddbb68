"""What `eval --examples` shows, in the terminal and in the export's report."""

from pathlib import Path
from typing import Any

from edgellm.bundle import Export
from edgellm.cli.common import Output, Result
from edgellm.codegen.report import REPORT, with_grades
from edgellm.errors import QualityError
from edgellm.files.textfiles import read_text
from edgellm.session.answering import require_schema
from edgellm.session.grading import Grades, grade
from edgellm.session.opener import open_session


def evaluate_examples(
    out: Output, export: Export, path: Path, min_accuracy: float | None, **target: Any
) -> Result:
    require_schema(export)
    with open_session(export, progress=out, **target) as session:
        grades = grade(export, session, path, out)
    _show(out, grades)
    result, report = grades.summary(), export.path / REPORT
    try:
        page = with_grades(read_text(report) if report.exists() else "", path.name, result)
        report.write_text(page, encoding="utf-8", newline="\n")
        out.say(f"The plots are in {report}.")
        result["report"] = str(report)
    except OSError as error:
        out.warn(f"Cannot write the plots to {report}: {error.strerror}.")
    if min_accuracy is not None and not grades.accuracy >= min_accuracy:
        raise QualityError(
            f"The accuracy is {grades.accuracy:.4f}, below --min-accuracy {min_accuracy:g}. Add "
            "examples of what it confuses, and train again.",
            **result,
        )
    return result


def _show(out: Output, grades: Grades) -> None:
    def percent(share: float | None) -> str:
        return "     -" if share is None else f"{share:6.1%}"

    out.say(f"{grades.accuracy:.1%} of {len(grades.commands):,} commands are exactly right.\n")
    trades = {trade.threshold or 0: trade for trade in (*grades.trades, grades.as_exported)}
    own = grades.threshold
    rows = [
        [f"{threshold:g}" + ", the model's" * (threshold == own), *map(percent, trade[1:])]
        for threshold, trade in sorted(trades.items())
    ]
    out.table(["Threshold", "Accepted, right", "Accepted, wrong", "Unrelated, rejected"], rows)
    out.say(f"\nOn average the confidence is {grades.calibration_error:.3f} from the share right.")
    if grades.confusions:
        out.say()
        out.table(["Field", "Expected", "Found", "Times", "As in"], grades.confusions)
