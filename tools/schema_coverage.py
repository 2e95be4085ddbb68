"""How many schemas of a folder compile to flash as they stand, and whether their answers are valid.

    python -m tools.schema_coverage jsonschemabench/data/Glaiveai2K [--spaced]

Random walks through each automaton make answers, which the `jsonschema` package must accept.
"""

import argparse
import json
import random
import re
import sys
from collections import Counter
from pathlib import Path

import jsonschema

from edgellm.errors import InputError
from edgellm.files import resources
from edgellm.grammar import Grammar, Style, compile_schema
from edgellm.grammar.automaton import END
from edgellm.grammar.paths import Action
from edgellm.grammar.tables import pack_tables
from edgellm.tokenizer import load_tokenizer


def random_answer(grammar: Grammar, rng: random.Random) -> bytes:
    """Raises IndexError at a dead end."""
    text, state, counters = b"", 0, [0] * grammar.automaton.n_counters
    while True:
        edges = grammar.automaton.states[state]
        edge = rng.choice(
            [e for e in edges if e.rule.least <= counters[e.rule.counter] <= e.rule.most]
        )
        if edge.low == END:
            return text
        if edge.rule.action:
            counters[edge.rule.counter] = (counters[edge.rule.counter] + 1) * (
                edge.rule.action == Action.COUNT
            )
        text, state = text + bytes([rng.randint(edge.low, edge.high)]), edge.target


def invalid_answers(grammar: Grammar, count: int) -> list[bytes]:
    kind = jsonschema.validators.validator_for(grammar.schema, jsonschema.Draft202012Validator)
    if "dependencies" in grammar.schema_text:  # later drafts would ignore it
        kind = jsonschema.Draft7Validator
    validator, rng = (
        kind(grammar.schema, format_checker=kind.FORMAT_CHECKER),
        random.Random(0),
    )
    answers = (random_answer(grammar, rng) for _ in range(count))
    return [text for text in answers if not validator.is_valid(json.loads(text))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--spaced", action="store_true")
    parser.add_argument("--answers", type=int, default=5, help="for each schema")
    given = parser.parse_args()
    tokenizer, paths = load_tokenizer(resources.DEMO_MODEL), sorted(given.folder.glob("*.json"))
    refusals: Counter[str] = Counter()
    n_invalid = 0
    for path in paths:
        try:
            grammar = compile_schema(
                json.loads(path.read_bytes()), tokenizer, [1], Style(spaced=given.spaced)
            )
            pack_tables(grammar)
        except InputError as error:
            refusals[re.sub(r"^In the schema at '.*?': ", "", str(error))] += 1
            print(f"{path.name}: {error}")
            continue
        for text in invalid_answers(grammar, given.answers):
            n_invalid += 1
            print(f"{path.name}: INVALID {text!r}")
    accepted = len(paths) - refusals.total()
    print(*(f"{count:5} {cause}" for cause, count in refusals.most_common()), sep="\n")
    share = accepted / len(paths)
    print(f"{accepted:,} of {len(paths):,} accepted ({share:.1%}), {n_invalid} invalid answers")
    sys.exit(bool(n_invalid))


if __name__ == "__main__":
    main()
