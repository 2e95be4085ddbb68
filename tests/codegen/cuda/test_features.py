"""The case table through the CUDA source on the shim, against the simulator."""

import numpy as np
import pytest

from edgellm.spec import FfnSpec
from tests.support.cuda import (
    GpuLibrary,
    assert_same_logits,
    assert_same_scores,
    assert_same_steps,
    gpu_export,
)
from tests.support.models import CONTEXT, FEATURES, layer, random_model, random_tokens, tiny

# The cases take turns, since each variant is another compilation.
MIXED = ("*.down", "int8"), ("*.up", "int5"), ("embed.*", "int5")
VARIANTS = (
    {"kv": "int8", "types": (("*.v", "int5"),), "chunk": 35},
    {"kv": "int16", "weights": "int8", "types": (("*.up", "int4"),), "chunk": 13},
    {"kv": "int8", "types": MIXED, "arch": "sm_53", "portable": True, "chunk": 7},
    {"kv": "int8", "types": MIXED, "portable": True, "chunk": 16},
    {"kv": "int16", "types": MIXED, "arch": "sm_72", "chunk": 11},
)


@pytest.mark.parametrize("case", FEATURES)
def test_tracing_decoding_prefill_and_scoring_equal_the_simulators(case, tmp_path):
    spec, variant = FEATURES[case], VARIANTS[list(FEATURES).index(case) % len(VARIANTS)]
    export = gpu_export(random_model(spec), tmp_path, context=CONTEXT, score_rows=70, **variant)
    library, tokens = GpuLibrary(export), random_tokens(spec)
    if export.graph.causal:
        simulator = export.simulator()
        for token in tokens[:2]:
            assert_same_steps(library, simulator, token)
        assert_same_logits(library, tokens, [1, 1, 2, 27, 1, 1, 1, 43, 1, 1, 1])
        library.reset()
        library.feed(tokens[:9])
        assert_same_scores(library, np.split(tokens[:70], [27, 32, 32, 62]), "causal")
    assert_same_scores(library, np.split(tokens[:45], [20, 25, 25]), "set")
    assert_same_scores(library, [[], tokens[:1]], "set")
    if export.graph.causal:
        library.feed(tokens[9:10])
        np.testing.assert_array_equal(library.logits(), export.simulator().feed(tokens[:10])[-1])


def test_prefill_is_right_when_each_stage_of_a_matmul_holds_one_group_of_one_tile(tmp_path):
    spec = tiny(layer(ffn=FfnSpec(width=7 * 32)), layer(), dim=16)
    library = GpuLibrary(gpu_export(random_model(spec), tmp_path, "sm_72", context=20))
    assert_same_logits(library, random_tokens(spec, 20), [20])
