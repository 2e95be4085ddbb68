"""What a model needs to know of its tokenizer: which tokens it can take, and which end a reply."""

from contextlib import suppress

from edgellm.errors import InputError
from edgellm.tokenizer.host import Tokenizer
from edgellm.tokenizer.template import render_chat

_REPLY = "\ue000R\ue001"


def within(tokenizer: Tokenizer, n_rows: int) -> tuple[Tokenizer, list[str]]:
    """Without the added tokens that the embedding has no row for, and their spellings.

    If any other token lacks a row, the tokenizer is not this model's, and stays as it is.
    """
    description, model = tokenizer.description, tokenizer.description["model"]
    beyond = {token: text for token, text in tokenizer.spellings.items() if token >= n_rows}
    added = {token["id"] for token in description["added_tokens"]}
    if not beyond or not beyond.keys() <= added - {tokenizer.start_token, tokenizer.close_token}:
        return tokenizer, []
    if isinstance(vocab := model["vocab"], dict):
        vocab = {text: token for text, token in vocab.items() if token < n_rows}
    else:
        vocab = vocab[:n_rows]
    kept = [token for token in description["added_tokens"] if token["id"] < n_rows]
    smaller = tokenizer.changed(
        description | {"model": model | {"vocab": vocab}, "added_tokens": kept},
        end_tokens=[token for token in tokenizer.end_tokens if token < n_rows],
        token_names={k: v for k, v in tokenizer.token_names.items() if v not in beyond.values()},
    )
    return smaller, [beyond[token] for token in sorted(beyond)]


def reply_ends(tokenizer: Tokenizer) -> list[int]:
    """The tokenizer's end tokens, and the one that its chat template puts after a reply.

    A base model that was tuned for chat often keeps an end token that it no longer writes.
    """
    ends = list(tokenizer.end_tokens)
    added = {token["content"]: token["id"] for token in tokenizer.description["added_tokens"]}
    turns = [("user", "Hello"), ("assistant", _REPLY), ("user", "Thanks")]
    with suppress(InputError):  # no template, or one that the export will warn about
        markup = render_chat(tokenizer, [{"role": role, "content": text} for role, text in turns])
        after = markup.partition(_REPLY)[2].lstrip()
        if found := [text for text in added if text.strip() and after.startswith(text)]:
            ends.append(added[max(found, key=len)])
    return ends
