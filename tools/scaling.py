"""Shows that time and memory grow no faster than the job: python -m tools.scaling

Each job runs at its usual size and at ten times that, in a process of its own. The figures are CPU
seconds and the peak of traced allocations, after the imports and a warm-up run.
"""

import multiprocessing
import random
import sys
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import edgellm
from edgellm.files import resources
from edgellm.spec import FfnSpec
from edgellm.tokenizer import load_tokenizer
from tests.support.models import attention, layer, random_model, tiny

_GROWTH, _ALLOWED = 10, 15  # the margin is for noise
Job = Callable[[int, Path], Callable[[], object]]


def _model(layers: int = 6, vocab_size: int = 2000) -> edgellm.Model:
    block = layer(attention(8, 4, 32), FfnSpec(width=512))
    return random_model(tiny(*[block] * layers, dim=256, vocab_size=vocab_size))


def export_more_layers(scale: int, folder: Path) -> Callable[[], object]:
    model = _model(layers=6 * scale)
    return lambda: edgellm.export(model, "host", folder / "out", effort="quick", context=64)


def export_more_tokens(scale: int, folder: Path) -> Callable[[], object]:
    model = _model(layers=1, vocab_size=8000 * scale)
    return lambda: edgellm.export(model, "host", folder / "out", effort="quick", context=64)


def export_a_longer_context(scale: int, folder: Path) -> Callable[[], object]:
    model = _model()
    return lambda: edgellm.export(
        model, "host", folder / "out", effort="quick", context=2048 * scale
    )


def simulate_a_longer_text(scale: int, folder: Path) -> Callable[[], object]:
    """With a ring, since full attention is itself quadratic in the text."""
    made = edgellm.export(
        _model(2), "host", folder / "out", effort="quick", context=128, endless=True
    )
    return lambda: edgellm.simulate(made).feed([1] * 1000 * scale)


def tokenize_a_longer_text(scale: int, folder: Path) -> Callable[[], object]:
    tokenizer, rng = load_tokenizer(resources.DEMO_MODEL), random.Random(0)
    text = "".join(rng.choices("etaoin shrdlu é,.\n", k=200_000 * scale))
    return lambda: tokenizer.encode(text)


JOBS: tuple[Job, ...] = (
    export_more_layers,
    export_more_tokens,
    export_a_longer_context,
    simulate_a_longer_text,
    tokenize_a_longer_text,
)


def _measure(job: Job, scale: int) -> tuple[float, float]:
    with TemporaryDirectory() as folder:
        job(1, Path(folder))()
        work = job(scale, Path(folder))
        started = time.process_time()
        work()
        seconds = time.process_time() - started
        tracemalloc.start()
        work()
        return seconds, tracemalloc.get_traced_memory()[1] / 1e6


def main() -> int:
    print(f"| Job | CPU s | At {_GROWTH} x | Peak MB | At {_GROWTH} x |\n|---|---|---|---|---|")
    worst = 0.0
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for job in JOBS:
            (seconds, peak), (more_seconds, more_peak) = pool.map(_measure, [job] * 2, [1, _GROWTH])
            name = job.__name__.replace("_", " ").capitalize()
            print(f"| {name} | {seconds:.2f} | {more_seconds:.2f} | {peak:.0f} | {more_peak:.0f} |")
            worst = max(worst, more_seconds / seconds, more_peak / peak)
    print(f"\nThe fastest growth was {worst:.1f} x.")
    return worst > _ALLOWED


if __name__ == "__main__":
    sys.exit(main())
