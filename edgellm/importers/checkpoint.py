"""What each file format's reader returns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from edgellm.importers.mapping import Stored
from edgellm.model import Commands
from edgellm.spec import ModelSpec
from edgellm.tokenizer import Tokenizer


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    spec: ModelSpec
    tensors: Stored
    # Not called when the user names a tokenizer, which is the way round one that cannot be read.
    own_tokenizer: Callable[[], Tokenizer | None] = lambda: None
    complete_tokenizer: Callable[[Tokenizer], Tokenizer] = lambda given: given  # the user's
    adapter: str | None = None  # the id or path of one that is merged in, and not the folder's own
    stop_tokens: tuple[int, ...] = ()
    warnings: tuple[str, ...] = ()
    commands: Commands | None = None


def unfollowed_warning(file: str, keys: list[str]) -> str:
    return (
        f"{file} sets {', '.join(keys)}, which edgellm does not follow, so it may generate other "
        "tokens. To constrain the output, use --schema or --stop."
    )


def requantising_warning(path: Path, types: str) -> str:
    return (
        f"{path.name} is already quantised ({types}), and quantising it again compounds the "
        "error. Prefer the float32, float16 or bfloat16 original."
    )
