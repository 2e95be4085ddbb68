"""Checks that the library refuses what it must, with the right code, and is unharmed."""

from collections.abc import Sequence

from edgellm.device import Device, calls
from edgellm.device.calls import NEVER, NO_SAMPLER
from edgellm.simulator.sampling import MAX_TOP_K, ONE, Sampler
from edgellm.targets.protocol import Command, Status
from edgellm.verifier.jobs import WARM, compare_generation
from edgellm.verifier.result import Differs
from edgellm.verifier.run import Run


def expect_status(
    run: Run, device: Device, status: Status, command: Command, arguments: Sequence[int]
) -> None:
    found = device.exchange(command, arguments).status
    what = f"For {list(arguments)[:8]}, where {status.name} is due, it returns"
    run.compare(command.name.lower(), found, status.value, what)


def check_full_context(run: Run) -> None:
    """From the end of the sequence, if that is the end of the context."""
    device = run.session
    if run.fits(1) or not isinstance(device, Device):
        return
    expect_status(run, device, Status.FULL, Command.FEED, [device.position, 0])
    if Command.GENERATE in device.info.commands:
        compare_generation(run, device, WARM, 2)
    run.compare_state("feed")
    run.covered.append("a full context")


def check_errors(run: Run) -> None:
    if not (device := run.device_with(Command.MISUSE, "error codes")):
        return
    run.restart()
    if line := calls.misuse(device):
        raise Differs(0, "errors", f"Line {line} of firmware/commands_misuse.c gets another code.")
    if run.graph.causal:
        _check_requests(run, device)
    run.covered.append("error codes for bad pointers, sizes, ids and settings, and for re-entry")


def _check_requests(run: Run, device: Device) -> None:
    def refused(status: Status, command: Command, *arguments: int) -> None:
        expect_status(run, device, status, command, [device.position, *arguments])

    size = run.graph.vocab_size
    if not run.graph.prefix:
        refused(Status.EMPTY, Command.SAMPLE, *NO_SAMPLER)
        refused(Status.EMPTY, Command.CHECKSUM)
        refused(Status.EMPTY, Command.LOGITS, 0, 1)
        refused(Status.EMPTY, Command.LOGPROBS, 0)
        found = calls.generate(device, NO_SAMPLER, 1, NEVER, ())
        run.compare("generate", found.result, Status.EMPTY.value, "With nothing fed, it returns")
    else:
        run.compare_state("reset")
    run.restart(run.seeded_tokens(1))
    refused(Status.TOKEN, Command.FEED, size)
    refused(Status.TOKEN, Command.LOGPROBS, 0, size)
    refused(Status.TOKEN, Command.LOGITS, size - 1, 2)
    refused(Status.TOKEN, Command.LOGITS, size + 1, 0)
    for top_k, top_p, penalty in (MAX_TOP_K + 1, 0, 0), (0, ONE + 1, 0), (0, 0, ONE - 1):
        refused(Status.ARGUMENT, Command.SAMPLE, ONE, top_k, top_p, 0, penalty)
    refused(Status.ARGUMENT, Command.SAMPLE, ONE, 0, 0, 0, 16 * ONE + 1)
    # Zero keeps every token, and is no penalty.
    found_token = int(device.request(Command.SAMPLE, [device.position, 8 * ONE, 0, 0, 5, 0], 1)[0])
    run.compare("sample", found_token, run.simulator.sample(Sampler(temperature=8, seed=5)))
    run.compare_state("errors")
