"""An encoder's export: its C, a Cortex-M and the CUDA shim all give the simulator's embedding."""

import json

import numpy as np
import pytest

import edgellm
from edgellm.cli import run_command
from edgellm.errors import InputError
from edgellm.session.embedding import text_ids
from edgellm.simulator.pooling import cosines
from tests.support.cuda import GpuLibrary, gpu_export
from tests.support.encoders import text_encoder
from tests.support.exports import quick_export
from tests.support.models import layer, random_model, tiny
from tests.support.native import Library, words

TEXTS = ["Dim the CAFÉ's lights, 50%!", "", "a b"]
ERROR_ARGUMENT, ERROR_FULL = -1, -7


def from_c(library, function, *arguments):
    library.must(function, *arguments, values := np.zeros(48, np.int32))
    return values / 65536


@pytest.mark.parametrize(
    ("mode", "normalize"), [("mean", True), ("max", False), ("first", True), ("last", False)]
)
def test_the_c_gives_the_simulators_embedding_which_is_near_the_float_one(
    mode, normalize, tmp_path
):
    model = text_encoder(mode, normalize)
    export = quick_export(model, tmp_path / "out", context=32, weights="int8")
    library, expected = Library(export), edgellm.embed(export, TEXTS)
    np.testing.assert_allclose(
        expected, edgellm.embed(model, TEXTS), atol=0.02 if normalize else 0.15
    )
    for text, row in zip(TEXTS, expected, strict=True):
        data, ids = text.encode(), text_ids(export, text)
        assert (ids[0], ids[-1]) == (1, 2)
        np.testing.assert_array_equal(from_c(library, "embed_text", data, len(data)), row)
        np.testing.assert_array_equal(from_c(library, "embed", words(ids), len(ids)), row)
    out = np.zeros(48, np.int32)
    assert library.call("embed_text", b"a " * 30, 60, out) == 0
    assert library.call("embed_text", b"a " * 31, 62, out) == ERROR_FULL
    assert library.call("embed", words([1] * 33), 33, out) == ERROR_FULL
    assert library.call("embed", words([1]), 0, out) == ERROR_ARGUMENT


def test_a_cortex_m_passes_verification_unless_its_pooling_is_wrong(tmp_path):
    export = quick_export(text_encoder(), tmp_path / "out", "sim-m4", context=32)
    with edgellm.start(export) as device:
        assert "self_test" in edgellm.verify(export, device).covered
        on_device = edgellm.embed(export, TEXTS, device=device)
    np.testing.assert_array_equal(on_device, edgellm.embed(export, TEXTS))
    header = export.path / "src/runtime/el_embedding.h"
    header.write_text(header.read_text().replace("size + divisor / 2u", "size"))
    with edgellm.start(export) as device, pytest.raises(edgellm.MismatchError, match="self_test"):
        edgellm.verify(export, device)


def test_cuda_gives_the_simulators_embedding(tmp_path):
    export = gpu_export(text_encoder(), tmp_path, context=32)
    data = TEXTS[0].encode()
    found = from_c(GpuLibrary(export), "embed_text", data, len(data))
    np.testing.assert_array_equal(found, edgellm.embed(export, TEXTS[:1])[0])


def test_the_commands_embed_and_measure_and_send_other_uses_there(tmp_path, capsys):
    def run(*arguments):
        run_command([*map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    source, out, file = tmp_path / "model", tmp_path / "out", tmp_path / "texts.txt"
    edgellm.save_model(text_encoder(), source)
    file.write_bytes("\ufeffdim the lights\r\nopen\r\n".encode())
    assert run("export", source, "--board", "host", "--context", 16, "-o", out)["fits"]
    exact, real = (np.array(run("embed", m, "--texts", file)["embeddings"]) for m in (out, source))
    np.testing.assert_array_equal(exact, edgellm.embed(out, ["dim the lights", "open"]))
    assert 0.98 < cosines(exact, real).mean() < 1
    assert run("eval", out, "--text", file)["cosine"] == pytest.approx(cosines(exact, real).mean())
    assert "--context 22" in run("embed", out, "--text", "a " * 20)["error"]
    for model in (source, out):
        assert "edgellm embed" in run("run", model, "--prompt", "a", "--max-tokens", 1)["error"]
    with pytest.raises(InputError, match="gives no embeddings"):
        edgellm.embed(random_model(tiny(layer())), [[1]])
