import re
from dataclasses import replace
from typing import get_args

import pytest

from edgellm.bundle.options import Options
from edgellm.bundle.program_file import describe_graph, read_shapes
from edgellm.files.resources import TEMPLATES
from edgellm.graph import Output
from edgellm.graph.formats import FORMATS, WeightType
from edgellm.quant import quantise
from edgellm.simulator import state_after_prefix
from edgellm.targets.kernels import KERNEL_SETS
from tests.support.models import FEATURES, random_model


def quantised(case):
    return quantise(random_model(FEATURES[case]), Options(effort="quick")).graph


def test_every_format_is_in_the_type_the_c_and_each_kernel_set():
    header = (TEMPLATES / "runtime/core/el_format.h").read_text()
    in_c = re.search(r"enum \{ (.*), EL_FORMAT_COUNT", header)[1].split(", ")
    assert in_c == [each.c_name for each in FORMATS.values()]
    assert tuple(FORMATS) == get_args(WeightType)
    for kernels in KERNEL_SETS.values():
        assert set(kernels.matrices) == set(FORMATS)


@pytest.mark.parametrize("case", ["convolutions", "latent"])
def test_declared_state_has_the_shape_that_the_ops_leave(case):
    graph = replace(quantised(case), prefix=(1, 2, 3, 4, 5))
    values = state_after_prefix(graph)
    assert len(graph.state) > 1
    for state in graph.state:
        if state.kind == "ring":
            assert values[state.name].values.shape == (state.shape[0], 5, state.shape[1])
        else:
            assert values[state.name].mantissas.shape == state.shape


def test_outputs_are_stored_unless_their_places_imply_them():
    graph = quantised("convolutions")
    assert "outputs" not in describe_graph(graph)
    assert read_shapes(describe_graph(graph)).outputs == graph.outputs
    more = replace(graph, outputs={**graph.outputs, "embedded": Output("embed", "each")})
    assert read_shapes(describe_graph(more)).outputs == more.outputs
