"""What each route does with one export."""

import ctypes
import gc
import platform
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from edgellm.bundle import TOKENIZER, Export
from edgellm.device import Device
from edgellm.errors import InputError
from edgellm.progress import Progress
from edgellm.server.app import Job
from edgellm.server.completions import ChatCompletion, TextCompletion
from edgellm.server.embeddings import Embeddings
from edgellm.server.errors import ApiError
from edgellm.server.fields import Fields
from edgellm.session.chat import Chat, Talker
from edgellm.tokenizer.lean import load_lean


def require_servable(export: Export) -> None:
    graph = export.outline
    if graph.is_encoder or not (graph.causal or graph.pooling):
        raise InputError(
            "This model gives neither text nor embeddings, so it cannot be served. Use "
            "`edgellm run` or `edgellm score`."
        )
    if not export.manifest["tokenizer"]:
        raise InputError("The export has no tokenizer. Export it again with --tokenizer.")


def jobs_for(
    export: Export, device: Device, name: str, progress: Progress
) -> dict[str, Callable[[Fields], Job]]:
    if export.outline.pooling:
        assert export.tokenizer
        _release_memory()
        refusal = partial(_lacking, "is an encoder. Use /v1/embeddings")
        embeddings = partial(Embeddings, export=export, model=name)
        return {
            "/v1/chat/completions": refusal,
            "/v1/completions": refusal,
            "/v1/embeddings": embeddings,
        }
    tokenizer = load_lean(export.path / TOKENIZER)
    chat = Chat(Talker(tokenizer, export.outline, export.context, export.endless), device)
    settings: dict[str, Any] = {"chat": chat, "model": name, "fingerprint": export.model_id}
    jobs: dict[str, Callable[[Fields], Job]] = {
        "/v1/chat/completions": partial(ChatCompletion, **settings),
        "/v1/completions": partial(TextCompletion, **settings),
        "/v1/embeddings": partial(_lacking, "generates text. Serve an encoder for embeddings"),
    }
    if chat.tokenizer.chat_template is None:
        progress.note("The model has no chat template, so it serves only /v1/completions.")
        jobs["/v1/chat/completions"] = partial(
            _lacking, "has no chat template. Use /v1/completions"
        )
    elif not (form := chat.prompter.call_format):
        progress.note("The model writes tool calls in an unknown format, so tools are refused.")
    elif not chat.prompter.shows_tools:
        progress.note(
            f"The chat template has no tools, so a system message describes them, with calls in "
            f"the {form.name} format. The model may not have learnt to make them."
        )
    _release_memory()
    return jobs


def _lacking(what: str, fields: Fields) -> NoReturn:
    raise ApiError(400, f"This model {what}.", "model", "unsupported_model")


def _release_memory() -> None:
    """Reading a tokenizer leaves much that is free, and that glibc would keep."""
    gc.collect()
    gc.freeze()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
