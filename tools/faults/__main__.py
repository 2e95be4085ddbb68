"""Measures `verify`: python -m tools.faults [--text-model CHECKPOINT] [--faults N] [--seed N]"""

import json
import random
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import click

import edgellm
from edgellm.bundle import Export
from edgellm.files.resources import DEMO_MODEL
from tools.faults import Bench

# Beside the demo's enums and numbers, so that the schema has every shape.
_MORE_FIELDS = {
    "note": {"type": "string", "maxLength": 6},
    "steps": {"type": "array", "maxItems": 3, "items": {"type": "boolean"}},
    "when": {"anyOf": [{"type": "null"}, {"type": "integer", "minimum": -5, "maximum": 300}]},
}


def _exports(text_model: str, tokenizer: str | None, folder: Path) -> dict[str, Export]:
    schema = json.loads((DEMO_MODEL / "schema.json").read_text("utf-8"))
    schema["properties"] |= _MORE_FIELDS
    own = {"tokenizer": tokenizer} if tokenizer else {}
    settings: dict[str, tuple[str | Path, dict[str, Any]]] = {
        "text": (text_model, {"context": 128, "score_rows": 16, **own}),
        "endless": (text_model, {"context": 64, "endless": True, "prefix": "Once upon", **own}),
        "schema": (DEMO_MODEL, {"context": 128, "schema": schema}),
    }
    # The portable kernels, which are C on every machine, and a microcontroller's chunk.
    shared: dict[str, Any] = {"effort": "quick", "portable": True, "chunk": 8}
    return {
        name: edgellm.export(model, "host", folder / name, **shared, **more)
        for name, (model, more) in settings.items()
    }


@click.command(help=__doc__)
@click.option("--text-model", default=str(DEMO_MODEL), help="[default: the demo's model]")
@click.option("--tokenizer", help="For that model, in place of its own.")
@click.option("--faults", "n_faults", default=300, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(text_model: str, tokenizer: str | None, n_faults: int, seed: int) -> None:
    total: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        exports = _exports(text_model, tokenizer, Path(scratch))
        for name, export in exports.items():
            lines = Bench(export, Path(scratch, f"{name}-lines"), ["-O0", "--coverage"]).coverage()
            reached, compiled = map(sum, zip(*lines.values(), strict=True))
            click.echo(
                f"{name}: verify runs {reached} of {compiled} lines, {reached / compiled:.1%}"
            )
            bench, verdicts = Bench(export, Path(scratch, f"{name}-faults")), Counter[str]()
            if failed := bench.failed_check():
                raise click.ClickException(f"With no fault planted, {name} fails in {failed}.")
            faults = bench.faults(random.Random(f"{seed} {name}"))
            while verdicts.total() < n_faults // len(exports):
                if finding := bench.judge(next(faults)):
                    verdicts[finding.verdict] += 1
                    click.echo(f"  {finding.verdict:9}{finding.fault} {finding.detail}".rstrip())
            click.echo(f"{name}: {dict(verdicts)}")
            total += verdicts
    share = total["caught"] / max(total["caught"] + total["missed"], 1)
    click.echo(f"In all: {dict(total)}. Caught, of those that change a result: {share:.1%}")


if __name__ == "__main__":
    main()
