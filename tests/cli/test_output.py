"""What the command line shows of long work, and of failures that no command expects."""

import json

from edgellm.cli import run_command
from edgellm.cli.common import Output


def test_a_log_gets_the_time_left_once_a_minute(monkeypatch, capsys):
    clock = iter([0, 30, 90, 120, 240])
    with monkeypatch.context() as patch:
        patch.setattr("edgellm.cli.common.time.monotonic", lambda: next(clock))
        with Output(as_json=True).task("Distilling", 8) as advance:
            for amount in (1, 1, 1, 5):
                advance(amount)
    assert capsys.readouterr().err == "Distilling...\nDistilling: 25%, about 0:04:30 left\n"


def test_running_out_of_memory_is_a_message(monkeypatch, capsys):
    monkeypatch.setattr("edgellm.cli.boards.list_boards", lambda: bytearray(1 << 62))
    assert run_command(["boards", "--json"]) == 2
    assert "out of memory" in json.loads(capsys.readouterr().out)["error"]
