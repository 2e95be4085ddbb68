"""Records this version's export and results for tests/compat: python -m tools.freeze_release

First give tests/compat/VERSION a board/, a program.py and a program.c that use what the version
adds, and bring the models and requests below up to date with it.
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
from tests.support import encoders, releases
from tests.support.models import FEATURES, random_model, tiny
from tests.support.needs import ROOT
from tests.support.surface import surface

_CASES = ("sides_and_shared_caches", "delta_rule", "positions_and_parallel")
_SCHEMA = {
    "type": "object",
    "properties": {"on": {"type": "boolean"}, "room": {"enum": ["hall", "loft"]}},
    "required": ["on", "room"],
    "additionalProperties": False,
}


def _model() -> edgellm.Model:
    """Random, and with every kind of op that the last release lacks."""
    tokenizer = load_tokenizer(resources.DEMO_MODEL)
    layers = [FEATURES[case].layers[0] for case in _CASES]
    layers.append(FEATURES[_CASES[0]].layers[2])  # it reads the first one's cache
    spec = tiny(*layers, vocab_size=tokenizer.size, learned_positions=True)
    spec = replace(spec, max_context=128)
    return replace(random_model(spec), tokenizer=tokenizer, stop_tokens=tokenizer.end_tokens)


def _requests(start: int) -> list[bytes]:
    sampler, after = (58982, 20, 0, 7, 0), start + 3
    calls: list[tuple[Command, tuple[int, ...]]] = [
        (Command.HELLO, ()),
        (Command.CHECK_WEIGHTS, ()),
        (Command.FEED, (start, 1, 2, 3)),
        (Command.SAVE, (after, 0)),
        (Command.SPECULATION, (2, 32768)),
        (Command.FEED_AHEAD, (after, 2, 4, 5, 9)),
        (Command.FEED_AHEAD, (after + 1, 0, 5, 6)),
        (Command.CHECKSUM, (after + 3,)),
        (Command.REWIND, (after + 3, after)),  # refused: the model has recurrent state
        (Command.RESTORE, (after + 3, 0)),
        (Command.BIAS, (0, 300, 163840)),
        (Command.STEER, (*sampler, 1311, 32768, 16384, 0, 1)),
        (Command.MASK, (0, 1 << 20 | 9, 0xFFFF0F0F)),
        (Command.DRAW, (after, 1, 2)),
        (Command.GENERATE, (after, *sampler, 3, 0)),
        (Command.RESET, ()),
        (Command.FEED, (start, 1, 2, 3)),
        (Command.ANSWER, (after, *sampler)),
        (Command.READ_ANSWER, (0,)),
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
        types=[("*.down", "int5")],
        shortlist=64,
        speculation=True,
        prefix="please",
        schema=_SCHEMA,
        portable=True,
    )
    edgellm.save_model(encoders.random_encoder(encoders.LEVELS, n_layers=1), release / "trained")
    edgellm.export(release / "trained", release / "board", release / "sentences", updatable=True)
    edgellm.export(encoders.text_encoder(), release / "board", release / "embeddings", context=16)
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
