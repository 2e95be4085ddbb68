"""Tokenizers of every supported kind, awkward text, and the C tokenizer behind ctypes."""

import ctypes
import io
import json
import os
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import tokenizers
from tokenizers import Regex, decoders, normalizers, pre_tokenizers

from edgellm.files.resources import cache_folder
from edgellm.tokenizer import Tokenizer, compile_tokenizer, load_tokenizer, table_info
from edgellm.tokenizer.description import (
    LLAMA3_PATTERN,
    O200K_PATTERN,
    QWEN35_PATTERN,
    QWEN_PATTERN,
    TEKKEN_PATTERN,
    added_token,
)
from tests.support import models, needs
from tools.fuzz.text import C_FLAGS, awkward_texts

os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

ERROR_ARGUMENT, ERROR_UNSUPPORTED = -1, -10
CONTROLS = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@cache
def hub_folder(repo):
    from huggingface_hub import snapshot_download

    needs.outside(f"the tokenizer of {repo}")
    try:
        return Path(snapshot_download(repo, allow_patterns=["tokenizer*.json"]))
    except OSError:
        return needs.lacking(f"the tokenizer of {repo}")


@cache
def _learned(byte_level):
    """Learned without splitting into words, so that a split in the wrong place changes the ids."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    options = {"limit_alphabet": 150}
    if byte_level:
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    else:
        backend.normalizer = normalizers.Replace(" ", "▁")
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=2500, special_tokens=CONTROLS, show_progress=False, **options
    )
    texts = [*awkward_texts(0, 3000), *[" 1", " 0", " 23", " 456", "7890", "  1", "a1"] * 100]
    backend.train_from_iterator([t.replace("<0x", "").replace("<unk>", "") for t in texts], trainer)
    return backend.to_str()


def described(byte_level, normalizer=None, pre_tokenizer=None, *, added=(), **model):
    """A description around a learned vocabulary. `added` holds (text, normalized) pairs."""
    backend = tokenizers.Tokenizer.from_str(_learned(byte_level))
    backend.normalizer, backend.pre_tokenizer = normalizer, pre_tokenizer
    backend.decoder = (
        decoders.ByteLevel()
        if byte_level
        else decoders.Sequence(
            [
                decoders.Replace("▁", " "),
                decoders.ByteFallback(),
                decoders.Fuse(),
                decoders.Strip(" ", 1, 0),
            ]
        )
    )
    description = json.loads(backend.to_str())
    description["model"] |= model
    vocab = description["model"]["vocab"]
    if model.get("byte_fallback"):
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    for text, normalized in added:
        entry = added_token(vocab.setdefault(text, len(vocab)), text, special=False)
        description["added_tokens"].append(entry | {"normalized": normalized})
    return description


def split_then_bytes(pattern):
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    return pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])


def _kinds():
    mark = normalizers.Replace(" ", "▁")
    gpt2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
    fallback = {"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True}
    thinking = [("<think>", False), ("</think>", False), ("<t>", True), ("<thin", False)]
    digits = pre_tokenizers.Sequence([pre_tokenizers.Digits(True), gpt2])
    return {
        "gpt2": (True, None, gpt2, {}),
        "smollm2": (True, None, digits, {}),
        "llama3": (True, None, split_then_bytes(LLAMA3_PATTERN), {"ignore_merges": True}),
        "qwen": (True, normalizers.NFC(), split_then_bytes(QWEN_PATTERN), {"added": thinking}),
        "qwen3.5": (True, None, split_then_bytes(QWEN35_PATTERN), {}),
        "o200k": (True, None, split_then_bytes(O200K_PATTERN), {}),
        "tekken": (True, None, split_then_bytes(TEKKEN_PATTERN), {"ignore_merges": True}),
        "neox": (True, normalizers.NFC(), gpt2, {"added": [("  ", True), ("e\u0301 ", True)]}),
        "unsplit": (True, None, pre_tokenizers.ByteLevel(False, use_regex=False), {}),
        "llama2": (False, normalizers.Sequence([normalizers.Prepend("▁"), mark]), None, fallback),
        "mistral": (
            *(False, None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
            fallback | {"added": thinking},
        ),
        "gemma": (
            *(False, mark, pre_tokenizers.Split(" ", "merged_with_previous")),
            fallback | {"added": [("\n\n", False), ("▁▁", False), (" x", True)]},
        ),
        "metaspace": (False, normalizers.NFC(), pre_tokenizers.Metaspace(), {"unk_token": "<unk>"}),
        "fused_unknown": (False, mark, None, {"unk_token": "<unk>", "fuse_unk": True}),
        "dropped_unknown": (False, mark, None, {}),
    }


@cache
def word_pieces(lowercase=True, strip_accents=None):
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece(unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer(True, True, strip_accents, lowercase)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=600, special_tokens=["[UNK]", "[CLS]", "[SEP]"], show_progress=False
    )
    backend.train_from_iterator([*awkward_texts(0, 500), "Café, 한국어. ΣΑΣ İ"], trainer)
    return Tokenizer(json.loads(backend.to_str()), start_token=1, close_token=2)


LEARNED = [*_kinds(), "spm", "spm_squeezed", "spm_user_defined"]
PUBLISHED = ["tok512", "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
_SENTENCEPIECE = {
    "spm": {},
    "spm_squeezed": {"remove_extra_whitespaces": True},
    "spm_user_defined": {"user_defined_symbols": ["<think>", "<t>"], "add_dummy_prefix": False},
}


def sentencepiece_model(**options):
    import sentencepiece

    model = io.BytesIO()
    settings = {
        "model_type": "bpe",
        "vocab_size": 1000,
        "byte_fallback": True,
        "character_coverage": 0.98,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([text.replace("\0", "") for text in awkward_texts(0, 1500)]),
        model_writer=model,
        minloglevel=2,
        num_threads=1,
        **settings | options,
    )
    return model.getvalue()


@cache
def sentencepiece_file(name):
    path = cache_folder() / f"{name}.model"
    path.write_bytes(sentencepiece_model(**_SENTENCEPIECE[name]))
    return path


@cache
def tokenizer_named(name):
    if name == "tok512":
        return load_tokenizer(needs.shared_file("tok512.bin"))
    if name in PUBLISHED:
        return load_tokenizer(hub_folder(name))
    if name in _SENTENCEPIECE:
        return load_tokenizer(sentencepiece_file(name))
    *stages, options = _kinds()[name]
    return Tokenizer(
        described(*stages, **options),
        start_token=1,
        end_tokens=(2, 4),
        chat_template=CHATML,
        token_names={"bos_token": "<s>", "eos_token": "</s>"},
    )


@cache
def _library():
    path = cache_folder() / "text.so"
    source = Path(__file__).with_suffix(".c")
    flags = ["-std=c99", "-O2", "-shared", "-fPIC", *C_FLAGS]
    subprocess.run([needs.tool("gcc"), *flags, source, "-o", path], check=True)
    return ctypes.CDLL(str(path))


class CTokenizer:
    """A method that fails returns its error code."""

    def __init__(self, tokenizer, chat=None):
        self.tables = compile_tokenizer(tokenizer, chat)
        self.work_bytes = table_info(self.tables).work_bytes

    def encode(self, text, start=True, capacity=None):
        return self._encode(_library().encode, text, capacity, start)

    def encode_turn(self, message, first, system=None):
        system = None if system is None else system.encode()
        return self._encode(_library().encode_turn, message, 1 << 14, first, system)

    def decode(self, ids, opening=False, stops=(), pieces_wanted=None):
        """The pieces that the callback got, and how many tokens were taken."""
        pieces = []

        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
        def collect(user, text, size):
            pieces.append(ctypes.string_at(text, size))
            return len(pieces) == pieces_wanted

        strings = (ctypes.c_char_p * (len(stops) + 1))(*(stop.encode() for stop in stops), None)
        tokens = np.array(ids, np.uint32).ctypes
        taken = _library().decode(self.tables, tokens, len(ids), opening, strings, collect)
        return [piece.decode() for piece in pieces], taken

    def _encode(self, function, text, capacity, *options):
        data = text if isinstance(text, bytes) else text.encode()
        capacity = 3 * len(data) + 8 if capacity is None else capacity
        tokens = np.full(capacity + 1, 0xABABABAB, np.uint32)
        work = np.full(self.work_bytes + 16, 0xAB, np.uint8)
        size = ctypes.c_size_t
        count = function(
            self.tables, work.ctypes, tokens.ctypes, size(capacity), data, size(len(data)), *options
        )
        assert tokens[-1] == 0xABABABAB and (work[-16:] == 0xAB).all()
        return count if count < 0 else tokens[:count].tolist()


@cache
def c_tokenizer_named(name):
    return CTokenizer(tokenizer_named(name))


def text_model(name, spare_rows=3, **features):
    """A small random model around one of these tokenizers."""
    tokenizer = tokenizer_named(name)
    spec = models.tiny(models.layer(), vocab_size=tokenizer.size + spare_rows, **features)
    model = models.random_model(spec)
    return replace(model, tokenizer=tokenizer, stop_tokens=tokenizer.end_tokens)
