"""Answers from the simulator and from devices, for a random model that knows nothing of JSON."""

import functools
import json
import math
import subprocess
from dataclasses import replace
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from edgellm.bundle import load_export
from edgellm.bundle.options import Options
from edgellm.cli import run_command
from edgellm.device import connect
from edgellm.device.build import build_firmware
from edgellm.errors import InputError
from edgellm.exporter import export
from edgellm.files import resources
from edgellm.session.opener import start_device
from edgellm.session.simulated import SimulatedDevice
from edgellm.simulator.sampling import ONE, Sampler
from edgellm.targets.protocol import Command, FrameReader
from edgellm.verifier import verify
from tests.e2e.test_every_core import check_image_against_plan
from tests.support import models, needs
from tests.support.devices import EAGER, Line, copy_of, exported, host_program
from tests.support.every_call import SANITIZERS
from tests.support.native import STRICT
from tests.support.schemas import EVERYTHING, integer, record, text

PROMPT = [0, 500, 300]
SAMPLERS = [
    Sampler(),
    Sampler(temperature=1.0, seed=1),
    Sampler(temperature=9.0, top_p=0.8, seed=2),
    Sampler(temperature=0.7, top_k=3, seed=3),
]
# Its forced text is longer than the device's queue of unfed tokens, before and after a choice.
LONG_CONSTANTS = record(a={"const": "zq" * 20}, b={"type": "boolean"}, c={"const": "qz" * 20})
SCHEMAS = {
    "everything": EVERYTHING,
    "mixed": {"anyOf": [LONG_CONSTANTS, integer(1, 300)]},
}


@pytest.fixture(scope="module")
def schema_export(tokenizer, tmp_path_factory):
    spec = replace(models.tiny(models.layer()), vocab_size=tokenizer.size + 3)
    model = replace(models.random_model(spec), tokenizer=tokenizer, stop_tokens=(1,))

    @functools.cache
    def make(schema, board="host", context=300, prefix=None, endless=False):
        options = Options(
            name="ask",
            schema=SCHEMAS[schema],
            prefix=prefix,
            effort="quick",
            context=context,
            endless=endless,
        )
        return export(model, board, tmp_path_factory.mktemp("export"), options)

    return make


def ask(target, made, sampler=None):
    target.reset()
    target.feed(PROMPT)
    return target.generate_answer(made.grammar, sampler)


def agreed_answers(device, made, samplers):
    simulated = SimulatedDevice(made)
    for sampler in samplers:
        answer = ask(device, made, sampler)
        assert answer == ask(simulated, made, sampler)
        assert (device.position, device.checksum()) == (simulated.position, simulated.checksum())
        jsonschema.validate(answer.value, made.grammar.schema)
        assert made.tokenizer.decode(answer.tokens) == answer.text
        yield answer


def test_a_core_fills_the_struct_with_the_simulators_answer_within_its_plan(schema_export):
    needs.tool("arm-none-eabi-gcc")
    made = schema_export("everything", "sim-m0plus")
    with start_device(made, toolchain="gcc") as device:
        assert len({answer.text for answer in agreed_answers(device, made, SAMPLERS[1:3])}) == 2
        assert device.health().stack_bytes < made.plan.stack_bytes + made.board.firmware_stack_bytes
    check_image_against_plan(build_firmware(made, "gcc"), made.plan)


def test_the_confidence_is_right_with_the_tables_copied_to_ram(schema_export, tmp_path):
    made = export(schema_export("mixed"), "sim-m4", tmp_path / "out", Options(weights_in="ram"))
    assert "EL_COPIES(" in (made.path / f"src/{made.name}_memory_map.h").read_text()
    with start_device(made) as device:
        assert len(list(agreed_answers(device, made, SAMPLERS[:2]))) == 2


def test_long_forced_text_and_a_bare_number_agree_with_the_simulator(schema_export):
    needs.tool("gcc")
    made = schema_export("mixed")
    samplers = SAMPLERS + [Sampler(temperature=50.0, seed=seed) for seed in range(20)]
    with start_device(made, toolchain="gcc") as device:
        values = [answer.value for answer in agreed_answers(device, made, samplers)]
    assert any(isinstance(value, dict) for value in values)
    assert any(isinstance(value, int) and value < 30 for value in values)  # ended by a stop token


def test_the_c_call_is_clean_under_sanitizers_with_a_prefix_and_a_wrapping_cache(schema_export):
    made = schema_export("everything", context=48, prefix="set up", endless=True)
    source, program = Path(__file__).with_name("ask.c"), made.path.parent / "ask"
    command = [needs.tool("gcc"), *STRICT, *SANITIZERS, *made.cflags, "-Iinclude", "src/ask.c"]
    subprocess.run([*command, source, "-o", program], cwd=made.path, check=True)
    output = subprocess.check_output([program, made.path / "weights.bin", "20"]).decode()
    lines = [line.split(" ", 1) for line in output.rstrip("\n").split("\n")]
    validator = jsonschema.Draft202012Validator(EVERYTHING)
    assert sum(validator.is_valid(json.loads(text)) for _, text in lines) == 20
    for seed in range(2):
        expected = ask(SimulatedDevice(made), made, Sampler(temperature=4, seed=seed))
        assert len(expected.tokens) > 48
        assert lines[seed] == [str(expected.fixed_logprob), expected.text]


def test_the_logprob_is_that_of_each_choice_among_the_allowed_and_stop_tokens(schema_export):
    made = schema_export("mixed")
    answer = ask(SimulatedDevice(made), made, SAMPLERS[1])
    matcher, expected = made.grammar.matcher, 0.0
    rows = made.simulator().feed([*PROMPT, *answer.tokens])[len(PROMPT) - 1 :] / ONE
    place = matcher.start
    for token, logits in zip([*answer.tokens, 1], rows, strict=True):
        if (options := matcher.options(place)).forced is None and options.tokens.size:
            expected += logits[token] - np.logaddexp.reduce(logits[list({*options.tokens, 1})])
        place = matcher.after(place, token)
    assert expected < -1
    assert answer.logprob == pytest.approx(expected, abs=1e-3)
    assert answer.confidence == pytest.approx(math.exp(expected), abs=1e-3)


def test_verify_names_a_fault_planted_in_the_struct_reader(schema_export, tmp_path):
    needs.tool("gcc")
    faulty = copy_of(
        schema_export("everything"),
        tmp_path / "faulty",
        "src/runtime/el_json.h",
        lambda c: c.replace(b"negative ? -value : value", b"negative ? -value : value + 1"),
    )
    with start_device(faulty, toolchain="gcc") as device:
        result = verify(faulty, device, 4)
    assert (result.failed, result.first_mismatch.op) == ("answer", "answer")


def test_a_full_context_is_an_error_that_leaves_the_prompt_in_place(schema_export):
    needs.tool("gcc")
    made, prompt = schema_export("mixed"), [300] * 280
    with start_device(made, toolchain="gcc") as device:
        with pytest.raises(InputError, match="context of 300 tokens"):
            for seed in range(50):  # until one picks the object, which is 40 tokens or more
                device.reset()
                device.feed(prompt)
                device.generate_answer(made.grammar, Sampler(temperature=50.0, seed=seed))
        simulated = SimulatedDevice(made)
        simulated.feed(prompt)
        assert device.checksum() == simulated.checksum()


def test_an_answer_survives_a_restart_before_it_is_read(schema_export):
    made = schema_export("mixed")

    class Restarting(Line):
        def to_device(self, data):
            if self.boots == 1 and any(
                f.kind == Command.READ_ANSWER for f in FrameReader().feed(data)
            ):
                self.boot()
            return data

    with (
        Restarting(host_program(made)).running() as line,
        connect(line.port, timing=EAGER) as device,
    ):
        assert ask(device, made) == ask(SimulatedDevice(made), made)
        assert line.boots == 2


def test_firmware_without_a_schema_says_how_to_get_one(schema_export):
    needs.tool("gcc")
    refusal = pytest.raises(InputError, match="with --schema")
    with start_device(exported("host"), toolchain="gcc") as device, refusal:
        device.generate_answer(schema_export("mixed").grammar)


def test_the_command_line_exports_a_schema_as_windows_saves_it_and_keeps_it(tmp_path, capsys):
    schema = record(colour={"enum": ["grün", "rot"]}, note=text(40))
    path = tmp_path / "mon schéma.json"
    path.write_text(json.dumps(schema, indent=1, ensure_ascii=False), "utf-16", newline="\r\n")
    first, second = str(tmp_path / "first"), str(tmp_path / "second")
    options = ["--board", "host", "--effort", "quick", "--schema", str(path), "-o", first]
    assert run_command(["export", str(resources.DEMO_MODEL), *options]) == 0
    assert "An answer may take 188 tokens" in capsys.readouterr().err
    assert (
        run_command(["export", first, "--board", "sim-m4", "--context", "200", "-o", second]) == 0
    )
    assert load_export(second).grammar.schema == schema
    capsys.readouterr()
    assert run_command(["run", second, "--prompt", "hello", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    jsonschema.validate(json.loads(result["text"]), schema)
    assert 0 <= result["confidence"] < 0.5

    path.write_text(json.dumps(text(3) | {"pattern": r"(a)\1"}))
    assert run_command(["export", str(resources.DEMO_MODEL), *options]) == 2
    assert "'pattern' is not supported" in capsys.readouterr().err
