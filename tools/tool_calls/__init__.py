"""The requests of the tool-call benchmark, and the float model's answers to them."""

import hashlib
import json
import re
import tomllib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from edgellm.files.textfiles import read_text

MAX_TOKENS = 72
_REQUESTS = Path(__file__).with_name("requests.toml")


@dataclass(frozen=True)
class Case:
    request: str
    prompt: list[int]
    reply: str  # the float model's


def parsed_calls(reply: str) -> list[tuple[str, Any]] | None:
    """The name and arguments of each call. None if there is no call, or one is malformed.

    Arguments may be an object or, as in OpenAI's API, a string that holds one.
    """
    bodies = re.findall(r"<tool_call>(.*?)</tool_call>", reply, re.DOTALL)
    if not bodies or len(bodies) != reply.count("<tool_call>"):
        return None
    try:
        calls = [(call["name"], call["arguments"]) for call in map(json.loads, bodies)]
        return [(name, json.loads(a) if isinstance(a, str) else a) for name, a in calls]
    except (ValueError, KeyError, TypeError):
        return None


def float_cases(model: str, work: Path) -> list[Case]:
    """Rendered and decoded by `transformers`, once for each model and file of requests."""
    requests = read_text(_REQUESTS)
    kept = work / f"{hashlib.sha256((model + requests).encode()).hexdigest()[:16]}.json"
    if not kept.exists():
        cases = _decode_in_float(model, tomllib.loads(requests)["set"])
        work.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps([asdict(case) for case in cases]), encoding="utf-8")
    return [Case(**case) for case in json.loads(read_text(kept))]


def _decode_in_float(name: str, sets: list[dict[str, Any]]) -> list[Case]:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(name, padding_side="left")
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    cases = []
    for each in sets:
        batch = tokenizer.apply_chat_template(
            [[{"role": "user", "content": request}] for request in each["requests"]],
            tools=[_function(tool, **spec) for tool, spec in each["tools"].items()],
            add_generation_prompt=True,
            padding=True,
            return_dict=True,
            return_tensors="pt",
        )
        whole = model.generate(**batch, max_new_tokens=MAX_TOKENS, do_sample=False)
        rows = zip(each["requests"], batch.input_ids, batch.attention_mask, whole, strict=True)
        for request, prompt, mask, tokens in rows:
            reply = tokenizer.decode(tokens[len(prompt) :]).partition(tokenizer.eos_token)[0]
            cases.append(Case(request, prompt[mask.bool()].tolist(), reply))
    return cases


def _function(name: str, description: str, parameters: dict[str, Any]) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {
            key.rstrip("?"): {"type": kind}
            if isinstance(kind, str)
            else {"type": "string", "enum": kind}
            for key, kind in parameters.items()
        },
        "required": [key for key in parameters if not key.endswith("?")],
    }
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}
