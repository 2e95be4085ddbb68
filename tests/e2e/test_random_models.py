"""Random models on each backend in turn. EDGELLM_RANDOM_MODELS sets how many."""

import os

import numpy as np
import pytest

from edgellm.session.opener import start_device
from edgellm.simulator.sampling import Sampler
from edgellm.verifier import verify
from tests.support.cuda import GPU_LIBRARIES, assert_same_logits, assert_same_scores, gpu_export
from tests.support.exports import quick_export
from tests.support.models import random_model, random_tokens
from tests.support.needs import tool
from tests.support.random_specs import random_case

# One board for each kernel set, with the emulator that it needs from the system.
BACKENDS = (
    ("host", None),
    ("sim-m4", None),
    ("sim-m3", None),
    ("sim-m0plus", None),
    ("sim-m55", "qemu-system-arm"),
    ("sim-a53", "qemu-aarch64"),
    ("sim-a76", "qemu-aarch64"),
)
COUNT = int(os.environ.get("EDGELLM_RANDOM_MODELS", 14))


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_model_equals_the_simulator_on_a_device(seed, tmp_path):
    (spec, settings), (board, emulator) = random_case(seed), BACKENDS[seed % len(BACKENDS)]
    if emulator:
        tool(emulator)
    export = quick_export(random_model(spec, seed), tmp_path / "out", board, **settings)
    with start_device(export) as device:
        result = verify(export, device)
        used = device.health().stack_bytes
    assert result.verified, result.problem
    assert result.positions > 0
    assert (used or 0) <= export.plan.stack_bytes + export.board.firmware_stack_bytes


# The shim takes one backend's share. A GPU, where there is one, takes as many models as them all.
CUDA_CASES = [
    (seed, backend)
    for backend in GPU_LIBRARIES
    for seed in range(COUNT, COUNT + (COUNT // len(BACKENDS) if backend == "shim" else COUNT))
]


@pytest.mark.parametrize(("seed", "backend"), CUDA_CASES)
def test_a_random_model_equals_the_simulator_in_cuda(seed, backend, tmp_path):
    spec, settings = random_case(seed)
    export = gpu_export(random_model(spec, seed), tmp_path, **settings | {"shortlist": 0})
    library, tokens = GPU_LIBRARIES[backend](export), random_tokens(spec)[: settings["context"]]
    if export.graph.causal:
        few = min(2 + seed % 15, len(tokens) - 4)
        assert_same_logits(library, tokens, [1, len(tokens) - few - 3, few, 1, 1])
        simulator, sampler = export.simulator(), Sampler(2, seed=seed, repetition_penalty=1.5)
        simulator.advance(tokens)
        assert library.sample(sampler) == simulator.sample(sampler)
    if export.plan.score_rows:
        assert_same_scores(library, np.split(tokens, [3, 5]), "set")
