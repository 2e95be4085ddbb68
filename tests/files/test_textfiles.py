import os
from pathlib import Path

import pytest

from edgellm.errors import InputError
from edgellm.files.textfiles import read_json, read_text
from edgellm.targets.boards import load_board

TEXT = "Größe\n\n日本語 🙂\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
def test_text_reads_the_same_however_it_was_saved(tmp_path, mark, encoding, newline):
    (tmp_path / "mon téxte").write_text(mark + TEXT, encoding, newline=newline)
    assert read_text(tmp_path / "mon téxte") == TEXT


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-32"])
def test_other_encodings_are_refused_with_the_remedy(tmp_path, encoding):
    (tmp_path / "text").write_text("Größe", encoding)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_text(tmp_path / "text")


def test_a_pipe_gives_all_its_text():
    """As `--calibration <(command)` makes."""
    reading, writing = os.pipe()
    with open(reading, "rb"):  # noqa: PTH123
        os.write(writing, TEXT.encode())
        os.close(writing)
        assert read_text(Path(f"/dev/fd/{reading}")) == TEXT


def test_reading_stops_at_the_limit(tmp_path):
    (tmp_path / "text").write_text("x" * 100_000)
    assert len(read_text(tmp_path / "text", 100_000)) == 100_000
    for path in (tmp_path / "text", Path("/dev/zero")):
        with pytest.raises(InputError, match="is over 99,999 bytes"):
            read_text(path, 99_999)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": {"size": 1, "b": 0, "size": 2}}', "gives 'size' two values"),
        ('{"a": 1,}', "no comma after a last item"),
        ('{"items":' * 10_000 + "{}" + "}" * 10_000, "nested too deeply"),
        ('{"a": [' + "[]," * (1 << 21) + "0]}", "over 4,194,304 values"),
    ],
    ids=["twice", "comma", "deep", "many"],
)
def test_json_that_is_ambiguous_or_absurd_is_refused(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=f"a.json .*{cause}"):
        read_json(tmp_path / "a.json")


def test_a_key_may_repeat_with_the_same_value(tmp_path):
    (tmp_path / "a.json").write_text('{"a": [1], "b": 2, "a": [1]}')
    assert read_json(tmp_path / "a.json") == {"a": [1], "b": 2}


def test_a_deep_dotted_key_never_reaches_the_toml_parser(tmp_path):
    (tmp_path / "board.toml").write_text("\n" + "a." * 1000 + "a = 1")
    with pytest.raises(InputError, match="over 256 dots on line 2"):
        load_board(tmp_path)
