"""The ends of what a model can ask of a device."""

from dataclasses import replace

import pytest

from edgellm.session.opener import start_device
from edgellm.verifier import verify
from tests.support import cuda, needs
from tests.support.devices import SMALL, exported
from tests.support.linux import ARM_BOARDS
from tests.support.models import LOUD, random_model, random_tokens


@pytest.mark.parametrize(
    "board", ["sim-m0plus", "sim-m3", "sim-m4", "sim-m55", *ARM_BOARDS.values()]
)
def test_a_residual_stream_beyond_float16_gives_the_simulators_bits(board):
    export = exported(board, LOUD)
    for program in (export.board.cpu.gcc, "qemu-system-arm", "qemu-aarch64"):
        needs.tool(program)
    with start_device(export, toolchain="gcc") as device:
        assert verify(export, device, 12).problem is None


def test_a_residual_stream_beyond_float16_gives_the_simulators_bits_in_cuda(tmp_path):
    library = cuda.GpuLibrary(cuda.gpu_export(random_model(LOUD), tmp_path, context=12))
    cuda.assert_same_logits(library, random_tokens(LOUD, 12), [1, 10, 1])


def test_the_stack_depends_on_neither_the_vocabulary_nor_the_context():
    needs.tool("arm-none-eabi-gcc")
    used = set()
    for vocab_size, context in (300, 70), (3000, 700):
        export = exported("sim-m4", replace(SMALL, vocab_size=vocab_size), context=context)
        with start_device(export, toolchain="gcc") as device:
            assert verify(export, device, context // 5).problem is None
            used.add((export.plan.stack_bytes, device.health().stack_bytes))
    ((stated, painted),) = used
    assert 0 < painted < stated + export.board.firmware_stack_bytes
