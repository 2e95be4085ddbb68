"""Faults behind each function that an application calls, and what a report says it covered."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import edgellm
from edgellm.cli import run_command
from edgellm.files.resources import DEMO_MODEL
from edgellm.simulator.sampling import Sampler, seed_for
from edgellm.verifier.draws import aim
from tests.support import models, needs, schemas
from tests.support.devices import exported
from tests.support.exports import quick_export
from tools.faults import Bench
from tools.faults.mutations import Fault, faults_in

SCHEMA = schemas.record(
    ["level"], mode={"enum": ["on", "off", "dim"]}, level=schemas.integer(0, 100)
)


@pytest.fixture(scope="module")
def worded():
    """A small model with the demo's tokenizer and chat template."""
    tokenizer = edgellm.load_model(DEMO_MODEL).tokenizer
    spec = replace(models.tiny(models.layer()), vocab_size=tokenizer.size)
    return replace(models.random_model(spec), tokenizer=tokenizer, stop_tokens=(1,))


@pytest.fixture(scope="module")
def benches(worded, tmp_path_factory):
    needs.tool("gcc")
    folder, made = tmp_path_factory.mktemp("coverage"), {}
    settings = {
        "long": {"context": 300, "score_rows": 20, "schema": SCHEMA},
        "endless": {"context": 24, "endless": True},
    }

    def bench(name):
        if name not in made:
            export = quick_export(worded, folder / name, portable=True, chunk=8, **settings[name])
            made[name] = Bench(export, folder / f"{name}-bench", ["-O0"])
        return made[name]

    return bench


def fault(bench, file, right, wrong):
    path = file if "/" in file else f"src/runtime/{file}"
    start = (bench.folder / path).read_text().index(right)
    return Fault(path, start, start + len(right), wrong)


# The check that must catch each: a file, a place in it, and what is put there.
FAULTS = {
    "generate": ("el_sample.h", "count++;\n        halt", "count += 2;\n        halt"),
    "decode, late": ("el_feed.h", "cursor += rows;", "cursor += rows - (pass->position == 290);"),
    "decode, unobserved": ("el_job.h", "step < last; step++", "step < last - (end > 9); step++"),
    "prefill, on a stale cache": ("el_feed.h", "first_row = 0;", "first_row = rows == 8;"),
    "sampling": ("el_sample.h", "if (is_rest &&", "if (next.token != 1023 && is_rest &&"),
    "slices": ("el_job.h", "base + end)", "base + end - (job->budget < 9999 && end > 2))"),
    "slices, the budget": ("el_job.h", "job->budget = budget;", "job->budget = EL_UNLIMITED;"),
    "tokenizer, feed_text": ("el_text.h", "tokens && !ctx->cursor", "tokens != NULL"),
    "tokenizer, stops": ("el_text.h", "opening, stops,", "opening, NULL,"),
    "answer": ("el_answer.h", "return EDGELLM_OK;", "return answer->value.level %= 100, 0;"),
    "answer, in slices": ("el_choose.h", "choice->left.next = token;", ""),
    "answer, the header": ("include/model.h", "MODEL_VALUE_MODE_DIM", "MODEL_VALUE_MODE_DIM = 1"),
    "rewind": (
        "el_rewind.h",
        "at < position; at++) {\n        ctx",
        "at + 9u < position; at++) {\n ctx",
    ),
    "rewind, endless": ("el_rewind.h", "i += 2u", "i += 4u"),
    "steering": ("el_steer.h", "state->buckets.sums[i] = 0;", ""),
    "speculation": (
        "el_check.h",
        "first_row = last_real;",
        "first_row = last_real + (last_real == 2u);",
    ),
    "speculation, a cursor": (
        "el_check.h",
        "ctx->cursor++;",
        "ctx->cursor += ctx->position != 30u;",
    ),
    "score": ("el_score.h", "end_row = rows;", "end_row = rows - (rows > 19);"),
    "errors": ("el_feed.h", "tokens[i] >= EL_VOCAB_SIZE", "tokens[i] > EL_VOCAB_SIZE"),
    "prefill, endless": ("el_feed.h", "cursor -= EL_REWIND;", "cursor -= EL_REWIND - 1u;"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_behind_a_public_function_is_caught(benches, name):
    bench = benches("endless" if "endless" in name else "long")
    finding = bench.judge(fault(bench, *FAULTS[name]))
    assert (finding.verdict, finding.detail) == ("caught", name.partition(",")[0])


def test_the_fault_tool_tells_a_miss_from_a_harmless_change(benches):
    bench = benches("endless")
    assert bench.failed_check() is None
    rare = "if (count == 29u) return EDGELLM_ERROR_FULL;\n    const int status = el_check_fed(ctx);"
    missed = bench.judge(
        fault(bench, "el_logprobs.h", "const int status = el_check_fed(ctx);", rare)
    )
    assert missed.verdict == "missed" and "logprobs" in missed.detail
    assert bench.judge(fault(bench, "el_job.h", "32768u", "32769u")).verdict == "harmless"
    assert bench.judge(fault(bench, "el_job.h", "typedef", "typdef")) is None
    planted = [next(bench.faults(random.Random(3))) for _ in range(2)]
    assert planted[0] == planted[1]


def test_the_fault_tool_counts_the_lines_that_verify_runs(benches, tmp_path):
    needs.tool("gcov")
    lines = Bench(benches("endless").export, tmp_path / "lines", ["-O0", "--coverage"]).coverage()
    reached, compiled = map(sum, zip(*lines.values(), strict=True))
    assert 0.8 * compiled < reached < compiled and lines["el_feed.h"][0]


def test_no_fault_is_planted_in_a_comment_or_a_string(tmp_path):
    (tmp_path / "a.c").write_text('/* 1 + 2 */\n#include "a + 3.h"\nint f = g("4 < 5") + x;\n')
    assert [each.replacement for each in faults_in(tmp_path, "a.c")] == [" - "]


@pytest.mark.parametrize("name", ["EVERYTHING", "OVERLAPPING", "HOSTILE"])
def test_every_field_and_value_of_any_schema_is_read_back(worded, tmp_path, name):
    export = quick_export(worded, tmp_path / "out", context=700, schema=getattr(schemas, name))
    with edgellm.start(export) as device:
        result = edgellm.verify(export, device, positions=2)
    assert [item for item in result.covered if item.startswith("all ") and "enum values" in item]


def test_values_that_no_answer_can_hold_are_named(worded, tmp_path):
    schema = schemas.record(["b"], a={"enum": ["x", "y"]}, b={"enum": ["z", "q" * 60 + "j"]})
    schema["properties"]["c"] = {"type": "boolean"}
    schema["required"].append("c")
    export = quick_export(worded, tmp_path / "out", context=40, schema=schema)
    [named] = [item for item in edgellm.flash(export).not_covered if "enum" in item]
    assert named.startswith("1 fields and enum values, which no answer") and "qqq" in named


def test_a_quick_pass_says_so_and_names_what_it_left_out(capsys):
    folder = str(exported("host", context=60).path)
    assert run_command(["flash", folder, "--quick"]) == 0
    said = capsys.readouterr().out
    assert said.startswith("Quick check passed") and "Verified" not in said
    assert "Not covered:\n  the other 20 positions" in said
    assert run_command(["flash", folder, "--json"]) == 0
    whole = json.loads(capsys.readouterr().out)
    assert (whole["quick"], whole["positions"], whole["not_covered"]) == (False, 60, [])


def test_the_first_releases_firmware_verifies_with_what_it_cannot_show_named():
    needs.tool("qemu-system-arm")
    result = edgellm.flash(Path(__file__).parents[1] / "compat/0.1.0/export", emulate=True)
    assert result.verified and {"decode", "sampling", "answer"} <= set(result.passed)
    old = [item.partition(":")[0] for item in result.not_covered if "too old" in item]
    assert {"generate", "self_test", "each field and value, by its name in C"} <= set(old)


def test_a_seed_can_be_aimed_at_each_token():
    exp2, logits = exported("host").simulator().exp2, np.arange(90) * 3000
    sampler = Sampler(temperature=2)
    order, running = sampler.shares(logits, 90, exp2)
    for rank, token in enumerate(order):
        assert aim(sampler, running, rank, 77).pick(logits, 90, 77, exp2) == token
    last = replace(sampler, seed=seed_for(2**32 - 1, 5))
    assert last.pick(logits, 90, 5, exp2) == order[-1]
