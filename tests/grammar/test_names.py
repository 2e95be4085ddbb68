"""Constants have usable names in any script, and keep every name that they had."""

import json
import random
import re
import subprocess

import pytest

import edgellm
from edgellm.codegen.answer_struct import struct_declarations
from edgellm.codegen.render import c_comment
from edgellm.errors import InputError, MismatchError
from edgellm.files.resources import DEMO_MODEL
from edgellm.grammar.tables import pack_tables
from tests.exporter.test_destination import Heard
from tests.support import needs
from tests.support.schemas import record
from tools.fuzz.schemas import random_schema

ROOMS = {"enum": ["客厅", "卧室"]}
NAMED = ROOMS | {"x-enum-varnames": ["LivingRoom", "BEDROOM"], "x-c-name": "room"}


@pytest.fixture
def builds(compiled, tmp_path):
    """Compiles the header as C and as C++, with expressions that must be true. Gives its text."""

    def check(schema, *truths):
        header = struct_declarations(compiled(schema), "m")
        lines = [f"typedef char truth_{n}[({each}) ? 1 : -1];\n" for n, each in enumerate(truths)]
        includes = "".join(f"#include <std{name}.h>\n" for name in ("bool", "def", "int"))
        (source := tmp_path / "names.c").write_text(includes + header + "".join(lines), "utf-8")
        for tool, standard in ("gcc", "-std=c99"), ("g++", "-std=c++11"):
            flags = [standard, "-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror"]
            subprocess.run([needs.tool(tool), *flags, source], check=True)
        return header

    return check


# A value, its name, and the name that release 0.1.0 gave it.
@pytest.mark.parametrize(
    "values",
    [
        [("客厅", "KE_TING", "OPTION"), ("Кухня", "KUKHNYA", "OPTION_2"), ("on", "ON", "ON")],
        [("Straße", "STRASSE", "STRAE"), ("Küche", "KUCHE", "KUCHE"), ("卧室 2", "WO_SHI_2", "2")],
        [
            ("<=", "LESS_EQUALS", "OPTION"),
            ("", "EMPTY", "OPTION_2"),
            ("👍", "THUMBSUP", "OPTION_3"),
        ],
        [("A+", "A_PLUS", "A"), ("A-", "A_MINUS", "A_2"), ("a-b", "A_B", "A_B")],
        [("是", "SHI_2", "OPTION"), ("市", "SHI_3", "OPTION_2"), ("shi", "SHI", "SHI")],
    ],
)
def test_a_value_has_a_readable_name_and_its_released_one(builds, values):
    truths = [f"M_VALUE_{name} == {n}" for n, (_, *names) in enumerate(values) for name in names]
    header = builds({"enum": [value for value, _, _ in values]}, *truths)
    for value, name, _ in values:
        assert re.search(rf'_{name},? /\* "{re.escape(value)}" \*/', header)


def test_given_names_come_first_and_change_nothing_else(builds, compiled):
    level = {"type": "number", "minimum": 0, "maximum": 1}
    plain = record(["房间"], 房间=ROOMS, 亮度=level)
    named = record(["房间"], 房间=NAMED, 亮度=level | {"x-c-name": "level"})
    names = ("ROOM_BEDROOM", "FIELD_WO_SHI", "FIELD_OPTION_2")
    header = builds(
        named,
        *(f"M_VALUE_{name} == 1" for name in names),
        "M_VALUE_ROOM_LIVING_ROOM == 0 && M_VALUE_LEVEL_SCALE == M_VALUE_FIELD_2_SCALE",
        "offsetof(m_value, has_room) == 0 && offsetof(m_value, level) == 4",
    )
    assert '/* "房间" */\n    bool has_room;\n    m_value_room room;' in header
    assert pack_tables(compiled(named)) == pack_tables(compiled(plain))


def test_alternatives_are_named_too(builds):
    actions = [record([], do={"const": text}, n={"type": "boolean"}) for text in ("开", "关")]
    consts = [{"const": "开", "x-c-name": "on"}, {"const": "关"}]
    builds(
        record(
            [], a={"anyOf": [actions[0], actions[1] | {"x-c-name": "off"}]}, b={"anyOf": consts}
        ),
        "M_VALUE_A_IS_KAI == 0 && M_VALUE_A_IS_OPTION == 0",
        "M_VALUE_A_IS_OFF == 1 && M_VALUE_A_IS_GUAN == 1 && M_VALUE_A_IS_OPTION_2 == 1",
        "offsetof(m_value_a, as.option) == offsetof(m_value_a, as.off)",
        "M_VALUE_B_ON == 0 && M_VALUE_B_GUAN == 1",
    )


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (ROOMS | {"x-enum-varnames": ["A"]}, "1 names for 2 values"),
        (ROOMS | {"x-enum-varnames": "AB"}, "must be a list"),
        (ROOMS | {"x-enum-varnames": ["A", "厅"]}, "no name for C"),
        (ROOMS | {"x-enum-varnames": ["A", "a"]}, "VALUE_A, and that already stands for"),
        ({"enum": ["a", "b"], "x-enum-varnames": ["B", "A"]}, "VALUE_B, and that already"),
        ({"type": "boolean", "x-enum-varnames": ["A", "B"]}, "not supported beside"),
        (record([], room=ROOMS, 房间=NAMED), "would be called 'room'"),
        (record([], a=ROOMS | {"x-c-name": "x" * 41}), "over 40 characters"),
        (record([], a=ROOMS | {"x-c-name": None}), "no name for C"),
    ],
)
def test_a_name_that_cannot_be_used_is_refused(compiled, schema, cause):
    with pytest.raises(InputError, match=cause):
        compiled(schema)


def test_any_given_names_compile_or_are_refused(builds):
    def named(value, rng):
        if isinstance(value, list):
            return [named(each, rng) for each in value]
        if not isinstance(value, dict):
            return value
        names = ("a", "A_2", "has_a", "int", "1", "option", "scale", "is_a", "item", "b", "c")
        result = {key: named(each, rng) for key, each in value.items()}
        if "enum" in value and rng.random() < 0.5:
            result["x-enum-varnames"] = rng.sample(names, len(value["enum"]))
        if value.keys() & {"type", "enum", "anyOf"} and rng.random() < 0.4:
            result["x-c-name"] = rng.choice(names)
        return result

    refusals = []
    for rng in map(random.Random, range(40)):
        try:
            builds(named(random_schema(rng), rng))
        except InputError as error:
            refusals.append(str(error))
    assert len(refusals) < 20 and all("x-c-name" in each for each in refusals)


@pytest.mark.parametrize("text", ["*/ x /*/", "???/", "a\u202eb\u2028\x7f", "\U000e0001", "m/s?"])
def test_a_comment_is_inert_and_still_the_values_json(text):
    comment = c_comment(json.dumps(text, ensure_ascii=False).encode())
    assert json.loads(comment) == text and comment.isprintable()
    assert not re.search(r"\*/|/\*|\?\?", comment)


def test_an_export_notes_unnamed_fields_and_verify_reads_the_aliases(tmp_path):
    schema, heard = record([], 房间=ROOMS), Heard()
    settings = {"effort": "quick", "context": 48, "schema": schema, "portable": True}
    export = edgellm.export(DEMO_MODEL, "host", tmp_path / "out", progress=heard, **settings)
    assert any("'房间' has no ASCII name, so in C it is `field`" in note for note in heard.notes)
    header = export.path / "include/model.h"
    right, wrong = (f"OPTION_2 = MODEL_VALUE_FIELD_{name}" for name in ("WO_SHI", "KE_TING"))
    header.write_text(header.read_text("utf-8").replace(right, wrong), "utf-8")
    with pytest.raises(MismatchError, match="卧室.* an application reads value_field as"):
        edgellm.flash(export, toolchain="gcc", positions=2)
