"""BERT and sentence-transformers' files, against transformers with the pooling done here."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import edgellm
from edgellm.errors import InputError
from tests.support.oracles import TOKENS, TOLERANCE, VOCAB, error, with_field

POOLS = {
    "mean": lambda rows: rows.mean(axis=0),
    "cls": lambda rows: rows[0],
    "max": lambda rows: rows.max(axis=0),
    "lasttoken": lambda rows: rows[-1],
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def save(kind):
        import torch
        import transformers

        sizes = {"hidden_size": 48, "intermediate_size": 100, "max_position_embeddings": 128}
        config = transformers.BertConfig(
            vocab_size=VOCAB, num_hidden_layers=2, num_attention_heads=6, **sizes
        )
        torch.manual_seed(0)
        model = getattr(transformers, kind)(config).eval()
        for weight in model.parameters():
            noise = torch.randn(weight.shape)
            weight.data.copy_(weight.data + 0.2 * noise if weight.ndim == 1 else 0.12 * noise)
        model.save_pretrained(folder := tmp_path_factory.mktemp("bert"))
        return folder, model.base_model(torch.tensor(TOKENS)[None])[0][0].detach().numpy()

    return save


@pytest.fixture
def sentence_model(saved, tmp_path):
    def make(pooling, modules=("Transformer", "Pooling"), kind="BertModel", **files):
        source, rows = saved(kind)
        folder = shutil.copytree(source, tmp_path / "model")
        (folder / "1_Pooling").mkdir()
        listed = [
            {"type": f"sentence_transformers.models.{name}", "path": f"{i}_{name}" * bool(i)}
            for i, name in enumerate(modules)
        ]
        for name, value in ({"modules": listed, "1_Pooling/config": pooling} | files).items():
            (folder / f"{name}.json").write_text(json.dumps(value))
        return folder, rows

    return make


def embedded(model):
    return edgellm.embed(model, [TOKENS.tolist()])[0]


@pytest.mark.parametrize("mode", POOLS)
def test_each_pooling_matches_transformers(sentence_model, mode):
    folder, rows = sentence_model({"pooling_mode": mode, "embedding_dimension": 48})
    assert error(embedded(folder), POOLS[mode](rows)) < TOLERANCE


def test_the_files_as_published_give_a_unit_vector_and_limit_the_length(sentence_model):
    pooling = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    modules, length = ("Transformer", "Pooling", "Normalize"), {"max_seq_length": 56}
    folder, rows = sentence_model(pooling, modules, sentence_bert_config=length)
    assert error(embedded(folder), rows[0] / np.linalg.norm(rows[0])) < TOLERANCE
    longer = [[*TOKENS.tolist(), 5]]
    with pytest.raises(InputError, match="57 tokens, but the model takes 56"):
        edgellm.embed(folder, longer)
    np.testing.assert_array_equal(edgellm.embed(folder, longer, truncate=True)[0], embedded(folder))


def test_a_pretrained_model_with_old_names_gives_the_mean_and_says_so(saved, tmp_path):
    source, rows = saved("BertForPreTraining")
    file = shutil.copytree(source, tmp_path / "model") / "model.safetensors"
    tensors = load_file(file).items()
    save_file({name.replace("Norm.weight", "Norm.gamma"): v for name, v in tensors}, file)
    model = edgellm.load_model(file.parent)
    assert error(embedded(model), rows.mean(axis=0)) < TOLERANCE
    assert "is the mean of its rows" in model.warnings[0]


@pytest.mark.parametrize(
    ("field", "value"), [("learned_positions", False), ("embed_norm", None), ("window", 20)]
)
def test_the_match_fails_with_a_feature_switched_off(saved, field, value):
    folder, rows = saved("BertModel")
    model = with_field(edgellm.load_model(folder), field, value)
    assert error(embedded(model), rows.mean(axis=0)) > 10 * TOLERANCE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"modules": ("Transformer", "Pooling", "Dense")}, "lists Transformer, Pooling, Dense"),
        ({"pooling": {"pooling_mode_weightedmean_tokens": True}}, "implement 'weightedmean'"),
        ({"pooling": {"pooling_mode": ["mean", "max"]}}, r"implement \['mean', 'max'\]"),
        ({"kind": "BertForSequenceClassification"}, "no use for: classifier"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(sentence_model, arguments, message):
    folder, _ = sentence_model(**{"pooling": {}} | arguments)
    with pytest.raises(InputError, match=message):
        edgellm.load_model(folder)
