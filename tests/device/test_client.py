import pytest

from edgellm.errors import InputError
from edgellm.session.opener import start_device
from edgellm.targets.protocol import Command, TickUnit
from tests.support import models, needs
from tests.support.devices import exported


@pytest.fixture(scope="module")
def small():
    return exported("host", score_rows=8)


@pytest.fixture(scope="module")
def running(small):
    needs.tool("gcc")
    with start_device(small, toolchain="gcc") as device:
        yield device


@pytest.fixture
def device(running):
    running.reset()
    return running


def test_the_hello_reply_describes_the_export(small, device):
    info = device.info
    assert (info.model_id, info.name, info.board) == (small.model_id, "small", "host")
    assert (info.context, info.vocab_size, info.chunk) == (40, 96, small.plan.chunk)
    assert {Command.FEED, Command.SCORE} <= info.commands
    assert info.tick_unit == TickUnit.TIME


@pytest.mark.parametrize(
    ("request_of", "message"),
    [
        (lambda device: device.trace(-1), "Token id -1"),
        (lambda device: device.score([[1] * 9]), "--score-rows"),
        (lambda device: device.score_hidden(-1), "numbers from 0"),
    ],
)
def test_a_refused_request_changes_nothing(small, device, request_of, message):
    device.feed([5, 6])
    with pytest.raises(InputError, match=message):
        request_of(device)
    device.feed([7])
    assert (device.logits() == small.simulator().feed([5, 6, 7])[-1]).all()


def test_requests_and_results_may_exceed_a_microcontrollers_buffer():
    needs.tool("arm-none-eabi-gcc")
    spec = models.tiny(models.layer(models.attention(1, 1, 8)), vocab_size=1000, dim=8)
    export = exported("sim-m4", spec, context=500)
    simulator, tokens = export.simulator(), models.random_tokens(spec, 450)
    simulator.advance(tokens)
    with start_device(export, toolchain="gcc") as device:
        assert device.info.buffer_words < 450
        with pytest.raises(InputError, match="context of 500"):
            device.feed(tokens + tokens)  # its first batch fits, and must be taken back
        device.feed(tokens)
        assert (device.logits() == simulator.logits()).all()
        assert (device.logprobs(tokens) == simulator.logprobs(tokens)).all()
        with pytest.raises(InputError, match="no SCORE command.*--score-rows"):
            device.score([[1]])
