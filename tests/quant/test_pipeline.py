import json
import weakref
from dataclasses import replace

import numpy as np
import pytest

from edgellm.bundle.options import Options
from edgellm.errors import DoesNotFitError, InputError
from edgellm.files.resources import DEMO_MODEL, cache_folder
from edgellm.graph.constants import weight_bytes
from edgellm.importers import load_model
from edgellm.lower import lower
from edgellm.lower.builder import Builder
from edgellm.progress import Progress
from edgellm.quant import quantise, shape_graph
from edgellm.quant.distil import Student
from edgellm.quant.evaluation import Chunks, evaluate, fresh_chunks, text_chunks
from edgellm.quant.sweep import Sweep
from edgellm.simulator import Simulator
from edgellm.simulator.reference import FloatRun
from tests.support.models import AWKWARD, FEATURES, layer, random_model, tiny, with_tensors
from tests.support.needs import shared_file

SMALL = tiny(layer())


def run(model, **options):
    return quantise(model, Options(**options))


def kl_of(model, *results):
    chunks = fresh_chunks(lower(model), model.tokenizer, (4, 48), seed=9)
    return [evaluate(result.graph, lower(model), chunks).kl for result in results]


def types_of(result):
    return {tensor["name"]: tensor["type"] for tensor in result.report["tensors"]}


def same_integers(a, b):
    return all(
        np.array_equal(value, vars(b.graph.integers[name])[field])
        for name, constant in a.graph.integers.items()
        for field, value in vars(constant).items()
    )


class Notes(Progress):
    def __init__(self):
        self.lines = []

    def note(self, message):
        self.lines.append(message)

    warn = note


@pytest.mark.parametrize("case", FEATURES)
def test_normal_beats_quick_for_every_feature(case):
    model = random_model(FEATURES[case])
    quick, normal = run(model, effort="quick"), run(model)
    assert normal.graph.ops == quick.graph.ops == shape_graph(model, Options()).ops
    quick_kl, normal_kl = kl_of(model, quick, normal)
    assert normal_kl < quick_kl


def test_weight_bytes_count_padding_and_scales():
    graph = shape_graph(random_model(tiny(layer(), dim=33)), Options(types=(("embed", "int8"),)))
    rows_by_groups = {2: 96 + 32 + 32 + 72 + 72, 3: 33 + 33}
    int4 = sum(rows * (17 * groups + 2) for groups, rows in rows_by_groups.items())
    assert weight_bytes(graph.constants) == 96 * (64 + 2) + int4 + 3 * 33 * 2


def test_shapes_need_no_weights_and_later_patterns_win():
    model = random_model(AWKWARD)
    model = replace(model, tensors=dict.fromkeys(model.tensors, pytest.fail))
    types = ("layers.*.attn.*", "int8"), ("layers.1.attn.k.weight", "int4")
    graph = shape_graph(model, Options(types=types))
    int8 = {name for c in graph.constants.values() if c.encoding == "int8" for name in c.tensors}
    wanted = {f"layers.{i}.attn.{name}.weight" for i in (0, 1) for name in ("q", "k", "v", "out")}
    assert int8 == wanted - {"layers.1.attn.k.weight"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": (("*.attention.*", "int8"),)}, "matches no matrix"),
        ({"types": (("final_norm", "int8"),)}, "matches no matrix"),
        ({"types": (("embed", "int3"),)}, "int4, int5, int8"),
        ({"effort": "most"}, "quick, normal, best"),
        ({"kv": "int4"}, "int8, int16"),
        ({"seed": -1}, "seed"),
        ({"effort": "quick", "calibration": "text"}, "does not calibrate"),
        ({"calibration": "text"}, "no tokenizer"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        run(random_model(SMALL), **options)


@pytest.mark.parametrize("effort", ["quick", "normal"])
def test_the_float_weights_in_memory_are_at_most_a_layers(effort, monkeypatch):
    alive, peaks, constant = [], [], Builder.constant

    def watched(builder, name, kind, source):
        def read():
            alive.append(weakref.ref(values := source().copy()))
            peaks.append(sum(reference() is not None for reference in alive))
            return values

        return constant(builder, name, kind, read if kind.is_matrix else source)

    monkeypatch.setattr(Builder, "constant", watched)
    # Only a small model writes samples, which takes all of it.
    tokens = np.random.default_rng(0).integers(96, size=(4, 32))
    monkeypatch.setattr("edgellm.quant.calibration.sample_batches", lambda *given: [tokens])
    run(random_model(tiny(layer(), layer(), layer())), effort=effort)
    assert max(peaks) <= 5  # of 13: a layer has four, and the next is on its way in


@pytest.mark.parametrize("effort", ["quick", "normal"])
def test_spare_bytes_buy_accuracy_within_the_budget(effort):
    model = random_model(FEATURES["biases_and_qk_norm"])
    plain = run(model, effort=effort)
    least = plain.report["weight_bytes"]
    pinned = (("*.attn.v", "int4"),)
    mixed = run(model, effort=effort, max_weight_bytes=least + 9000, types=pinned)
    assert least + 7000 < weight_bytes(mixed.graph.constants) <= least + 9000
    assert {kind for name, kind in types_of(mixed).items() if ".attn.v." in name} == {"int4"}
    assert np.diff(kl_of(model, plain, mixed)) < 0
    with pytest.raises(DoesNotFitError, match="1 more than --max-weight-bytes"):
        run(model, effort=effort, max_weight_bytes=least - 1)


def test_the_tensor_that_matters_most_gets_the_bytes_and_the_report_shows_it():
    model = random_model(tiny(layer(), layer()))
    quiet = [name for name in model.tensors if ".down." in name or ".out." in name]
    quiet.remove("layers.1.ffn.down.weight")
    model = with_tensors(model, {name: model.tensor(name) / 100 for name in quiet})
    pinned = ("embed", "int8"), ("*.gate", "int8"), ("*.up", "int8")
    report = json.loads(json.dumps(run(model, types=pinned).report))
    worst = max(report["tensors"], key=lambda tensor: tensor["error_share"])
    assert (worst["name"], worst["bytes"]) == ("layers.1.ffn.down.weight", 48 * (3 * 17 + 2))
    assert sum(tensor["error_share"] for tensor in report["tensors"]) == pytest.approx(1)
    mixed = run(model, types=pinned, max_weight_bytes=report["weight_bytes"] + 48 * 3 * 15)
    assert types_of(mixed)[worst["name"]] == "int8"


def test_keep_hidden_leaves_the_hidden_rows_in_the_float_models_basis():
    model, parts = random_model(AWKWARD), [[1, 2, 3], [4, 5]]
    graph = run(model, weights="int8", score_rows=1).graph
    hidden = Simulator(graph, 8).score(parts, "set")[0].to_float()
    assert np.abs(hidden - FloatRun(lower(model)).score(parts, "set")[0]).max() < 0.25


def test_the_seed_decides_the_result():
    model = random_model(SMALL)
    first = run(model)
    assert same_integers(first, run(model))
    assert not same_integers(first, run(model, seed=1))


def test_calibration_text_helps_on_text_like_it():
    tokenizer = load_model(DEMO_MODEL).tokenizer
    model = replace(random_model(tiny(layer(), vocab_size=tokenizer.size)), tokenizer=tokenizer)
    text = "turn on the lamp " * 200
    chunks = Chunks(text_chunks(text, model.tokenizer, 48, 3).tokens, 0)
    without, given = (
        evaluate(run(model, calibration=calibration).graph, lower(model), chunks).kl
        for calibration in (None, text)
    )
    assert given < 0.7 * without
    with pytest.raises(InputError, match="no tokens"):
        run(model, calibration="")


def test_a_higher_effort_that_does_worse_gives_way_to_quick_and_says_so(monkeypatch):
    model, notes, measure = random_model(SMALL), Notes(), Sweep.measure
    sound = run(model).report
    assert sound["kept"] == "normal" and sound["kl"] < sound["held_out_kl"]["quick"]

    def spoilt(*arguments):
        covariance, target = measure(*arguments)
        return covariance, 0.7 * target

    monkeypatch.setattr(Sweep, "measure", spoilt)
    result = quantise(model, Options(), notes)
    assert same_integers(result, run(model, effort="quick"))
    assert result.report["kl"] == sound["held_out_kl"]["quick"]
    assert result.report["kept"] == "quick" and any("keeps quick's" in n for n in notes.lines)


@pytest.mark.parametrize("case", ["awkward", "sides_and_shared_caches"])
def test_normal_resumes_at_the_matrix_where_it_stopped_and_gives_the_same_bits(case, monkeypatch):
    model, measure, starts = random_model(FEATURES[case]), Sweep.measure, []
    whole = run(model)

    def interrupted(sweep, name, *arguments):
        starts.append((name, sweep.position))
        if len(starts) == 6:
            raise KeyboardInterrupt
        return measure(sweep, name, *arguments)

    monkeypatch.setattr("edgellm.quant.pipeline.RESUMABLE_WEIGHTS", 0)
    monkeypatch.setattr("edgellm.quant.rounding._SAVE_EVERY_S", 0)
    monkeypatch.setattr(Sweep, "measure", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(model)
    assert same_integers(whole, run(model))
    assert starts[6] == starts[5] and starts[6][1] > 0
    assert not list((cache_folder() / "quantise").iterdir())


@pytest.mark.parametrize("scale", [0, 1e-12, 1e12, 1e20])
def test_a_dead_or_extreme_block_is_rounded_without_a_fault(scale):
    model, notes = random_model(SMALL), Notes()
    norm, *readers = (f"layers.0.{name}.weight" for name in ("ffn_norm", "ffn.gate", "ffn.up"))
    changes = {name: model.tensor(name) / (scale or 1) for name in readers}
    changes[norm] = model.tensor(norm) * scale
    model = with_tensors(model, changes)
    results = [quantise(model, Options(effort=effort), notes) for effort in ("quick", "normal")]
    assert max(kl_of(model, *results)) < 0.08
    assert any("overflow" in line for line in notes.lines) == (scale > 1e18)


def test_a_cache_that_cannot_be_written_costs_only_the_resuming(monkeypatch, tmp_path):
    model, notes = random_model(SMALL), Notes()
    (tmp_path / "file").touch()
    monkeypatch.setenv("EDGELLM_CACHE", str(tmp_path / "file"))
    monkeypatch.setattr("edgellm.quant.pipeline.RESUMABLE_WEIGHTS", 0)
    assert quantise(model, Options(), notes).report["kept"] == "normal"
    assert sum("cannot be written" in line for line in notes.lines) == 1


@pytest.fixture
def short_distillation(monkeypatch):
    monkeypatch.setattr("edgellm.quant.training._MAX_TOKENS", 4096)
    monkeypatch.setattr("edgellm.quant.training._STEP_TOKENS", 160)


@pytest.mark.usefixtures("short_distillation")
class TestBest:
    @pytest.mark.parametrize("case", ["latent", "convolutions", "shared_layers_and_mask"])
    def test_it_beats_normal(self, case):
        model = random_model(FEATURES[case])
        best = run(model, effort="best", types=(("embed", "int8"),))
        assert "distillation" in best.report["applied"]
        assert np.diff(kl_of(model, run(model, types=(("embed", "int8"),)), best)) < 0

    def test_a_distillation_that_does_harm_is_dropped(self, monkeypatch):
        monkeypatch.setattr("edgellm.quant.distil._LEVEL_RATE", 5.0)
        report = run(random_model(SMALL), effort="best").report
        assert "distillation" in [skip["kind"] for skip in report["skipped"]]

    def test_a_twin_that_starts_and_finishes_during_a_save_does_no_harm(self, monkeypatch):
        model, save, twins = random_model(SMALL), np.savez, []

        def interleaved(path, **arrays):
            save(path, **arrays)
            if "errors" in arrays:
                monkeypatch.setattr(np, "savez", save)
                twins.append(run(model, effort="best"))

        monkeypatch.setattr(np, "savez", interleaved)
        assert same_integers(run(model, effort="best"), *twins)
        assert not list((cache_folder() / "quantise").iterdir())

    def test_a_step_frees_the_weights_of_the_step_before(self, monkeypatch):
        make, alive, peaks = Student._weights, [], []

        def watched(student):
            weights = make(student)
            alive.append(weakref.ref(weights["embed.weight"]))
            peaks.append(sum(reference() is not None for reference in alive))
            return weights

        monkeypatch.setattr(Student, "_weights", watched)
        run(random_model(SMALL), effort="best")
        assert len(peaks) > 20 and max(peaks) == 1

    def test_it_resumes_to_the_same_bits(self, monkeypatch):
        model, options = random_model(SMALL), Options(effort="best")
        whole, step, steps = quantise(model, options), Student.step, []

        def interrupted(student, *arguments):
            steps.append(student.steps_done)
            if len(steps) == 10:
                raise KeyboardInterrupt
            step(student, *arguments)

        monkeypatch.setattr("edgellm.quant.training._SAVE_EVERY_S", 0)
        monkeypatch.setattr(Student, "step", interrupted)
        with pytest.raises(KeyboardInterrupt):
            quantise(model, options)
        (folder,) = (cache_folder() / "quantise").iterdir()
        (folder / "survey.npz").write_bytes((folder / "survey.npz").read_bytes()[:500])
        notes = Notes()
        assert same_integers(whole, quantise(model, options, notes))
        assert steps[8:12] == [8, 9, 9, 10]
        assert any("survey.npz is damaged" in line for line in notes.lines)
        assert any("Resuming with the rounded weights" in line for line in notes.lines)
        assert not folder.exists()


def test_stories260k_meets_its_figure(monkeypatch):
    monkeypatch.setattr("edgellm.quant.calibration.ROUND_SAMPLES", 24)
    model = load_model(shared_file("stories260K.bin"), shared_file("tok512.bin"))
    result = run(model, max_weight_bytes=150_000)
    chunks = fresh_chunks(lower(model), model.tokenizer, (8, 192))
    assert evaluate(result.graph, lower(model), chunks).kl < 0.055
