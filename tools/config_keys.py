"""Changes each setting of each family in turn: `python -m tools.config_keys [ROW...]`.

edgellm must then refuse the checkpoint, or still give the logits of transformers.
"""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from edgellm.errors import InputError
from edgellm.importers import load_model
from tests.support.oracles import ORACLES, TOLERANCE, error, float_logits, saved, upstream_logits

# transformers always uses 8. edgellm follows the setting, as MPT's own code and llama.cpp do.
_FOLLOWED_ONLY_HERE = ("attn_config.alibi_bias_max",)


def _changes(settings: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{name}", settings | {key: new}) for name, new in _changes(value))
        elif isinstance(value, bool):
            yield key, settings | {key: not value}
        elif isinstance(value, int | float):
            yield key, settings | {key: value + 1 if isinstance(value, int) else 3 * value + 0.01}
        elif value is None:
            yield key, settings | {key: 4}


def _faults(row: str, scratch: Path) -> Iterator[str]:
    from transformers import AutoConfig, AutoModelForCausalLM

    folder = Path(shutil.copytree(saved(row)[0], scratch / row))
    file, weights = folder / "config.json", ORACLES[row].build().state_dict()
    for key, settings in _changes(json.loads(file.read_text())):
        if key in _FOLLOWED_ONLY_HERE:
            continue
        file.write_text(json.dumps(settings))
        try:
            ours = float_logits(load_model(folder))
        except InputError:
            continue
        try:
            config = AutoConfig.from_pretrained(folder)
            model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
            model.load_state_dict(weights)
            theirs = upstream_logits(model)
        except Exception:  # transformers has no result to differ from
            continue
        if (difference := error(ours, theirs)) > TOLERANCE:
            yield f"{row}: with another {key}, the logits differ by {difference:.2g} of their range"


def main() -> None:
    first_rows = {oracle.model_type: row for row, oracle in reversed(ORACLES.items())}
    count = 0
    with TemporaryDirectory() as scratch:
        for row in sys.argv[1:] or sorted(first_rows.values()):
            for fault in _faults(row, Path(scratch)):
                print(fault, flush=True)
                count += 1
    print(f"{count} settings are passed over.")
    sys.exit(count > 0)


if __name__ == "__main__":
    main()
