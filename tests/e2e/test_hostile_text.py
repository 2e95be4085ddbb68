"""Text that a user or a checkpoint supplies stays text in whatever edgellm writes."""

import json
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

from edgellm import save_model
from edgellm.cli.junit import write_report
from edgellm.codegen.packages import PACKAGES
from edgellm.errors import LinkError
from edgellm.files import resources
from edgellm.tokenizer import Tokenizer
from edgellm.tokenizer.description import added_token
from tests.support.exports import quick_export
from tests.support.text import text_model

HOSTILE = '*/ ") ]]> <script> $(x) `x` \n#error planted\n'


def test_no_free_text_reaches_code_build_files_or_the_report(tmp_path):
    model = text_model("qwen")
    tokenizer = model.tokenizer
    added = [
        *tokenizer.description["added_tokens"],
        added_token(tokenizer.size, HOSTILE, special=False),
    ]
    tokenizer = Tokenizer(
        tokenizer.description | {"added_tokens": added},
        chat_template=HOSTILE + tokenizer.chat_template,
    )
    save_model(replace(model, tokenizer=tokenizer), source := tmp_path / HOSTILE.replace("/", ""))
    board = shutil.copytree(resources.BOARDS / "pico", tmp_path / "board")
    keys = "".join(
        f"{key} = {json.dumps(HOSTILE)}\n" for key in ("description", "evidence", "wiring")
    )
    old = r'(?m)^(description|evidence|wiring) = (?:"""[^"]*"""|.*)'
    rest = re.sub(old, "", (board / "board.toml").read_text())
    (board / "board.toml").write_text(keys + rest)

    out = tmp_path / "out"
    export = quick_export(source, out, board, context=64, prefix=HOSTILE, packages=tuple(PACKAGES))
    assert export.chat and export.board.wiring == HOSTILE
    files = (path for path in out.rglob("*") if path.is_file())
    holders = {path.name for path in files if b"planted" in path.read_bytes()}
    data = {"board.toml", "manifest.json", "tokenizer.json", "tokenizer_config.json", "weights.bin"}
    assert holders == data


def test_a_junit_report_holds_any_name_and_message(tmp_path):
    write_report(tmp_path / "report.xml", HOSTILE + "\x1b\udcff", LinkError(HOSTILE + "\0"))
    (suite,) = ElementTree.parse(tmp_path / "report.xml").getroot()
    assert suite.get("name") == HOSTILE + "??"
    assert suite.find("testcase/error").text == HOSTILE + "?"
