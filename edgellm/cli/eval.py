import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from edgellm.bundle import Export, load_export
from edgellm.cli.common import FILE, PATH, Output, Result, json_command
from edgellm.cli.grades import evaluate_examples
from edgellm.cli.targets import target_options
from edgellm.device.native_logits import native_logits
from edgellm.errors import InputError, QualityError
from edgellm.files.textfiles import read_text
from edgellm.graph import Graph
from edgellm.importers import load_weights
from edgellm.lower import lower
from edgellm.model import Model
from edgellm.quant.evaluation import (
    CHUNK_TOKENS,
    Chunks,
    Evaluation,
    evaluate,
    fresh_chunks,
    is_brief,
    text_chunks,
)
from edgellm.quant.samples import SAMPLE_LENGTH, affordable_samples, sample_length
from edgellm.quant.vocabulary import with_vocabulary
from edgellm.session.embedding import embed, text_ids
from edgellm.session.opener import export_for_board
from edgellm.simulator.pooling import cosines


@json_command("eval", "edgellm eval build/my-model --max-kl 0.06")
@click.argument("folder", type=PATH, metavar="DIR")
@click.option("--text", type=FILE, help="Score this text, not fresh samples from the model.")
@click.option(
    "--chunks",
    type=click.IntRange(1, 1 << 16),
    metavar="N",
    help="How many chunks or samples. [default: all of the text, or 8 to 64 samples]",
)
@click.option(
    "--max-kl", type=click.FloatRange(min=0), metavar="X", help="Exit with code 7 above this KL."
)
@click.option("--model", help="The float checkpoint, if it is not where the export found it.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Of the fresh samples.")
@click.option("--tensors", is_flag=True, help="Also list each matrix's type, size and error.")
@click.option("--examples", type=FILE, help="Score the answers to this JSONL file of examples.")
@click.option(
    "--min-accuracy",
    type=click.FloatRange(0, 1),
    metavar="X",
    help="With --examples: exit with code 7 below this share.",
)
@target_options
def command(
    out: Output,
    folder: Path,
    text: Path | None,
    chunks: int | None,
    max_kl: float | None,
    model: str | None,
    seed: int,
    tensors: bool,
    examples: Path | None,
    min_accuracy: float | None,
    **target: Any,
) -> Result:
    """Measure how far the export DIR is from its float checkpoint, or score its answers.

    A text is cut into chunks of 512 tokens, or of the context if that is shorter, and the second
    half of each is scored. For an encoder, each line is a text whose embeddings are compared.
    """
    if max_kl is not None and math.isnan(max_kl):
        raise InputError("--max-kl is not a number. Give a limit such as 0.05.")
    export = load_export(folder)
    if examples:
        if text or chunks or model or tensors or max_kl is not None:
            raise InputError(
                "--examples scores answers. Leave out --text, --chunks, --model, --tensors and "
                "--max-kl."
            )
        return evaluate_examples(out, export, examples, min_accuracy, **target)
    if export.commands or min_accuracy is not None or any(target.values()):
        raise InputError(
            "A trained encoder, --min-accuracy, --board and --port each need --examples. Give a "
            "JSONL file of sentences with their answers."
        )
    if export.graph.pooling:
        if text is None or max_kl is not None:
            raise InputError("An encoder is measured by cosines. Give --text, and no --max-kl.")
        return _compare_embeddings(out, export, _checkpoint(export, model, out), text, chunks)
    graph, tokenizer = replace(export.stored_graph, prefix=()), export.tokenizer
    if text and tokenizer is None:
        raise InputError("The export has no tokenizer, so it cannot read a text. Leave out --text.")
    checkpoint = _checkpoint(export, model, out)
    if tokenizer and tokenizer.source_ids:
        out.note("The vocabulary is pruned, so the float model gets the same one.")
        checkpoint = with_vocabulary(checkpoint, tokenizer)
    reference = replace(lower(checkpoint), n_tokens=graph.n_tokens)
    if reference.vocab_size != graph.vocab_size or reference.hidden.width != graph.hidden.width:
        raise InputError(
            f"{model or export.source} has other sizes than the export. Pass --model with the "
            "checkpoint that the export was made from."
        )
    if text and tokenizer:
        length = min(CHUNK_TOKENS, export.context)
        cut = text_chunks(read_text(text), tokenizer, length, chunks)
        if chunks and len(cut.tokens) < chunks:
            out.warn(f"The text holds only {len(cut.tokens)} of the {chunks} chunks.")
    else:
        length = sample_length(graph, min(SAMPLE_LENGTH, export.context))
        shape = chunks or affordable_samples(graph, 64), length
        cut = fresh_chunks(reference, tokenizer, shape, seed, out)

    result = _measure(out, export, graph, reference, cut)
    if tensors:
        _show_tensors(out, export)
    out.table(
        ["", "Mean", "Standard error"],
        [
            ["KL divergence", f"{result.kl:.4f}", f"{result.kl_error:.4f}"],
            ["Top-1 agreement", f"{result.top1:.1%}", f"{result.top1_error:.1%}"],
            ["Perplexity", f"{result.perplexity:.3f}", f"{result.perplexity_error:.3f}"],
            [
                "Float perplexity",
                f"{result.float_perplexity:.3f}",
                f"{result.float_perplexity_error:.3f}",
            ],
        ],
    )
    source = f"chunks of {text}" if text else "fresh samples"
    out.say(f"Scored {result.tokens:,} tokens in {result.chunks:,} {source}.")
    if max_kl is not None and result.kl > max_kl:
        raise QualityError(
            f"The KL divergence is {result.kl:.4g}, above --max-kl {max_kl:g}. Export with a "
            "higher --effort or a larger --max-weight-bytes.",
            **result.as_dict(),
        )
    return result.as_dict() | ({"tensors": export.report["tensors"]} if tensors else {})


def _measure(
    out: Output, export: Export, graph: Graph, reference: Graph, chunks: Chunks
) -> Evaluation:
    """The export's C has the simulator's bits, so the choice between them changes only the time."""
    is_plain = graph.causal and not export.outline.prefix and not export.endless
    if is_brief(graph, chunks) or not is_plain or sys.platform == "win32":
        return evaluate(graph, reference, chunks, out)
    with export_for_board(export, "host", out) as planned, native_logits(planned, out) as logits:
        return evaluate(graph, reference, chunks, out, logits)


def _compare_embeddings(
    out: Output, export: Export, checkpoint: Model, text: Path, count: int | None
) -> Result:
    if not (lines := [line for line in read_text(text).splitlines() if line.strip()][:count]):
        raise InputError(f"{text} is empty. Put one text on each line.")
    sequences = [text_ids(export, line, truncate=True) for line in lines]
    exact, real = embed(export, sequences), embed(checkpoint, sequences)
    if exact.shape != real.shape:
        raise InputError("The checkpoint has other sizes than the export. Pass the right --model.")
    found = cosines(exact, real)
    out.say(
        f"The cosine with the float model's embedding is {found.mean():.4f} on average, and at "
        f"least {found.min():.4f}, over {len(lines):,} lines."
    )
    return {"cosine": float(found.mean()), "least_cosine": float(found.min()), "texts": len(lines)}


def _show_tensors(out: Output, export: Export) -> None:
    rows = [
        [tensor["name"], tensor["type"], tensor["bytes"], f"{tensor['error_share']:6.1%}"]
        for tensor in export.report["tensors"]
    ]
    out.table(["Tensor", "Type", "Bytes", "Share of the error"], rows)
    out.say()


def _checkpoint(export: Export, named: str | None, out: Output) -> Model:
    adapter = (export.manifest.get("options") or {}).get("adapter")
    if named:
        return load_weights(named, adapter, out)
    remedy = "Pass --model with the checkpoint that the export was made from."
    if export.source is None:
        raise InputError(f"The export does not say where its float model is. {remedy}")
    try:
        return load_weights(export.source, adapter, out)
    except InputError as error:
        raise InputError(f"Cannot open the float model: {error} {remedy}") from None
