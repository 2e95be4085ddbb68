"""A short measure of how far an export is from its float model, and a warning if that is far.

It reads fixed texts in one pass, a matrix at a time, so it suits even the quickest effort. One is
a chat with tools, because prose hides the errors that garble calls. A model is so sure of an easy
call that it hides them too, so the whole chat is scored as well as the call.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from edgellm.bundle.options import Options
from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.graph.formats import WIDEST
from edgellm.graph.numerics import Floats
from edgellm.progress import Progress
from edgellm.quant.distance import Text, float_results, scores
from edgellm.quant.samples import sample_length
from edgellm.quant.texts import markup
from edgellm.simulator import Simulator
from edgellm.simulator.pooling import cosines, pool_exactly
from edgellm.tokenizer import Tokenizer

KL_LIMIT = 0.25  # in nats, for the mean over a text
WIDEST_KL_LIMIT = 0.05  # the same in int8, which is chosen to be all but exact
TOKEN_KL_LIMIT = 1.0  # for the worst token of a call, since one wrong token spoils it
COSINE_LIMIT = 0.98

_MOST_TOKENS = 384
_PROSE = (
    "The ferry left the harbour a little after six, while the town was still asleep. Maria sat at "
    "the back and watched the lights grow small. She had not been to the island for eleven years, "
    "and she wondered if her brother would know her. A man with a dog asked what time they would "
    "arrive, and she told him that it depended on the wind."
)
_REQUEST = "Please time my jasmine rice for 17 minutes."
_CALL = {"name": "set_timer", "arguments": {"minutes": 17, "label": "jasmine rice"}}
_TOOL = {
    "name": "set_timer",
    "description": "Start a kitchen timer.",
    "parameters": {
        "type": "object",
        "properties": {
            "minutes": {"type": "integer", "description": "How long it runs."},
            "label": {"type": "string", "description": "What is being timed."},
        },
        "required": ["minutes", "label"],
    },
}
_SUBJECTS = {
    "prose": "prose",
    "tool_chat": "a chat with tools",
    "tool_call": "the worst token of a tool call",
    "random_tokens": "random tokens",
}


@dataclass(frozen=True)
class _Text(Text):
    call_from: int | None = None  # the row that predicts the first token of its call


def check_damage(
    graph: Graph,
    reference: Graph,
    tokenizer: Tokenizer | None,
    options: Options,
    progress: Progress,
) -> dict[str, Any]:
    """Each subject's KL divergence, or an encoder's cosine. `reference` is the float graph."""
    texts = _texts(graph, tokenizer)
    with progress.task("Comparing with the float model"):
        wanted = dict(zip(texts, float_results(reference, list(texts.values())), strict=True))
        by_text = {name: _figures(graph, name, texts[name], wanted[name]) for name in texts}
    figures = {subject: figure for own in by_text.values() for subject, figure in own.items()}
    if not figures:
        return {}
    worst = max(figures, key=lambda subject: _badness(graph, subject, figures[subject]))
    figure, name = figures[worst], next(name for name in texts if worst in by_text[name])
    if damaged := _badness(graph, worst, figure) > 1:
        remedy = _remedy(
            graph, worst, figure, lambda of: _figures(of, name, texts[name], wanted[name]), options
        )
        limit = _limit(graph, worst)
        fact = f"its KL divergence from the float model is {figure:.2f}, above {limit:g}"
        if graph.pooling:
            fact = f"its cosine with the float model is {figure:.3f}, below {COSINE_LIMIT}"
        progress.warn(f"Rounding has damaged this model: on {_SUBJECTS[worst]}, {fact}. {remedy}")
    return {"cosine" if graph.pooling else "kl": figures, "damaged": damaged}


def _limit(graph: Graph, subject: str) -> float:
    if subject == "tool_call":
        return TOKEN_KL_LIMIT
    return WIDEST_KL_LIMIT if set(graph.formats) == {WIDEST} else KL_LIMIT


def _badness(graph: Graph, subject: str, figure: float) -> float:
    """1 at the limit."""
    return (1 - figure) / (1 - COSINE_LIMIT) if graph.pooling else figure / _limit(graph, subject)


def _texts(graph: Graph, tokenizer: Tokenizer | None) -> dict[str, _Text]:
    most = sample_length(graph, _MOST_TOKENS)
    if tokenizer is None:
        ids = np.random.default_rng(0).integers(graph.n_tokens, size=min(most, 32))
        return {"random_tokens": _Text(ids.tolist())}
    texts = {}
    with suppress(InputError):  # a vocabulary that cannot spell it
        close = tokenizer.close_tokens if graph.pooling else []
        texts["prose"] = _Text(tokenizer.encode(_PROSE)[: most - len(close)] + close)
    with suppress(InputError):  # no chat template
        prompt, whole = _tool_call(tokenizer)
        if graph.causal and 0 < (shared := _shared(prompt, whole)) < len(whole[:most]):
            texts["tool_chat"] = _Text(whole[:most][:-1], call_from=shared - 1)
    return {name: text for name, text in texts.items() if text.tokens}


def _shared(a: list[int], b: list[int]) -> int:
    """How many tokens they begin with alike."""
    return sum(1 for _ in takewhile(bool, map(operator.eq, a, b)))


def _tool_call(tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """A prompt, and the same with its call."""
    chat = {"tools": [_TOOL], "turns": [{"user": _REQUEST, "call": _CALL}]}
    prompt, whole = (markup(tokenizer, chat, prompt_only) for prompt_only in (True, False))
    return tokenizer.encode_markup(prompt), tokenizer.encode_markup(whole)


def _figures(graph: Graph, name: str, text: _Text, wanted: Floats) -> dict[str, float]:
    if graph.pooling:
        rows = Simulator(graph, len(text.tokens)).hidden_rows(text.tokens)
        return {name: float(cosines(pool_exactly(rows, graph.pooling).astype(np.float32), wanted))}
    divergences = scores(graph, text, wanted)[0]
    figures = {name: float(divergences.mean())}
    if text.call_from is not None:
        figures["tool_call"] = float(divergences[text.call_from :].max())
    return figures


def _remedy(
    graph: Graph,
    subject: str,
    figure: float,
    measure: Callable[[Graph], dict[str, float]],
    options: Options,
) -> str:
    """The cache can be tried at once, so that advice is measured."""
    if any(state.type == "int8" for state in graph.state):
        better = measure(graph.with_cache_type("int16"))[subject]
        if _badness(graph, subject, better) < max(1, _badness(graph, subject, figure) / 2):
            return f"With --kv int16 it is {better:.3f}, so use that."
    is_quick = options.effort == "quick" and not graph.pooling
    if set(graph.formats) == {WIDEST}:
        advice = "Use --effort normal, or" if is_quick else "No setting is more exact, so"
        return f"{advice} check with `edgellm eval` whether it serves."
    if is_quick:
        return f"Use --effort normal, a larger --max-weight-bytes, or --weights {WIDEST.name}."
    return f"Use a larger --max-weight-bytes, or --weights {WIDEST.name}."
