"""A verification as JUnit XML, which CI systems display."""

import re
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from edgellm.errors import EdgellmError

if TYPE_CHECKING:  # a report is withdrawn before anything slow is imported
    from edgellm.verifier import Verification

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def withdraw_report(path: Path) -> None:
    """Turns an earlier run's report into an error, which stands until this run has a result."""
    if path.is_file():
        with path.open("rb") as file:
            is_report = b"<testsuite" in file.read(4096)
        if is_report:
            write_report(path, "edgellm", EdgellmError("The run ended before it had a result."))


def write_report(path: Path, suite_name: str, outcome: "Verification | EdgellmError") -> None:
    """A case for each check that ran, and a skipped one for each thing that was not covered.

    A run that could not finish is one error.
    """
    cases: list[tuple[str, str | None, str]] = []  # its name, how it ended, and the message
    if isinstance(outcome, EdgellmError):
        cases.append(("verify", "error", str(outcome)))
    else:
        cases += [(name, None, "") for name in outcome.passed]
        if outcome.failed:
            cases.append((outcome.failed, "failure", outcome.problem or ""))
        if outcome.quick:
            suite_name += " (quick check)"
            cases.append(("the whole check", "skipped", "This was a quick one. Leave out --quick."))
        cases += [(item.partition(": ")[0], "skipped", item) for item in outcome.not_covered]
    kinds = [kind for _, kind, _ in cases]
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=_NOT_XML.sub("?", suite_name),
        tests=str(len(cases)),
        failures=str(kinds.count("failure")),
        errors=str(kinds.count("error")),
        skipped=str(kinds.count("skipped")),
    )
    for name, kind, message in cases:
        shown = _NOT_XML.sub("?", name)
        case = ElementTree.SubElement(suite, "testcase", classname="edgellm.verify", name=shown)
        if kind:
            text = _NOT_XML.sub("?", message)
            ElementTree.SubElement(case, kind, message=text).text = text
    ElementTree.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
