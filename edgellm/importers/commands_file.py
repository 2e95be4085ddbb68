"""commands.json: a trained encoder's schema, vocabulary, calibration and threshold."""

import json
from pathlib import Path
from typing import Any

from edgellm.errors import InputError
from edgellm.files.textfiles import read_json
from edgellm.model import Commands
from edgellm.simulator.sampling import ONE
from edgellm.tokenizer.words import Vocabulary, piece_hash

COMMANDS = "commands.json"
_VERSION = 1


def commands_text(commands: Commands) -> str:
    vocabulary = commands.vocabulary
    stored = {
        "version": _VERSION,
        "threshold": round(commands.threshold / ONE, 5),
        "schema": json.loads(commands.schema),
        "implied": commands.implied,
        "calibration": commands.calibration,
        "piece_rows": vocabulary.piece_rows,
        "buckets": vocabulary.buckets,
        "pieces": " ".join(vocabulary.pieces),
    }
    return json.dumps(stored, indent=1) + "\n"


def read_commands(path: Path) -> Commands:
    """grammar.reading.check_commands holds the result against its schema and its model."""
    stored = read_json(path)
    if stored.get("version") != _VERSION:
        raise InputError(f"{path} is not of version {_VERSION}. Upgrade edgellm, or train again.")
    threshold = stored.get("threshold")
    if type(threshold) not in (int, float) or threshold is None or not 0 <= threshold <= 1:
        raise InputError(f"{path} needs a threshold from 0 to 1. Correct it.")
    try:
        pieces = tuple(stored["pieces"].split(" "))
        piece_rows, buckets = _whole_numbers([stored["piece_rows"], stored["buckets"]])
        hashes = list(map(piece_hash, pieces))
        if hashes != sorted(set(hashes)) or len(pieces) > piece_rows or buckets < 1:
            raise ValueError("its pieces no longer match the embedding's rows")
        return Commands(
            schema=json.dumps(stored["schema"]),
            vocabulary=Vocabulary(pieces, piece_rows, buckets),
            implied=tuple(map(_whole_numbers, stored["implied"])),
            calibration=_whole_numbers(stored["calibration"]),
            threshold=round(threshold * ONE),
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is damaged: {problem}. Restore it, or train again.") from None


def _whole_numbers(values: Any) -> tuple[int, ...]:
    if any(type(value) is not int for value in values):
        raise ValueError(f"{values!r:.60} should be whole numbers")
    return tuple(values)
