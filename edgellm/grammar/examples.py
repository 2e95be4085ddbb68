"""The JSONL file of examples: `{"text": ..., "answer": {...}}`, or a null answer if unrelated."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from edgellm.errors import InputError
from edgellm.files.textfiles import read_text
from edgellm.grammar.shapes import AnyOf, Array, Constants, Number, Object, Shape, Text, compact

_FORM = 'Write each line as {"text": "...", "answer": {...}}, with a null answer if unrelated.'


@dataclass(frozen=True)
class Example:
    text: str
    answer: dict[str, Any] | None
    line: int = 0

    @property
    def reply(self) -> str:
        return compact(self.answer).decode()


class _Misfit(ValueError):
    pass


def read_examples(path: Path, shape: Shape | None = None) -> list[Example]:
    """With a shape, every answer is checked against it and gets its keys in the schema's order."""
    lines = enumerate(read_text(path).split("\n"), start=1)
    # Joining two files leaves the second one's byte-order mark at the start of a line.
    rows = ((number, line.lstrip("\ufeff")) for number, line in lines)
    examples = [_parse(line, path, number) for number, line in rows if line.strip()]
    if not any(example.answer is not None for example in examples):
        raise InputError(f"{path} holds no example with an answer. {_FORM}")
    return conform(examples, shape, path) if shape else examples


def write_examples(path: Path, examples: Iterable[Example]) -> None:
    rows = (compact({"text": example.text, "answer": example.answer}) for example in examples)
    path.write_bytes(b"".join(row + b"\n" for row in rows))


def conform(examples: list[Example], shape: Shape, path: Path) -> list[Example]:
    def fitted(example: Example) -> Example:
        try:
            return replace(example, answer=fit(example.answer, shape, "the answer"))
        except _Misfit as problem:
            raise InputError(
                f"{path}, line {example.line}: the schema does not allow the answer "
                f"{example.reply:.200}: {problem}. Correct one of them."
            ) from None

    return [example if example.answer is None else fitted(example) for example in examples]


def fit(value: Any, shape: Shape, name: str) -> Any:
    """The value as the schema spells it. Raises ValueError, which says what is wrong with it."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    match shape:
        case Constants():
            if compact(value) in shape.spellings:
                return value
            for known in map(json.loads, shape.spellings):
                if known == value and isinstance(known, bool) == isinstance(value, bool):
                    return known
            listed = b", ".join(shape.spellings[:8]).decode() + ", ..." * (len(shape.spellings) > 8)
            wanted = f"one of {listed:.200}"
        case Number():
            scale = 10**shape.decimals
            if type(value) in (int, float):
                scaled = Fraction(repr(value)) * scale
                if scaled.denominator == 1 and shape.low <= scaled <= shape.high:
                    return value
            kind = f"number of at most {shape.decimals} decimals" if scale > 1 else "whole number"
            wanted = f"a {kind} from {shape.low / scale:.15g} to {shape.high / scale:.15g}"
        case Text():
            if isinstance(value, str) and shape.shortest <= len(value) <= shape.longest:
                return value
            wanted = f"a string of {shape.shortest} to {shape.longest} characters"
        case Array():
            if isinstance(value, list) and shape.shortest <= len(value) <= shape.longest:
                return [fit(item, shape.item, f"an item of {name}") for item in value]
            wanted = f"an array of {shape.shortest} to {shape.longest} items"
        case Object():
            if isinstance(value, dict):
                return _fit_fields(value, shape, name)
            wanted = "an object"
        case AnyOf():
            problems = []
            for alternative in shape.alternatives:
                try:
                    return fit(value, alternative, name)
                except _Misfit as problem:
                    problems.append(str(problem))
            raise _Misfit(", or ".join(problems[:3]))
    raise _Misfit(f"{name} must be {wanted}")


def _fit_fields(value: dict[str, Any], shape: Object, name: str) -> dict[str, Any]:
    if unknown := value.keys() - {field.name for field in shape.fields}:
        raise _Misfit(f"{name} has no field {min(unknown)!r:.80}")
    if missing := [f.name for f in shape.fields if f.required and f.name not in value]:
        raise _Misfit(f"{name} needs {missing[0]!r:.80}")
    given = (field for field in shape.fields if field.name in value)
    return {f.name: fit(value[f.name], f.shape, f"{f.name!r:.80}") for f in given}


def _parse(line: str, path: Path, number: int) -> Example:
    where = f"{path}, line {number}"

    def unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        last = dict(pairs)
        if twice := [key for key, value in pairs if value is not last[key] and value != last[key]]:
            raise InputError(f"{where} gives {twice[0]!r:.80} two values. Remove one of them.")
        return last

    try:
        row = json.loads(line, object_pairs_hook=unambiguous)
        compact(row)
    except json.JSONDecodeError as error:
        raise InputError(f"{where}, column {error.colno}: {error.msg}. {_FORM}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}. {_FORM}") from None
    if not isinstance(row, dict) or not {"text", "answer"} <= row.keys():
        raise InputError(f'{where} needs both "text" and "answer". {_FORM}')
    if not isinstance(row["text"], str) or not row["text"].strip():
        raise InputError(f'{where}: "text" must be a string that is not empty. {_FORM}')
    if not isinstance(row["answer"], dict | None):
        raise InputError(f'{where}: "answer" must be an object or null. {_FORM}')
    return Example(row["text"], row["answer"], number)
