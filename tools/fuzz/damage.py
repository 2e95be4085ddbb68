"""Seeded damage to files, and the report of what it caused, for the fuzzers."""

import json
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

_HEADER_BYTES = 3000  # where a changed byte is more than a changed weight
NUMBERS = [0, 1, 2, 3, 7, 48, 1024, 65536, 10**9, 2**31 - 1, 0.5, 1e-30, 1e30, float("nan")]
VALUES: list[Any] = [
    *(*NUMBERS, -1, 2**64, 10**400, 1e-320, float("inf"), None, True, False),
    *("", "x", "yarn", "../x", "\0", "\ud800", [], [0], [[]], [1, 2], ["x", "x"], {}, {"a": {}}),
]


def _places(node: Any) -> Iterator[tuple[Any, Any]]:
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from _places(node[key])


def damage_tree(rng: random.Random, tree: Any, values: list[Any]) -> Any:
    for _ in range(rng.randint(1, 2)):
        places = list(_places(tree))
        (node, key), (other, other_key) = rng.choice(places), rng.choice(places)
        if rng.random() < 0.2 and len(tree) > 1:
            del node[key]
        else:
            value = other[other_key] if rng.random() < 0.2 else rng.choice(values)
            node[key] = json.loads(json.dumps(value))
    return tree


def damage_json(rng: random.Random, path: Path) -> None:
    path.write_text(json.dumps(damage_tree(rng, json.loads(path.read_text()), VALUES)))


def damage_bytes(rng: random.Random, path: Path, header_bytes: int = _HEADER_BYTES) -> None:
    data = bytearray(path.read_bytes())
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(header_bytes, len(data)))
        patch = rng.choice([rng.randbytes(1), rng.randbytes(4), b"\xff" * 4, bytes(4), b"\x01"])
        data[at : at + len(patch)] = patch
    path.write_bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def report(findings: Iterable[str]) -> NoReturn:
    count = 0
    for finding in findings:
        count += 1
        print(finding, flush=True)
    print(f"{count} findings.")
    raise SystemExit(count > 0)
