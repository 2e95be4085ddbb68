"""The C tokenizer, on compiled tables, against the `tokenizers` library."""

import copy
import itertools
import os
import random
import re
import unicodedata

import pytest
from tokenizers import normalizers, pre_tokenizers

from edgellm.errors import InputError
from edgellm.files.resources import TEMPLATES
from edgellm.tokenizer import Tokenizer, compile_tokenizer
from edgellm.tokenizer.description import (
    BYTE_OF_LETTER,
    LLAMA3_PATTERN,
    QWEN_PATTERN,
    added_token,
    byte_level,
    describe_bpe,
    split_on,
)
from edgellm.tokenizer.pipeline import Feature
from tests.support import needs
from tests.support.text import (
    LEARNED,
    PUBLISHED,
    CTokenizer,
    c_tokenizer_named,
    described,
    split_then_bytes,
    tokenizer_named,
    word_pieces,
)
from tools.fuzz.text import ERROR_FULL, ERROR_TEXT, awkward_texts

SMOLLM2 = PUBLISHED[1]


def pair(name):
    return tokenizer_named(name), c_tokenizer_named(name)


def differing(host, device, texts):
    return [text for text in texts if device.encode(text) != host.encode(text)]


def bare_bpe(letters, merges):
    vocab = {token: i for i, token in enumerate(dict.fromkeys([*letters, *map("".join, merges)]))}
    stages = {"normalizers": [], "pre_tokenizers": [], "decoders": [{"type": "Fuse"}]}
    return Tokenizer(describe_bpe(vocab, merges, added=[], **stages))


def wikitext():
    """The start of each file, or with EDGELLM_ALL_TEXT=1 the whole, which takes a minute."""
    length = None if os.environ.get("EDGELLM_ALL_TEXT") else 80_000
    files = (needs.shared_file(f"wikitext2-{part}.txt") for part in ("valid", "test"))
    return [path.read_text(encoding="utf-8")[:length] for path in files]


@pytest.mark.parametrize("name", LEARNED + PUBLISHED)
def test_ids_equal_the_library_on_awkward_text(name):
    assert differing(*pair(name), awkward_texts(1, 1000)) == []


@pytest.mark.parametrize("name", PUBLISHED)
def test_ids_equal_the_library_on_wikitext(name):
    assert not differing(*pair(name), wikitext())


@pytest.mark.parametrize(
    ("pattern", "normalizer", "whole_words"),
    [(LLAMA3_PATTERN, None, True), (QWEN_PATTERN, {"type": "NFC"}, False)],
    ids=["llama3", "qwen"],
)
def test_ids_equal_the_library_on_wikitext_with_newer_patterns(pattern, normalizer, whole_words):
    description = tokenizer_named(PUBLISHED[2]).description
    steps = [split_on(pattern), byte_level(use_regex=False)]
    host = Tokenizer(
        description
        | {"normalizer": normalizer, "model": description["model"] | {"ignore_merges": whole_words}}
        | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    )
    assert not differing(host, CTokenizer(host), wikitext())


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "llama3", "qwen"])
def test_the_comparison_notices_another_pattern(name):
    others = {"gpt2", "smollm2", "llama3", "qwen"} - {name}
    for other in others:
        assert differing(tokenizer_named(name), c_tokenizer_named(other), awkward_texts(1, 300))


@pytest.mark.parametrize("name", ["qwen3.5", "o200k", "tekken"])
def test_words_end_where_the_pattern_says_for_every_short_mix_of_classes(name):
    """Every pair of symbols is a merge, so a cut in another place changes the ids."""
    symbols = ["A", "s", "\u4e00", "\u0301", "1", " ", "\n", "/", "'"]
    description = tokenizer_named(name).description
    letter = {byte: letter for letter, byte in BYTE_OF_LETTER.items()}
    spelled = ["".join(letter[byte] for byte in symbol.encode()) for symbol in symbols]
    merges = [(each[:end], each[end]) for each in spelled for end in range(1, len(each))]
    texts = ["".join(mix) for mix in itertools.product(symbols, repeat=4)]
    for order in (1, -1):
        every = merges + list(itertools.product(spelled, repeat=2))[::order]
        vocab = {t: i for i, t in enumerate([*BYTE_OF_LETTER, *map("".join, every)])}
        model = description["model"] | {"vocab": vocab, "merges": [*map(list, every)]}
        host = Tokenizer(description | {"model": model, "added_tokens": []})
        assert differing(host, CTokenizer(host), texts) == []


@pytest.mark.parametrize("name", ["smollm2", "qwen", "o200k"])
def test_characters_of_every_plane_are_classed_as_the_library_does(name):
    rng = random.Random(2)
    points = [*range(0x3400), *rng.sample(range(0xE000, 0x20000), 6000)]
    points += rng.sample(range(0x20000, 0x110000), 1000)
    text = "".join(f"{chr(p)}'s {chr(p)}1" for p in points)
    assert not differing(*pair(name), [text])


@pytest.mark.parametrize(
    ("lowercase", "strip_accents"), [(True, None), (False, None), (True, False)]
)
def test_word_pieces_equal_the_librarys(lowercase, strip_accents):
    host, rng = word_pieces(lowercase, strip_accents), random.Random(2)
    points = [*range(0x3400), *rng.sample(range(0xE000, 0x20000), 4000)]
    points += [*rng.sample(range(0x20000, 0x110000), 1000), *range(0xAC00, 0xAD00)]
    every = " ".join(f"a{chr(p)}s" for p in points)
    texts = [*awkward_texts(1, 500), every, "Café, 한국어. ΣΑΣ İ", "a" * 100, "é" * 101, "[CLS]"]
    device = CTokenizer(host)
    assert differing(host, device, texts) == []
    assert device.encode("aaaa" * 9 + "\U0001f9ff", start=False, capacity=1) == [0]
    assert differing(word_pieces(not lowercase), device, texts[:50])


def test_nfc_equals_the_library_on_everything_that_decomposes_or_combines():
    host, device = pair("qwen")
    wholes = [c for c in map(chr, range(0x30000)) if unicodedata.decomposition(c)[:1] not in "<"]
    marks = [c for c in map(chr, range(0x30000)) if unicodedata.combining(c)]
    parts = [unicodedata.normalize("NFD", c) for c in [*wholes, *map(chr, range(0xAC00, 0xAD00))]]
    rng = random.Random(3)
    mixed = [
        rng.choice(rng.choice([wholes, parts]))
        + "".join(rng.choice(rng.choice([marks, marks[:70], parts])[-1:] + marks[:9]) for _ in "ab")
        + rng.choice(marks)
        + rng.choice(parts)[-1]
        for _ in range(8000)
    ]
    assert differing(host, device, map("|".join, (wholes, parts, mixed))) == []


def test_a_cluster_beyond_the_limit_is_an_error_and_not_other_ids():
    host, device = pair("qwen")
    assert not differing(host, device, ["a" + "\u0301\u0323" * 31 + "\u0301"])
    assert device.encode("a" + "\u0301\u0323" * 32) == ERROR_TEXT


@pytest.mark.parametrize("name", ["llama2", "llama3", "spm", SMOLLM2])
def test_words_far_longer_than_the_work_memory_are_exact(name):
    rng = random.Random(4)
    texts = [unit * 6000 for unit in ("a", " ", "-", "\n", "日本", "the", " \n")]
    texts.append("".join(rng.choices("aeithscn", k=20000)))
    assert not differing(*pair(name), texts)


def test_any_order_of_merges_gives_the_library_ids():
    """Tokens here have several merges, and may rank above their own halves."""
    rng = random.Random(5)
    for _ in range(60):
        tokens = {"a", "b", "c"}
        while len(tokens) < 25:
            tokens.add("".join(rng.choices(sorted(tokens), k=2))[:6])
        cuts = [(t[:i], t[i:]) for t in sorted(tokens) for i in range(1, len(t))]
        merges = [cut for cut in cuts if tokens.issuperset(cut)]
        rng.shuffle(merges)
        host = bare_bpe(sorted(tokens), merges)
        texts = ["".join(rng.choices(sorted(tokens), k=rng.randrange(60))) for _ in range(20)]
        assert differing(host, CTokenizer(host), texts) == []


def test_a_late_letter_can_change_earlier_tokens_up_to_a_stated_limit():
    letters = [chr(0x100 + i) for i in range(200)]
    host = bare_bpe(letters, list(zip(letters[-2::-1], letters[:0:-1], strict=True)))
    device = CTokenizer(host)
    assert not differing(host, device, ["".join(letters[:count]) for count in range(1, 40)])
    assert device.encode("".join(letters[:199])) == ERROR_TEXT


@pytest.mark.parametrize("name", ["llama2", "llama3", "spm", "unsplit"])
def test_exactly_enough_room_is_enough_and_less_is_an_error(name):
    host, device = pair(name)
    for text in awkward_texts(6, 300, longest=60):
        ids = host.encode(text)
        assert device.encode(text, capacity=len(ids)) == ids
        assert device.encode(text, capacity=len(ids) - 1) == ERROR_FULL
        assert device.encode(text, capacity=len(ids) // 2) == ERROR_FULL


@pytest.mark.parametrize(
    "data",
    [
        b"\x80",
        b"a\xc3",
        b"\xc0\xaf",
        b"\xe0\x9f\xbf",
        b"\xed\xa0\x80",
        b"\xf4\x90\x80\x80",
        b"\xff",
    ],
)
def test_invalid_utf8_is_an_error(data):
    assert c_tokenizer_named("llama2").encode(data) == ERROR_TEXT


@pytest.mark.parametrize("name", ["llama2", "llama3", "gemma", "tok512", SMOLLM2])
def test_text_that_spells_a_control_token_stays_text(name):
    host, device = pair(name)
    text = "a" + "".join(host.spellings[token] for token in sorted(host.control_tokens))
    ids = device.encode(text, start=False)
    assert host.control_tokens.isdisjoint(ids)
    assert "".join(device.decode(ids, opening=True)[0]) == text


def test_bytes_that_the_vocabulary_lacks_are_left_out_as_the_library_does():
    host, device = pair(SMOLLM2)
    assert device.encode("th\x04e") == host.encode("th\x04e") != host.encode("th e")
    assert host.decode(host.encode("a\x04b")) == "ab"


def test_byte_tokens_need_not_be_in_order():
    description = copy.deepcopy(tokenizer_named("llama2").description)
    vocab = description["model"]["vocab"]
    vocab["<0xE2>"], vocab["<0x82>"] = vocab["<0x82>"], vocab["<0xE2>"]
    host = Tokenizer(description)
    assert not differing(host, CTokenizer(host), ["₿ and ⚓"])


def test_a_word_that_no_merge_forms_is_taken_whole_only_with_ignore_merges():
    for whole in True, False:
        description = described(True, None, split_then_bytes(LLAMA3_PATTERN), ignore_merges=whole)
        vocab = description["model"]["vocab"]
        vocab["Ġzebra"] = len(vocab)
        device = CTokenizer(Tokenizer(description))
        assert (device.encode(" zebra") == [vocab["Ġzebra"]]) == whole


def test_tables_hold_unicode_data_only_where_it_is_needed():
    sizes = {name: len(c_tokenizer_named(name).tables) for name in ("unsplit", "gpt2", "neox")}
    assert sizes["unsplit"] + 3000 < sizes["gpt2"] < sizes["neox"] - 10000
    assert len(c_tokenizer_named("tok512").tables) < 3500
    assert len(c_tokenizer_named(SMOLLM2).tables) < 640_000


def test_python_and_c_number_the_features_alike():
    header = (TEMPLATES / "runtime" / "text" / "el_text_tables.h").read_text()
    bits = {name: 1 << int(bit) for name, bit in re.findall(r"EL_TEXT_(\w+) = 1 << (\d+)", header)}
    assert bits == {feature.name: feature.value for feature in Feature}


def _with_added(**options):
    description = described(True, None, pre_tokenizers.ByteLevel(False))
    entry = added_token(len(description["model"]["vocab"]), "<odd>", special=False)
    return description | {"added_tokens": [*description["added_tokens"], entry | options]}


REFUSED = {
    "NFKC": lambda: described(True, normalizers.NFKC(), pre_tokenizers.ByteLevel(False)),
    "Lowercase": lambda: described(False, normalizers.Lowercase()),
    "Whitespace": lambda: described(False, None, pre_tokenizers.Whitespace()),
    "add_prefix_space": lambda: described(True, None, pre_tokenizers.ByteLevel(True)),
    r"Split on '\\\\w": lambda: described(True, None, split_then_bytes(r"\w+")),
    "dropout": lambda: described(True, dropout=0.1),
    "end_of_word_suffix": lambda: described(False, end_of_word_suffix="</w>"),
    "ignore_merges": lambda: described(False, normalizers.Replace(" ", "▁"), ignore_merges=True),
    "decoder": lambda: described(False),
    "lstrip of the added token '<odd>'": lambda: _with_added(lstrip=True),
    "single_word": lambda: _with_added(single_word=True),
    "Prepend": lambda: described(False, normalizers.Prepend("#")),
    "Unigram": lambda: {"model": {"type": "Unigram", "vocab": [["a", 0.0]], "unk_id": 0}},
}


@pytest.mark.parametrize("feature", REFUSED)
def test_a_feature_that_the_device_lacks_is_refused_by_name(feature):
    with pytest.raises(InputError, match=f"{feature}.*--host-tokenizer"):
        compile_tokenizer(Tokenizer(REFUSED[feature]()))
