"""Holds a reply to a grammar that is given with each request, through llguidance."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgellm.errors import InputError
from edgellm.graph import Graph
from edgellm.tokenizer import Tokenizer

ANNOTATIONS = {
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("$schema", "$comment"),
}

# Enough for any indentation that a model writes, but a bound, so that it cannot pad for ever.
_SPACING = {"whitespace_pattern": r"[ \n\r\t]{1,33}"}
_ENFORCED_FORMATS = (
    *("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"),
)
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_VALUES = ("const", "enum", "default", "examples")


def json_rule(name: str, schema: dict[str, Any]) -> str:
    try:
        text = json.dumps(_enforced(schema) | {"x-guidance": _SPACING}, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"A schema cannot be written as JSON: {error}. Correct it.") from None
    return f"{name}: %json {text}"


def _enforced(schema: Any) -> Any:
    """Without the formats that llguidance would refuse. In JSON Schema a format only annotates."""
    if isinstance(schema, list):
        return [_enforced(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        if key in _MAPS and isinstance(value, dict):
            kept[key] = {name: _enforced(each) for name, each in value.items()}
        elif key != "format" or value in _ENFORCED_FORMATS:
            kept[key] = value if key in _VALUES else _enforced(value)
    return kept


class Vocabulary:
    """The tokens as llguidance reads them. A control token among `markers` counts as its text."""

    def __init__(self, tokenizer: Tokenizer, graph: Graph, markers: dict[str, int]) -> None:
        import llguidance

        self._tokenizer, self._markers = tokenizer, markers
        self._marker = re.compile(f"({'|'.join(map(re.escape, markers)) or '(?!)'})")
        self.size, self.stops = graph.vocab_size, list(graph.stop_tokens)
        # The last is llguidance's one end token, which stands for all of the model's.
        self.tokens = list(tokenizer.token_bytes[: graph.n_tokens])
        self.tokens += [b""] * (self.size + 1 - len(self.tokens))
        for text, token in (*markers.items(), *(("", stop) for stop in self.stops)):
            self.tokens[token] = text.encode()
        self._of_byte = {text[0]: token for token, text in enumerate(self.tokens) if len(text) == 1}
        self.eos_token_id, self.bos_token_id = self.size, None
        self.special_token_ids = [token for token, text in enumerate(self.tokens) if not text]
        self.table = llguidance.LLTokenizer(llguidance.TokenizerWrapper(self), slices=[])

    def __call__(self, data: bytes) -> list[int]:
        """The tokens in which the model would write the text, in the middle of a reply."""
        ids: list[int] = []
        for at, text in enumerate(self._marker.split(data.decode())):
            ids += [self._markers[text]] if at % 2 else self._spell(text)
        return ids

    def _spell(self, text: str) -> list[int]:
        for lead in ("", "\x02"):  # the second takes any space that a tokenizer puts first
            ids = self._tokenizer.encode_after_markup(lead + text) if text else []
            for skipped in range(3 if lead else 1):
                if b"".join(self.tokens[token] for token in ids[skipped:]) == text.encode():
                    return ids[skipped:]
        return [self._of_byte[byte] for byte in text.encode() if byte in self._of_byte]


class Guide:
    """One reply's way through a grammar in llguidance's Lark."""

    def __init__(self, vocabulary: Vocabulary, rules: Sequence[str], param: str) -> None:
        import llguidance

        self._vocabulary, self._param = vocabulary, param
        limits = llguidance.LLParserLimits(verbose_errors=False)
        grammar = "\n".join(rules)
        self._matcher = llguidance.LLMatcher(vocabulary.table, grammar, log_level=0, limits=limits)
        self._check()

    @property
    def is_over(self) -> bool:
        return self._matcher.is_stopped()

    def allows(self, token: int) -> bool:
        if token in self._vocabulary.stops:
            return self._matcher.is_accepting()
        return bool(self._vocabulary.tokens[token] and self._matcher.validate_tokens([token]))

    def allowed(self) -> NDArray[np.bool_]:
        mask = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8) != 0
        self._check()
        mask[self._vocabulary.stops] = self._matcher.is_accepting()
        return mask[: self._vocabulary.size]

    def push(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def begin_with(self, text: str) -> bool:
        """Starts again from a text that the model has written freely, if that fits."""
        self._matcher.reset()
        ids = self._vocabulary(text.encode())
        fits = self._matcher.try_consume_tokens(ids) == len(ids)
        self._check()
        return fits

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = re.sub(r"^at \d+\(\d+\): ", "", self._matcher.get_error().partition("\n")[0])
            cause = cause.partition(" Enable '")[0].rstrip(".")[:300]
            raise InputError(
                f"A schema in `{self._param}` cannot be enforced: {cause}. Change the schema.",
                param=self._param,
            )
