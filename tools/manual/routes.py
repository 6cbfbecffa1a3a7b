"""The broker's routes, from its OpenAPI document."""

import json
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from manual.links import anchor
from manual.markup import code, table
from towline_broker.routes.app import create_app
from towline_broker.routes.idleness import IdleClock
from towline_broker.settings import RequestLimits

_Schema = dict[str, Any]


def reference() -> Iterator[str]:
    no_drivers: Any = SimpleNamespace(broker=SimpleNamespace(store=None))
    document = create_app(no_drivers, IdleClock(), RequestLimits()).openapi()
    subjects: dict[str, list[tuple[str, ...]]] = {}
    for path, operations in sorted(document["paths"].items()):
        for method, operation in operations.items():
            subject = operation.get("tags", ["operations"])[0]
            subjects.setdefault(subject, []).append((code(f"{method.upper()} {path}"), *_cells(operation)))
    for subject, rows in sorted(subjects.items()):
        yield f"## {subject.capitalize()}"
        yield table(("Route", "Token", "Takes", "Does"), rows)
    yield "## Bodies"
    for name, schema in sorted(document["components"]["schemas"].items()):
        yield f"### {name}"
        yield schema.get("description", "")
        fields = (_field(key, each, key in schema.get("required", ())) for key, each in _fields(schema))
        yield ", ".join(fields) or _type(schema)


def _cells(operation: _Schema) -> tuple[str, str, str]:
    tokens = [role for choice in operation.get("security", ()) for role in choice]
    queries = (each for each in operation.get("parameters", ()) if each["in"] == "query")
    takes = [_field(each["name"], each["schema"], each["required"]) for each in queries]
    takes += [f"body: {_type(each['schema'])}" for each in operation.get("requestBody", {}).get("content", {}).values()]
    does = f"{operation['summary'].strip().capitalize()}. {operation.get('description', '')}"
    return ", ".join(tokens) or "none", ", ".join(takes), does


def _fields(schema: _Schema) -> list[tuple[str, _Schema]]:
    return list(schema.get("properties", {}).items())


def _field(name: str, schema: _Schema, is_required: bool) -> str:
    written = f"**{code(name)}**" if is_required else code(name)
    return f"{written} ({_type(schema)})"


def _type(schema: _Schema) -> str:
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return f"[{name}](#{anchor(name)})"
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(_type, choices))
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else ()):
        return " or ".join(code(json.dumps(value)) for value in values)
    if places := schema.get("prefixItems"):
        return f"list: {', '.join(map(_type, places))}"
    if items := schema.get("items"):
        return f"list of {_type(items)}"
    if isinstance(inner := schema.get("additionalProperties"), dict) and inner:
        return f"map of {_type(inner)}"
    return "bytes" if schema.get("format") == "binary" else str(schema.get("type", "any"))
