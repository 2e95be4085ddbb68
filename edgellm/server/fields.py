"""Reads a request's JSON. A field that could change the reply is honoured, or refused by name."""

import json
import re
import secrets
from typing import Any, NoReturn

from edgellm.server.errors import ApiError
from edgellm.simulator.sampling import MAX_TOP_K, Sampler

MAX_DEPTH = 64
MAX_STOPS = 16
MAX_BIASES = 1024

# These tell OpenAI, or another server, how to bill, store or speed up a request.
_HARMLESS = {
    *("user", "metadata", "store", "safety_identifier", "service_tier", "prediction"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
    *("cache_prompt", "keep_alive"),
}
# And these ask for nothing, with these values.
_NEUTRAL = {
    "modalities": ["text"],
    "verbosity": "medium",
    "reasoning_effort": "none",
    "functions": [],
    "function_call": "none",
    "suffix": "",
}
_KINDS = {bool: "true or false", str: "text", dict: "an object", list: "a list"}


def refuse(param: str, problem: str, code: str = "invalid_value") -> NoReturn:
    raise ApiError(400, f"`{param[:100]}` {problem}", param[:100], code)


class Fields:
    """Each is taken once. A null counts as left out."""

    def __init__(self, body: bytes | bytearray) -> None:
        self._left = {key: value for key, value in _parse(body).items() if value is not None}

    def take(self, name: str, default: Any = None, kind: type | None = None) -> Any:
        value = self._left.pop(name, default)
        if kind and value is not default and type(value) is not kind:
            refuse(name, f"must be {_KINDS[kind]}.", "invalid_type")
        return value

    def need(self, name: str) -> Any:
        if name not in self._left:
            refuse(name, "is missing.", "missing_required_parameter")
        return self.take(name)

    def number(self, name: str, default: float, low: float, high: float) -> float:
        if type(value := self.take(name, default)) not in (int, float) or not low <= value <= high:
            refuse(name, f"must be a number from {low} to {high}.")
        return value

    def whole(self, name: str, default: Any, low: int, high: int = 2**63 - 1) -> Any:
        value = self.take(name, default)
        value = int(value) if type(value) is float and value.is_integer() else value
        if value is not None and (type(value) is not int or not low <= value <= high):
            refuse(name, f"must be a whole number from {low:,} to {high:,}.")
        return value

    def sampler(self, vocab_size: int) -> Sampler:
        biases = self.take("logit_bias", {}, dict)
        if len(biases) > MAX_BIASES or not all(
            re.fullmatch("[0-9]{1,9}", token)
            and int(token) < vocab_size
            and type(bias) in (int, float)
            and -100 <= bias <= 100
            for token, bias in biases.items()
        ):
            refuse(
                "logit_bias",
                f"takes at most {MAX_BIASES:,} token ids under {vocab_size:,}, each with a number "
                "from -100 to 100.",
            )
        return Sampler(
            temperature=self.number("temperature", 1, 0, 2),
            top_k=max(self.whole("top_k", 0, -1, MAX_TOP_K), 0),
            top_p=self.number("top_p", 1, 0, 1),
            seed=self.whole("seed", secrets.randbits(32), -(2**63)) % 2**32,
            repetition_penalty=self.number("repetition_penalty", 1, 1, 16),
            min_p=self.number("min_p", 0, 0, 1),
            presence_penalty=self.number("presence_penalty", 0, -2, 2),
            frequency_penalty=self.number("frequency_penalty", 0, -2, 2),
            logit_bias={int(token): bias for token, bias in biases.items()},
        )

    def stops(self) -> list[str]:
        stops = [stop] if isinstance(stop := self.take("stop", []), str) else stop
        if not isinstance(stops, list) or len(stops) > MAX_STOPS or {*map(type, stops)} - {str}:
            refuse("stop", f"must be text, or a list of at most {MAX_STOPS} texts.")
        return stops

    def finish(self) -> None:
        for name, value in self._left.items():
            if name not in _HARMLESS and value != _NEUTRAL.get(name):
                remedy = "Use `tools`." if name.startswith("function") else "Leave it out."
                refuse(name, f"is not supported by this server. {remedy}", "unsupported_parameter")


def _parse(body: bytes | bytearray) -> dict[str, Any]:
    def not_a_number(word: str) -> NoReturn:
        raise ValueError(f"it has {word}")

    too_deep = ApiError(400, f"The body is nested more than {MAX_DEPTH} deep. Flatten it.")
    try:
        document = json.loads(body, parse_constant=not_a_number)
        level = [document]
        for _ in range(MAX_DEPTH + 1):
            inner: list[Any] = []
            for value in level:
                if isinstance(value, str):
                    value.encode()  # fails on half of a surrogate pair
                elif isinstance(value, dict | list):
                    inner += [*value, *value.values()] if isinstance(value, dict) else value
            level = inner
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise ApiError(400, f"The body is not valid JSON: {error}.", code="invalid_json") from None
    if level:
        raise too_deep
    if not isinstance(document, dict):
        raise ApiError(400, "The body must be a JSON object.", code="invalid_json")
    return document
