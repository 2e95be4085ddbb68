"""Drop the tokens that some sample text never needs, and keep every text encodable."""

from collections.abc import Iterable
from contextlib import suppress

from edgellm.errors import InputError
from edgellm.tokenizer.description import BYTE_TOKEN, steps
from edgellm.tokenizer.host import Tokenizer
from edgellm.tokenizer.merges import forming_merges
from edgellm.tokenizer.template import render_chat

_CONVERSATIONS = (["user", "assistant", "user"], ["system", "user"])


def prune_tokenizer(tokenizer: Tokenizer, text: str, keep: Iterable[int] = ()) -> Tokenizer:
    """A smaller tokenizer that cuts the text, and each of its lines, into the same pieces."""
    description, model = tokenizer.description, tokenizer.description["model"]
    if model["type"] != "BPE" or model["continuing_subword_prefix"] or model["end_of_word_suffix"]:
        raise InputError("Only a plain BPE vocabulary can be pruned. Keep the whole vocabulary.")
    used = {*keep, *tokenizer.encode(text), *_markup_tokens(tokenizer)}
    for line in set(text.splitlines()):
        used.update(tokenizer.encode(line))
    kept = {tokenizer.spellings[token] for token in used} | _alphabet(tokenizer)

    # Merging reaches a token only through its halves.
    halves = forming_merges(model["merges"])
    pending = list(kept)
    while pending:
        found = set(halves.get(pending.pop(), ())) - kept
        kept |= found
        pending += found

    old_ids = sorted(token for token, spelling in tokenizer.spellings.items() if spelling in kept)
    new_id = {old: new for new, old in enumerate(old_ids)}
    vocab = {tokenizer.spellings[old]: new for old, new in new_id.items()}
    merges = [pair for pair in model["merges"] if kept.issuperset((*pair, "".join(pair)))]
    added = [t | {"id": new_id[t["id"]]} for t in description["added_tokens"] if t["id"] in new_id]
    return Tokenizer(
        description | {"model": model | {"vocab": vocab, "merges": merges}, "added_tokens": added},
        start_token=None if tokenizer.start_token is None else new_id[tokenizer.start_token],
        close_token=None if tokenizer.close_token is None else new_id[tokenizer.close_token],
        end_tokens=[new_id[token] for token in tokenizer.end_tokens],
        chat_template=tokenizer.chat_template,
        token_names=tokenizer.token_names,
        source_ids=old_ids,
    )


def _markup_tokens(tokenizer: Tokenizer) -> set[int]:
    """The tokens that have a role, and those of the chat template's own text."""
    template = tokenizer.chat_template or ""
    named = {*tokenizer.token_names.values(), tokenizer.description["model"]["unk_token"]}
    tokens = {token for token, spelling in tokenizer.spellings.items() if spelling in named}
    tokens.update(tokenizer.end_tokens, tokenizer.close_tokens)
    tokens.update(
        t["id"] for t in tokenizer.description["added_tokens"] if t["content"] in template
    )
    for roles in _CONVERSATIONS:
        with suppress(InputError):  # no template, or none for these roles
            messages = [{"role": role, "content": "."} for role in roles]
            tokens.update(tokenizer.encode_markup(render_chat(tokenizer, messages)))
    return tokens


def _alphabet(tokenizer: Tokenizer) -> set[str]:
    """What any text can be spelled with. Byte tokens stand in for the rarer characters."""
    model = tokenizer.description["model"]
    byte_tokens = {spelling for spelling in model["vocab"] if BYTE_TOKEN.fullmatch(spelling)}
    byte_level = any(
        s["type"] == "ByteLevel" for s in steps(tokenizer.description["pre_tokenizer"])
    )
    letters = {spelling for spelling in model["vocab"] if len(spelling) == 1}
    if model["byte_fallback"] and byte_tokens and not byte_level:
        vocab = model["vocab"]
        return byte_tokens | {s for s in letters if tokenizer.token_bytes[vocab[s]].isascii()}
    return letters
