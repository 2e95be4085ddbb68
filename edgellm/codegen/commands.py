"""A trained encoder's part of an export's library: its words, its schema and its confidence."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from edgellm.bundle.export import COMMANDS_ADDON
from edgellm.codegen.answer_struct import render_struct
from edgellm.codegen.render import c_string, render
from edgellm.grammar.answering import BYTES_PER_WORD
from edgellm.grammar.heads import IMPLIED, Head, Heads, heads_from
from edgellm.grammar.layout import CType
from edgellm.grammar.reading import KNOTS
from edgellm.grammar.sentence_struct import SentenceStruct
from edgellm.grammar.shapes import Constants, Number, Text, compact, meaning
from edgellm.model import Commands
from edgellm.planner.addons import Addon
from edgellm.tokenizer.words import FEATURES

# Upper bounds for GCC and clang at -O2, which tests check against compiled code.
_BASE_CODE_BYTES = 5120  # beyond the decoding engine, which it replaces
_NUMBERS_CODE_BYTES = 3072
_FIELD_BYTES, _FORM_BYTES = 96, 48  # a field also has its part of the firmware's report
_STACK_BYTES = 128


def commands_addon(name: str, commands: Commands) -> Addon:
    heads = heads_from(commands.schema)
    layout, numbers = (
        SentenceStruct(heads),
        [h for h in heads.slots if isinstance(h.source, Number)],
    )
    tables = _Tables(name, heads, layout.value, numbers)
    fields, forms = tables.entries()
    reads_numbers = any(isinstance(head.item, Number) for head in heads.slots)
    text_bytes = sum(len(head.name.encode()) + 8 for head in heads.fields) + sum(
        len(spelling) + 3
        for head in heads.fields
        for shape in head.alternatives
        if isinstance(shape, Constants)
        for spelling in shape.spellings
    )
    values: dict[str, Any] = {"encoder": True, "json_bytes": layout.json_bytes}
    types = render_struct(
        "struct.h", layout.value, name, max_tokens=layout.json_bytes - 1, **values
    )
    n_slots, own_header = max(len(heads.slots), 1), f"{name}_answer_tables.h"
    return Addon(
        name=COMMANDS_ADDON,
        source="commands/el_sentence.h",
        declarations=render(
            "sentence.h", name=name, NAME=name.upper(), types=types, n_tags=heads.n_tags
        ),
        defines={
            "EL_SLOTS": len(heads.slots),
            "EL_NUMBER_SLOTS": len(numbers),
            "EL_NUMBER_WORDS": reads_numbers,
            "EL_PIECE_ROWS": f"{commands.vocabulary.piece_rows}u",
            "EL_BUCKETS": f"{commands.vocabulary.buckets}u",
            "EL_KNOT_VALUES": ", ".join(map(str, KNOTS)),
            "EL_ANSWER_HAS_JSON": bool(layout.json_bytes),
            "EL_ANSWER_FIELDS": f'"../{own_header}"',
        },
        data=_pack(commands, numbers),
        identity=meaning(heads.shape),
        state_bytes=80 + 4 * heads.n_choices + 16 * n_slots,
        state_bytes_per_token=4 * FEATURES + 7 + n_slots + BYTES_PER_WORD,
        code_bytes=_BASE_CODE_BYTES
        + _NUMBERS_CODE_BYTES * reads_numbers
        + _FIELD_BYTES * len(fields)
        + _FORM_BYTES * len(forms)
        + text_bytes,
        stack_bytes=_STACK_BYTES,
        firmware_ram_bytes=2 * layout.size_bytes + 32,
        printer=render_struct("printer.c", layout.value, name, **values),
        files={
            f"src/{own_header}": render("grammar/tables.h", name=name, fields=fields, forms=forms),
            "firmware/answer_fields.h": render_struct("fields.h", layout.value, name, **values),
        },
    )


def _pack(commands: Commands, numbers: list[Head]) -> bytes:
    """An el_learnt. Its size depends on the schema and the shapes alone."""
    implied = [commands.implied[head.slot or 0] for head in numbers] or [()]
    values = [value for own in implied for value in (*own, *[0] * (IMPLIED - len(own)))]
    hashes = list(commands.vocabulary.rows)
    spare = [0] * (commands.vocabulary.piece_rows - len(hashes))
    words = [*map(len, implied), commands.threshold, *commands.calibration, len(hashes)]
    words += hashes + spare
    return struct.pack(f"<{len(values)}q{len(words)}I", *values, *words)


def _shared(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    """How many objects two paths are both inside."""
    return sum(one[:depth] == other[:depth] for depth in range(1, min(len(one), len(other)) + 1))


@dataclass(frozen=True)
class _Tables:
    """The el_field and el_form of runtime/commands/el_commands_tables.h."""

    name: str
    heads: Heads
    root: CType
    numbers: list[Head]

    def entries(self) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        fields: list[dict[str, Any]] = []
        forms: list[dict[str, Any]] = []
        parents = [(), *(head.path[:-1] for head in self.heads.fields), ()]
        for index, head in enumerate(self.heads.fields):
            before, own, after = parents[index : index + 3]
            entered = own[_shared(before, own) :]
            opening = b"".join(compact(name) + b":{" for name in entered)
            ctype, place, flag = self._find(head)
            own_forms = list(self._forms(head, ctype, place))
            fields.append(
                {
                    "opening": opening and c_string(opening),
                    "key": c_string(compact(head.path[-1]) + b":"),
                    "flag_at": flag and self._offset(flag),
                    "kind_at": ctype.kind == "anyof" and self._offset(f"{place}.kind"),
                    "first_choice": head.first,
                    "n_outcomes": sum(each.kind != "implied" for each in head.outcomes),
                    "first_form": len(forms),
                    "n_forms": len(own_forms),
                    "slot": head.slot is not None and head.slot + 1,
                    "implied": head in self.numbers and self.numbers.index(head) + 1,
                    "is_array": any(form.get("count_at") for form in own_forms),
                    "n_closed": len(own) - _shared(own, after),
                }
            )
            forms += own_forms
        return fields, forms

    def _find(self, head: Head) -> tuple[CType, str, str | None]:
        """A field's type, and the members of the answer that hold it and its flag."""
        ctype, place, flag = self.root, "value", None
        for name in head.path:
            member = ctype.member(name)
            flag = member.flag and f"{place}.{member.flag}"
            ctype, place = member.type, f"{place}.{member.name}"
        return ctype, place, flag

    def _forms(self, head: Head, ctype: CType, place: str) -> Iterator[dict[str, Any]]:
        options = [(ctype, place)]
        if ctype.kind == "anyof":
            options = [(member.type, f"{place}.as.{member.name}") for member in ctype.members]
        for number, (item, at) in enumerate(options):
            outcomes = [
                index
                for index, each in enumerate(head.outcomes)
                if each.alternative == number and each.kind not in ("absent", "implied")
            ]
            form: dict[str, Any] = {"first_outcome": outcomes[0], "n_outcomes": len(outcomes)}
            if item.kind == "array":
                bounds: Any = item.shape
                form |= {"least_items": bounds.shortest, "most_items": bounds.longest}
                form["count_at"] = self._offset(f"{at}.count")
                item, at = item.members[0].type, f"{at}.items"
            form |= {"at": item.size and self._offset(at), "size": item.size}
            match shape := item.shape:
                case Constants():
                    spellings = (f'{c_string(text)} "\\0"' for text in shape.spellings)
                    form |= {"kind": "EL_CONSTANTS", "spellings": "\n        ".join(spellings)}
                case Number():
                    low, high = (f"INT64_C({bound})" for bound in (shape.low, shape.high))
                    form |= {
                        "kind": "EL_NUMBER",
                        "low": low,
                        "high": high,
                        "decimals": shape.decimals,
                    }
                case Text():
                    form |= {"kind": "EL_QUOTE", "low": shape.shortest, "high": shape.longest}
            yield form

    def _offset(self, member: str) -> str:
        return f"offsetof({self.name}_answer, {member})"
