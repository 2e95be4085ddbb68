"""From a sentence to its answer, by a trained encoder or by a decoder with a schema."""

from edgellm.bundle import Export
from edgellm.device import Device, sentences
from edgellm.errors import InputError
from edgellm.grammar import Answer
from edgellm.grammar.answering import TooLongError
from edgellm.session.contract import Session
from edgellm.session.opener import check_identity
from edgellm.session.prompts import Prompter
from edgellm.simulator.sampling import Sampler


def require_schema(export: Export) -> None:
    if not (export.answerer or export.grammar):
        raise InputError(
            f"{export.path} has no schema, so it gives no answers. Export a model from `edgellm "
            "train`, or export this one with --schema."
        )


def chat_prompt(export: Export, text: str) -> list[int]:
    assert export.tokenizer
    return Prompter(export.tokenizer, export.outline).encode([{"role": "user", "content": text}])


def answer(
    export: Export, session: Session, text: str, sampler: Sampler | None = None, chat: bool = False
) -> Answer:
    """Resets the session first. Raises TooLongError for a sentence that the context cannot take."""
    require_schema(export)
    check_identity(export, session)
    if answerer := export.answerer:
        if not isinstance(session, Device):
            return answerer.answer(text)
        answerer.split(text)
        reply = sentences.ask(session, text.encode(), sentences.Request())
        return sentences.answer_of(reply, answerer.layout, text)
    assert export.grammar and export.tokenizer
    ids = (
        chat_prompt(export, text)
        if chat
        else export.tokenizer.encode(text, start=not export.outline.prefix)
    )
    (sampler or Sampler()).require_plain()
    session.reset()
    try:
        session.feed(ids)
        return session.generate_answer(export.grammar, sampler)
    except InputError as error:
        raise TooLongError(str(error)) from None
