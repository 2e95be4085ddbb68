"""/v1/embeddings, from an encoder's export."""

import base64
from collections.abc import Iterator
from typing import Any

from edgellm.bundle import Export
from edgellm.device import Device
from edgellm.errors import InputError
from edgellm.server.completions import texts_or_ids
from edgellm.server.fields import Fields, refuse
from edgellm.session.embedding import embed, text_ids

MAX_INPUTS = 2048


class Embeddings:
    streams = False

    def __init__(self, fields: Fields, export: Export, model: str) -> None:
        self._export, self._model, graph = export, model, export.outline
        inputs, width = texts_or_ids(fields, "input", MAX_INPUTS), graph.hidden.width
        self._format = fields.take("encoding_format", "float")
        if self._format not in ("float", "base64"):
            refuse("encoding_format", 'must be "float" or "base64".')
        if fields.take("dimensions", width) != width:
            refuse("dimensions", f"must be {width} for this model.", "unsupported_parameter")
        fields.finish()
        self._sequences = []
        for index, text in enumerate(inputs):
            try:
                self._sequences.append(ids := text_ids(export, text))
            except InputError:
                most = min(export.plan.score_rows, export.context)
                problem = f"has more than {most:,} tokens in its item {index}. Shorten that."
                refuse("input", problem, "context_length_exceeded")
            if not ids or max(ids) >= graph.vocab_size:
                refuse(
                    "input", f"must have token ids under {graph.vocab_size:,}, and at least one."
                )

    def steps(self, device: Device) -> Iterator[dict[str, Any] | None]:
        data = []
        for index, ids in enumerate(self._sequences):
            row = embed(self._export, [ids], device)[0].astype("<f4")
            packed = base64.b64encode(row.tobytes()).decode()
            values = row.tolist() if self._format == "float" else packed
            data.append({"object": "embedding", "index": index, "embedding": values})
            yield None
        count = sum(map(len, self._sequences))
        usage = {"prompt_tokens": count, "total_tokens": count}
        yield {"object": "list", "model": self._model, "data": data, "usage": usage}
