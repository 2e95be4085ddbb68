from typing import Any

from edgellm.bundle.memory_plan import Plan
from edgellm.bundle.options import Options
from edgellm.cli.common import Output, Result, json_command
from edgellm.cli.options import shared_options, show_plan
from edgellm.errors import DoesNotFitError
from edgellm.exporter import plan


@json_command("plan", "edgellm plan HuggingFaceTB/SmolLM2-135M-Instruct --board host --context 512")
@shared_options
def command(out: Output, model: str, board: str, **values: Any) -> Result:
    """Show whether MODEL fits a board, and where each byte goes. It reads only shapes."""
    try:
        result = plan(model, board, Options.of(**values), out)
    except DoesNotFitError as error:
        show_plan(out, Plan.from_json(error.details))
        raise
    show_plan(out, result)
    return result.to_json()
