"""The four formats on the host, against the libraries that own them."""

import json
import struct

import pytest
import sentencepiece
import tokenizers

from edgellm.errors import InputError
from edgellm.tokenizer import find_tokenizer, load_tokenizer, tokenizer_from_gguf
from tests.support import needs
from tests.support.text import (
    CHATML,
    CONTROLS,
    PUBLISHED,
    hub_folder,
    sentencepiece_file,
    sentencepiece_model,
    tokenizer_named,
)
from tools.fuzz.text import awkward_texts

TEXTS = awkward_texts(7, 600)


def processor(name):
    return sentencepiece.SentencePieceProcessor(model_file=str(sentencepiece_file(name)))


def gguf_fields(**fields):
    return {f"tokenizer.ggml.{key}": value for key, value in fields.items()}


def write_folder(folder, name="llama2", encoding="utf-8", **config):
    folder.mkdir(exist_ok=True)
    for file, value in (
        ("tokenizer", tokenizer_named(name).description),
        ("tokenizer_config", config),
    ):
        text = json.dumps(value, indent=1, ensure_ascii=False)
        (folder / f"{file}.json").write_text(text, encoding=encoding, newline="\r\n")
    return folder


@pytest.mark.parametrize("repo", PUBLISHED[1:])
def test_a_tokenizer_json_gives_the_library_ids_and_text(repo):
    oracle = tokenizers.Tokenizer.from_file(str(hub_folder(repo) / "tokenizer.json"))
    oracle.encode_special_tokens = True
    tokenizer = tokenizer_named(repo)
    for text in TEXTS:
        ids = oracle.encode(text).ids
        assert tokenizer.encode(text) == ids
        assert tokenizer.decode(ids[1:-1]) == oracle.decode(ids[1:-1])


@pytest.mark.parametrize("name", ["spm", "spm_squeezed", "spm_user_defined"])
def test_a_sentencepiece_model_gives_its_library_ids_and_text(name):
    oracle, tokenizer = processor(name), tokenizer_named(name)
    for text in TEXTS:
        if name == "spm_squeezed":  # SentencePiece also strips a literal mark
            text = text.strip("▁ ")
        ids = oracle.encode(text, add_bos=True)
        assert tokenizer.encode(text) == ids, text
        assert tokenizer.decode(ids) == oracle.decode(ids), text


@pytest.mark.parametrize(
    "options",
    [
        {"user_defined_symbols": ["<think>", "<t>"]},
        {"user_defined_symbols": ["<think>", "<t>"], "remove_extra_whitespaces": True},
        {"byte_fallback": False},
    ],
    ids=["user_defined", "user_defined_squeezed", "unknown"],
)
def test_other_sentencepiece_settings_give_its_library_ids(tmp_path, options):
    (tmp_path / "tokenizer.model").write_bytes(model := sentencepiece_model(**options))
    oracle, tokenizer = (
        sentencepiece.SentencePieceProcessor(model_proto=model),
        load_tokenizer(tmp_path),
    )
    for text in (f"a{text}." for text in TEXTS):  # docs/text.md says how other openings differ
        assert tokenizer.encode(text, start=False) == oracle.encode(text), text


def test_a_llama2c_file_gives_the_ids_of_its_sentencepiece_model(tmp_path):
    oracle = processor("spm")
    pieces = [oracle.id_to_piece(i).replace("▁", " ").encode() for i in range(oracle.vocab_size())]
    pieces[1:3] = b"\n<s>\n", b"\n</s>\n"
    entries = (struct.pack("<fI", oracle.get_score(i), len(p)) + p for i, p in enumerate(pieces))
    path = tmp_path / "tok.bin"
    path.write_bytes(struct.pack("<I", max(map(len, pieces))) + b"".join(entries))
    tokenizer = load_tokenizer(path)
    for text in (text.replace("▁", "") for text in TEXTS):
        ids = oracle.encode(text, add_bos=True)
        assert (tokenizer.encode(text), tokenizer.decode(ids)) == (ids, text)


def test_gguf_scores_give_the_ids_of_their_sentencepiece_model():
    oracle = processor("spm")
    ids = range(oracle.vocab_size())
    kinds = [2, 3, 3, *(6 if oracle.is_byte(i) else 1 for i in ids[3:])]
    tokenizer = tokenizer_from_gguf(
        gguf_fields(
            model="llama",
            tokens=[*map(oracle.id_to_piece, ids), "[PAD0]"],
            scores=[*map(oracle.get_score, ids), 0.0],
            token_type=[*kinds, 5],
        )
    )
    assert (tokenizer.size, tokenizer.end_tokens) == (len(ids), (2,))
    for text in TEXTS:
        assert tokenizer.encode(text) == oracle.encode(text, add_bos=True)


@pytest.mark.parametrize(
    ("name", "pre"),
    [("gpt2", "gpt-2"), ("smollm2", "smollm"), ("llama3", "llama-bpe"), ("qwen", "qwen2")],
)
def test_gguf_merges_give_the_ids_of_their_tokenizer_json(name, pre):
    source = tokenizer_named(name)
    kinds = {t["id"]: 3 if t["special"] else 4 for t in source.description["added_tokens"]}
    tokenizer = tokenizer_from_gguf(
        gguf_fields(
            model="gpt2",
            pre=pre,
            tokens=[source.spellings[i] for i in range(source.size)],
            token_type=[kinds.get(i, 1) for i in range(source.size)],
            merges=[" ".join(pair) for pair in source.description["model"]["merges"]],
            bos_token_id=1,
            eos_token_id=2,
            eot_token_id=4,
        )
    )
    assert (tokenizer.start_token, tokenizer.end_tokens) == (
        1 if name == "llama3" else None,
        (2, 4),
    )
    for text in TEXTS[:400]:
        assert tokenizer.encode(text, start=False) == source.encode(text, start=False)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model": "bert"}, "'bert' is not supported"),
        ({"model": "gpt2", "pre": "jais-2", "tokens": ["a"]}, "'jais-2' is not supported"),
        ({"model": "llama", "tokens": ["a"]}, "lacks tokenizer.ggml.scores"),
        ({"model": "llama", "tokens": ["a"], "scores": []}, "1 tokens, 0 scores"),
        ({"model": "llama", "tokens": ["a"], "scores": [0]}, "bos_token_id is 1"),
        ({"model": "llama", "tokens": ["a"] * 3, "scores": [0] * 3}, "both 'a'"),
    ],
)
def test_a_gguf_tokenizer_that_cannot_be_used_is_named(fields, cause):
    with pytest.raises(InputError, match=cause):
        tokenizer_from_gguf(gguf_fields(**fields))


def test_absent_tokenizers_are_none(tmp_path):
    assert tokenizer_from_gguf({}) is find_tokenizer(tmp_path) is None
    with pytest.raises(InputError, match="holds none of"):
        load_tokenizer(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_are_read_however_an_editor_saved_them(tmp_path, encoding):
    folder = write_folder(
        tmp_path / "mon modèle",
        encoding=encoding,
        add_bos_token=True,
        bos_token={"content": "<s>"},
        eos_token="<|im_end|>",
        chat_template=[{"name": "default", "template": CHATML}],
    )
    tokenizer = load_tokenizer(folder)
    assert (tokenizer.end_tokens, tokenizer.chat_template) == ((4,), CHATML)
    assert tokenizer.encode(TEXTS[0]) == tokenizer_named("llama2").encode(TEXTS[0])


def test_a_flag_that_was_written_as_text_is_refused(tmp_path):
    write_folder(tmp_path, add_bos_token="false", bos_token="<s>")
    with pytest.raises(InputError, match="add_bos_token as 'false'"):
        load_tokenizer(tmp_path)


def test_a_start_token_from_both_the_settings_and_the_post_processor_comes_once(tmp_path):
    write_folder(tmp_path, add_bos_token=True, bos_token="<s>")
    backend = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    backend.save(str(tmp_path / "tokenizer.json"))
    assert load_tokenizer(tmp_path).encode("the cat") == backend.encode("the cat").ids


@pytest.mark.parametrize("name", ["qwen", "spm", "spm_user_defined", "tok512"])
def test_a_saved_tokenizer_loads_the_same_and_saves_the_same_bytes(tmp_path, name):
    original = tokenizer_named(name)
    original.save(tmp_path / "first")
    loaded = load_tokenizer(tmp_path / "first")
    loaded.save(tmp_path / "second")
    for file in (tmp_path / "first").iterdir():
        assert file.read_bytes() == (tmp_path / "second" / file.name).read_bytes()
    assert [*map(loaded.encode, TEXTS[:100])] == [*map(original.encode, TEXTS[:100])]


def test_only_markup_reaches_control_tokens():
    tokenizer = tokenizer_named("llama2")
    assert tokenizer.encode_markup("".join(CONTROLS)) == [0, 1, 2, 3, 4]
    assert tokenizer.control_tokens.isdisjoint(tokenizer.encode("".join(CONTROLS), start=False))


def test_a_continuation_keeps_its_space_and_an_opening_drops_it():
    tokenizer = tokenizer_named("tok512")
    ids = tokenizer.encode("Once upon")
    assert tokenizer.decode(ids[1:], after=ids[:1]) == "Once upon"
    assert tokenizer.decode(ids[2:], after=ids[:2]) == " upon"


def test_bad_text_and_bad_ids_are_input_errors():
    with pytest.raises(InputError, match="not valid Unicode at character 1"):
        tokenizer_named("gpt2").encode("a\udcff")
    with pytest.raises(InputError, match="outside the tokenizer"):
        tokenizer_named("gpt2").decode([1 << 20])


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("tokenizer.json", lambda: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("tokenizer.json", lambda: b'{"model": {"type": "BP', "not valid JSON"),
        ("tokenizer.json", lambda: b'{"vocab": {}}', "no `model`"),
        ("tokenizer.json", lambda: b'{"model": {"type": "BPE"}}', "not valid"),
        ("tokenizer.model", lambda: sentencepiece_file("spm").read_bytes()[:4001], "cut short"),
        ("tokenizer.model", lambda: sentencepiece_model(model_type="char"), "character model"),
        ("tok.bin", lambda: needs.shared_file("tok512.bin").read_bytes()[:-3], "cut short"),
        ("tok.bin", lambda: b"", "any known format"),
        ("tok.bin", lambda: bytes(17 << 20), "over 16,777,216 bytes"),
    ],
)
def test_a_damaged_file_is_named_with_its_cause(tmp_path, name, contents, cause):
    (tmp_path / name).write_bytes(contents())
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        load_tokenizer(tmp_path / name)


def test_settings_from_another_checkpoint_are_refused(tmp_path):
    write_folder(tmp_path, added_tokens_decoder={"9": {"content": "<other>", "special": True}})
    with pytest.raises(InputError, match="files from one checkpoint"):
        load_tokenizer(tmp_path)
