"""Records this version's export and results for tests/compat: python -m tools.freeze_release

First give tests/compat/VERSION a board/, a program.py and a program.c that use what is public.
"""

import json
import struct
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import edgellm
from edgellm.files import resources
from edgellm.targets.protocol import FLAG_QUIET, Command, Frame
from edgellm.tokenizer import load_tokenizer
from tests.support import releases
from tests.support.models import FEATURES, random_model, tiny
from tests.support.needs import ROOT
from tests.support.surface import surface

_CASES = ("convolutions", "latent", "softcaps_and_post_norms", "gates_and_head_counts")
_SCHEMA = {
    "type": "object",
    "properties": {"on": {"type": "boolean"}, "room": {"enum": ["hall", "loft"]}},
    "required": ["on", "room"],
    "additionalProperties": False,
}


def _model() -> edgellm.Model:
    """Random, and with every kind of op."""
    tokenizer = load_tokenizer(resources.DEMO_MODEL)
    indexed = FEATURES["indexer"].layers[0]
    layers = [FEATURES[case].layers[0] for case in _CASES]
    spec = replace(tiny(*layers, indexed, vocab_size=tokenizer.size), max_context=128)
    return replace(random_model(spec), tokenizer=tokenizer, stop_tokens=tokenizer.end_tokens)


def _requests(start: int) -> list[bytes]:
    sampler, after = (58982, 20, 0, 7, 0), start + 3
    calls: list[tuple[Command, tuple[int, ...]]] = [
        (Command.HELLO, ()),
        (Command.CHECK_WEIGHTS, ()),
        (Command.FEED, (start, 1, 2, 3)),
        (Command.FEED, (start, 4)),  # refused: the position has moved on
        (Command.CHECKSUM, (after,)),
        (Command.SAMPLE, (after, *sampler)),
        (Command.LOGITS, (after, 2, 5)),
        (Command.LOGPROBS, (after, 4, 5)),
        (Command.SCORE, (1, 2, 2, 1, 7, 8, 9)),
        (Command.SCORE_HIDDEN, (2,)),
        (Command.SCORE_LOGPROBS, (2, 3)),
        (Command.ENCODE, (1, 0, 0, 4, int.from_bytes(b"hall", "little"))),
        (Command.DECODE, (300, 301)),
        (Command.ANSWER, (after, *sampler)),
        (Command.READ_ANSWER, (0,)),
        (Command.RESET, ()),
        (Command.FEED, (start, 2**31)),  # refused: there is no such token
    ]
    return [
        Frame(
            command, 0x1234, number, FLAG_QUIET, 0, struct.pack(f"<{len(words)}I", *words)
        ).encode()
        for number, (command, words) in enumerate(calls)
    ]


def main() -> None:
    release = ROOT / "tests" / "compat" / edgellm.__version__
    if (release / "recorded.json").exists():
        sys.exit(f"{release} is frozen already. Raise the version to make a new release.")
    export = edgellm.export(
        _model(),
        release / "board",
        release / "export",
        name="frozen",
        effort="quick",
        context=96,
        score_rows=16,
        types=[("*.down", "int8")],
        prefix="please",
        schema=_SCHEMA,
        portable=True,
    )
    requests = _requests(len(export.graph.prefix))
    with TemporaryDirectory() as folder:
        work = Path(folder)
        recorded = {
            "python": releases.python_output(release, work),
            "c": releases.c_output(release, export, work),
            "requests": [request.hex() for request in requests],
            "replies": releases.replies(edgellm.export(export, "host", work / "served"), requests),
        }
        names = "".join(f"{line}\n" for line in sorted(surface(work)))
    release.with_name(f"names-{release.name}.txt").write_text(names)
    (release / "recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    main()
