"""Rewrites the tables of figures in docs/."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def replace_table(page: str, name: str, rows: Iterable[Sequence[str]]) -> None:
    """The one that follows the line `<!-- name -->`. It is printed too."""
    heading, *body = rows
    lines = ["| " + " | ".join(row) + " |\n" for row in (heading, ["---"] * len(heading), *body)]
    print("".join(lines))
    path, pattern = DOCS / page, re.compile(rf"(<!-- {name} -->\n)(\|.*\n)*")
    text, found = pattern.subn(lambda match: match[1] + "".join(lines), path.read_text())
    if found != 1:
        sys.exit(f"{path} needs one line that says <!-- {name} -->.")
    path.write_text(text)
