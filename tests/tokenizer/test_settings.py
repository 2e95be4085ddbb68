"""Each way in which transformers saves a tokenizer, and the settings beside it."""

import base64
import json

import pytest

from edgellm.errors import InputError
from edgellm.tokenizer import load_tokenizer, render_chat, tokenizer_from_gguf
from edgellm.tokenizer.description import TEKKEN_PATTERN, byte_level_bytes
from edgellm.tokenizer.gguf_fields import completed_from_gguf
from edgellm.tokenizer.gguf_splits import SPLITTINGS
from tests.support.text import CHATML, CONTROLS, sentencepiece_file, tokenizer_named
from tools.fuzz.text import awkward_texts

TEXTS = [t for t in awkward_texts(4, 150) if "<" not in t and "[" not in t] + ["Café's  A1234"]
MESSAGES = [{"role": "user", "content": "a"}]


def write(folder, **files):
    for name, value in files.items():
        text = value if isinstance(value, str) else json.dumps(value)
        (folder / ".".join(name.rsplit("_", 1))).write_bytes(text.encode())
    return folder


def upstream(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def differing(ours, theirs):
    return [text for text in TEXTS if ours.encode(text) + ours.close_tokens != theirs.encode(text)]


def bare_files():
    model = tokenizer_named("gpt2").description["model"]
    merges = "#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in model["merges"])
    return {"vocab_json": model["vocab"] | {"<|endoftext|>": 2500}, "merges_txt": merges}


@pytest.mark.parametrize(
    "settings",
    [
        {"tokenizer_class": "GPT2Tokenizer"},
        {"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": True, "add_bos_token": True},
        {"tokenizer_class": "GPTNeoXTokenizer", "pad_token": None},
        {"tokenizer_class": "Qwen2Tokenizer"},
    ],
)
def test_a_vocabulary_with_merges_gives_the_ids_of_transformers(settings, tmp_path):
    write(tmp_path, **bare_files(), tokenizer_config_json=settings)
    ours = load_tokenizer(tmp_path)
    assert differing(ours, upstream(tmp_path)) == []
    assert ours.end_tokens == (2500,) and 2500 in ours.control_tokens


def test_the_family_implies_the_class_and_windows_line_ends_change_nothing(tmp_path):
    files = bare_files()
    files["merges_txt"] = "\ufeff" + files["merges_txt"].replace("\n", "\r\n")
    ours = load_tokenizer(write(tmp_path, **files, config_json={"model_type": "gpt_neo"}))
    same = tokenizer_named("gpt2")
    assert [ours.encode(t) for t in TEXTS] == [same.encode(t, start=False) for t in TEXTS]


@pytest.mark.parametrize("lower", [True, False])
def test_word_pieces_give_the_ids_of_transformers(lower, tmp_path):
    letters = sorted({c for text in TEXTS for c in text if c.isprintable() and not c.isspace()})
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": lower}
    write(tmp_path, vocab_txt="\n".join(pieces) + "\n", tokenizer_config_json=settings)
    assert differing(load_tokenizer(tmp_path), upstream(tmp_path)) == []


def test_a_tekken_file_gives_the_ids_of_transformers(tmp_path):
    from transformers.integrations.mistral.tokenizer import MistralConverter

    spellings = tokenizer_named("tekken").spellings
    texts = [byte_level_bytes(spellings[token]) for token in range(len(CONTROLS), 2000)]
    tekken = {
        "config": {
            "pattern": TEKKEN_PATTERN,
            "default_vocab_size": 1900,
            "default_num_special_tokens": 8,
        },
        "special_tokens": [{"rank": i, "token_str": text} for i, text in enumerate(CONTROLS)],
        "vocab": [{"token_bytes": base64.b64encode(text).decode()} for text in texts],
    }
    ours = load_tokenizer(write(tmp_path, tekken_json=tekken))
    theirs = MistralConverter(str(tmp_path / "tekken.json")).converted()
    assert [ours.encode(t) for t in TEXTS] == [[1, *theirs.encode(t).ids] for t in TEXTS]
    assert (ours.size, ours.end_tokens) == (1900, (2,))


@pytest.mark.parametrize(
    ("settings", "spaces"),
    [({}, [True, True]), ({"legacy": False}, [True, False]), ({"add_prefix_space": False}, [0, 0])],
)
def test_the_settings_decide_where_sentencepiece_puts_a_space(settings, spaces, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_file("spm").read_bytes())
    tokenizer = load_tokenizer(write(tmp_path, tokenizer_config_json=settings))
    pieces = "".join(tokenizer.spellings[token] for token in tokenizer.encode_markup("a</s>a"))
    assert [part.startswith("▁") for part in pieces.split("</s>")] == spaces


def test_a_template_sees_every_named_token_also_after_saving(tmp_path):
    tokenizer_named("gpt2").save(tmp_path)
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": "{{ sep_token ~ messages[0].content ~ eot_token ~ boi_token ~ mark }}",
        "sep_token": {"content": "<|im_start|>", "__type": "AddedToken"},
        "boi_token": "<new>",
        "extra_special_tokens": {"eot_token": "<|im_end|>", "mark": "</s>"},
    }
    ours = load_tokenizer(write(tmp_path, tokenizer_config_json=settings))
    expected = upstream(tmp_path).apply_chat_template(MESSAGES, return_dict=False)
    ours.save(tmp_path / "again")
    for tokenizer in (ours, load_tokenizer(tmp_path / "again")):
        assert tokenizer.encode_markup(render_chat(tokenizer, MESSAGES)) == expected
    assert len(expected) == 5


@pytest.mark.parametrize("key", ["fix_mistral_regex", "split_special_tokens"])
def test_a_setting_that_is_not_followed_is_refused_by_name(key, tmp_path):
    tokenizer_named("gpt2").save(tmp_path)
    with pytest.raises(InputError, match=key):
        load_tokenizer(write(tmp_path, tokenizer_config_json={key: True, "chat_template": CHATML}))


def gguf_fields(model, tokens, kinds, **more):
    own = {"model": model, "tokens": tokens, "token_type": kinds} | more
    return {f"tokenizer.ggml.{key}": value for key, value in own.items()}


def scored(extra):
    pieces = {"<unk>": 2, "<s>": 3, "</s>": 4, "▁": 1, "a": 1, "▁a": 1, "\n": 1} | extra
    return gguf_fields("llama", [*pieces], [*pieces.values()], scores=[0.0] * len(pieces))


def test_in_gguf_each_stretch_between_user_defined_pieces_gets_a_space():
    tokenizer = tokenizer_from_gguf(scored({"<tool>": 4}))
    assert tokenizer.encode(" a<tool>a") == [1, 3, 5, 7, 5]
    assert 2 in tokenizer.control_tokens


@pytest.mark.parametrize(("name", "ids"), [("Phi 3", [7, 3, 6, 4]), ("Phi-3 mini", [7, 5])])
def test_in_gguf_the_control_tokens_of_phi_3_swallow_white_space(name, ids):
    tokenizer = tokenizer_from_gguf(scored({"<|user|>": 3}) | {"general.name": name})
    assert tokenizer.encode_markup("<|user|>\na") == ids


def byte_level_fields(**more):
    tokenizer = tokenizer_named("gpt2")
    tokens = [tokenizer.spellings[token] for token in range(tokenizer.size)]
    merges = [" ".join(pair) for pair in tokenizer.description["model"]["merges"]]
    kinds = [3 if token in CONTROLS else 1 for token in tokens]
    return gguf_fields("gpt2", tokens, kinds, merges=merges, bos_token_id=1, eos_token_id=2, **more)


@pytest.mark.parametrize("pre", {id(each): name for name, each in SPLITTINGS.items()}.values())
def test_no_gguf_pre_tokenizer_loses_text(pre):
    tokenizer = tokenizer_from_gguf(byte_level_fields(pre=pre, **{"normalizer.nfc": False}))
    assert [tokenizer.decode(tokenizer.encode(text)) for text in TEXTS] == TEXTS


def test_a_lone_tokenizer_for_a_gguf_file_gets_the_files_template_and_start_token(tmp_path):
    fields = byte_level_fields(pre="new", add_bos_token=True) | {"tokenizer.chat_template": CHATML}
    lone = load_tokenizer(
        write(tmp_path, lone_json=tokenizer_named("gpt2").description) / "lone.json"
    )
    given = completed_from_gguf(lone, fields)
    assert (lone.start_token, lone.chat_template) == (None, None)
    assert (given.start_token, given.chat_template) == (1, CHATML)
    assert given.token_names == {"bos_token": "<s>", "eos_token": "</s>"}
    with pytest.raises(InputError, match="not this GGUF file's"):
        completed_from_gguf(tokenizer_named("llama2"), fields)
