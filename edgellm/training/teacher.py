"""A public sentence encoder, which knows the words and phrasings that the examples lack."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor
from torch.nn import functional

from edgellm.errors import InputError, ToolError
from edgellm.progress import Progress
from edgellm.tokenizer.words import CONTINUES, split_words

_BATCH = 96
_MAX_TOKENS = 96
_MOST_WORDS = 30_000  # of its vocabulary


class Teacher:
    """Any encoder that `transformers` loads, with its rows averaged over a sentence."""

    def __init__(self, name: str, progress: Progress) -> None:
        try:
            import transformers
        except ImportError:
            raise ToolError(
                'A teacher needs transformers. Run: pip install "edgellm[train]", or pass '
                "--teacher none."
            ) from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._progress = progress
        try:
            with progress.task(f"Loading {name}"):
                self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
                self._model = transformers.AutoModel.from_pretrained(name, use_safetensors=True)
                self._model.eval().to(_fastest_type())
                self._embed(self._tokenizer(["a", "a b c"], padding=True, return_tensors="pt"))
        except Exception as error:  # the libraries raise many kinds, with no common root
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(
                f"Cannot use the teacher {name}: {cause:.300}. Give the name or the folder of a "
                "sentence encoder, check the network, or pass --teacher none."
            ) from None

    def pieces(self) -> list[str]:
        """Its own that are one word or a word's end here, roughly from the commonest down."""
        known = sorted(self._tokenizer.get_vocab().items(), key=lambda pair: pair[1])
        marks = "▁Ġ"  # before a word, where a tokenizer does not mark continuations instead
        marks_words = not any(piece.startswith(CONTINUES) for piece, _ in known)
        found = []
        for piece, _ in known:
            if marks_words:
                piece = piece[1:] if piece[0] in marks else CONTINUES + piece
            letters = piece.removeprefix(CONTINUES)
            is_rare_symbol = len(letters) == 1 and not letters.isascii()
            if [word.text for word in split_words(letters)] == [letters] and not is_rare_symbol:
                found.append(piece)
        return list(dict.fromkeys(found))[:_MOST_WORDS]

    def rows(self, pieces: Sequence[str]) -> Tensor:
        """Unit vectors from its embedding, which cost nothing to read."""
        table = self._model.get_input_embeddings().weight.detach().float()
        known = self._tokenizer.get_vocab()
        spelled = self._tokenizer(
            [p.removeprefix(CONTINUES) for p in pieces], add_special_tokens=False
        )
        ids = [
            [known[piece]] if piece.startswith(CONTINUES) and piece in known else own or [0]
            for piece, own in zip(pieces, spelled["input_ids"], strict=True)
        ]
        counts = torch.tensor([len(own) for own in ids])
        flat = torch.tensor([each for own in ids for each in own])
        rows = functional.embedding_bag(flat, table, counts.cumsum(0) - counts)
        return functional.normalize(rows - rows.mean(0))

    def embed(self, texts: Sequence[str], label: str) -> Tensor:
        """Unit vectors. A batch runs on one thread, so the number of cores changes no bit."""
        ids = self._tokenizer(list(texts), truncation=True, max_length=_MAX_TOKENS)["input_ids"]
        order = sorted(range(len(ids)), key=lambda index: len(ids[index]))
        batches = [
            self._tokenizer.pad(
                {"input_ids": [ids[index] for index in order[first : first + _BATCH]]},
                return_tensors="pt",
            )
            for first in range(0, len(order), _BATCH)
        ]
        pool = ThreadPoolExecutor(_threads(), initializer=torch.set_num_threads, initargs=(1,))
        parts = []
        try:
            with self._progress.task(label, len(ids)) as advance:
                for part in pool.map(self._embed, batches):
                    parts.append(part)
                    advance(len(part))
        finally:
            pool.shutdown(cancel_futures=True)
        return torch.cat(parts)[torch.tensor(order).argsort()]

    def _embed(self, batch: dict[str, Tensor]) -> Tensor:
        with torch.no_grad():
            rows = self._model(**batch).last_hidden_state.float()
            return functional.normalize((rows * batch["attention_mask"][..., None]).sum(1))


def _fastest_type() -> torch.dtype:
    """bfloat16 is twice as fast where the processor has it, and far slower elsewhere."""
    has_it = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return torch.bfloat16 if has_it else torch.float32


def _threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(asked), 1) if asked.isdecimal() else min(os.cpu_count() or 1, 8)
