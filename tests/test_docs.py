"""The documented commands and programs work as they are written."""

import importlib.util
import io
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import click
import pytest

from edgellm import load, save_model
from edgellm.cli import COMMANDS, cli, run_command
from edgellm.files import resources
from edgellm.targets.boards import load_board
from edgellm.tokenizer import load_tokenizer
from tests.support.exports import quick_export
from tests.support.models import attention, layer, random_model, tiny
from tests.support.native import STRICT
from tests.support.needs import ROOT, tool

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
HUB_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text("utf-8"), re.S | re.M)


def commands(text, start="edgellm "):
    lines = (line.strip().removeprefix("$ ") for line in text.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True) for line in lines if line.startswith(start)]


def shell_text(page):
    return "".join(blocks(page, "(?:sh|console|yaml)"))


def check_flags(words):
    context = click.Context(cli)
    command = cli.get_command(context, words[1])
    command.make_parser(click.Context(command, context)).parse_args(words[2:])


def run_tool(module, arguments, monkeypatch):
    monkeypatch.setattr(sys, "argv", [module, *arguments])
    monkeypatch.delitem(sys.modules, module, raising=False)
    with pytest.raises(SystemExit) as ended:
        runpy.run_module(module, run_name="__main__")
    return ended.value.code


def needs_hardware(words):
    if "--port" in words or "--ssh" in words:
        return True
    loads = words[1] == "flash" and "--emulate" not in words
    return loads and not re.match("sim-|host", load(words[2]).board.name)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The pages call the reader's checkpoint my-model."""
    shutil.copytree(resources.DEMO_MODEL, tmp_path / "my-model")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    """What the pages take for granted, with a model so small that every effort is quick."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hello\n"))
    tokenizer = load_tokenizer(resources.DEMO_MODEL)
    spec = replace(tiny(layer(attention(2, 1)), vocab_size=tokenizer.size, dim=32), max_context=32)
    for name in ("my-model", "model", HUB_ID):  # a folder wins over the hub
        save_model(replace(random_model(spec), tokenizer=tokenizer), name)
    shutil.copytree(resources.DEMO_MODEL, "edgellm/demo_model")
    Path("typical.txt").write_text("open the blinds, and dim the lights in the hall")


@pytest.mark.parametrize(
    ("name", "earlier_export"),
    [
        ("../README.md", None),
        ("accuracy.md", None),
        ("boards.md", None),
        ("command-line.md", None),
        ("cuda.md", None),
        ("linux.md", None),
        ("performance.md", "build/stories"),
        ("schema.md", None),
        ("testing.md", None),
        ("text.md", "build/model"),
        ("verification.md", None),
    ],
)
def test_a_pages_commands_run_in_order_and_its_c_compiles(name, earlier_export, readers_files):
    for program in ("qemu-system-arm", "qemu-aarch64"):
        tool(program)
    if earlier_export:
        quick_export("my-model", earlier_export, "sim-m4")
    documented = commands(shell_text(DOCS / name))
    assert documented
    for words in documented:
        assert needs_hardware(words) or run_command(words[1:]) == 0, words
    if name != "boards.md":  # tests/boards builds its port and runs it
        exports = ("build/home/include", "build/model/include", "build/model/firmware")
        compiler = [tool("gcc"), *STRICT, "-fsyntax-only", *(f"-I{path}" for path in exports)]
        for source in blocks(DOCS / name, "c"):
            subprocess.run([*compiler, "-xc", "-"], input=source, text=True, check=True)


def test_the_guide_to_your_own_commands_runs_on_its_own_examples(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    tool("qemu-system-arm")
    monkeypatch.chdir(tmp_path)
    schema, examples = blocks(page := DOCS / "own-commands.md", "json")
    for name, text in {
        "schema.json": schema,
        "train.jsonl": examples,
        "test.jsonl": examples,
    }.items():
        Path(name).write_text(text)
    shorter = {"train": ["--steps=2", "--teacher=none"], "flash": ["--quick", "--positions=2"]}
    for words in commands(shell_text(page)):
        assert needs_hardware(words) or run_command([*words[1:], *shorter.get(words[1], [])]) == 0
    compiler = [tool("gcc"), *STRICT, "-fsyntax-only", "-Ibuild/cafe/include", "-xc", "-"]
    subprocess.run(compiler, input=blocks(page, "c")[0], text=True, check=True)


def test_the_guide_to_training_a_decoder_runs_on_its_own_examples(tmp_path, monkeypatch, capsys):
    tool("qemu-system-arm")
    monkeypatch.chdir(tmp_path)
    schema, examples = blocks(page := DOCS / "decoder-commands.md", "json")
    Path("schema.json").write_text(schema)
    for split in ("train", "dev", "test"):
        Path(f"{split}.jsonl").write_text(examples)
    shorter = {
        "tools.commands.train": ["--steps=2", "--hidden=32", "--ffn=32", "--layers=1"],
        "flash": ["--positions=2"],
    }
    steps = "".join(blocks(page, "sh")[:-1])  # the last block trains the demo model
    for words in commands(steps, ("edgellm ", "python -m ")):
        if words[0] == "python":
            arguments = [*words[3:], *shorter.get(words[2], [])]
            assert run_tool(words[2], arguments, monkeypatch) == 0, words
        elif not needs_hardware(words):
            assert run_command([*words[1:], *shorter.get(words[1], [])]) == 0, words
    assert "test: of 2 commands" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_documented_command_takes_its_flags(page, monkeypatch, capsys):
    for words in commands(shell_text(page)):
        check_flags(words)
    text = page.read_text("utf-8")
    for module, rest in re.findall(r"python -m (tools\.[a-z_.]+[a-z])(?![\w.])([^`\n]*)", text):
        assert importlib.util.find_spec(module), module
        if flags := set(re.findall(r"--[\w-]+", rest)):
            assert run_tool(module, ["--help"], monkeypatch) == 0
            assert flags <= set(re.findall(r"--[\w-]+", capsys.readouterr().out)), module


def test_every_flag_in_the_prose_exists():
    known = {
        flag
        for name in COMMANDS
        for p in cli.get_command(None, name).params
        for flag in (*p.opts, *p.secondary_opts)
    }
    for path in (ROOT / "templates/firmware/main_hosted.c", *(ROOT / "tools").rglob("*.py")):
        known.update(re.findall(r"--[\w-]+", path.read_text("utf-8")))
    for page in PAGES:  # test_pytest_plugin.py checks the plugin's
        named = set(re.findall(r"`(--(?!edgellm-|help)[\w-]+)", page.read_text("utf-8")))
        assert named <= known, page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path


@pytest.mark.parametrize("name", COMMANDS)
def test_every_commands_help_has_an_example_that_parses(name, capsys):
    assert run_command([name, "--help"]) == 0
    examples = commands(capsys.readouterr().out.partition("Example:")[2])
    assert examples[0][1] == name
    check_flags(examples[0])
    with pytest.raises(click.NoSuchOption):
        check_flags([*examples[0], "--no-such-flag"])


def test_the_readme_lists_every_board_with_its_evidence_and_every_family():
    text = (ROOT / "README.md").read_text("utf-8").partition("## Boards and models")[2]
    rows = [line.strip("| ").split(" | ") for line in text.partition("\n## ")[0].splitlines()]
    listed = {name: row[-1] for row in rows for name in re.findall(r"`([\w-]+)`", row[0])}
    for folder in (ROOT / "boards").glob("*/"):
        assert listed.pop(folder.name) == load_board(folder.name).evidence
    families = (ROOT / "edgellm/importers/families").glob("[!_]*.py")
    assert set(listed) == {path.stem for path in families}


def test_the_python_example_runs(workspace, capsys):
    exec(blocks(DOCS / "python-api.md", "python")[0], {})
    assert len(capsys.readouterr().out.split()) == 3


def test_the_c_examples_compile_and_print_what_run_prints(workspace, capsys):
    export = quick_export("my-model", "out", context=64)
    program, slices, checking = blocks(DOCS / "c-api.md", "c")
    (workspace / "main.c").write_text(program + slices + "void feed_watchdog(void) {}\n")
    sources = ["main.c", "out/src/model.c", "out/src/model_weights.c"]
    flags = [*STRICT, *export.cflags, "-Iout/include", "-Iout"]
    subprocess.run([tool("gcc"), *flags, *sources, "-o", "app"], check=True)
    compiler = [tool("gcc"), *flags, "-fsyntax-only", "-xc", "-"]
    subprocess.run(compiler, input=checking, text=True, check=True)
    run_command(["run", "out", "--prompt", "open the blinds", "--max-tokens", "20", "--json"])
    expected = json.loads(capsys.readouterr().out)["text"]
    assert expected and subprocess.check_output(["./app"], text=True) == expected


def test_the_version_and_shell_completion_answer(capsys):
    assert run_command(["--version"]) == 0
    assert re.fullmatch(r"edgellm, version \d+\.\d+\.\d+\n", capsys.readouterr().out)
    asked = {
        "_EDGELLM_COMPLETE": "bash_complete",
        "COMP_WORDS": "edgellm plan --con",
        "COMP_CWORD": "2",
    }
    offered = subprocess.check_output([sys.executable, "-m", "edgellm"], env=os.environ | asked)
    assert offered == b"plain,--context\n"


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_no_color_turns_colour_off(variables, coloured):
    script = "from edgellm.cli.common import Output; Output(False).warn('careful')"
    env = {"FORCE_COLOR": "1", "TERM": "xterm", "PYTHONPATH": str(ROOT), **variables}
    shown = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True).stderr
    assert b"careful" in shown and (b"\x1b[" in shown) == coloured
