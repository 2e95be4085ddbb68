"""Train a tokenizer and a tiny Llama on examples. docs/decoder-commands.md is the guide."""

import json
import random
from pathlib import Path
from typing import Any

import click
import torch
from safetensors.torch import save
from tokenizers import Tokenizer

from edgellm.errors import InputError
from edgellm.files.textfiles import read_json
from edgellm.grammar import compile_schema
from edgellm.tokenizer import Tokenizer as HostTokenizer
from tools.commands.examples import Example, conform, read_examples, restyle
from tools.commands.fit import fit
from tools.commands.network import GROUP, Llama, Shape
from tools.commands.vocabulary import (
    CHAT_TEMPLATE,
    CONTROL_TOKENS,
    END,
    START,
    encode,
    train_tokenizer,
)

TOKENIZER_SAMPLE = 20_000


def _tokenizer(examples: list[Example], size: int, vary: bool, seed: int) -> Tokenizer:
    rng = random.Random(seed)
    sample = rng.choices(examples, k=min(TOKENIZER_SAMPLE, 50 * len(examples)))
    texts = [restyle(each.text, rng) if vary else each.text for each in sample]
    answers = [each.reply for each in sample if each.answer is not None]
    return train_tokenizer(texts + answers, size)


def _check_lengths(examples: list[Example], tokenizer: Tokenizer, context: int, path: Path) -> None:
    texts = encode(tokenizer, [each.text for each in examples])
    answers = encode(tokenizer, [each.reply for each in examples])
    lengths = [len(text) + len(answer) + 1 for text, answer in zip(texts, answers, strict=True)]
    if (longest := max(lengths)) > context:
        raise InputError(
            f"{path}, line {examples[lengths.index(longest)].line} takes {longest} tokens, but "
            f"the context is {context}. Shorten it, or pass --context {longest}."
        )


def write_checkpoint(folder: Path, model: Llama, tokenizer: Tokenizer, schema: Any) -> None:
    ids = {"bos_token_id": START, "eos_token_id": END}
    documents: dict[str, dict[str, Any]] = {
        "config.json": model.shape.config() | ids,
        "generation_config.json": ids,
        "schema.json": schema,
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": CONTROL_TOKENS[START],
            "eos_token": CONTROL_TOKENS[END],
            "model_max_length": model.shape.context,
            "chat_template": CHAT_TEMPLATE,
        },
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
    (folder / "tokenizer.json").write_text(tokenizer.to_str() + "\n", encoding="utf-8")
    (folder / "model.safetensors").write_bytes(save(model.tensors(), {"format": "pt"}))


def _width(_context: click.Context, _option: click.Parameter, value: int) -> int:
    if value <= 0 or value % GROUP:
        raise click.BadParameter(f"{value} is not a positive multiple of {GROUP}.")
    return value


@click.command(context_settings={"show_default": True})
@click.argument("path", metavar="EXAMPLES.jsonl", type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), required=True)
@click.option("--schema", "schema_path", type=click.Path(path_type=Path), required=True)
@click.option("--steps", type=click.IntRange(1), default=1000, help="Batches to train on.")
@click.option("--vocabulary", type=click.IntRange(259), default=1024, help="The most tokens.")
@click.option("--hidden", default=96, callback=_width, help="The model's width.")
@click.option("--ffn", default=128, callback=_width, help="The feed-forward width.")
@click.option("--layers", type=click.IntRange(1), default=3)
@click.option("--context", type=click.IntRange(8), default=128, help="Tokens of text and answer.")
@click.option(
    "--vary/--no-vary",
    default=True,
    help="Vary the text's capitals, punctuation and ends. Turn it off if answers quote the text.",
)
@click.option("--threads", type=click.IntRange(1), default=1)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0)
def main(
    path: Path,
    output: Path,
    schema_path: Path,
    steps: int,
    vocabulary: int,
    hidden: int,
    ffn: int,
    layers: int,
    context: int,
    vary: bool,
    threads: int,
    seed: int,
) -> None:
    """Train on lines of {"text": ..., "answer": {...}} and write a Hugging Face folder.

    Give unrelated sentences a null answer. The schema is checked, and copied to the folder.
    """
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)
    losses: list[float] = []

    def report(step: int, loss: float) -> None:
        losses.append(loss)
        if step % 100 == 0 or step == steps:
            click.echo(f"step {step}/{steps}: loss {sum(losses) / len(losses):.3f}", err=True)
            losses.clear()

    try:
        schema = read_json(schema_path)
        bytewise = HostTokenizer(json.loads(train_tokenizer([], 0).to_str()))
        examples = conform(read_examples(path), compile_schema(schema, bytewise, []), path)
        if all(example.answer is not None for example in examples):
            click.echo("No example has a null answer, so rejection will be poor.", err=True)
        tokenizer = _tokenizer(examples, vocabulary, vary, seed)
        _check_lengths(examples, tokenizer, context, path)
        output.mkdir(parents=True, exist_ok=True)
        model = Llama(Shape(tokenizer.get_vocab_size(), hidden, ffn, layers, context))
        fit(model, tokenizer, examples, steps=steps, vary=vary, seed=seed, report=report)
        write_checkpoint(output, model, tokenizer, schema)
    except InputError as error:
        raise click.UsageError(str(error)) from None
    except OSError as error:
        raise click.UsageError(f"Cannot write {output}: {error.strerror}.") from None
    finally:
        torch.set_flush_denormal(False)
    click.echo(f"Wrote {sum(each.numel() for each in model.parameters()):,} parameters to {output}")


if __name__ == "__main__":
    main()
