"""The layout of a trained encoder's `<name>_answer`, and how the host reads its bytes."""

import struct
from dataclasses import dataclass
from functools import cached_property

from edgellm.grammar.decode import Answer
from edgellm.grammar.heads import Heads
from edgellm.grammar.layout import CType, Quoted, lay_out, unpack_value
from edgellm.grammar.shapes import compact
from edgellm.graph.numerics import round_up

_OPENING = struct.Struct("<iI?")  # logprob, confidence and accepted


@dataclass(frozen=True)
class SentenceStruct:
    heads: Heads

    @cached_property
    def value(self) -> CType:
        return lay_out(self.heads.shape)

    @property
    def json_bytes(self) -> int:
        """With its zero. Room for the text of its quotes would undo what spans save, so 0 then."""
        has_quotes = any(part.kind == "quote" for part in self.value.parts())
        return 0 if has_quotes else self.heads.shape.max_bytes + 1

    @property
    def size_bytes(self) -> int:
        end = self._value_offset + self.value.size + self.json_bytes
        return round_up(end, max(self.value.alignment, 4))

    def unpack(self, data: bytes, sentence: str) -> Answer:
        """Raises ValueError if the bytes stand for no answer."""
        if len(data) != self.size_bytes:
            raise ValueError(f"it has {len(data)} bytes, not {self.size_bytes}")
        logprob, confidence, accepted = _OPENING.unpack_from(data)
        quoted = Quoted(sentence.encode())
        value = unpack_value(self.value, data, self._value_offset, quoted)
        text, spans = compact(value).decode(), tuple(quoted.spans)
        return Answer((), text, value, logprob, confidence, accepted, spans)

    @property
    def _value_offset(self) -> int:
        return round_up(_OPENING.size, self.value.alignment)
