"""Fuzz the schema compiler and both matchers: python -m tools.fuzz.schemas --seeds 0 200

For a random schema the C matcher, built with sanitizers, makes random answers. The Python matcher
must allow the same tokens at every step, `jsonschema` must accept the text, and the struct must
hold the same value. A damaged schema must compile or be refused with an InputError.
"""

import contextlib
import json
import random
import re
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import click
import jsonschema

from edgellm.codegen.answer_struct import struct_declarations, struct_reader
from edgellm.errors import InputError
from edgellm.files import resources
from edgellm.grammar import Grammar, compile_schema
from edgellm.grammar.layout import unpack_answer
from edgellm.grammar.matcher import Place
from edgellm.grammar.tables import pack_tables
from edgellm.tokenizer import Tokenizer, load_tokenizer

CHECKED_C = ("cc", "-std=c99", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
_WARNINGS = ("-Wall", "-Wextra", "-Wconversion", "-Werror")
_NAMES = (
    *("a", "ab", "A", "has_a", "a_2", "", " ", "class", "NULL", "uint8_t", "1", "-1", "count"),
    *("é", "温度", "🙂", 'q"q', "b\\", "\n", "\0", "*/ #error x", "/*", "??/", "%d", "{{ x }}"),
)
_CONSTANTS: Any = (*_NAMES, 0, 1, 10, -1, 1.5, 1e30, True, False, None, [], [1, "a"], {"a": 1}, {})
_JUNK: Any = (
    *_CONSTANTS,
    10**400,
    float("nan"),
    float("inf"),
    "\ud800",
    "#",
    "#/x",
    "object",
    [[]],
)
_KEYS = (
    "type",
    "enum",
    "const",
    "anyOf",
    "$ref",
    "items",
    "required",
    "properties",
    "maximum",
    *("oneOf", "allOf", "not", "dependencies", "prefixItems", "format", "pattern", "multipleOf"),
    *("additionalProperties", "minLength", "minItems", "exclusiveMinimum"),
    "x-c-name",
    "x-enum-varnames",
)


def random_schema(rng: random.Random, depth: int = 3) -> dict[str, Any]:
    kind = rng.choice(["object", "object", "array", "anyOf"]) if rng.random() < depth / 3 else None
    if kind == "object":
        names = rng.sample(_NAMES[: rng.choice([5, len(_NAMES)])], rng.randint(0, 4))
        return {
            "type": "object",
            "properties": {name: random_schema(rng, depth - 1) for name in names},
            "required": [name for name in names if rng.random() < 0.5],
            "additionalProperties": False,
        }
    least = rng.choice([0, 0, 1, 2])
    most = least + rng.randint(0, 3)
    if kind == "array":
        items = random_schema(rng, depth - 1)
        return {"type": "array", "items": items, "minItems": least, "maxItems": most}
    if kind == "anyOf":
        return {"anyOf": [random_schema(rng, depth - 1) for _ in range(rng.randint(1, 4))]}
    low = rng.randint(-1200, 1200) * 10 ** rng.choice([0, 0, 0, 7]) // rng.choice([1, 100])
    high = low + rng.randint(2, 9) ** rng.randint(1, 12)
    scale = rng.choice([1, 10, 10_000])
    lower, upper = (rng.choice([f"m{e}", f"exclusiveM{e}"]) for e in ("inimum", "aximum"))
    leaves: list[dict[str, Any]] = [
        {"type": "integer", lower: low, upper: high},
        {"type": "number", lower: low / scale, upper: high / scale},
        {"type": rng.choice(["boolean", "null", "integer", "number", ["boolean", "null"]])},
        {"type": "string", "minLength": least, "maxLength": most * rng.choice([1, 3])},
        {"enum": rng.sample(_CONSTANTS, rng.randint(1, 8))},
    ]
    return rng.choice(leaves)


def damaged(value: Any, rng: random.Random) -> Any:
    if rng.random() < 0.05:
        return rng.choice(_JUNK)
    if isinstance(value, list):
        return [damaged(each, rng) for each in value]
    if isinstance(value, dict):
        extra = {rng.choice(_KEYS): rng.choice(_JUNK)} if rng.random() < 0.05 else {}
        return {k: damaged(each, rng) for k, each in value.items() if rng.random() < 0.97} | extra
    return value


def walk_in_c(
    grammar: Grammar, folder: Path, count: int, seed: int = 0, cc: Sequence[str] = CHECKED_C
) -> list[str]:
    """The lines that schema_walker.c writes. A header in `folder` replaces the runtime's."""
    source = struct_declarations(grammar, "fuzz") + struct_reader(grammar, "fuzz")
    (folder / "generated.h").write_text(source.replace('"runtime/', '"'), encoding="utf-8")
    (folder / "tables").write_bytes(pack_tables(grammar))
    shared = (resources.TEMPLATES / each for each in ("runtime/grammar", "runtime/core", "export"))
    flags = [f"-I{each}" for each in (folder, *shared)]
    flags.append(f"-DEL_GRAMMAR_COUNTERS={grammar.automaton.n_counters}u")
    walker = Path(__file__).with_name("schema_walker.c")
    subprocess.run([*cc, *_WARNINGS, *flags, walker, "-o", folder / "walker"], check=True)
    command = [str(folder / "walker"), str(folder / "tables"), str(count), str(seed)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.decode().splitlines()


def check_answers(grammar: Grammar, lines: list[str]) -> list[Any]:
    """Raises AssertionError or jsonschema's ValidationError. Returns the values."""
    matcher, validator = grammar.matcher, jsonschema.Draft202012Validator(grammar.schema)

    @cache
    def follow(place: Place, step: str) -> tuple[Place, bytes]:
        token, *claimed = map(int, step.split(","))
        options = matcher.options(place)
        forced = options.forced is not None
        assert claimed == [forced, len(options.tokens), options.tokens.sum()], (place, step)
        assert options.forced in (None, token), (place, step)
        return matcher.after(place, token), matcher.texts[token]

    values = []
    for line in lines:
        steps, _, struct = line.partition("=")
        place, text = matcher.start, b""
        for step in steps.split():
            place, more = follow(place, step)
            text += more
        assert len(steps.split()) <= grammar.max_tokens
        assert matcher.accepts(text), text
        value = json.loads(text.decode())
        validator.validate(value)
        answer = unpack_answer(grammar.struct, bytes.fromhex(struct))
        assert (answer.json, answer.value) == (text, value), (text, answer)
        values.append(value)
    return values


def check_damaged(seed: int, tokenizer: Tokenizer) -> bool:
    """Whether the damaged schema still compiled."""
    rng = random.Random(seed)
    with contextlib.suppress(InputError):
        grammar = compile_schema(damaged(random_schema(rng), rng), tokenizer, tokenizer.end_tokens)
        pack_tables(grammar)
        source = struct_declarations(grammar, "x") + struct_reader(grammar, "x")
        assert re.sub(r"/\*.*?\*/", "", source).isascii()
        return True
    return False


@click.command(context_settings={"show_default": True})
@click.option("--seeds", nargs=2, type=int, default=(0, 100), help="The first, and the end.")
@click.option("--answers", default=200, help="For each schema.")
@click.option("--tokenizer", "path", type=Path, default=resources.DEMO_MODEL / "tokenizer.json")
def main(seeds: tuple[int, int], answers: int, path: Path) -> None:
    tokenizer = load_tokenizer(path)
    for seed in range(*seeds):
        schema = random_schema(random.Random(seed))
        click.echo(f"{seed}: {json.dumps(schema):.90}")
        grammar = compile_schema(schema, tokenizer, tokenizer.end_tokens)
        with tempfile.TemporaryDirectory() as folder:
            check_answers(grammar, walk_in_c(grammar, Path(folder), answers, seed))
        for variant in range(20):
            check_damaged(20 * seed + variant, tokenizer)


if __name__ == "__main__":
    main()
