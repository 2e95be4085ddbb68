"""The same bits, with no warning and no undefined behaviour, however the library is compiled."""

import subprocess

import numpy as np
import pytest

from edgellm.device.build import zig_cc
from tests.support import every_call
from tests.support.exports import quick_export
from tests.support.models import (
    AWKWARD,
    CONTEXT,
    EVERY_LAYER,
    FEATURES,
    random_model,
    random_tokens,
    with_tensors,
)
from tests.support.needs import tool


@pytest.mark.parametrize("case", FEATURES)
def test_every_feature_is_clean_under_the_sanitizers(case, tmp_path):
    spec, portable = FEATURES[case], list(FEATURES).index(case) % 2 == 1
    settings = {"context": CONTEXT, "score_rows": CONTEXT, "chunk": 9, "portable": portable}
    export, tokens = (
        quick_export(random_model(spec), tmp_path / "out", **settings),
        random_tokens(spec),
    )
    found = every_call.printed(export, tokens, [tool("gcc"), *every_call.SANITIZERS])
    assert found == every_call.expected(export, tokens)


@pytest.fixture(scope="module")
def every_layer(tmp_path_factory):
    settings = {"context": CONTEXT, "score_rows": CONTEXT, "types": (("*.up", "int8"),)}
    export = quick_export(
        random_model(EVERY_LAYER), tmp_path_factory.mktemp("all") / "out", **settings
    )
    return export, every_call.expected(export, random_tokens(EVERY_LAYER))


@pytest.mark.parametrize(
    "flags", ["gcc -Os", "gcc -O3 -ffast-math", "zig -O0", "zig -Os", "zig -O3 -ffast-math"]
)
def test_the_bits_depend_on_no_compiler_or_flag(flags, every_layer):
    (export, expected), (name, *options) = every_layer, flags.split()
    compiler = zig_cc() if name == "zig" else [tool("gcc")]
    assert every_call.printed(export, random_tokens(EVERY_LAYER), [*compiler, *options]) == expected


@pytest.mark.parametrize("gain", [0, 1e-30, 3e5, 1e15])
def test_extreme_ranges_give_the_simulators_bits_without_overflow(gain, tmp_path):
    model = random_model(AWKWARD)
    names = ("embed.weight", "head.weight", "layers.0.attn.k.weight", "layers.1.ffn.down.weight")
    model = with_tensors(model, {name: model.tensor(name) * np.float32(gain) for name in names})
    export, tokens = quick_export(model, tmp_path / "out", context=40), random_tokens(AWKWARD, 40)
    found = every_call.printed(export, tokens, [tool("gcc"), *every_call.SANITIZERS])
    assert found == every_call.expected(export, tokens)


def test_the_sanitizers_catch_an_arena_that_the_plan_made_too_small(tmp_path):
    export = quick_export(random_model(AWKWARD), tmp_path / "out", context=32)
    size = export.plan.arenas[1].size_bytes
    for path in (export.path / "include" / "model.h", export.path / "src" / "model.c"):
        path.write_text(path.read_text().replace(f"{size}u", f"{size - 16}u"))
    with pytest.raises(subprocess.CalledProcessError, match="weights.bin"):
        every_call.printed(export, [1] * 32, [tool("gcc"), *every_call.SANITIZERS])
