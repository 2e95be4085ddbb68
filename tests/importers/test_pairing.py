"""A checkpoint with its tokenizer and the rest of its files: nothing is passed over."""

import json
from dataclasses import replace

import pytest

from edgellm import load_model, save_model
from edgellm.errors import InputError
from edgellm.exporter import plan
from edgellm.progress import Progress
from edgellm.tokenizer import Tokenizer
from edgellm.tokenizer.description import added_token
from tests.support.exports import quick_options
from tests.support.oracles import TOLERANCE, error, float_logits
from tests.support.text import CHATML, text_model, tokenizer_named


def saved_with(tokenizer, folder):
    save_model(replace(text_model("gpt2", spare_rows=0), stop_tokens=()), folder)
    tokenizer.save(folder)
    return folder


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"_orig_mod.{name}",
        lambda name: f"module._orig_mod.{name}",
        lambda name: name.replace(".mlp.", "._fsdp_wrapped_module._checkpoint_wrapped_module.mlp."),
        lambda name: f"net.{name}",
        lambda name: f"base_model.model.{name}",
        lambda name: f"model.{name}",
    ],
)
def test_the_prefixes_of_training_wrappers_are_dropped(copy, rename):
    checkpoint = copy()
    checkpoint.tensors = {rename(name): values for name, values in checkpoint.tensors.items()}
    assert error(float_logits(load_model(checkpoint.store())), checkpoint.logits) < TOLERANCE


def test_a_tensor_under_two_spellings_is_refused(copy):
    checkpoint = copy()
    twice = {"module.model.norm.weight": checkpoint.tensors["model.norm.weight"].copy()}
    with pytest.raises(InputError, match=r"both the model's model\.norm\.weight"):
        load_model(checkpoint.store(twice))


@pytest.mark.parametrize(
    ("template", "stops"),
    [
        (CHATML, (2, 4)),
        ("{% for m in messages %}<|im_start|>{{ m.content }}\n{% endfor %}", (2, 3)),
        ("{% for m in messages %}{{ m.content }} Next: <|im_end|>{% endfor %}", (2,)),
        ("{{ raise_exception('no') }}", (2,)),
    ],
)
def test_the_token_that_the_template_puts_after_a_reply_stops_it(template, stops, tmp_path):
    tokenizer = tokenizer_named("gpt2").changed(end_tokens=[2], chat_template=template)
    assert load_model(saved_with(tokenizer, tmp_path / "m")).stop_tokens == stops


def test_added_tokens_beyond_the_embedding_are_left_out_with_a_warning(tmp_path):
    base = tokenizer_named("gpt2")
    more = [
        added_token(base.size + i, text, special=not i) for i, text in enumerate(["<i>", "<p>"])
    ]
    tokens = {"added_tokens": base.description["added_tokens"] + more}
    larger = base.changed(base.description | tokens, end_tokens=[2, base.size])
    model = load_model(saved_with(larger, tmp_path / "m"))
    assert (model.n_tokens, model.stop_tokens) == (base.size, (2, 4))
    assert model.tokenizer.encode("a <i> <p>") == base.encode("a <i> <p>")
    assert "no row for the added token <i>, <p>" in model.warnings[0]


def test_ordinary_tokens_beyond_the_embedding_are_refused(copy):
    folder = copy().path
    Tokenizer(tokenizer_named("gpt2").description).save(folder)
    with pytest.raises(InputError, match="embedding has only 101 rows"):
        load_model(folder)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tokenizer.model": "IQ== 0\nIg== 1\n"}, "tiktoken file"),
        ({"qwen.tiktoken": "IQ== 0\n"}, "has qwen.tiktoken"),
        ({"spiece.model": ""}, "has spiece.model"),
        ({"vocab.json": "{}", "tokenizer_config.json": '{"tokenizer_class": "X"}'}, "'X'"),
    ],
)
def test_a_tokenizer_that_cannot_be_read_gives_a_warning_with_advice(copy, files, message):
    folder = copy().path
    for name, text in files.items():
        (folder / name).write_text(text)
    model = load_model(folder)
    assert model.tokenizer is None
    assert message in model.warnings[0] and "save_pretrained()" in model.warnings[0]


def test_settings_that_would_change_what_is_generated_give_a_warning(copy, tmp_path):
    model = load_model(copy().set("generation_config.json", suppress_tokens=[5]))
    assert "sets suppress_tokens, which edgellm does not follow" in model.warnings[0]
    folder = saved_with(tokenizer_named("gpt2"), tmp_path / "m")
    file = folder / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"add_eos_token": True}))
    model = load_model(folder)
    assert "ends every text with '</s>'" in model.warnings[0]
    assert 2 not in model.tokenizer.encode("a")


@pytest.mark.parametrize(("context", "warns"), [(80, False), (81, True)])
def test_plan_warns_of_a_context_beyond_the_trained_length(context, warns):
    class Warnings(list, Progress):
        warn = list.append

    plan(text_model("gpt2"), "host", quick_options(context=context), seen := Warnings())
    assert any("trained for 80 tokens" in text for text in seen) == warns
