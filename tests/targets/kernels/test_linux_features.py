"""Every feature through each vector kernel set, against the simulator.

Compiling is most of the cost, so the layers of all the cases are stacked into one model. Each case
also runs alone with the host's best set, in tests/codegen/test_features.py.
"""

from dataclasses import replace

import numpy as np
import pytest

from edgellm.device.launch import serve
from edgellm.targets.kernels.linux import usable_sets
from tests.support.exports import quick_export
from tests.support.linux import board_or_model, runner
from tests.support.models import (
    AWKWARD,
    CONTEXT,
    FEATURES,
    attention,
    layer,
    random_model,
    random_tokens,
    tiny,
)

MIXED = (("*.up", "int4"), ("*.down", "int5"), ("embed", "int5"))
TYPES = {
    "int4": {"kv": "int8"},
    "mixed": {"kv": "int16", "weights": "int8", "types": MIXED},
}


def stacked_features():
    layers = []
    for name, spec in FEATURES.items():
        start = len(layers)
        for each in spec.layers if name != "non_causal" else ():
            shared = None if each.weights_from is None else start + each.weights_from
            mixer = each.mixer
            if getattr(mixer, "cache_from", None) is not None:
                mixer = replace(mixer, cache_from=start + mixer.cache_from)
            layers.append(replace(each, mixer=mixer, weights_from=shared))
    stack = {"layers": tuple(layers), "learned_positions": True}
    return replace(AWKWARD, **stack, max_context=CONTEXT, dim=102)


# A set shares all but its matrix kernels, and on x86 its attention, with the one before it.
@pytest.mark.parametrize(
    ("kernels", "types", "toolchain"),
    [
        ("neon", "int4", "gcc"),
        ("dotprod", "mixed", "zig"),
        ("i8mm", "int4", "zig"),
        ("avx2", "int4", "zig"),
        ("avx2", "mixed", "gcc"),
        ("avx512", "mixed", "zig"),
        ("avx512vnni", "int4", "gcc"),
    ],
)
def test_every_feature_equals_the_simulator_on_three_threads(kernels, types, toolchain, tmp_path):
    board, flags = board_or_model(kernels)
    if flags and toolchain != "gcc":
        pytest.skip(f"this processor has no {kernels}, and its model needs GCC")
    spec = stacked_features()
    plan = {"context": CONTEXT, "chunk": 19, "score_rows": 48}
    export = quick_export(random_model(spec), tmp_path, board, **plan, **TYPES[types])
    assert export.plan.kernels == kernels
    simulator, tokens = export.simulator(), random_tokens(spec)
    expected = simulator.feed(tokens)
    with serve(runner(export, "--threads", "3", toolchain=toolchain, flags=flags)) as device:
        assert device.trace(tokens[0]) == export.simulator().trace(tokens[0])
        for piece in np.split(tokens, [1, 2, 10, 32, 33, 79])[1:]:
            device.feed(piece)
            np.testing.assert_array_equal(device.logits(), expected[device.position - 1])
        parts = np.split(tokens[:48], [29, 38])
        for mask in ("causal", "set"):
            device.score(parts, mask)
            hidden = simulator.score(parts, mask)[0].mantissas
            for row in (0, 28, 37, 47):
                np.testing.assert_array_equal(device.score_hidden(row)[0], hidden[row])
        device.reset()
        device.feed(tokens[:2])
        assert device.sample() == expected[1].argmax()


@pytest.mark.parametrize(
    ("kernels", "kv"), [("neon", "int8"), ("neon", "int16"), ("avx2", "int8"), ("avx512", "int16")]
)
def test_attention_over_many_blocks_equals_the_simulator_for_any_share_of_heads(
    kernels, kv, tmp_path
):
    board, flags = board_or_model(kernels)
    mixers = attention(4, 4, 34), attention(7, 1, 8), attention(10, 1, 6, window=150)
    spec = replace(tiny(*map(layer, mixers)), max_context=300)
    export = quick_export(random_model(spec), tmp_path, board, context=300, chunk=37, kv=kv)
    tokens = np.random.default_rng(0).integers(0, spec.vocab_size, 300)
    expected = export.simulator().feed(tokens)
    with serve(runner(export, "--threads", "3", flags=flags)) as device:
        for piece in np.split(tokens, [160, 161, 163, 256, 257, 266]):
            device.feed(piece)
            np.testing.assert_array_equal(device.logits(), expected[device.position - 1])


@pytest.mark.parametrize(
    ("features", "best"),
    [
        ("sse2 avx avx2 avx512f avx512bw avx512_vnni avx_vnni", "avx512vnni"),
        ("sse2 avx avx2 avx512f avx512bw", "avx512"),
        ("sse2 avx avx2 avx_vnni", "avxvnni"),
        ("sse2 avx avx2 avx512f", "avx2"),
        ("sse2 avx", "portable"),
        ("fp asimd", "neon"),
        ("fp asimd asimddp", "dotprod"),
        ("fp asimd asimddp i8mm", "i8mm"),
        ("", "portable"),
    ],
)
def test_the_host_gets_the_best_set_that_it_can_run(features, best):
    assert usable_sets(set(features.split()))[0].name == best
