"""One case table through the generated C, against the simulator."""

import numpy as np
import pytest

from edgellm.simulator import sampling
from tests.support.exports import quick_export
from tests.support.models import CONTEXT, FEATURES, random_model, random_tokens
from tests.support.native import Library

CAUSAL = [name for name in FEATURES if name != "non_causal"]
MIXED = (("*.up", "int4"), ("*.down", "int5"), ("embed", "int5"))
TYPES = {
    "int4": {"kv": "int8"},
    "mixed": {"kv": "int16", "weights": "int8", "types": MIXED},
}


def assert_same_steps(library, simulator, tokens):
    for position, token in enumerate(tokens):
        pairs = zip(
            library.export.step_names, library.trace(token), simulator.trace(token), strict=True
        )
        wrong = [name for name, got, expected in pairs if got != expected]
        assert not wrong, f"{wrong[0]} differs at position {position}"


@pytest.mark.parametrize("types", TYPES)
@pytest.mark.parametrize("case", CAUSAL)
def test_every_step_and_logit_equals_the_simulators_up_to_a_full_cache(case, types, tmp_path):
    spec = FEATURES[case]
    export = quick_export(
        random_model(spec), tmp_path / "out", context=CONTEXT, chunk=7, **TYPES[types]
    )
    library, tokens = Library(export), random_tokens(spec)
    assert_same_steps(library, export.simulator(), tokens[:3])
    expected = export.simulator().feed(tokens)
    for pieces in ([1] * CONTEXT, [2, 7, 8, 30, 33], [CONTEXT]):
        library.reset()
        for piece in np.split(tokens, np.cumsum(pieces)[:-1]):
            library.feed(piece)
            np.testing.assert_array_equal(library.logits(), expected[library.position - 1])


@pytest.mark.parametrize("case", FEATURES)
def test_packed_scoring_equals_the_simulators_and_leaves_the_cache_alone(case, tmp_path):
    spec = FEATURES[case]
    export = quick_export(random_model(spec), tmp_path / "out", context=CONTEXT, score_rows=CONTEXT)
    library, simulator, tokens = Library(export), export.simulator(), random_tokens(spec)
    if export.graph.causal:
        library.feed(tokens[:9])
    for lengths in ([37, 5, 0, 30, 8], [0, 3, 40], [6]):
        parts = np.split(tokens, np.cumsum(lengths))[:-1]
        for mask in ("causal", "set") if export.graph.causal else ("set",):
            hidden, logits = simulator.score(parts, mask)
            assert library.score(parts, mask) == 0
            for row in range(sum(lengths)):
                mantissas, exponent = library.score_hidden(row)
                np.testing.assert_array_equal(mantissas, hidden.mantissas[row])
                assert exponent == hidden.exponents[row]
                expected = sampling.logprobs(logits[row], [0, 5, 95], simulator.exp2)
                np.testing.assert_array_equal(library.score_logprobs(row, [0, 5, 95]), expected)
    if export.graph.causal:
        library.feed(tokens[9:12])
        np.testing.assert_array_equal(library.logits(), simulator.feed(tokens[:12])[-1])
