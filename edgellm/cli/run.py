import itertools
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import numpy as np

from edgellm.bundle import Export
from edgellm.cli.answers import answer_each, answer_one, asking
from edgellm.cli.common import FILE, Output, Result, json_command
from edgellm.cli.speculation import open_target, speculation_options
from edgellm.cli.targets import target_options
from edgellm.cli.text import (
    note_slow_draws,
    own_tokens,
    sampler_options,
    show_reply,
    stream_text,
    take_sampler,
)
from edgellm.device import Device
from edgellm.errors import InputError
from edgellm.exporter import open_source
from edgellm.files.textfiles import read_text
from edgellm.grammar.decode import count_passes
from edgellm.lower import lower
from edgellm.model import Model
from edgellm.session.answering import chat_prompt
from edgellm.session.chat import Chat, Talker
from edgellm.session.contract import Session
from edgellm.session.simulated import FloatSession, SimulatedDevice
from edgellm.simulator.sampling import Sampler
from edgellm.targets.protocol import Encoding
from edgellm.tokenizer import StopScanner, Tokenizer
from edgellm.tokenizer.chat import frames_replies


@json_command("run", 'edgellm run build/stories --board sim-m4 --prompt "Once upon a time"')
@click.argument("model")
@click.option("--prompt", help="Plain text. The tokenizer's start token goes before it.")
@click.option("--chat", is_flag=True, help="Wrap the prompt in the chat template.")
@click.option("--prompts", type=FILE, help="A sentence on each line, to be answered.")
@click.option("--tokens", metavar="1,2,3", help="Token ids, fed as given.")
@click.option("--tokenizer", type=FILE, help="In place of the checkpoint's own.")
@click.option("--adapter", metavar="DIR", help="A LoRA adapter to merge into the checkpoint.")
@target_options
@click.option("--max-tokens", type=click.IntRange(min=0), default=128, show_default=True)
@sampler_options
@speculation_options
@click.option(
    "--logits",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the logits after each prompt token as a .npy file.",
)
def command(
    out: Output,
    model: str,
    prompt: str | None,
    chat: bool,
    prompts: Path | None,
    tokens: str | None,
    tokenizer: Path | None,
    adapter: str | None,
    max_tokens: int,
    stops: tuple[str, ...],
    logits: Path | None,
    **options: Any,
) -> Result:
    """Generate text from MODEL.

    A checkpoint runs in float32 and an export in the exact simulator. With --board or --port, the
    export runs on a device. A trained model, or an export with a schema, gives
    one whole answer and its confidence.
    """
    if [prompt, prompts, tokens].count(None) != 2:
        raise InputError("Give either --prompt or --tokens, or a file of --prompts.")
    sampler = take_sampler(options)
    source = open_source(model, tokenizer, out, adapter)
    on_device = any(value for name, value in options.items() if name not in ("speculate", "draft"))
    if (options["speculate"] or options["draft"]) and source.commands:
        raise InputError("A trained model answers in one pass. Leave out --speculate and --draft.")
    if (options["speculate"] or options["draft"]) and isinstance(source, Model):
        raise InputError(f"Only an export speculates, and {model} is a checkpoint. Export it.")
    if isinstance(source, Model) and on_device:
        raise InputError(f"A device runs an export, and {model} is a checkpoint. Export it first.")
    if chat and (tokens is not None or logits):
        raise InputError("--chat takes text. Leave out --tokens and --logits.")
    if chat and not (source.tokenizer and source.tokenizer.chat_template):
        raise InputError("The model has no chat template. Leave out --chat.")
    has_schema = isinstance(source, Export) and source.grammar is not None
    if has_schema and not chat and tokens is None and frames_replies(source.tokenizer):
        out.note("This is a chat model, and the prompt gets no template. Add --chat for that.")
    if prompts or source.commands:
        if tokens is not None or logits or stops:
            raise InputError("An answer is to a sentence. Leave out --tokens, --logits and --stop.")
        lines = read_text(prompts).split("\n") if prompts else []
        with asking(out, source, sampler, chat, **options) as ask:
            if prompt is not None:
                return answer_one(out, ask, prompt)
            return answer_each(out, ask, lines if lines[-1] else lines[:-1])
    if logits and on_device:
        raise InputError("--logits come from the simulator. Leave out --board and --port.")
    if stops and source.tokenizer is None:
        raise InputError("--stop is text, but the model has no tokenizer. Pass --tokenizer.")
    if has_schema and (stops or sampler.repetition_penalty > 1):
        raise InputError("The schema shapes the answer. Leave out --stop and --repetition-penalty.")
    scanner = StopScanner(stops)
    prefix = source.outline.prefix if isinstance(source, Export) else ()
    if chat and not has_schema:
        return _chat(out, source, prompt or "", sampler, max_tokens, stops, options)
    ids = (
        _parse_ids(tokens)
        if tokens is not None
        else chat_prompt(source, prompt or "")
        if chat and isinstance(source, Export)
        else _encode(source.tokenizer, prompt or "", prefix)
    )
    room = _room(source, len(prefix) + len(ids))

    with ExitStack() as stack:
        target: Session | FloatSession = (
            stack.enter_context(open_target(out, source, **options))
            if isinstance(source, Export)
            else FloatSession(lower(source))
        )
        note_slow_draws(out, target, sampler)
        if prompt is not None and not chat:
            kind = Encoding.TEXT if prefix else Encoding.START_AND_TEXT
            ids = own_tokens(out, target, ids, prompt, kind)
        if logits and isinstance(target, SimulatedDevice | FloatSession):
            rows = target.feed_for_logits(ids)
            with logits.open("wb") as file:
                np.save(file, rows)
        else:
            target.feed(ids)
        before = target.passes
        if max_tokens and isinstance(source, Export) and source.grammar:
            assert not isinstance(target, FloatSession)
            answer = target.generate_answer(source.grammar, sampler)
            out.say(f"{answer.text}\nConfidence: {answer.confidence:.3f}")
            passes = target.passes - before
            if isinstance(target, Device) and not target.speculates:
                passes = count_passes(source.grammar, answer.tokens, target.info.chunk)
            return {"prompt_tokens": ids, **answer.summary(), "passes": passes}
        out.say(prompt or "", end="")
        # The last token is never fed, so one more than the room can be drawn.
        count = max_tokens if room is None else min(max_tokens, room + 1)
        drawn = itertools.islice(target.generate(sampler, count), count)
        generated, text = stream_text(out, drawn, source.tokenizer, [*prefix, *ids], scanner)
        passes = target.passes - before
    if count == len(generated) < max_tokens and not scanner.stopped:
        out.note("The context is full. Export with a larger --context, or with --endless.")
    return {"prompt_tokens": ids, "tokens": generated, "text": text, "passes": passes}


def _chat(
    out: Output,
    source: Model | Export,
    prompt: str,
    sampler: Sampler,
    max_tokens: int,
    stops: tuple[str, ...],
    options: dict[str, Any],
) -> Result:
    with ExitStack() as stack:
        if isinstance(source, Export):
            chat = Chat(source, stack.enter_context(open_target(out, source, **options)))
        else:
            graph = lower(source)
            chat = Chat(
                Talker(source.tokenizer, graph, graph.max_context, endless=True),
                FloatSession(graph),
            )
        note_slow_draws(out, chat.session, sampler)
        messages = [{"role": "user", "content": prompt}]
        reply = chat.reply(messages, sampler=sampler, max_tokens=max_tokens, stop=stops)
        show_reply(out, reply, max_tokens)
    keys = {"prompt_tokens": reply.prompt, "tokens": reply.tokens, "text": reply.text}
    return keys | {"passes": reply.passes}


def _parse_ids(text: str) -> list[int]:
    words = re.split(r"[\s,]+", text.strip(" []\t\n,"))
    if wrong := [word for word in words if not re.fullmatch(r"-?[0-9]{1,18}", word)]:
        raise InputError(f"--tokens has {wrong[0]!r}, which is not an id. Write them like 1,2,3.")
    return [int(word) for word in words]


def _encode(tokenizer: Tokenizer | None, prompt: str, prefix: tuple[int, ...]) -> list[int]:
    if tokenizer is None:
        raise InputError(
            "The model has no tokenizer. Give it one with --tokenizer, or use --tokens."
        )
    ids = tokenizer.encode(prompt, start=not prefix)  # a prefix already holds the start token
    if not ids and not prefix:
        raise InputError(
            "The prompt is empty, and the tokenizer has no start token. Give some text."
        )
    return ids


def _room(source: Model | Export, used: int) -> int | None:
    """How many more tokens can be fed, if there is a limit."""
    if isinstance(source, Model) or source.endless:
        return None
    if used > source.context:
        raise InputError(
            f"The prompt takes {used:,} tokens, but the export's context holds {source.context:,}. "
            "Shorten it, or export with a larger --context or with --endless."
        )
    return source.context - used
