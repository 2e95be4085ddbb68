"""Builds every_call.c around an export, and says what it should print."""

import subprocess
from pathlib import Path

from edgellm.session.simulated import SimulatedDevice
from edgellm.simulator.sampling import Sampler
from tests.support.native import STRICT

SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def printed(export, tokens, compiler):
    program, source = export.path.parent / "every_call", Path(__file__).with_suffix(".c")
    command = [
        *compiler,
        *STRICT,
        *export.cflags,
        "-Iinclude",
        source,
        "src/model.c",
        "-o",
        program,
    ]
    subprocess.run(command, cwd=export.path, check=True)
    output = subprocess.check_output([program, export.path / "weights.bin", *map(str, tokens)])
    return [int(line) for line in output.split()]


def expected(export, tokens):
    device, results, half = SimulatedDevice(export), [], len(tokens) // 2
    if export.graph.causal:
        device.feed(tokens)
        results += [device.checksum(), device.sample(Sampler(3, 0, 0.95, 7))]
    for mask in ("causal", "set")[not export.graph.causal :] if export.plan.score_rows else ():
        device.score([tokens[:half], tokens[half : half + 3], tokens[half + 3 :]], mask)
        results.append(int(device.score_logprobs(len(tokens) - 1, tokens[:1])[0]))
    return results
