"""The short comparison with the float model that every export makes."""

from dataclasses import replace

import numpy as np
import pytest

from edgellm.exporter import export
from edgellm.lower import lower
from edgellm.progress import Progress
from edgellm.quant import damage, quantise
from edgellm.quant.damage import KL_LIMIT, check_damage
from edgellm.quant.evaluation import Chunks, evaluate
from tests.support.exports import quick_options
from tests.support.models import attention, layer, random_model, tiny, with_tensors
from tests.support.text import CHATML, text_model


class Warnings(list, Progress):
    warn = list.append


def checked(model, **settings):
    options, seen = quick_options(**settings), Warnings()
    graph = quantise(model, options).graph
    return check_damage(graph, lower(model), model.tokenizer, options, seen), seen


def test_a_sound_export_records_the_figure_that_eval_would_give_and_does_not_warn(tmp_path):
    model = random_model(tiny(layer()))
    made = export(model, "host", tmp_path / "out", quick_options(), seen := Warnings())
    tokens = np.append(np.random.default_rng(0).integers(96, size=32), 0)
    expected = evaluate(made.graph, lower(model), Chunks(tokens[None], 0)).kl
    assert made.report["check"] == {
        "kl": {"random_tokens": pytest.approx(expected, rel=1e-3)},
        "damaged": False,
    }
    assert seen == []


TOOLS = (
    "{{ tools[0].function.name }}{{ messages[0].content }}<|im_start|>"
    "{% for m in messages[1:] %}{{ m.tool_calls[0].function | tojson }}<|im_end|>{% endfor %}"
)


@pytest.mark.parametrize(("template", "is_own"), [(TOOLS, True), (CHATML, False)])
def test_a_chat_model_is_measured_on_a_tool_call_too(template, is_own, monkeypatch):
    model = text_model("gpt2")
    tokenizer = model.tokenizer.changed(chat_template=template)
    assert (damage._tool_call(tokenizer)[1][-1] == 4) == is_own
    monkeypatch.setattr(damage, "_MOST_TOKENS", 600)  # this vocabulary spells English slowly
    spec = replace(model.spec, max_context=600)
    check, _ = checked(replace(model, spec=spec, tokenizer=tokenizer))
    assert list(check["kl"]) == ["prose", "tool_chat", "tool_call"]
    assert all(0 < kl < KL_LIMIT for kl in check["kl"].values())


def test_damage_that_only_the_tools_show_is_found_in_int8(monkeypatch):
    """Neither the prose nor the call has the spoilt tokens, and the harm is under int4's limit."""
    monkeypatch.setattr(damage, "_MOST_TOKENS", 600)
    tokenizer = text_model("gpt2").tokenizer.changed(chat_template=CHATML)
    spec = replace(tiny(layer(), vocab_size=tokenizer.size, tied_head=False), max_context=600)
    model, options = replace(random_model(spec), tokenizer=tokenizer), quick_options(weights="int8")
    prompt, whole = damage._tool_call(tokenizer)
    own = set(prompt) - set(whole[len(prompt) - 1 :]) - set(tokenizer.encode(damage._PROSE))
    graph, seen = quantise(model, options).graph, Warnings()
    graph.integers["embed.weight"].values[list(own)] *= -1
    check = check_damage(graph, lower(model), tokenizer, options, seen)
    assert check["kl"]["prose"] < damage.WIDEST_KL_LIMIT < check["kl"]["tool_chat"] < KL_LIMIT
    assert check["damaged"] and "a chat with tools" in seen[0] and "--effort normal" in seen[0]


def test_damage_by_the_weights_names_their_settings_and_they_help():
    model = random_model(tiny(layer(), layer(), logit_scale=12.0, tied_head=False))
    check, (warning,) = checked(model)
    assert check["damaged"] and "--weights int8" in warning and "--kv" not in warning
    assert checked(model, weights="int8")[1] == []


def test_damage_by_an_outlier_in_the_keys_names_the_cache_and_that_helps(monkeypatch):
    """A bias that every key shares changes no attention, but takes all of int8's range."""
    model = random_model(tiny(layer(attention(rope=None, qkv_bias=True)), logit_scale=4.0))
    bias, queries = np.zeros(32, np.float32), 3 * model.tensor("layers.0.attn.q.weight")
    bias[::16], queries[::16] = 300, 0
    changes = {"layers.0.attn.k.bias": bias, "layers.0.attn.q.weight": queries}
    model = with_tensors(model, changes | {"layers.0.attn.q.bias": np.zeros(96, np.float32)})
    assert checked(model, weights="int8")[1] == []
    monkeypatch.setattr("edgellm.quant.transforms.balance_keys", lambda *given: [])
    _, (warning,) = checked(model, weights="int8")
    assert "--kv int16" in warning
    assert checked(model, weights="int8", kv="int16")[1] == []
