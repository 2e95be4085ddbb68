from contextlib import ExitStack
from typing import Any

import click

from edgellm.bundle import Export
from edgellm.bundle.options import Options
from edgellm.cli import devices
from edgellm.cli.common import Output, Result, board_option, json_command
from edgellm.cli.options import show_plan
from edgellm.cli.text import own_tokens
from edgellm.device import Device
from edgellm.device.loaders import FlashOptions
from edgellm.errors import InputError, MismatchError
from edgellm.files import resources
from edgellm.files.textfiles import read_json
from edgellm.grammar import Answer
from edgellm.session.opener import load_device, temporary_export
from edgellm.session.simulated import SimulatedDevice
from edgellm.targets.boards import load_board
from edgellm.targets.protocol import Encoding, TickUnit
from edgellm.verifier import verify

NAME = "home"
OPTIONS = Options(
    name=NAME,
    schema=resources.DEMO_MODEL / "schema.json",
    effort="quick",  # the model was trained with the noise of int4 rounding
    context=128,
)


@json_command("demo", 'edgellm demo --prompt "lock the garage door"')
@board_option(default="sim-m4")
@click.option("--prompt", "prompts", multiple=True, help="Your own sentence. May be repeated.")
@devices.emulator_option
@devices.toolchain_option
def command(out: Output, board: str, prompts: tuple[str, ...], **tools: Any) -> Result:
    """Run the bundled model on an emulated microcontroller, and verify it.

    A sentence about a home's lights, heating, fans, music, blinds or doors goes in over serial, and
    the microcontroller fills a C struct.
    """
    settings = read_json(resources.DEMO_MODEL / "demo.json")
    with devices.unverified_on_error(None), ExitStack() as stack:
        target, options = load_board(board), FlashOptions(emulate=True, **tools)
        made = stack.enter_context(temporary_export(resources.DEMO_MODEL, target, OPTIONS, out))
        questions = [(text, _encode(made, text)) for text in prompts or settings["prompts"]]
        show_plan(out, made.plan)
        opened = stack.enter_context(load_device(made, None, options, out))
        device = opened.device
        result = verify(made, device, progress=out)
        result.require()
        answers = [_ask(out, made, device, *each, settings["threshold"]) for each in questions]
    out.say()
    verdict = devices.report(out, result, opened.where, None)
    return {"board": target.name, "text": answers[0]["text"], "answers": answers, **verdict}


def _encode(made: Export, text: str) -> list[int]:
    assert made.tokenizer and made.grammar
    ids, room = made.tokenizer.encode(text), made.context - made.grammar.max_tokens
    if len(ids) > room:
        raise InputError(f"The sentence takes {len(ids)} tokens, and {room} fit. Shorten it.")
    return ids


def _ask(
    out: Output, made: Export, device: Device, text: str, ids: list[int], threshold: float
) -> Result:
    assert made.grammar
    device.reset()
    before = device.ticks
    device.feed(own_tokens(out, device, ids, text, Encoding.START_AND_TEXT))
    answer = device.generate_answer(made.grammar)
    counted = device.info.tick_unit == TickUnit.INSTRUCTIONS
    instructions = device.ticks - before if counted else None
    _check(made, ids, answer)

    understood = answer.confidence >= threshold
    members = [f"  .{field:6} = {_in_c(field, value)}" for field, value in answer.value.items()]
    cost = f", {instructions / 1e6:.1f} million instructions" if instructions else ""
    out.say(f"\n> {text}")
    out.say("\n".join([f"  {answer.text}", *members]) if understood else "  Not understood.")
    out.say(f"  confidence {answer.confidence:.2f}{cost}")
    facts = {"prompt": text, "understood": understood, "instructions": instructions}
    return facts | answer.summary()


def _in_c(field: str, value: str | int) -> str:
    return f"{NAME}_value_{field}_{value}".upper() if isinstance(value, str) else str(value)


def _check(made: Export, ids: list[int], answer: Answer) -> None:
    assert made.grammar
    simulated = SimulatedDevice(made)
    simulated.feed(ids)
    if answer != (expected := simulated.generate_answer(made.grammar)):
        raise MismatchError(
            f"The device answered {answer.value} with a log-probability of {answer.logprob}, and "
            f"the simulator {expected.value} with {expected.logprob}. Try the other --toolchain.",
            first_mismatch={"position": len(ids) - 1, "op": "answer"},
        )
