import math
from dataclasses import replace

import numpy as np
import pytest

from edgellm.bundle.options import Options
from edgellm.errors import InputError
from edgellm.files.resources import DEMO_MODEL
from edgellm.importers import load_model
from edgellm.lower import lower
from edgellm.quant import quantise
from edgellm.quant.evaluation import Chunks, compare, evaluate, fresh_chunks, summarise, text_chunks
from edgellm.quant.samples import Purpose, sample_batches
from edgellm.simulator import Simulator
from edgellm.simulator.reference import FloatRun
from edgellm.tokenizer import Tokenizer
from tests.support.models import FEATURES, layer, random_model, tiny


def draw(graph, tokenizer, shape, purpose=Purpose.EVALUATE, seed=0):
    batches = sample_batches(graph, tokenizer, shape, purpose, seed, lambda amount=1: None)
    return np.concatenate(list(batches))


def test_scores_match_a_case_worked_out_on_paper():
    p, q = np.log([[0.5, 0.25, 0.25]]) + 3, np.log([[0.2, 0.7, 0.1]]) - 1
    kl = 0.5 * math.log(2.5) + 0.25 * math.log(0.25 / 0.7) + 0.25 * math.log(2.5)
    assert compare(q, p, [2])[:, 0] == pytest.approx([kl, 0, math.log(10), math.log(4)])


def test_standard_errors_grow_when_a_chunks_tokens_err_together():
    rng = np.random.default_rng(0)
    independent = summarise(rng.normal(size=(1, 4, 10_000)))
    together = summarise(np.repeat(rng.normal(size=(100, 4, 1)), 100, axis=2))
    assert independent.kl_error == pytest.approx(0.01, rel=0.05)
    assert together.kl_error == pytest.approx(0.1, rel=0.2)
    assert independent.perplexity_error == pytest.approx(0.01, rel=0.05)


def test_evaluation_scores_the_right_rows_against_the_right_tokens():
    graph = quantise(random_model(tiny(layer())), Options(effort="quick")).graph
    tokens = np.random.default_rng(0).integers(96, size=(2, 20))
    kls, losses = [], []
    for row in tokens:
        p = np.exp(FloatRun(graph).feed(row).astype(float))
        q = np.exp(Simulator(graph, 20).feed(row) / 65536)
        p, q = p / p.sum(axis=1, keepdims=True), q / q.sum(axis=1, keepdims=True)
        kls += [np.sum(p[t] * np.log(p[t] / q[t])) for t in range(10, 19)]
        losses += [-math.log(q[t, row[t + 1]]) for t in range(10, 19)]
    result = evaluate(graph, graph, Chunks(tokens, 10))
    assert (result.chunks, result.tokens) == (2, 18)
    assert result.kl == pytest.approx(np.mean(kls), rel=1e-3)
    assert result.perplexity == pytest.approx(math.exp(np.mean(losses)), rel=1e-3)


@pytest.mark.parametrize("case", ["non_causal", "convolutions"])
def test_another_models_weights_score_badly(case):
    models = [random_model(FEATURES[case], seed) for seed in (0, 1)]
    graph = quantise(models[0], Options(weights="int8", effort="quick")).graph
    chunks = fresh_chunks(graph, None, (2, 24))
    assert evaluate(graph, graph, chunks).kl < 0.003
    assert evaluate(graph, lower(models[1]), chunks).kl > 0.3


def test_samples_follow_the_models_probabilities_and_avoid_spare_rows():
    graph = replace(lower(random_model(tiny(layer(), vocab_size=8, embed_scale=0.1))), n_tokens=3)
    tokens = draw(graph, None, (3000, 2))
    assert tokens.max() == 2
    for first in range(3):
        p = np.exp(FloatRun(graph).feed([first])[0, :3])
        seen = np.bincount(tokens[tokens[:, 0] == first, 1], minlength=3)
        assert seen / seen.sum() == pytest.approx(p / p.sum(), abs=0.05)


def test_evaluation_never_sees_calibration_samples():
    graph = lower(random_model(tiny(layer())))
    drawn = [draw(graph, None, (1, 8), purpose, seed) for purpose in Purpose for seed in (0, 1, 2)]
    assert len({tokens.tobytes() for tokens in drawn}) == len(drawn)
    assert np.array_equal(draw(graph, None, (1, 8), Purpose.CALIBRATE), drawn[0])


def test_every_third_sample_opens_a_chat():
    model = load_model(DEMO_MODEL)
    template = "{% for m in messages %}user says:{{ m.content }} stop{% endfor %}"
    tokenizer = Tokenizer(model.tokenizer.description, start_token=1, chat_template=template)
    opening = tokenizer.encode_markup("user says:")
    tokens = draw(lower(model), tokenizer, (6, 24))
    assert [row[: len(opening)].tolist() == opening for row in tokens] == [False, False, True] * 2
    assert tokens[[0, 1, 3, 4], 0].tolist() == [1] * 4


def test_text_is_cut_into_whole_chunks_that_open_with_the_start_token():
    tokenizer = Tokenizer(load_model(DEMO_MODEL).tokenizer.description, start_token=1)
    text = "turn on the lamp in the hall " * 9
    ids, chunks = tokenizer.encode(text), text_chunks(text, tokenizer, 16)
    assert (chunks.tokens.shape, chunks.first_scored) == ((len(ids) // 16, 16), 8)
    assert chunks.tokens[1].tolist() == [1, *ids[17:32]]
    with pytest.raises(InputError, match="one chunk takes 512"):
        text_chunks(text, tokenizer, 512)
    with pytest.raises(InputError, match="nothing to score"):
        text_chunks(text, tokenizer, 2)
