"""Every name that a release lets users rely on, as a set of lines.

`tests/compat/names-VERSION.txt` holds each release's lines. Later versions may add, never drop.
"""

import dataclasses
import inspect
import json
import re

import edgellm
from edgellm import api, pytest_plugin, spec
from edgellm.cli import COMMANDS, cli
from edgellm.files import resources
from edgellm.targets import protocol
from edgellm.targets.boards import list_boards
from tests.support import encoders, models
from tests.support.exports import quick_export


def surface(work):
    return {*_python(), *_command_line(), *_wire(), *_boards(), *_exports(work)}


def _python():
    public = {f"edgellm.{name}": getattr(edgellm, name) for name in edgellm.__all__}
    classes = {name: value for name, value in vars(spec).items() if dataclasses.is_dataclass(value)}
    public |= {f"edgellm.spec.{name}": value for name, value in classes.items()}
    for name, value in public.items():
        yield f"python {name}"
        if inspect.isclass(value):
            yield from _members(name, value)
        elif callable(value):
            yield from _parameters(name, value)
    for keywords in (api.Settings, api.Loading):
        yield from (f"python {keywords.__name__}[{key}]" for key in keywords.__annotations__)
    yield from (f"pytest {name}" for name in pytest_plugin._OPTIONS)


def _members(name, kind):
    if issubclass(kind, Exception):
        yield f"python {name} exits {kind.exit_code}"
        return
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        default = "" if field.default is dataclasses.MISSING else f" = {_plain(field.default)}"
        yield f"python {name}.{field.name}{default}"
    for member, value in inspect.getmembers(kind):
        if not member.startswith("_"):
            yield f"python {name}.{member}"
            if inspect.isfunction(value):
                yield from _parameters(f"{name}.{member}", value)


def _plain(default):
    return type(default).__name__ if dataclasses.is_dataclass(default) else repr(default)


def _parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"python {name}({place}: {parameter.name})"
        elif parameter.kind is parameter.KEYWORD_ONLY:
            yield f"python {name}({parameter.name})"


def _command_line():
    for name in COMMANDS:
        for parameter in cli.get_command(None, name).params:
            yield from (f"flag {name} {flag}" for flag in parameter.opts if flag.startswith("-"))


def _wire():
    for kind in (protocol.Command, protocol.Encoding, protocol.Kind, protocol.Status):
        yield from (f"wire {kind.__name__}.{member.name} {member.value}" for member in kind)


def _boards():
    yield from (f"board {board.name}" for board in list_boards())
    yield from (f"port {path.name}" for path in (resources.TEMPLATES / "firmware/ports").iterdir())
    yield from _declared("port.h", resources.TEMPLATES / "firmware/port.h")


def _declared(label, header):
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S)
    for name in re.findall(r"\b(?:model|edgellm|port)_\w+", text, re.I):
        yield f"c {label} {name}"


def _exports(work):
    demo = resources.DEMO_MODEL
    made = [
        quick_export(demo, work / "demo", "sim-m4", context=128, schema=demo / "schema.json"),
        quick_export(models.random_model(models.EVERY_LAYER), work / "all", score_rows=4),
        quick_export(demo, work / "short", context=16, shortlist=16, updatable=True),
        quick_export(encoders.random_encoder(encoders.LEVELS, n_layers=1), work / "sentences"),
        quick_export(encoders.text_encoder(), work / "embeddings", context=16),
    ]
    for export in made:
        for header in (export.path / "include").iterdir():
            yield from _declared(header.name, header)
        for file in ("manifest.json", "program.json", "golden.json"):
            yield from _keys(file, json.loads((export.path / file).read_text()))
        yield from (f"step {re.sub(r'[0-9]+', 'N', name)}" for name in export.step_names)


def _keys(path, value):
    """The paths to a JSON value's keys. Tensors' names, which vary with the model, become `*`."""
    if isinstance(value, list):
        for item in value:
            kind = item.get("op", "") if isinstance(item, dict) else ""
            yield from _keys(f"{path}[{kind}]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = f"{path}.{'*' if path.endswith(('constants', 'offsets')) else key}"
            yield f"key {inner}"
            yield from _keys(inner, item)
