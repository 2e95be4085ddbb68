from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from edgellm.bundle import Export
from edgellm.bundle.options import Options
from edgellm.cli import devices
from edgellm.cli.common import PATH, Output, Result, board_option, json_command
from edgellm.cli.options import show_plan
from edgellm.device import Device
from edgellm.device.loaders import FlashOptions
from edgellm.errors import InputError, MismatchError
from edgellm.files import resources
from edgellm.grammar import Answer
from edgellm.importers import load_model, save_model
from edgellm.session.answering import answer
from edgellm.session.opener import load_device, temporary_export
from edgellm.targets.boards import load_board
from edgellm.targets.protocol import TickUnit
from edgellm.verifier import verify

NAME = "home"
PROMPTS = (
    "make the kitchen a bit warmer",
    "Set the bedroom lights to 40%.",
    "who painted the ceiling?",
)


@json_command("demo", 'edgellm demo --prompt "lock the garage door"')
@board_option(default="sim-m4")
@click.option("--prompt", "prompts", multiple=True, help="Your own sentence. May be repeated.")
@click.option("--save", type=PATH, metavar="DIR", help="Only write the model, to this folder.")
@devices.emulator_option
@devices.toolchain_option
def command(
    out: Output, board: str, prompts: tuple[str, ...], save: Path | None, **tools: Any
) -> Result:
    """Run the bundled model on an emulated microcontroller, and verify it.

    A sentence about a home's lights, heating, fans, music, blinds or doors goes in over serial, and
    the microcontroller fills a C struct.
    """
    if save:
        if prompts or any(tools.values()):
            raise InputError("--save only writes the model. Run that with `edgellm run`.")
        save_model(load_model(resources.HOME_MODEL), save)
        out.say(f"Wrote {save}. Try it with: edgellm export {save} --board {board} -o build/home")
        return {"path": str(save)}
    with devices.unverified_on_error(None), ExitStack() as stack:
        target, options = load_board(board), FlashOptions(emulate=True, **tools)
        exporting = temporary_export(resources.HOME_MODEL, target, Options(name=NAME), out)
        made = stack.enter_context(exporting)
        assert made.answerer
        questions = [(text, made.answerer.answer(text)) for text in prompts or PROMPTS]
        show_plan(out, made.plan)
        opened = stack.enter_context(load_device(made, None, options, out))
        result = verify(made, opened.device, progress=out)
        result.require()
        answers = [_ask(out, made, opened.device, *each) for each in questions]
    out.say()
    verdict = devices.report(out, result, opened.where, None)
    return {"board": target.name, "text": answers[0]["text"], "answers": answers, **verdict}


def _ask(out: Output, made: Export, device: Device, text: str, expected: Answer) -> Result:
    before = device.ticks
    given = answer(made, device, text)
    counted = device.info.tick_unit == TickUnit.INSTRUCTIONS
    instructions = device.ticks - before if counted else None
    if given != expected:
        raise MismatchError(
            f"The device answered {given.value} with a log-probability of {given.logprob}, and "
            f"the simulator {expected.value} with {expected.logprob}. Try the other --toolchain.",
            first_mismatch={"position": 0, "op": "answer"},
        )
    members = [f"  .{field:6} = {_in_c(field, value)}" for field, value in given.value.items()]
    cost = f", {instructions / 1e6:.1f} million instructions" if instructions else ""
    out.say(f"\n> {text}")
    out.say("\n".join([f"  {given.text}", *members]) if given.accepted else "  Not understood.")
    out.say(f"  confidence {given.confidence:.2f}{cost}")
    facts = {"prompt": text, "understood": given.accepted, "instructions": instructions}
    return facts | given.summary()


def _in_c(field: str, value: str | int) -> str:
    return f"{NAME}_value_{field}_{value}".upper() if isinstance(value, str) else str(value)
