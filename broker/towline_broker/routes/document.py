"""The OpenAPI document: FastAPI's own, with the pilots' bare routes, the tokens and the errors as they really are."""

from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from towline_broker.routes.gate import role_for
from towline_broker.routes.pilots import OPERATIONS, PilotOperation
from towline_broker.routes.purposes import is_open

_NUMBER = {"type": "integer", "minimum": 0, "exclusiveMaximum": 10**18}
_PARAMETERS = {
    "pilot": {"type": "string"},
    "bundle": _NUMBER,
    "index": _NUMBER,
    "parent": _NUMBER,
    "digest": {"type": "string", "pattern": "^[0-9a-f]{64}$"},
    "start": _NUMBER,
    "first": _NUMBER,
}
_BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_SCHEMAS = "#/components/schemas/"


class Refusal(msgspec.Struct):
    """The body of every error. With 429, send the request again after the seconds in Retry-After."""

    cause: str
    fix: str | None


def describe(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, routes=app.routes)
    messages = [Refusal, *(each.takes for each in OPERATIONS if each.takes not in (None, bytes))]
    references, schemas = msgspec.json.schema_components(messages, ref_template=_SCHEMAS + "Wire{name}")
    as_json = {kind: {"application/json": {"schema": each}} for kind, each in zip(messages, references, strict=True)}
    components = document["components"]
    components["schemas"] |= {f"Wire{name}": schema for name, schema in schemas.items()}
    for unused in ("HTTPValidationError", "ValidationError"):
        del components["schemas"][unused]
    for each in OPERATIONS:
        document["paths"].setdefault(each.path, {})[each.method.lower()] = _operation(each, {bytes: _BYTES, **as_json})
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = {"description": "Refused", "content": as_json[Refusal]}
            if not is_open(method.upper(), path):
                components.setdefault("securitySchemes", {})[role_for(path)] = {"type": "http", "scheme": "bearer"}
                operation["security"] = [{role_for(path): []}]
    return document


def _operation(each: PilotOperation, contents: dict[Any, Any]) -> dict[str, Any]:
    places = {name: "path" for name in _PARAMETERS if f"{{{name}}}" in each.path} | dict.fromkeys(each.query, "query")
    return {
        "tags": ["pilots"],
        "operationId": f"pilot{each.endpoint.__name__}",
        "summary": each.summary,
        "parameters": [
            {"name": name, "in": place, "required": place == "path", "schema": _PARAMETERS[name]}
            for name, place in places.items()
        ],
        **({"requestBody": {"required": True, "content": contents[each.takes]}} if each.takes else {}),
        "responses": {"200": {"description": "Successful Response"}},
    }
