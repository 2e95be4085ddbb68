from dataclasses import asdict

from edgellm.cli.common import Output, Result, json_command
from edgellm.targets.boards import Board, list_boards


@json_command("boards", "edgellm boards")
def command(out: Output) -> Result:
    """List the built-in boards, and the evidence that each one works."""
    boards = list_boards()
    out.table(
        ["Board", "CPU", "Flash", "RAM", "Evidence"],
        [[b.name, b.cpu.name, _size(b, "flash"), _size(b, "ram"), b.evidence] for b in boards],
    )
    out.say("\nNo board has been tested on hardware; docs/boards.md defines each level.")
    out.say("For a board of your own, pass its folder to --board.")
    return {
        "boards": [
            {
                "name": board.name,
                "cpu": board.cpu.name,
                "evidence": board.evidence,
                "description": board.description,
                "clock_hz": board.clock_hz,
                "emulators": board.emulators,
                "regions": [asdict(region) for region in board.regions],
            }
            for board in boards
        ]
    }


def _size(board: Board, kind: str) -> str:
    size_bytes = sum(region.size_bytes for region in board.regions if region.kind == kind)
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size_bytes >> shift:
            return f"{size_bytes / 2**shift:.4g} {unit}"
    return "-"
