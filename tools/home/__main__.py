"""Write the demo's examples: python -m tools.home -o FOLDER"""

import json
import random
import re
import tomllib
from pathlib import Path
from typing import Any

import click

from edgellm.grammar.examples import Example, write_examples
from edgellm.grammar.numbers import spell
from tools.commands import generate

_HERE = Path(__file__).parent
_PHRASES = tomllib.loads((_HERE / "phrases.toml").read_text(encoding="utf-8"))
_SECTIONS = {name: each for name, each in _PHRASES.items() if ":" in name or name == "unrelated"}
_PLAIN_SHARE = 0.25  # from the templates of the decoder's demo
_KEYS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")


def schema() -> dict[str, Any]:
    """The decoder's, with every constant at the same number, and then a room and a field more."""
    document = generate.schema()
    document["properties"]["room"]["enum"].append("other")
    document["properties"]["colour"] = {"enum": list(_PHRASES["colours"])}
    return document


def _expand(template: str, words: dict[str, list[str]], rng: random.Random, used: set[str]) -> str:
    def fill(match: re.Match[str]) -> str:
        used.add(match[1])
        return _expand(rng.choice(words[match[1]]), words, rng, used)

    text = re.sub(r"\(([^()]*)\)", lambda match: rng.choice(match[1].split("|")), template)
    return " ".join(re.sub(r"\{(\w+)\}", fill, text).split())


def _said(number: int, rng: random.Random) -> str:
    return str(number) if rng.random() < 0.5 else " ".join(spell(number))


def _places(room: str) -> dict[str, list[str]]:
    if room == "here":
        where = ["", "", "", "", "", "in here", "here", "in (this|the|my) room"]
        things = ["(the|the|the|my|this|these|) {device} {where}"] * 8 + ["the room {device}"]
        return {"where": where, "it": things}
    places = {
        "room": _PHRASES["rooms"][room],
        "where": ["(in|in|in|in|of|for) (the|the|the|my|our|) {room}"],
        "it": ["(the|the|my|our|) {room} {device}", "(the|the|my|) {device} {where}"],
    }
    if room == "all":
        places["where"] += ["(everywhere|in every room|in all rooms|all over the house)"]
        places["it"] += ["all (the|the|my|of the|) {device}", "(all|every) {device}"]
    elif room != "other":
        places["it"] = [*places["it"] * 6, "all (the|) {device} {where}"]
    return places


def _example(rng: random.Random) -> Example:
    weights = [section.get("weight", 1) for section in _SECTIONS.values()]
    [(name, section)] = rng.choices(list(_SECTIONS.items()), weights)
    template = rng.choice(section["orders"] + section.get("remarks", []))
    words = _PHRASES["words"] | {"number": [_said(rng.randint(1, 60), rng)]}
    used: set[str] = set()
    if name == "unrelated":
        answer, text = None, _expand(template, words, rng, used)
    else:
        devices, _, rest = name.partition(":")
        action, *implied = rest.split()
        device = rng.choice([*devices.split(), devices.split()[0]])
        room = rng.choice([*_PHRASES["rooms"], *["here"] * (0 if "{room}" in template else 8)])
        colour = rng.choice(list(_PHRASES["colours"]))
        value = rng.choice([rng.randint(0, 100), 10 * rng.randint(1, 10)])
        value = rng.randint(1, 30) if device == "heating" else value
        unit = "(degrees|degrees|)" if device == "heating" else "(percent|percent|%|per cent|)"
        own = _PHRASES["devices"][device]
        words |= _places(room) | {"device": own["nouns"], "level": own.get("levels", [])}
        words |= {"colour": _PHRASES["colours"][colour], "value": [f"{_said(value, rng)} {unit}"]}
        if "{number} degrees" in template:
            words["number"], used = [_said(value, rng)], {"value"}
        text = _expand(template, words, rng, used)
        answer = {"device": device, "room": room, "action": action}
        answer["room"] = room if used & {"room", "where", "it"} else "here"
        answer |= (
            {"value": int(implied[0]) if implied else value} if implied or "value" in used else {}
        )
        answer |= {"colour": colour} if "colour" in used else {}
    words["number"] = [_said(rng.randint(1, 60), rng)]
    return Example(_dressed(text, template in section["orders"], words, rng), answer)


def _dressed(text: str, is_order: bool, words: dict[str, list[str]], rng: random.Random) -> str:
    """With what people put around a command, none of which changes its answer."""
    around = [
        (0.12 * is_order, "@ {when}"),
        (0.4 * is_order, "{ask} @"),
        (0.03 * is_order, "{when} @"),
        (0.05 * is_order, "@ {purpose}"),
        (0.05 * is_order, "{reason}, @"),
        (0.15, "@ {thanks}"),
        (0.2, "{wake} @"),
        (0.03, "@ {name}"),
    ]
    for chance, frame in around:
        if rng.random() < chance:
            text = _expand(frame, words, rng, set()).replace("@", text)
    return text


def _mistyped(example: Example, rng: random.Random) -> Example:
    """One slip of a finger, but never in a number."""
    words = example.text.split()
    at = rng.randrange(len(words))
    word = words[at]
    if (
        len(word) < 4
        or not word.isalpha()
        or not word.isascii()
        or "value" in (example.answer or {})
    ):
        return example
    cut = rng.randrange(1, len(word) - 1)
    letter, following = word[cut].lower(), word[cut + 1]
    row = next(keys for keys in _KEYS if letter in keys)
    beside = row[abs(row.index(letter) - 1)]
    slip = rng.choice([following, following + letter, 2 * letter + following, beside + following])
    words[at] = word[:cut] + slip + word[cut + 2 :]
    return Example(" ".join(words), example.answer)


def examples(count: int, seed: int) -> list[Example]:
    rng, n_plain = random.Random(seed), round(count * _PLAIN_SHARE)
    made = generate.generate(seed, n_plain, 1)["train"]
    made += [_example(rng) for _ in range(count - n_plain)]
    return [_mistyped(each, rng) if rng.random() < 0.25 else each for each in made]


def written_examples() -> list[Example]:
    found = []
    for line in (_HERE / "dev.txt").read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            text, _, meaning = line.partition(" |")
            parts = meaning.split()
            answer: dict[str, Any] = dict(zip(("device", "room", "action"), parts, strict=False))
            for last in parts[3:]:
                answer |= {"value": int(last)} if last.isdigit() else {"colour": last}
            found.append(Example(text, answer or None))
    return found


@click.command()
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), required=True)
@click.option("--count", type=click.IntRange(4), default=24_000, show_default=True)
def main(output: Path, count: int) -> None:
    """Write train.jsonl, dev.jsonl and schema.json for `edgellm train`."""
    try:
        output.mkdir(parents=True, exist_ok=True)
        write_examples(output / "train.jsonl", examples(count, seed=0))
        write_examples(output / "dev.jsonl", [*written_examples(), *examples(150, seed=1)])
        (output / "schema.json").write_text(json.dumps(schema(), indent=2) + "\n")
    except OSError as error:
        raise click.UsageError(f"Cannot write {output}: {error.strerror}.") from None


if __name__ == "__main__":
    main()
