import pytest

from edgellm.device import start_device
from edgellm.errors import InputError
from edgellm.graph import numerics
from edgellm.simulator import sampling
from edgellm.simulator.sampling import Sampler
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


@pytest.mark.parametrize("size", [1, 3, 12, 13, 40])
def test_prefill_in_any_size_gives_the_simulators_logits(small, device, size):
    tokens = models.random_tokens(models.tiny(), 40)
    expected = small.simulator().feed(tokens)
    for first in range(0, 40, size):
        device.feed(tokens[first : first + size])
        assert (device.logits() == expected[device.position - 1]).all()
    assert device.checksum() == numerics.checksum(expected[-1])


def test_generation_follows_the_simulator(small, device):
    sampler, simulator, expected = Sampler(1.2, top_k=9, seed=5), small.simulator(), []
    simulator.advance([3, 4])
    for _ in range(10):
        expected.append(simulator.sample(sampler))
        simulator.advance(expected[-1:])
    device.feed([3, 4])
    assert list(device.generate(sampler, 10)) == expected
    assert (device.logprobs([0, 95, 7]) == simulator.logprobs([0, 95, 7])).all()


def test_scoring_follows_the_simulator(small, device):
    simulator, parts = small.simulator(), [[1, 2, 3], [4], [5, 6]]
    hidden, logits = simulator.score(parts, "set")
    device.score(parts, "set")
    mantissas, exponent = device.score_hidden(3)
    assert (mantissas.tolist(), exponent) == (hidden.mantissas[3].tolist(), hidden.exponents[3])
    expected = sampling.logprobs(logits[5], [9, 8], simulator.exp2)
    assert (device.score_logprobs(5, [9, 8]) == expected).all()


@pytest.mark.parametrize(
    ("request_of", "message"),
    [
        (lambda device: device.feed([1] * 39), "context of 40 tokens"),
        (lambda device: device.feed([1] * 10_000), "context of 40 tokens"),
        (lambda device: device.feed([1, 96]), "Token id 96"),
        (lambda device: device.trace(-1), "Token id -1"),
        (lambda device: device.score([[1] * 9]), "--score-rows"),
        (lambda device: device.score([[1]], "both"), "no mask called"),
        (lambda device: device.score_hidden(0), "no result"),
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


def test_a_stop_token_ends_generation_and_is_not_fed(small, device):
    sampler = Sampler(1.2, seed=5)
    device.feed([3, 4])
    tokens = list(device.generate(sampler, 6))
    with start_device(exported("host", stop_tokens=(tokens[-1],)), toolchain="gcc") as stopping:
        stopping.feed([3, 4])
        kept = list(stopping.generate(sampler, 10))
        assert (kept, stopping.position) == (tokens[: tokens.index(tokens[-1])], 2 + len(kept))
