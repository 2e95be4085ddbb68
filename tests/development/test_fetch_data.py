import hashlib

import pytest

from tests.support import needs
from tools import fetch_data


@pytest.fixture
def source(tmp_path, monkeypatch):
    (source := tmp_path / "source").write_bytes(b"abc")
    files = {"a.bin": (source.as_uri(), hashlib.sha256(b"abc").hexdigest())}
    monkeypatch.setattr(fetch_data, "FILES", files)
    monkeypatch.setattr(fetch_data, "FOLDER", tmp_path / "shared" / "data")
    return source


def test_a_file_is_fetched_once_and_another_is_never_replaced(source, capsys):
    assert fetch_data.main() == 0
    (path,) = fetch_data.FOLDER.iterdir()
    assert (path.name, path.read_bytes()) == ("a.bin", b"abc")
    path.write_bytes(b"mine")
    assert fetch_data.main() == 1 and path.read_bytes() == b"mine"
    assert "Move it away" in capsys.readouterr().err
    source.replace(path)
    assert fetch_data.main() == 0


def test_a_wrong_or_missing_download_is_reported_and_leaves_nothing(source, capsys):
    source.write_bytes(b"abd")
    assert fetch_data.main() == 1 and "another SHA-256" in capsys.readouterr().err
    source.unlink()
    assert fetch_data.main() == 1 and source.as_uri() in capsys.readouterr().err
    assert not fetch_data.FOLDER.exists()


@pytest.mark.parametrize("name", fetch_data.FILES)
def test_it_fetches_the_files_that_the_tests_read_to_where_they_look(name):
    path = needs.shared_file(name)
    assert path == fetch_data.FOLDER / name
    assert hashlib.sha256(path.read_bytes()).hexdigest() == fetch_data.FILES[name][1]
