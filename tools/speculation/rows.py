"""The time of a pass by its number of rows, which sets how many drafts pay.

    python -m tools.speculation.rows EXPORT

Each pass feeds one token with wrong drafts, and draws. The runner's own clock times both.
"""

import argparse
import statistics
from pathlib import Path

from edgellm.bundle import load_export
from edgellm.device import Device
from edgellm.session.opener import start_device
from edgellm.simulator.drafts import Bet
from edgellm.simulator.sampling import ONE
from edgellm.targets.protocol import Command

_ROWS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16)


def pass_ms(device: Device, rows: int) -> float:
    device.ticks = 0
    device.request(Command.FEED_AHEAD, [device.position, rows - 1, 1, *[0] * (rows - 1)])
    device.expect([1])
    device.sample()
    return 1e3 * device.ticks / device.info.ticks_per_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--position", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_args()
    export = load_export(given.export)
    with start_device(export, threads=given.threads) as device:
        device.feed([1] * given.position)
        rounds = [[pass_ms(device, rows) for rows in _ROWS] for _ in range(given.rounds)]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    bet = Bet(export.manifest["speculation"]["row_cost"])
    print("| Rows | ms | Over one row | The export assumes |\n|---|---|---|---|")
    for rows, ms in zip(_ROWS, times, strict=True):
        while bet.rows < rows:
            bet.add(ONE)
        print(f"| {rows} | {ms:.1f} | {ms / times[0]:.2f} | {bet.cost / ONE:.2f} |")


if __name__ == "__main__":
    main()
