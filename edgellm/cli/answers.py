"""What `run` does with sentences that each get an answer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from edgellm.bundle import Export
from edgellm.cli.common import Output, Result
from edgellm.cli.speculation import open_target
from edgellm.errors import InputError
from edgellm.grammar import Answer
from edgellm.grammar.answering import Answerer, TooLongError
from edgellm.lower import lower
from edgellm.model import Model
from edgellm.session.answering import answer, require_schema
from edgellm.simulator.sampling import Sampler

Ask = Callable[[str], Answer]


@contextmanager
def asking(
    out: Output, source: Model | Export, sampler: Sampler, chat: bool = False, **target: Any
) -> Iterator[Ask]:
    if isinstance(source, Export):
        require_schema(source)
        with open_target(out, source, **target) as session:
            yield partial(answer, source, session, sampler=sampler, chat=chat)
    elif source.commands:
        yield Answerer(lower(source), source.commands).answer
    else:
        raise InputError("--prompts needs a schema. Export the model with --schema, and run that.")


def answer_one(out: Output, ask: Ask, text: str) -> Result:
    given = ask(text)
    out.say(f"{given.text}\nConfidence: {_verdict(given)}")
    return given.summary()


def answer_each(out: Output, ask: Ask, lines: Sequence[str]) -> Result:
    """A line that is too long gets no value, and does not stop the others."""
    results, shown = [], []
    with out.task("Answering", len(lines)) as advance:
        for number, line in enumerate(lines, 1):
            try:
                given = ask(line)
                results.append({"prompt": line, **given.summary()})
                shown.append(f"{given.text}  {_verdict(given)}")
            except TooLongError as error:
                out.warn(f"Line {number}: {error}")
                nothing = {"value": None, "confidence": 0.0, "accepted": False}
                results.append({"prompt": line, **nothing, "error": str(error)})
                shown.append("null  too long")
            advance()
    for each in shown:
        out.say(each)
    return {"answers": results}


def _verdict(given: Answer) -> str:
    return f"{given.confidence:.3f}" + ", not accepted" * (not given.accepted)
