import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from edgellm.errors import InputError
from edgellm.importers import load_model
from edgellm.importers.gguf.architectures import ARCHITECTURES
from edgellm.importers.gguf.file import decodable
from tests.importers.writers import gguf_contents, write_gguf
from tests.support.oracles import TOLERANCE, VOCAB, error, float_logits, saved

# Rows of ORACLES, with what must change because a GGUF file has no key for it.
CASES = {
    **{name: {} for name in ("llama", "llama-tied", "llama-head-dim", "llama-biases")},
    **{name: {} for name in ("llama-linear", "llama-llama3", "llama-yarn", "mistral")},
    **{name: {} for name in ("phi3", "phi3-longrope", "qwen2", "qwen3", "gemma", "granite")},
    **{name: {} for name in ("lfm3", "deepseek_v3-as-released", "arcee", "mpt", "bloom")},
    "gemma2": {"query_pre_attn_scalar": 12},
    "gemma3_text": {"query_pre_attn_scalar": 16, "num_hidden_layers": 6, "layer_types": None},
    "smollm3": {"num_hidden_layers": 4, "no_rope_layer_interval": 4},
    "lfm2": {"conv_bias": False},
    "minicpm3": {"scale_emb": 12, "scale_depth": 1.4, "dim_model_base": 256, "v_head_dim": 12},
}
QUANTISED = [kind for kind in Type if decodable(kind) and gguf.GGML_QUANT_SIZES[kind][0] > 1]


def contents(name="llama"):
    return gguf_contents(saved(name, **CASES[name])[0])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle 1.gguf"


def test_every_architecture_has_a_case():
    assert {contents(name)[0] for name in CASES} == set(ARCHITECTURES)


@pytest.mark.parametrize("name", CASES)
def test_float_logits_match_transformers(name, path):
    model = load_model(write_gguf(path, *contents(name)))
    assert error(float_logits(model), saved(name, **CASES[name])[1]) < TOLERANCE
    assert model.warnings == ()


def test_longrope_ends_at_the_original_context(path):
    assert load_model(write_gguf(path, *contents("phi3-longrope"))).spec.max_context == 64


@pytest.mark.parametrize("kind", QUANTISED, ids=lambda kind: kind.name)
def test_each_quantised_type_is_decoded_and_warned_of(kind, path):
    name, keys, tensors = gguf_contents(saved("llama", intermediate_size=512)[0])
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    # Bytes below 60 keep every kind of scale finite.
    rows = np.random.default_rng(0).integers(60, size=(48, 512 // block * block_bytes), dtype="u1")
    model = load_model(
        write_gguf(path, name, keys, tensors | {"blk.1.ffn_down.weight": (rows, kind)})
    )
    expected = gguf.dequantize(rows, kind)
    assert np.ptp(expected) > 0
    np.testing.assert_array_equal(model.tensor("layers.1.ffn.down.weight"), expected)
    (warning,) = model.warnings
    assert kind.name in warning
    assert "compounds" in warning


def test_the_usual_quantised_types_are_among_those_decoded():
    assert {Type.Q4_0, Type.Q8_0, Type.Q4_K, Type.Q6_K, Type.IQ4_XS, Type.MXFP4} < set(QUANTISED)


@pytest.mark.parametrize("kind", [Type.F16, Type.BF16])
def test_half_floats_give_no_warning(kind, path):
    name, keys, tensors = contents()
    embedding = tensors["token_embd.weight"]
    tensors["token_embd.weight"] = (gguf.quantize(embedding, kind), kind)
    model = load_model(write_gguf(path, name, keys, tensors))
    np.testing.assert_allclose(model.tensor("embed.weight"), embedding, rtol=2**-8, atol=1e-7)
    assert model.warnings == ()


def test_a_type_that_cannot_be_decoded_is_named(path):
    name, keys, tensors = contents()
    tensors["output_norm.weight"] = np.ones(48, np.int8)
    with pytest.raises(InputError, match="output_norm.weight .* has type I8"):
        load_model(write_gguf(path, name, keys, tensors))


def test_a_split_model_opens_from_any_part_and_names_a_missing_one(path):
    write_gguf(path, *contents(), split_max_tensors=8)
    parts = sorted(path.parent.iterdir())
    assert len(parts) == 3
    assert error(float_logits(load_model(parts[1])), saved("llama")[1]) < TOLERANCE
    parts[2].unlink()
    with pytest.raises(InputError, match="00003-of-00003.gguf is missing"):
        load_model(parts[0])
    with pytest.raises(InputError, match="one of 3 parts"):
        load_model(parts[0].rename(path))


def test_the_tokenizer_and_its_end_tokens_come_with_the_file(path):
    tokens = ["<unk>", "<s>", "</s>", "<end_of_turn>", "▁", "a", "b", "ab", "▁ab"]
    fields = {
        "model": "llama",
        "tokens": tokens,
        "scores": [0.0] * 7 + [-1.0, -2.0],
        "token_type": [2, 3, 3, 3] + [1] * 5,
        "eos_token_id": 2,
    }
    fields = {f"tokenizer.ggml.{key}": value for key, value in fields.items()}
    model = load_model(write_gguf(path, *contents(), fields))
    assert model.tokenizer.encode("ab a") == [1, 8, 4, 5]
    assert (model.stop_tokens, model.n_tokens, model.spec.vocab_size) == ((2, 3), 9, VOCAB)


@pytest.mark.parametrize(
    ("keys", "tensors", "message"),
    [
        ({"attention.clamp_kqv": 6.0}, {}, "llama.attention.clamp_kqv"),
        ({"attention.causal": False}, {}, "llama.attention.causal"),
        ({"rope.scaling.type": "magic"}, {}, "rope.scaling.type to 'magic'"),
        ({"block_count": 10**9}, {}, "block_count to 1000000000"),
        ({"block_count": 3}, {}, "lacks the tensor blk.2.attn_norm.weight"),
        ({"attention.head_count_kv": 3}, {}, "blk.0.attn_k.weight .* has shape"),
        ({}, {"blk.0.ffn_gate_inp.weight": np.ones((4, 48), "f4")}, "mixture-of-experts"),
        ({}, {"blk.0.attn_q_norm.weight": np.ones(8, "f4")}, "no use for: blk.0.attn_q_norm"),
        ({}, {"rope_freqs.weight": np.ones(5, "f4")}, "divisors has 5 entries"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(path, keys, tensors, message):
    name, usual_keys, usual_tensors = contents()
    with pytest.raises(InputError, match=message):
        load_model(write_gguf(path, name, usual_keys | keys, usual_tensors | tensors))


def test_an_unknown_architecture_or_an_adapter_is_refused_by_name(path):
    _, keys, tensors = contents()
    with pytest.raises(InputError, match="'starcoder2'. It knows arcee, bloom"):
        load_model(write_gguf(path, "starcoder2", keys, tensors))
    with pytest.raises(InputError, match="general.type to 'adapter'"):
        load_model(write_gguf(path, "llama", keys, tensors, {"general.type": "adapter"}))


@pytest.mark.parametrize("kept", [4, 20, 300, -40])
def test_a_file_cut_short_says_so(path, kept):
    path.write_bytes(write_gguf(path, *contents()).read_bytes()[:kept])
    with pytest.raises(InputError, match="modèle 1.gguf is cut short"):
        load_model(path)


def one_key(*value):
    return struct.pack("<IQQQ1s", 3, 0, 1, 1, b"k") + struct.pack(*value)


def test_the_limit_on_entries_is_for_all_arrays_together(path):
    count = 1_500_000
    arrays = [struct.pack("<Q1sIIQ", 1, key, 9, 0, count) + bytes(count) for key in (b"a", b"b")]
    path.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 2) + b"".join(arrays))
    with pytest.raises(InputError, match="over 2,097,152 entries in all"):
        load_model(path)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (struct.pack("<IQQ", 1, 0, 0), "version 1"),
        (struct.pack(">IQQ", 3, 0, 0), "big-endian"),
        (struct.pack("<IQQ", 3, 10**9, 0), "1,000,000,000 tensors"),
        (struct.pack("<IQQ", 3, 0, 10**9), "1,000,000,000 keys"),
        (one_key("<IQ", 8, 2**60), "over 64 MiB"),
        (one_key("<IIQ", 9, 8, 10**9), "1,000,000,000 entries in 'k'"),
        (one_key("<IIQ", 9, 9, 1), "'k' has type 9"),
    ],
)
def test_an_absurd_header_is_refused(path, header, message):
    path.write_bytes(b"GGUF" + header)
    with pytest.raises(InputError, match=message):
        load_model(path)
