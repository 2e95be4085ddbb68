"""Tokens per second of a `host` export and of llama.cpp, in turns, with the same threads.

    python -m tools.linux.side_by_side EXPORT --gguf Q4_0.gguf --peer-python VENV/bin/python

The peer's environment needs llama-cpp-python, built on this machine: `pip install` does that.
Ready-made builds often lack the processor's fast paths. Run this on an otherwise idle machine.
`--release` adds an earlier edgellm: its source tree, and an export that it made.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

import gguf

from edgellm.bundle import Export, load_export
from edgellm.device.build import compile_cached, compiler
from edgellm.files import resources
from edgellm.session.opener import start_device
from edgellm.verifier.bench import DEFAULT_POSITIONS, bench

HERE = Path(__file__).parent

Speeds = tuple[float, float]  # decode and prefill


def our_speeds(export: Export, threads: int, positions: int) -> Speeds:
    with start_device(export, threads=threads) as device:
        device.feed([1] * positions)  # unmeasured, as for the peer
        summary = bench(export, device, positions).summary()
    return summary["decode_tokens_per_s"], summary["prefill_tokens_per_s"]


def released_speeds(
    source: Path, export: Path, threads: int, positions: int
) -> tuple[str, int, Speeds]:
    """By this tool as it is in a release's source. Also its version, and the weights' bytes."""
    program = (
        "import json, sys, edgellm; from tools.linux.side_by_side import load_export, our_speeds;"
        "made = load_export(sys.argv[1]); speeds = our_speeds(made, *map(int, sys.argv[2:]));"
        "print(json.dumps([edgellm.__version__, made.plan.weight_bytes, *speeds]))"
    )
    command = [sys.executable, "-c", program, str(export.resolve()), str(threads), str(positions)]
    version, size, decode, prefill = json.loads(subprocess.check_output(command, cwd=source))
    return version, size, (decode, prefill)


def peer_speeds(python: Path, model: Path, threads: int, positions: int) -> tuple[str, Speeds]:
    command = [python, HERE / "llama_cpp_peer.py", model, threads, positions]
    version, decode, prefill = json.loads(subprocess.check_output([str(word) for word in command]))
    return version, (decode, prefill)


def bytes_per_s(export: Export, threads: int) -> float:
    hosted = resources.TEMPLATES / "firmware" / "hosted"
    sources = [HERE / "bandwidth.c", hosted / "pool.c"]
    flags = ["-O2", "-pthread", f"-I{hosted}", f"-I{resources.TEMPLATES / 'export'}"]
    command = [*compiler(export.board.cpu, "zig"), *flags, *map(str, sources)]
    program = compile_cached(command, HERE, sources, "bandwidth")
    return float(subprocess.check_output([program, export.path / "weights.bin", str(threads)]))


def print_table(runs: dict[tuple[str, int], list[Speeds]], bandwidth: float) -> None:
    """The first of `runs` is ours. Each key is a name, and the bytes that a token reads."""

    def spread(values: tuple[float, ...]) -> str:
        form = ".0f" if min(values) >= 100 else ".1f"
        return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"

    ours = [statistics.median(column) for column in zip(*next(iter(runs.values())), strict=True)]
    print(
        "| | Weights, MB | Decode, tokens/s | Prefill, tokens/s | edgellm's lead | Bandwidth used |"
    )
    print("|---" * 6 + "|")
    for index, ((name, size), speeds) in enumerate(runs.items()):
        decodes, prefills = zip(*speeds, strict=True)
        decode, prefill = statistics.median(decodes), statistics.median(prefills)
        lead = f"{ours[0] / decode:.2f} x, {ours[1] / prefill:.2f} x" if index else ""
        cells = [name, f"{size / 1e6:.0f}", spread(decodes), spread(prefills), lead]
        print(f"| {' | '.join(cells)} | {decode * size / bandwidth:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("--gguf", type=Path, action="append", required=True)
    parser.add_argument("--peer-python", type=Path, required=True)
    parser.add_argument("--release", type=Path, nargs=2, metavar=("SOURCE", "EXPORT"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--positions", type=int, default=DEFAULT_POSITIONS)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    export, threads, positions = (
        load_export(arguments.export),
        arguments.threads,
        arguments.positions,
    )
    sizes = {
        model: sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(model).tensors)
        for model in arguments.gguf
    }

    runs: dict[tuple[str, int], list[Speeds]] = {}
    bandwidth = 0.0
    for _ in range(arguments.rounds):
        ours = f"edgellm, {export.plan.kernels}", export.plan.weight_bytes
        runs.setdefault(ours, []).append(our_speeds(export, threads, positions))
        if arguments.release:
            source, made = arguments.release
            version, size, speeds = released_speeds(source, made, threads, positions)
            runs.setdefault((f"edgellm {version}", size), []).append(speeds)
        for model, size in sizes.items():
            version, speeds = peer_speeds(arguments.peer_python, model, threads, positions)
            runs.setdefault((f"llama-cpp-python {version}, {model.stem}", size), []).append(speeds)
        bandwidth = max(bandwidth, bytes_per_s(export, threads))
    print_table(runs, bandwidth)
    print(
        f"\nMedians and ranges of {arguments.rounds} rounds, with {threads} threads over "
        f"{positions} positions. Those threads read memory at {bandwidth / 1e9:.1f} GB/s at best."
    )


if __name__ == "__main__":
    main()
