import itertools
from dataclasses import asdict

from edgellm.cli.common import Output, Result, board_option, json_command
from edgellm.device.checkup import examine
from edgellm.targets.boards import load_board


@json_command("doctor", "edgellm doctor")
@board_option()
def command(out: Output, board: str | None) -> Result:
    """Check compilers, emulators, probes, ports and permissions, and give each one's fix.

    With --board it looks for that board's probe, and not for those of the built-in boards.
    """
    findings = examine([load_board(board)] if board else None)
    for area, own in itertools.groupby(findings, lambda finding: finding.area):
        out.say(area.capitalize())
        for finding in own:
            out.say(f"  {finding.status:<8}{finding.name}: {finding.detail}")
            if finding.fix:
                out.say(f"{'':10}Fix: {finding.fix}")
    problems = sum(finding.status == "problem" for finding in findings)
    out.say(f"\n{problems or 'No'} problem{'s' * (problems != 1)}. What is absent is optional.")
    return {"problems": problems, "checks": [asdict(finding) for finding in findings]}
