"""What `bench` measures of a trained encoder: one sentence, from its text to a filled struct."""

from collections import Counter

from edgellm.bundle import Export
from edgellm.bundle.stored_ops import stored_name
from edgellm.cli.common import Output, Result
from edgellm.device import Device, sentences
from edgellm.errors import InputError
from edgellm.session.opener import check_identity
from edgellm.targets.protocol import TickUnit

_WORDS = "please turn the lights in the kitchen down a little"
_QUIET_S = 60.0


def bench_sentence(
    out: Output, export: Export, device: Device, n_words: int | None, profile: bool
) -> Result:
    check_identity(export, device)
    words, info = _WORDS.split(), device.info
    count = n_words or min(len(words), export.context)
    text = " ".join(words[index % len(words)] for index in range(count)).encode()
    sentences.ask(device, text, sentences.Request())  # unmeasured: it pages the weights in
    device.quiet_s = _QUIET_S
    ticks = sentences.ask(device, text, sentences.Request()).ticks
    if not (ticks and info.ticks_per_s):
        raise InputError(
            f"The counter of {info.board} stands still, so nothing can be measured. Use a real "
            "board, or one of the sim boards."
        )
    emulated = info.tick_unit == TickUnit.INSTRUCTIONS
    unit, scale = ("instructions", 1) if emulated else ("microseconds", 1e6 / info.ticks_per_s)
    how = "emulated" if emulated else "measured on hardware"
    out.say(f"{info.board}, {how}: {ticks * scale:,.0f} {unit} for a sentence of {count} words.")
    result: Result = {
        "measured_on": "emulator" if emulated else "hardware",
        "board": info.board,
        "positions": count,
        f"{unit}_per_sentence": round(ticks * scale),
        "stack_bytes": device.health().stack_bytes,
    }
    if profile:
        steps = sentences.ask(device, text, sentences.Request(sentences.Mode.PROFILED)).steps
        by_op: Counter[str] = Counter()
        for op, own in zip(export.graph.ops, steps, strict=True):
            by_op[stored_name(op)] += round(own * scale)
        out.table(["Op", unit.capitalize()], by_op.most_common())
        out.say("EmbedSum includes finding the words. Reading the answer is left out.")
        result["profile"] = {"unit": unit, "ops": dict(by_op)}
    return result
