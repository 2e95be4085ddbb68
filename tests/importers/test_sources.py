"""What MODEL may be, and what loading it may cost."""

import json
import os
import struct
import subprocess
import sys

import numpy as np
import pytest

from edgellm.errors import InputError
from edgellm.importers import load_model, save_model
from edgellm.model import StoredTensor
from tests.importers.writers import gguf_contents, write_gguf, write_llama2c
from tests.support.models import FEATURES, random_model
from tests.support.needs import ROOT
from tests.support.oracles import saved
from tools.fuzz import checkpoints


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("models/smol.guf.gguf", "does not exist. Did you mean .*smol.gguf"),
        ("./models/other", "does not exist. Give a folder"),
        ("gpt2", "does not exist.* id such as HuggingFaceTB/"),
        ("", "is empty"),
        ("x" * 5000, "Cannot read|does not exist"),
        ("a\0b", "does not exist"),
        ("models", "has no config.json. If the model is smol.gguf"),
        (".", "neither a config.json nor an edgellm.json"),
        ("models/smol.gguf", "does not start as a GGUF file"),
        ("models/model.safetensors", "Give its folder"),
        ("models/notes.txt", "not a GGUF file or a valid llama2.c checkpoint"),
        ("models/weights.pt", "is a pickle or a zip archive"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_a_source_that_is_no_model_is_explained(source, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (models := tmp_path / "models").mkdir()
    for name in ("smol.gguf", "model.safetensors", "notes.txt"):
        (models / name).write_text("Some words, which are certainly not a model.")
    (models / "weights.pt").write_bytes(b"PK\x03\x04" + bytes(40))
    with pytest.raises(InputError, match=message):
        load_model(source)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_on_it(tmp_path):
    os.mkfifo(tmp_path / "model.bin")
    with pytest.raises(InputError, match="not an ordinary file"):
        load_model(tmp_path / "model.bin")


def test_the_source_opens_again_from_another_folder(monkeypatch, tmp_path):
    folder, _ = saved("llama")
    monkeypatch.chdir(folder.parent)
    model = load_model(folder.name)
    monkeypatch.chdir(tmp_path)
    assert load_model(model.source).spec == model.spec


def test_loading_reads_no_weights(monkeypatch, tmp_path):
    folder, _ = saved("llama")
    others = [
        write_gguf(tmp_path / "model.gguf", *gguf_contents(folder)),
        write_llama2c(tmp_path / "model.bin", folder, version=0),
    ]
    monkeypatch.setattr(np, "fromfile", lambda *arguments, **options: 1 / 0)
    for source in (folder, *others):
        model = load_model(source)
        assert all(isinstance(tensor, StoredTensor) for tensor in model.tensors.values())
        with pytest.raises(ZeroDivisionError):
            model.tensor("embed.weight")


_RUN = """
import json, sys, tracemalloc
from edgellm.errors import InputError
from edgellm.importers import gguf, load_model
from edgellm.lower import lower
from edgellm.simulator.reference import FloatRun

tracemalloc.start()
results = []
for source in sys.argv[1:]:
    try:
        results.append(FloatRun(lower(load_model(source))).feed([1, 2]).shape)
    except InputError as error:
        results.append(str(error))
heavy = [name for name in ("torch", "transformers") if name in sys.modules]
print(json.dumps([results, heavy, tracemalloc.get_traced_memory()[1]]))
"""


def in_a_new_process(*sources):
    command = [sys.executable, "-c", _RUN, *sources]
    return json.loads(subprocess.run(command, check=True, capture_output=True, cwd=ROOT).stdout)


def test_no_format_needs_torch(copy, tmp_path):
    llama = copy()
    sources = [
        write_gguf(tmp_path / "model.gguf", *gguf_contents(llama.path)),
        write_llama2c(tmp_path / "model.bin", llama.path, version=1),
        llama.store({name: values.astype("bfloat16") for name, values in llama.tensors.items()}),
    ]
    assert in_a_new_process(*sources)[:2] == [[[2, 101]] * 3, []]


def test_a_billion_layers_are_refused_before_anything_is_built(copy, tmp_path):
    name, keys, tensors = gguf_contents(saved("llama")[0])
    (tmp_path / "model.bin").write_bytes(struct.pack("<7i", 48, 100, 10**9, 6, 2, 101, 128))
    save_model(random_model(FEATURES["awkward"]), tmp_path / "own")
    description = tmp_path / "own" / "edgellm.json"
    description.write_text(description.read_text().replace('"repeat": 2', '"repeat": 1000000000'))
    messages, _, peak_bytes = in_a_new_process(
        copy().set(num_hidden_layers=10**9),
        write_gguf(tmp_path / "model.gguf", name, keys | {"block_count": 10**9}, tensors),
        tmp_path / "model.bin",
        tmp_path / "own",
    )
    assert ["1,024" in message for message in messages] == [True] * 4
    assert peak_bytes < 5 << 20


def test_a_short_fuzz_finds_nothing(tmp_path):
    assert list(checkpoints.fuzz(tmp_path, range(150))) == []


def test_the_fuzzer_reports_a_planted_crash(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "load_model", lambda source: {}["missing"])
    (finding,) = checkpoints.fuzz(tmp_path, [0])
    assert "KeyError" in finding
