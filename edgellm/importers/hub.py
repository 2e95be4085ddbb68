"""A checkpoint on the Hugging Face hub. Its weights are fetched only when one is first read."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgellm.errors import InputError
from edgellm.importers.folders import Folder, Header
from edgellm.progress import SILENT, Progress

# No Python file or pickle is ever fetched.
_SMALL_FILES = [
    *("config.json", "generation_config.json", "edgellm.json", "model.safetensors.index.json"),
    *("tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json"),
    *("added_tokens.json", "chat_template.json", "chat_template.jinja"),
    *("vocab.json", "merges.txt", "vocab.txt", "tekken.json", "adapter_config.json"),
    *("modules.json", "*_Pooling/config.json", "sentence_bert_config.json"),
    "config_sentence_transformers.json",
]


_MODEL_FILES = {"model.safetensors", "model.safetensors.index.json"}
_WEIGHTS_OF = {
    **dict.fromkeys(("config.json", "edgellm.json"), _MODEL_FILES),
    "adapter_config.json": {"adapter_model.safetensors"},
}


def open_repository(repo_id: str, progress: Progress, suggestion: str = "") -> Folder:
    """Works offline on what the hub's cache holds. `suggestion` names a local path like the id."""
    from huggingface_hub import snapshot_download

    label = f"Opening {repo_id}"
    with _explained(repo_id, suggestion), progress.task(label), _bars(SILENT, label) as bar:
        path = snapshot_download(repo_id, allow_patterns=_SMALL_FILES, tqdm_class=bar)
    return _Repository(repo_id, Path(path), progress)


@dataclass
class _Repository(Folder):
    progress: Progress

    @property
    def revision(self) -> str:
        """A snapshot's folder is named after its commit, so all files come from that one."""
        return self.path.name

    def file_names(self) -> set[str]:
        from huggingface_hub import model_info

        cached = super().file_names() if self.path.is_dir() else set()
        needs = [weights for settings, weights in _WEIGHTS_OF.items() if settings in cached]
        if needs and all(cached & weights for weights in needs):
            return cached
        with _explained(self.source):
            siblings = model_info(self.source, revision=self.revision).siblings or []
        return {file.rfilename for file in siblings if "/" not in file.rfilename}

    def header(self, name: str) -> Header:
        from huggingface_hub import parse_safetensors_file_metadata

        if self.holds(name):
            return super().header(name)
        with _explained(f"{self.source}/{name}"):
            found = parse_safetensors_file_metadata(self.source, name, revision=self.revision)
        return {key: (info.dtype, tuple(info.shape)) for key, info in found.tensors.items()}

    def weights_path(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download

        if self.holds(name):
            return self.path / name
        with _explained(f"{self.source}/{name}"), _bars(self.progress, f"Fetching {name}") as bar:
            return Path(hf_hub_download(self.source, name, revision=self.revision, tqdm_class=bar))


@contextmanager
def _bars(progress: Progress, label: str) -> Iterator[Any]:
    """A tqdm class for the hub's client, which draws nothing and reports to `progress`."""
    from tqdm import tqdm

    with ExitStack() as stack:
        nowhere = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8"))

        class Bar(tqdm):
            def __init__(self, *arguments: Any, name: str = "", **options: Any) -> None:
                super().__init__(*arguments, **options | {"file": nowhere, "disable": False})
                self.advance = stack.enter_context(progress.task(label, self.total))
                stack.callback(self.close)

            def update(self, n: float | None = 1) -> None:
                self.advance(n or 0)

        yield Bar


@contextmanager
def _explained(name: str, suggestion: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client passes on those of its HTTP library
        raise InputError(f"Cannot fetch {name}: {_cause(error)}{suggestion}") from None


def _cause(error: Exception) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return "it is gated. Accept its terms on its Hugging Face page, and run `hf auth login`."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return (
            "there is no such path here and no such model on the Hugging Face hub. Check the "
            "spelling; for a private model, run `hf auth login`."
        )
    answers = [e for e in (error, error.__cause__) if isinstance(e, errors.HfHubHTTPError)]
    if answers:
        status = answers[0].response.status_code
        return f"the Hugging Face hub answered {status}. Check the name, or try again later."
    if isinstance(error, errors.SafetensorsParsingError):
        return "it is not a safetensors file. Use another copy of the model."
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}. Free some space, or set HF_HOME elsewhere."
    return (
        f"it is not on this machine, and the Hugging Face hub cannot be reached "
        f"({type(error.__cause__ or error).__name__}). Check the network, proxy and "
        "HF_HUB_OFFLINE, or give a local folder."
    )
