"""Tokenizers that are saved as a bare vocabulary. The class in their settings implies the rest."""

import base64
from pathlib import Path
from typing import Any

from edgellm.errors import InputError
from edgellm.files.textfiles import MAX_JSON_BYTES, read_json, read_text
from edgellm.tokenizer.description import (
    BYTE_OF_LETTER,
    QWEN35_PATTERN,
    QWEN_PATTERN,
    Description,
    Step,
    added_token,
    byte_level,
    describe_bpe,
    split_on,
)
from edgellm.tokenizer.host import Tokenizer
from edgellm.tokenizer.scored import MAX_PIECE_LENGTH

CONVERT_IT = (
    "Load it with transformers' AutoTokenizer, and call save_pretrained(), which writes a "
    "tokenizer.json."
)
_END = "<|endoftext|>"
_NFC: list[Step] = [{"type": "NFC"}]
# By class: the normalizers, the pattern if it is not GPT-2's, and the names that need no setting.
_BYTE_LEVEL: dict[str, tuple[list[Step], str | None, tuple[str, ...]]] = {
    "GPT2Tokenizer": ([], None, ("bos_token", "eos_token", "unk_token")),
    "GPTNeoXTokenizer": (_NFC, None, ("bos_token", "eos_token", "unk_token")),
    "Qwen2Tokenizer": (_NFC, QWEN_PATTERN, ("eos_token", "unk_token", "pad_token")),
    "Qwen3_5Tokenizer": (_NFC, QWEN35_PATTERN, ("eos_token", "unk_token", "pad_token")),
}
_CLASS_OF_FAMILY = {
    **dict.fromkeys(("gpt2", "gpt_neo"), "GPT2Tokenizer"),
    **dict.fromkeys(("gpt_neox", "mpt"), "GPTNeoXTokenizer"),
    **dict.fromkeys(("qwen2", "qwen3"), "Qwen2Tokenizer"),
    **dict.fromkeys(("qwen3_5", "qwen3_5_text"), "Qwen3_5Tokenizer"),
}
_BERT_NAMES = {
    f"{name}_token": f"[{name.upper()}]" for name in ("unk", "sep", "pad", "cls", "mask")
}
_LETTER_OF_BYTE = {byte: letter for letter, byte in BYTE_OF_LETTER.items()}


class UnknownTokenizerError(InputError):
    """The files are intact, but do not say enough. The model can still take ids."""


def read_vocab_and_merges(path: Path, settings: dict[str, Any]) -> Tokenizer:
    """`vocab.json`, with the `merges.txt` beside it."""
    name = settings.get("tokenizer_class")
    if name is None and (config := path.with_name("config.json")).is_file():
        values = read_json(config)
        name = values.get("tokenizer_class") or _CLASS_OF_FAMILY.get(values.get("model_type", ""))
    if (kind := str(name).removesuffix("Fast")) not in _BYTE_LEVEL:
        raise UnknownTokenizerError(
            f"Its tokenizer_class is {name!r:.60}, and of the classes with a vocab.json edgellm "
            f"knows {', '.join(_BYTE_LEVEL)}. {CONVERT_IT}"
        )
    if not (merges_path := path.with_name("merges.txt")).is_file():
        raise UnknownTokenizerError("It has no merges.txt beside it. Download or copy that too.")
    normalizers, pattern, names = _BYTE_LEVEL[kind]
    lines = read_text(merges_path, MAX_JSON_BYTES).replace("\r\n", "\n").split("\n")
    merges = [line.split(" ") for line in lines if line and not line.startswith("#version")]
    vocab = read_json(path)
    description = _byte_level(vocab, merges, [], normalizers, pattern)
    return Tokenizer(description, token_names=dict.fromkeys(names, _END) if _END in vocab else {})


def read_word_pieces(path: Path, settings: dict[str, Any]) -> Tokenizer:
    """BERT's `vocab.txt`."""
    if (name := settings.get("tokenizer_class", "BertTokenizer")).removesuffix(
        "Fast"
    ) != "BertTokenizer":
        raise UnknownTokenizerError(
            f"Its tokenizer_class is {name!r:.60}, and of the classes with a vocab.txt edgellm "
            f"knows BertTokenizer. {CONVERT_IT}"
        )
    lines = read_text(path, MAX_JSON_BYTES).replace("\r\n", "\n").removesuffix("\n").split("\n")
    vocab = {line: token for token, line in enumerate(lines)}
    names = {key: spelling_of(settings.get(key) or usual) for key, usual in _BERT_NAMES.items()}
    if lacking := [
        names[k] for k in ("unk_token", "cls_token", "sep_token") if names[k] not in vocab
    ]:
        raise InputError(f"It lacks the token {lacking[0]}. Use an intact file.")
    names = {key: text for key, text in names.items() if text in vocab}
    options = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    pieces = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    description = {
        "version": "1.0",
        "added_tokens": [added_token(vocab[t], t, special=True) for t in sorted({*names.values()})],
        "normalizer": {"type": "BertNormalizer", "lowercase": True, **options},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {"type": "WordPiece", "unk_token": names["unk_token"], "vocab": vocab, **pieces},
    }
    start, close = vocab[names["cls_token"]], vocab[names["sep_token"]]
    return Tokenizer(description, start_token=start, close_token=close, token_names=names)


def read_tekken(path: Path, settings: dict[str, Any]) -> Tokenizer:
    """Mistral's `tekken.json`: control tokens, then strings of bytes in the order of merging."""
    tekken = read_json(path)
    if not (listed := tekken.get("special_tokens")):
        raise UnknownTokenizerError(f"It does not list its special tokens. {CONVERT_IT}")
    config = tekken["config"]
    n_special = config.get("default_num_special_tokens", len(listed))
    if not len(listed) <= n_special <= 1 << 16:
        raise ValueError(f"default_num_special_tokens is {n_special}")
    named = {entry["rank"]: entry["token_str"] for entry in listed}
    controls = [named.get(token, f"<SPECIAL_{token}>") for token in range(n_special)]
    size = config.get("default_vocab_size")
    texts = [
        "".join(_LETTER_OF_BYTE[byte] for byte in base64.b64decode(entry["token_bytes"]))
        for entry in tekken["vocab"][: size - n_special if size else None]
    ]
    if max(map(len, texts)) > MAX_PIECE_LENGTH:
        raise ValueError(f"a token has over {MAX_PIECE_LENGTH} bytes")
    ranks = {text: n_special + rank for rank, text in enumerate(texts)}

    def halves(text: str) -> list[tuple[str, str]]:
        cuts = [(text[:cut], text[cut:]) for cut in range(1, len(text))]
        known = [(left, right) for left, right in cuts if left in ranks and right in ranks]
        return sorted(known, key=lambda pair: (ranks[pair[0]], ranks[pair[1]]))

    added = [added_token(token, text, special=True) for token, text in enumerate(controls)]
    vocab = ranks | {text: token for token, text in enumerate(controls)}
    merges = [pair for text in texts for pair in halves(text)]
    description = _byte_level(vocab, merges, added, [], config["pattern"], ignore_merges=True)
    usual = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
    names = {key: text for key, text in usual.items() if text in controls}
    ends = [vocab["</s>"]] if "</s>" in controls else []
    return Tokenizer(description, start_token=vocab.get("<s>"), end_tokens=ends, token_names=names)


def spelling_of(token: str | dict[str, Any]) -> str:
    """Of a token as the settings name it."""
    return token if isinstance(token, str) else token["content"]


def _byte_level(
    vocab: dict[str, int],
    merges: list[Any],
    added: list[Step],
    normalizers: list[Step],
    pattern: str | None,
    **options: bool,
) -> Description:
    splits = [split_on(pattern)] if pattern else []
    return describe_bpe(
        vocab,
        merges,
        added=added,
        normalizers=normalizers,
        pre_tokenizers=[*splits, byte_level(use_regex=not splits)],
        decoders=[byte_level(use_regex=True)],
        **options,
    )
