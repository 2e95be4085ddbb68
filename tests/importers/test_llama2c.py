import struct

import numpy as np
import pytest

from edgellm.errors import InputError
from edgellm.importers import load_model
from edgellm.lower import lower
from edgellm.simulator.reference import FloatRun
from tests.importers.writers import gguf_contents, int8_groups, write_gguf, write_llama2c
from tests.support.needs import shared_file
from tests.support.oracles import TOLERANCE, error, float_logits, heads, saved, with_field


def checkpoint(n_heads=6, n_kv_heads=2, tied=False):
    return saved("llama", rms_norm_eps=1e-5, tie_word_embeddings=tied, **heads(n_heads, n_kv_heads))


@pytest.mark.parametrize("shape", [(6, 2, False), (8, 2, True), (4, 1, False)], ids=str)
def test_one_model_gives_the_same_logits_in_every_format(shape, tmp_path):
    folder, expected = checkpoint(*shape)
    files = [
        write_gguf(tmp_path / "model.gguf", *gguf_contents(folder)),
        write_llama2c(tmp_path / "legacy.bin", folder, version=0),
        write_llama2c(tmp_path / "first.bin", folder, version=1),
    ]
    assert error(float_logits(load_model(folder)), expected) < TOLERANCE
    for model in map(load_model, files):
        assert (model.spec.tied_head, model.warnings) == (shape[2], ())
        assert error(float_logits(model), expected) < TOLERANCE
        assert error(float_logits(with_field(model, "interleaved", False)), expected) > 0.01


@pytest.mark.parametrize("tied", [False, True])
def test_version_2_holds_the_same_tensors_rounded_to_int8(tied, tmp_path):
    folder, _ = checkpoint(tied=tied)
    exact = load_model(write_llama2c(tmp_path / "first.bin", folder, version=1))
    rounded = load_model(write_llama2c(tmp_path / "second.bin", folder, version=2, group_size=16))
    assert rounded.spec == exact.spec
    for name in exact.tensors:
        values = exact.tensor(name)
        if values.ndim == 2:
            values = np.multiply(*int8_groups(values, 16)).reshape(values.shape)
        np.testing.assert_array_equal(rounded.tensor(name), values)
    assert "compounds" in rounded.warnings[0]


def test_stories260k_tells_the_published_story():
    model = load_model(shared_file("stories260K.bin"), shared_file("tok512.bin"))
    run, tokens = FloatRun(lower(model)), [1]
    for _ in range(200):
        tokens.append(int(run.feed(tokens[-1:])[0].argmax()))
    text = model.tokenizer.decode(tokens[1:], after=[1])
    assert text.startswith(
        "Once upon a time, there was a little girl named Lily. She loved to play outside in the "
        "park. One day, she saw a big, red ball."
    )
    assert text.endswith("Lily didn't want to help her mom, so she")


def patched(offset, value):
    return lambda data: data[:offset] + struct.pack("<i", value) + data[offset + 4 :]


@pytest.mark.parametrize(
    ("version", "damage", "message"),
    [
        (0, lambda data: data[:-4], "is cut short"),
        (0, lambda data: data[:10], "is cut short"),
        (0, lambda data: data + b"more", "its llama2.c header describes"),
        (0, patched(8, 10**9), "1,000,000,000 layers"),
        (0, patched(12, 0), "0 heads"),
        (0, patched(16, 4), "n_kv_heads is 4"),
        (1, patched(4, 3), "version 3"),
        (1, patched(16, 10**9), "1,000,000,000 layers"),
        (2, patched(37, 0), "group size is 0"),
        (2, patched(37, 7), "groups of 7"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(version, damage, message, tmp_path):
    path = write_llama2c(tmp_path / "model.bin", checkpoint()[0], version)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"model.bin .*{message}"):
        load_model(path)
