"""Gives a checkpoint its tokenizer, and says where the two do not fit."""

from pathlib import Path

from edgellm.importers.checkpoint import Checkpoint
from edgellm.tokenizer import Tokenizer, load_tokenizer
from edgellm.tokenizer.fitting import within
from edgellm.tokenizer.vocabularies import UnknownTokenizerError


def paired_tokenizer(
    checkpoint: Checkpoint, given: str | Path | None
) -> tuple[Tokenizer | None, list[str]]:
    """The user's tokenizer, or else the checkpoint's own, and the warnings about it."""
    if given:
        chosen: Tokenizer | None = checkpoint.complete_tokenizer(load_tokenizer(given))
    else:
        try:
            chosen = checkpoint.own_tokenizer()
        except UnknownTokenizerError as error:
            return None, [f"The model will take only token ids. {error}"]
    if chosen is None:
        return None, []
    chosen, beyond = within(chosen, checkpoint.spec.vocab_size)
    warnings = []
    if beyond:
        more = f" and {len(beyond) - 3} more" if len(beyond) > 3 else ""
        warnings.append(
            f"The model's embedding has no row for the added token {', '.join(beyond[:3]):.200}"
            f"{more}, so that is left out of the tokenizer."
        )
    if chosen.close_token is not None and not checkpoint.spec.pooling:
        warnings.append(
            f"The tokenizer ends every text with {chosen.spellings[chosen.close_token]!r:.40} "
            "(add_eos_token, or its post_processor). edgellm does not, so that a prompt stays open."
        )
    return chosen, warnings
