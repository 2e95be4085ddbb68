"""What `run` and `chat` share: the sampler's options, and text on its way in and out."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from edgellm.cli.common import Output
from edgellm.device import Device
from edgellm.errors import MismatchError
from edgellm.session.chat import Reply
from edgellm.simulator.sampling import Sampler
from edgellm.targets.protocol import Command, Encoding
from edgellm.tokenizer import StopScanner, Tokenizer


def _biases(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[int, float]:
    try:
        return {int(token): float(bias) for token, bias in (each.split("=") for each in values)}
    except ValueError:
        raise click.BadParameter("Write it like 1234=-5") from None


_SAMPLER_OPTIONS = (
    click.option("--temperature", type=float, default=0.0, show_default=True, help="0 is greedy."),
    click.option("--top-k", type=int, default=0, help="Draw from this many tokens, at most 64."),
    click.option(
        "--top-p", type=float, default=1.0, help="Draw from this share of the probability."
    ),
    click.option("--seed", type=int, default=0, show_default=True),
    click.option(
        "--repetition-penalty",
        type=float,
        default=1.0,
        help="Above 1, the last 64 tokens become less likely. Try 1.1.",
    ),
    click.option("--min-p", type=float, default=0.0, help="Drop what is this much less likely."),
    click.option("--presence-penalty", type=float, default=0.0, help="For a token in the reply."),
    click.option("--frequency-penalty", type=float, default=0.0, help="For each time that it is."),
    click.option(
        "--logit-bias",
        multiple=True,
        metavar="ID=BIAS",
        callback=_biases,
        help="Add from -100 to 100 to a token's logit. May be repeated.",
    ),
    click.option(
        "--stop", "stops", multiple=True, metavar="TEXT", help="End before this. May be repeated."
    ),
)


def sampler_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_SAMPLER_OPTIONS):
        function = option(function)
    return function


def take_sampler(options: dict[str, Any]) -> Sampler:
    return Sampler(
        **{key: options.pop(key) for key in Sampler.__dataclass_fields__ if key in options}
    )


def note_slow_draws(out: Output, target: object, sampler: Sampler) -> None:
    if sampler.steers and isinstance(target, Device) and not target.steers:
        out.note(
            "This firmware cannot steer, so every logit crosses the link. To be faster, export "
            "with --steering."
        )


def show_reply(out: Output, reply: Reply, max_tokens: int) -> None:
    for piece in reply:
        out.say(piece.text, end="")
    out.say()
    if reply.finish_reason == "length" and len(reply.tokens) < max_tokens:
        out.note("The context is full. Export with a larger --context, or with --endless.")


def own_tokens(
    out: Output,
    target: object,
    host_ids: list[int],
    text: str,
    kind: Encoding,
    system: str | None = None,
) -> list[int]:
    """The text's ids from the device's own tokenizer where it has one, and else the host's."""
    if not isinstance(target, Device) or Command.ENCODE not in target.info.commands:
        return host_ids
    if not target.can_encode(text, system or "") or len(host_ids) > target.info.context:
        out.note("The text is too long for one request to the device, so the host tokenized it.")
        return host_ids
    if (ids := target.encode(text, kind, system)) != host_ids:
        raise MismatchError(
            "The device's tokenizer gives other ids than the host's. Run `edgellm verify`.",
            prompt_tokens=ids,
        )
    return ids


def stream_text(
    out: Output,
    tokens: Iterable[int],
    tokenizer: Tokenizer | None,
    before: Sequence[int],
    scanner: StopScanner,
) -> tuple[list[int], str | None]:
    """Shows each token as it comes: as text, or as its id if there is no tokenizer."""
    decoder = tokenizer.decoder(before) if tokenizer else None
    generated, pieces = [], []
    for token in tokens:
        generated.append(token)
        pieces.append(scanner.push(decoder.push(token)) if decoder else f"{token} ")
        out.say(pieces[-1], end="")
        if scanner.stopped:
            break
    pieces.append(scanner.push(decoder.flush()) + scanner.flush() if decoder else "")
    out.say(pieces[-1])
    return generated, "".join(pieces) if decoder else None
