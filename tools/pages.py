"""Rewrites the tables of figures in docs/."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def replace_table(page: str, name: str, rows: Iterable[Sequence[str]]) -> None:
    """The one that follows the line `<!-- name -->`. It is printed too."""
    lines = []
    for row in rows:
        lines.append(f"| {' | '.join(row)} |\n")
        print(lines[-1], end="", flush=True)
    lines.insert(1, "| --- " * len(row) + "|\n")
    path, pattern = DOCS / page, re.compile(rf"(<!-- {name} -->\n)(\|.*\n)*")
    text, found = pattern.subn(lambda match: match[1] + "".join(lines), path.read_text())
    if found != 1:
        sys.exit(f"{path} needs one line that says <!-- {name} -->.")
    path.write_text(text)
