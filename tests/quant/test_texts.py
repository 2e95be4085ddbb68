"""The text that comes with the quantiser, and how much of it a model gets."""

import json
from dataclasses import replace

import numpy as np
import pytest

from edgellm.bundle.options import Options
from edgellm.lower import lower
from edgellm.progress import SILENT
from edgellm.quant import quantise, texts
from edgellm.quant.calibration import Calibration
from edgellm.quant.checkpoint import Checkpoint
from tests.support.text import CHATML, text_model

NATIVE = (
    "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}"
    "{% for c in m.tool_calls %}CALL{{ c.function | tojson }}{% endfor %}{% endfor %}"
)


@pytest.mark.parametrize("template", [NATIVE, CHATML])
def test_every_call_reaches_the_markup_in_the_templates_own_form_if_it_has_one(template):
    tokenizer = text_model("gpt2").tokenizer.changed(chat_template=template)
    chats = [json.loads(line) for line in texts._read("chats.jsonl").splitlines()]
    for chat in chats:
        markup = texts.markup(tokenizer, chat)
        for call in (turn["call"] for turn in chat["turns"] if "call" in turn):
            assert "CALL" * (template == NATIVE) + json.dumps(call) in markup
    assert len(list(texts.chats(tokenizer, 64))) == len(chats)


def test_held_out_text_shares_no_run_of_words_with_the_rest():
    def runs(name):
        words = texts._read(name).split()
        return {tuple(words[i : i + 6]) for i in range(len(words) - 5)}

    assert not runs("held_out.txt") & runs("passages.txt")
    held_out = json.loads(texts._read("held_out.jsonl").splitlines()[0])
    assert held_out["tools"][0]["name"] not in texts._read("chats.jsonl")


def test_a_model_too_large_to_write_samples_reads_the_passages_and_still_beats_quick(monkeypatch):
    monkeypatch.setattr("edgellm.quant.calibration._SAMPLE_WEIGHTS", 0)
    monkeypatch.setattr("edgellm.quant.calibration._SURVEY_WEIGHTS", 0)
    monkeypatch.setattr("edgellm.quant.calibration.sample_batches", pytest.fail)
    read = texts._read
    monkeypatch.setattr(texts, "_read", lambda name: read(name)[: 6000 if "txt" in name else None])
    model = text_model("gpt2")
    model = replace(model, tokenizer=model.tokenizer.changed(chat_template=CHATML))
    plan = Calibration(model, lower(model), Options(), Checkpoint(None, SILENT), SILENT)
    assert 1024 <= plan.n_surveyed < sum(map(np.size, plan.batches)) / 2
    figures = quantise(model, Options()).report["held_out_kl"]
    assert figures["normal"] < 0.8 * figures["quick"]
