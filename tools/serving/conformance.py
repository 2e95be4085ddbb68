"""Checks a server against OpenAI's published description of its API.

    python -m tools.serving.conformance EXPORT openapi.json

The file is in the repository openai/openai-openapi. Each response must fit its schema, and each
field of a request must be read, known to be harmless, or refused by name.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema

from tools.serving import CHAT, Server, serving
from tools.serving.load import request_for

TEXT, EMBEDDINGS = "/v1/completions", "/v1/embeddings"


def with_nulls(schema: Any) -> Any:
    """The description says `nullable`, which JSON Schema lacks."""
    if isinstance(schema, list):
        return [with_nulls(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: with_nulls(value) for key, value in schema.items()}
    return {"anyOf": [inner, {"type": "null"}]} if schema.get("nullable") is True else inner


def fields_of(schema: dict[str, Any], schemas: dict[str, Any]) -> set[str]:
    if "$ref" in schema:
        return fields_of(schemas[schema["$ref"].rpartition("/")[2]], schemas)
    parts = (fields_of(each, schemas) for each in schema.get("allOf", ()))
    return set(schema.get("properties", ())).union(*parts)


def responses(server: Server) -> Iterator[tuple[str, Any]]:
    listed = server.ask("/v1/models")[1]
    yield "ListModelsResponse", listed
    yield "Model", server.ask(f"/v1/models/{listed['data'][0]['id']}")[1]
    for path, wrong in (CHAT, {}), (TEXT, b"{"), (EMBEDDINGS, {}), ("/v1/none", None):
        yield "ErrorResponse", server.ask(path, wrong)[1]
    if (embedded := server.ask(EMBEDDINGS, {"input": ["a", "b"]}))[0] == 200:
        yield "CreateEmbeddingResponse", embedded[1]
        return
    usage = {"stream_options": {"include_usage": True}}
    for seed in range(7):
        body = request_for(seed, 32 if seed == 6 else 4)
        yield "CreateChatCompletionResponse", server.ask(CHAT, body)[1]
        for chunk in server.stream(CHAT, body | usage):
            yield "CreateChatCompletionStreamResponse", chunk
    body = {"prompt": ["a", "b"], "max_tokens": 3, "logprobs": 2, "n": 2}
    yield "CreateCompletionResponse", server.ask(TEXT, body)[1]
    for chunk in server.stream(TEXT, body):
        # The description has no null for these, though a stream has no reason before its end.
        chunk["choices"][0]["finish_reason"] = chunk["choices"][0]["finish_reason"] or "stop"
        yield "CreateCompletionResponse", chunk


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export")
    parser.add_argument("description", type=Path)
    given = parser.parse_args()
    schemas = json.loads(given.description.read_text("utf-8"))["components"]["schemas"]
    components, faults, count = {"schemas": with_nulls(schemas)}, [], 0
    with serving(given.export, "--threads", 1) as server:
        for name, response in responses(server):
            schema = {"$ref": f"#/components/schemas/{name}", "components": components}
            errors = jsonschema.Draft202012Validator(schema).iter_errors(response)
            faults += [f"{name}: {error.message[:300]}" for error in errors]
            count += 1
        asked: dict[str, tuple[str, dict[str, Any]]] = {
            CHAT: ("CreateChatCompletionRequest", {"messages": [{"role": "user", "content": "a"}]}),
            TEXT: ("CreateCompletionRequest", {"prompt": "a"}),
            EMBEDDINGS: ("CreateEmbeddingRequest", {"input": "a"}),
        }
        for path, (name, body) in asked.items():
            body |= {} if path == EMBEDDINGS else {"max_tokens": 1}
            if server.ask(path, body)[0] != 200:
                continue
            ignored = []
            for field in sorted(fields_of(schemas[name], schemas)):
                status, answer = server.ask(path, body | {field: [[["nonsense"]]]})
                if status == 200:
                    ignored.append(field)
                elif status != 400 or not (answer["error"]["param"] or "").startswith(field):
                    faults.append(f"{path} does not name {field}: {answer}")
            print(f"{path} ignores only: {', '.join(ignored)}")
    print(*faults, f"{count} responses, {len(faults)} faults", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
