"""A small task with an enum, a number and a string. Its sentences are generated."""

import json
import random

from edgellm.grammar.numbers import spell
from tests.support.schemas import integer, record

SCHEMA = record(
    ["sugars", "name"],
    drink={"enum": ["tea", "café", "cocoa"]},
    sugars=integer(0, 9),
    name={"type": "string"},
)
_DRINKS = {"tea": ["tea", "cup of tea"], "café": ["café", "coffee"], "cocoa": ["hot chocolate"]}
_NAMES = ["Ada", "Bo", "Zoë", "Jean Luc", "Omar", "Mei Ling", "Tariq", "Ines", "Kofi", "Anne Marie"]
_OTHER = ["what time is it", "I spilled my {}", "my {} was awful", "open the window", "who is {}"]


def rows(count, seed=0):
    rng, made = random.Random(seed), []
    for _ in range(count):
        drink = rng.choice(list(_DRINKS))
        said, answer = rng.choice(_DRINKS[drink]), {"drink": drink}
        if rng.random() < 0.15:
            made.append({"text": rng.choice(_OTHER).format(said), "answer": None})
            continue
        text = f"{rng.choice(['make a', 'I would like a', 'please get me a', 'a'])} {said}"
        if rng.random() < 0.6:
            answer["sugars"] = sugars = rng.randrange(6)
            text += f" with {rng.choice([str(sugars), *spell(sugars)]) if sugars else 'no'} sugars"
        if rng.random() < 0.5:
            answer["name"] = rng.choice(_NAMES)
            text += f" for {answer['name']}"
        made.append({"text": text, "answer": answer})
    return made


def write(folder, made, name="examples.jsonl"):
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in made)
    (folder / name).write_text("".join(lines), "utf-8")
    return folder / name
