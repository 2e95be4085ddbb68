"""The options that `plan` and `export` share."""

from collections.abc import Callable
from typing import Any

import click

from edgellm.bundle.memory_plan import Plan
from edgellm.cli.common import FILE, Output, Size, board_option
from edgellm.files.textfiles import read_text
from edgellm.graph.formats import DEFAULT, FORMATS


def _patterns(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> tuple[tuple[str, str], ...]:
    pairs = [value.rpartition("=") for value in values]
    if any(not pattern for pattern, _, _ in pairs):
        raise click.BadParameter("Write it like 'embed=int8' or 'layers.*.ffn.down=int8'")
    return tuple((pattern, kind) for pattern, _, kind in pairs)


def _switch(name: str, text: str) -> Callable[..., Any]:
    """It stays None unless it is given, so that a re-export can tell."""
    return click.option(f"--{name}/--no-{name}", default=None, help=text)


_SHARED = (
    click.argument("model"),
    board_option(required=True),
    click.option("--context", type=int, help="Tokens in the cache. [default: what fits, to 2,048]"),
    click.option("--tokenizer", type=FILE, help="In place of the checkpoint's own."),
    click.option("--adapter", metavar="DIR", help="A LoRA adapter to merge into the checkpoint."),
    _switch("host-tokenizer", "Leave it out: the device takes ids."),
    click.option(
        "--prune-vocabulary",
        type=FILE,
        metavar="TEXT_FILE",
        callback=lambda ctx, param, path: path and read_text(path),
        help="Drop the tokens that this text never needs. Any text stays encodable.",
    ),
    click.option("--weights", type=click.Choice(list(FORMATS)), help=f"[default: {DEFAULT.name}]"),
    click.option(
        "--tensor-type",
        "types",
        multiple=True,
        metavar="PATTERN=TYPE",
        callback=_patterns,
        help="The type of the tensors whose names match. May be repeated; the last match wins.",
    ),
    click.option("--kv", type=click.Choice(["int8", "int16"]), help="[default: int8]"),
    _switch("endless", "Let old tokens make room for new ones."),
    click.option("--prefix", help="Text that every sequence starts with, cached in flash."),
    click.option("--schema", type=FILE, help="A JSON Schema. Answers fit it, and fill a C struct."),
    click.option("--max-string", type=int, help="Where a schema has no maxLength. [default: 64]"),
    click.option("--max-items", type=int, help="Where a schema has no maxItems. [default: 8]"),
    click.option(
        "--schema-style",
        type=click.Choice(["auto", "compact", "spaced"]),
        help="What the model reads of its answer. [default: auto, which is spaced for chat models]",
    ),
    click.option("--system", help="A prefix that is a system message in the chat template."),
    click.option("--score-rows", type=int, help="Tokens that packed scoring takes at once."),
    click.option(
        "--shortlist",
        type=int,
        metavar="N",
        help="Compute only about the N likeliest logits, and estimate the rest. Try 4096.",
    ),
    click.option("--chunk", type=int, help="Tokens that prefill runs at once. [default: by RAM]"),
    _switch("steering", "Rewinding, min-p, penalties, biases and masks. [default: on Linux]"),
    _switch("speculation", "Check several tokens in one pass. [default: on Linux]"),
    _switch("portable", "Use the portable kernels, not tuned ones."),
    _switch("updatable", "Firmware takes retrained weights without a rebuild."),
    click.option("--reserve-ram", "reserve_ram_bytes", type=Size(), help="For the application."),
    click.option(
        "--reserve-flash", "reserve_flash_bytes", type=Size(), help="For the application."
    ),
    click.option("--cores", type=int, help="For the firmware. [default: all that it can use]"),
    click.option(
        "--weights-in",
        type=click.Choice(["auto", "flash", "ram"]),
        help="auto copies to spare RAM whatever saves the most time. [default: auto]",
    ),
    _switch("fast-library", "Let the library take the RAM, core and DMA that the firmware takes."),
    click.option(
        "--reset",
        multiple=True,
        metavar="SETTING",
        help="When MODEL is an export: do not keep this setting, such as chunk, or all of them.",
    ),
)


def shared_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_SHARED):
        function = option(function)
    return function


def show_plan(out: Output, plan: Plan) -> None:
    rows: list[tuple[str, str, int, int | str]] = []
    for region in plan.regions:
        for index, (purpose, size) in enumerate(region.contents.items()):
            rows.append(("" if index else region.name, purpose, size, ""))
        if region.contents:
            rows.append(("", "in all", region.used_bytes, region.size_bytes))
    out.table(("Region", "Holds", "Bytes", "Of"), rows)
    verdict = "fits" if plan.fits else f"is {plan.deficit_bytes:,} bytes too large"
    largest = f" The largest that fits is {plan.max_context:,}." if plan.max_context else ""
    out.say(f"\nA context of {plan.context:,} tokens {verdict}.{largest}")
    if plan.fits and plan.estimated_tokens_per_s:
        _show_speed(out, plan)


def _show_speed(out: Output, plan: Plan) -> None:
    total, regions = sum(plan.estimated_cycles.values()), {region.name for region in plan.regions}
    shares = [
        f"{'waiting for ' * (purpose in regions)}{purpose} {cycles / total:.0%}"
        for purpose, cycles in sorted(plan.estimated_cycles.items(), key=lambda item: -item[1])
        if cycles >= total / 200
    ]
    how = f"on {plan.cores} cores" if plan.cores > 1 else "on one core"
    how += ", with flash streamed by DMA" * plan.streams
    out.say(f"Estimated speed: {plan.estimated_tokens_per_s:,g} tokens/s {how}.")
    if shares:
        out.say(f"What limits it: {', '.join(shares)}.")
    if plan.faster_context and plan.faster_tokens_per_s and plan.estimated_tokens_per_s:
        out.say(
            f"With --context {plan.faster_context}, the RAM that is freed would make that "
            f"{plan.faster_tokens_per_s:,g} tokens/s, or "
            f"{plan.faster_tokens_per_s / plan.estimated_tokens_per_s:.2f} times as fast."
        )
