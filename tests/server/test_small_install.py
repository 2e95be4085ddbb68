"""The small wheel, and `flash --serve`. tools/serving/small_install.py tries a real Python 3.10."""

import ast
import io
import json
import os
import re
import sys
import tomllib
import zipfile
from pathlib import Path

import psutil
import pytest

from edgellm.cli import run_command
from edgellm.device import small_install
from tests.support import needs
from tests.support.talk import SHORT, talker, tool, user
from tools.serving import CHAT, Server

HEAVY = ["tvm", "ziglang", "unicorn", "gguf", "torch", "elftools", "ml_dtypes", "prompt_toolkit"]
# In place of python3 and pip: it unpacks the wheel, and hides what that does not depend on.
PYTHON = f"""#!/bin/sh
site=$(dirname "$0")/../site
case "$2 $3" in
"venv "*) mkdir -p "$4/bin" "$4/site" && cp "$0" "$4/bin/python" ;;
"pip install") for wheel; do :; done
    for name in {" ".join(HEAVY)}; do echo 'raise ImportError' > "$site/$name.py"; done
    exec {sys.executable} -m zipfile -e "$wheel" "$site" ;;
"pip "*) ;;
*) PYTHONPATH=$site exec {sys.executable} "$@" ;;
esac
"""


def test_the_wheel_asks_for_the_projects_own_versions_and_is_python_3_10():
    project = tomllib.loads((needs.ROOT / "pyproject.toml").read_text())["project"]
    assert set(small_install.REQUIREMENTS[:-1]) < set(project["dependencies"])
    with zipfile.ZipFile(io.BytesIO(small_install.wheel())) as wheel:
        for name in wheel.namelist():
            if re.match(r"edgellm/(server|session|device|bundle)/.*\.py", name):
                ast.parse(wheel.read(name), feature_version=(3, 10))


@pytest.fixture
def board(tmp_path, monkeypatch):
    needs.tool("gcc")
    (programs := tmp_path / "bin").mkdir()
    for name, text in {"python3": PYTHON, "systemctl": "#!/bin/sh\nexit 1"}.items():
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    root = tmp_path / "edgellm" / "model"
    yield root
    if (root / "server.pid").exists():
        psutil.Process(int((root / "server.pid").read_text())).terminate()


def test_flash_leaves_a_server_only_when_asked(board, tmp_path, capsys):
    flash = ["flash", str(talker().path), "--toolchain", "gcc", "--quick", "--positions", "2"]
    assert run_command([*flash, "--serve", "0.0.0.0:8080"]) == 2
    assert "--no-api-key" in capsys.readouterr().err and not board.exists()

    (key := tmp_path / "key").write_text("\ufeffsesame\r\n")
    assert run_command([*flash, "--serve", "0", "--api-key-file", str(key), "--threads", "1"]) == 0
    port = int(re.search(r"127.0.0.1:(\d+)", capsys.readouterr().err)[1])
    server = Server(port, psutil.Process(int((board / "server.pid").read_text())))
    body = {"messages": [user("a")], "tools": [tool(parameters=SHORT)], "tool_choice": "required"}
    body |= {"seed": 1, "parallel_tool_calls": False}
    assert server.ask(CHAT, body)[0] == 401
    message = server.ask(CHAT, body, authorization="Bearer sesame")[1]["choices"][0]["message"]
    assert "room" in json.loads(message["tool_calls"][0]["function"]["arguments"])
    assert Path(server.runner.exe()).is_relative_to(board / "releases")
    assert (board / "api-key").stat().st_mode & 0o077 == 0
