"""The tokenizer on the host: the `tokenizers` library, with control tokens out of users' reach."""

import codecs
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from edgellm.errors import InputError
from edgellm.tokenizer.description import BYTE_TOKEN, Description, byte_level_bytes, steps


def build_backend(description: Description) -> Any:
    """The library's tokenizer for a description."""
    import tokenizers

    try:
        return tokenizers.Tokenizer.from_str(json.dumps(description))
    except BaseException as error:
        # The library raises bare Exception, and its panics derive from BaseException.
        if isinstance(error, KeyboardInterrupt | SystemExit):
            raise
        raise InputError(
            f"The tokenizer's description is not valid ({error}). Use an intact tokenizer file."
        ) from None


class Tokenizer:
    """Treat it as immutable.

    `start_token` is what `encode` puts first, and `close_token` what follows a text that an encoder
    reads whole. `token_names` holds the spellings that a chat template may use, such as
    `bos_token`. After pruning, `source_ids` gives the id that each token had in the checkpoint.
    """

    def __init__(
        self,
        description: Description,
        *,
        start_token: int | None = None,
        end_tokens: Iterable[int] = (),
        chat_template: str | None = None,
        token_names: Mapping[str, str] | None = None,
        source_ids: Iterable[int] = (),
        close_token: int | None = None,
    ) -> None:
        backend = build_backend(description | {"truncation": None, "padding": None})
        # The library's own spelling fills in defaults and settles the ids of added tokens.
        self.description: Description = json.loads(backend.to_str())
        self.description["post_processor"] = None
        self.start_token, self.close_token = start_token, close_token
        self.end_tokens = tuple(dict.fromkeys(end_tokens))
        self.chat_template = chat_template
        self.token_names = dict(token_names or {})
        self.source_ids = tuple(source_ids)
        self.spellings: dict[int, str] = {i: token for token, i in backend.get_vocab().items()}
        if not self.spellings:
            raise InputError("The tokenizer has no tokens. Use an intact tokenizer file.")
        self.size = max(self.spellings) + 1
        if self.size > 2 * len(self.spellings) + 1024:
            raise InputError(
                f"The tokenizer has {len(self.spellings)} tokens but uses the id {self.size - 1}. "
                "Use an intact tokenizer file."
            )
        for token in (*self.end_tokens, *self.start_tokens, *self.close_tokens):
            if token not in self.spellings:
                raise InputError(
                    f"The start or end token {token} is not among the tokenizer's {self.size} "
                    "tokens. Correct the tokenizer's settings."
                )
        self.control_tokens = frozenset(
            token["id"] for token in self.description["added_tokens"] if token["special"]
        )

    @property
    def start_tokens(self) -> list[int]:
        """The start token alone, or nothing."""
        return [] if self.start_token is None else [self.start_token]

    @property
    def close_tokens(self) -> list[int]:
        return [] if self.close_token is None else [self.close_token]

    def changed(self, description: Description | None = None, **settings: Any) -> "Tokenizer":
        """A copy with another description, or with some of the constructor's settings replaced."""
        names = "start_token close_token end_tokens chat_template token_names source_ids"
        own = {name: getattr(self, name) for name in names.split()}
        return Tokenizer(description or self.description, **own | settings)

    def encode(self, text: str, start: bool = True) -> list[int]:
        """The ids of a user's text. Text that spells a control token stays text."""
        ids = self._encode_plain(self._plain_backend, text)
        return [*self.start_tokens, *ids] if start else ids

    def encode_after_markup(self, text: str) -> list[int]:
        """Like `encode`, for text behind a control token, where some tokenizers add no space."""
        return self._encode_plain(self._inner_backend, text)

    def encode_markup(self, text: str, opens: bool = True) -> list[int]:
        """The ids of trusted text, such as a template's, in which control tokens count.

        `opens` is false for markup that continues a conversation.
        """
        return run_backend(self._markup_backend if opens else self._inner_markup_backend, text)

    def decode(self, ids: Iterable[int], after: Sequence[int] | None = None) -> str:
        """The text of `ids`, without control tokens. See `decoder` for `after`."""
        decoder = self.decoder(after)
        return "".join(map(decoder.push, ids)) + decoder.flush()

    def decoder(self, after: Sequence[int] | None = None) -> "StreamDecoder":
        """A decoder for the tokens that follow `after`, usually the prompt.

        The space that SentencePiece puts before a text is dropped only where a text opens:
        behind the start token, or when `after` is empty. A continuation keeps its space.
        """
        opening = after is not None and (len(after) == 0 or after[-1] == self.start_token)
        return StreamDecoder(self, opening)

    def save(self, folder: Path) -> None:
        """Write `tokenizer.json` and `tokenizer_config.json`, the same bytes every time."""
        odd = {key: text for key, text in self.token_names.items() if not key.endswith("_token")}
        config: dict[str, Any] = {
            **{key: text for key, text in self.token_names.items() if key not in odd},
            **({"extra_special_tokens": odd} if odd else {}),
            **({"close_token_id": self.close_token} if self.close_tokens else {}),
            "add_bos_token": self.start_token is not None,
            "end_token_ids": list(self.end_tokens),
            "chat_template": self.chat_template,
        }
        if self.start_token is not None:
            config["bos_token"] = self.spellings[self.start_token]
        if self.source_ids:
            config["source_ids"] = self.source_ids
        folder.mkdir(parents=True, exist_ok=True)
        for name, value in ("tokenizer.json", self.description), ("tokenizer_config.json", config):
            text = json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
            (folder / name).write_bytes(text.encode() + b"\n")

    @cached_property
    def token_bytes(self) -> tuple[bytes, ...]:
        """What each id adds in the middle of a text. Control tokens and unused ids add nothing."""
        kinds = {step["type"] for step in steps(self.description["decoder"])}
        added = {token["id"] for token in self.description["added_tokens"]}

        def text_of(token: int) -> bytes:
            spelling = self.spellings.get(token)
            if spelling is None or token in self.control_tokens:
                return b""
            if "ByteLevel" in kinds:
                return (token not in added and byte_level_bytes(spelling)) or spelling.encode()
            if "ByteFallback" in kinds and (match := BYTE_TOKEN.fullmatch(spelling)):
                return bytes.fromhex(match[1])
            return self._join(["a", spelling])[1:].encode()

        return tuple(map(text_of, range(self.size)))

    @cached_property
    def drops_opening_space(self) -> bool:
        """Whether decoding removes one space from the front of a text."""
        for token, text in enumerate(self.token_bytes):
            if text.startswith(b" ") and text.isascii():
                return self._join([self.spellings[token]]).encode() == text[1:]
        return False

    @cached_property
    def plain_description(self) -> Description:
        """The description from which no text can reach a control token."""
        added = self.description["added_tokens"]
        model = self.description["model"]
        if model["type"] != "BPE":
            return self.description
        hidden = {token["content"] for token in added if token["special"]}
        # The library numbers added tokens anew unless the vocabulary holds them.
        vocab = model["vocab"] | {token["content"]: token["id"] for token in added}
        for spelling in hidden - {model["unk_token"]}:
            del vocab[spelling]
        merges = [pair for pair in model["merges"] if hidden.isdisjoint((*pair, "".join(pair)))]
        return self.description | {
            "added_tokens": [token for token in added if not token["special"]],
            "model": model | {"vocab": vocab, "merges": merges},
        }

    @cached_property
    def _plain_backend(self) -> Any:
        return _build_plain(self.plain_description)

    @cached_property
    def _inner_backend(self) -> Any:
        inner = _without_opening_space(self.plain_description)
        return _build_plain(inner) if inner else self._plain_backend

    @cached_property
    def _inner_markup_backend(self) -> Any:
        inner = _without_opening_space(self.description)
        return build_backend(inner) if inner else self._markup_backend

    @cached_property
    def _markup_backend(self) -> Any:
        return build_backend(self.description)

    def _join(self, spellings: list[str]) -> str:
        decoder = self._plain_backend.decoder
        return decoder.decode(spellings) if decoder else " ".join(spellings)

    def _encode_plain(self, backend: Any, text: str) -> list[int]:
        ids = run_backend(backend, text)
        model = self.description["model"]
        for token in self.control_tokens.intersection(ids) - {model.get("unk_id")}:
            if (spelling := self.spellings[token]) != model.get("unk_token"):
                raise InputError(
                    f"This {model['type']} tokenizer can only encode {spelling!r} as a control "
                    f"token. Remove it from the text {text[:40]!r}."
                )
        return ids


def _build_plain(description: Description) -> Any:
    backend = build_backend(description)
    backend.encode_special_tokens = True
    return backend


def _without_opening_space(description: Description) -> Description | None:
    """For a tokenizer that puts a space only before the very first text: one that puts none."""
    before = steps(description["pre_tokenizer"])
    after = [
        step | {"prepend_scheme": "never"} if step.get("prepend_scheme") == "first" else step
        for step in before
    ]
    stage = {"type": "Sequence", "pretokenizers": after}
    return description | {"pre_tokenizer": stage} if after != before else None


def run_backend(backend: Any, text: str) -> list[int]:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"The text is not valid Unicode at character {error.start}. Pass it as UTF-8."
        ) from None
    try:
        return backend.encode(text, add_special_tokens=False).ids
    except Exception as error:
        raise InputError(
            f"The tokenizer cannot encode the text ({error}). Use an intact tokenizer file."
        ) from None


class StreamDecoder:
    """Turns tokens into whole characters as they arrive. Invalid UTF-8 becomes U+FFFD."""

    def __init__(self, tokenizer: Tokenizer, opening: bool) -> None:
        self._tokenizer = tokenizer
        self._opening = opening
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def push(self, token: int) -> str:
        """The characters that this token completes."""
        tokenizer = self._tokenizer
        if not 0 <= token < tokenizer.size:
            raise InputError(
                f"The token {token} is outside the tokenizer's {tokenizer.size} tokens. "
                "Use the tokenizer that belongs to the model."
            )
        text = tokenizer.token_bytes[token]
        if self._opening and tokenizer.drops_opening_space:
            text = text.removeprefix(b" ")
        self._opening = token == tokenizer.start_token
        return self._utf8.decode(text)

    def flush(self) -> str:
        """U+FFFD if the tokens ended inside a character."""
        return self._utf8.decode(b"", final=True)
