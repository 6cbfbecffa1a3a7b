"""All that users' programs and files may rely on, as one line for each promise.

What is required is part of its call's own line, so that requiring more changes that line, and an option only adds one.
"""

import argparse
import dataclasses
import dis
import inspect
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import typer

import towline
import towline_sites
from towline.cli import app
from towline_broker.routes.app import create_app
from towline_broker.routes.idleness import IdleClock
from towline_broker.settings import RequestLimits
from towline_core import site, site_keys
from towline_core.submit.keys import HARMLESS, SPELLINGS
from towline_sites.ec2.options import VOCABULARY as EC2
from towline_sites.kubernetes.options import VOCABULARY as KUBERNETES

RECORD = Path(__file__).parents[1] / "compatibility/surface.txt"

# Their constructors are not public.
_MADE_FOR_USERS = (towline.Bundle, towline.Result, towline.Results, towline.Status, towline.Upstream)
_PROTOCOLS = ("__enter__", "__exit__", "__iter__", "__len__", "__call__")


def offered():
    command = typer.main.get_command(app)
    return {*_module(towline), *_module(towline_sites), *_command("towline", command), *_routes(), *_keys()}


def recorded():
    return set(RECORD.read_text().splitlines()) if RECORD.exists() else set()


def _module(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"python {module.__name__}.{name}"
        yield path
        if inspect.ismodule(value):
            yield from _module(value)
        elif inspect.isclass(value):
            yield from _class(path, value)
        elif inspect.isfunction(value):
            yield from _signature(path, value)


def _class(path, kind):
    ours = [each for each in kind.__mro__ if each.__module__.startswith("towline")]
    yield from (f"{path} is a {base.__name__}" for base in kind.__mro__[1:-1] if not base.__name__.startswith("_"))
    members = {name: value for each in reversed(ours) for name, value in vars(each).items()}
    attributes = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    if inspect.isfunction(constructor := members.get("__init__")):
        attributes |= {step.argval for step in dis.get_instructions(constructor) if step.opname == "STORE_ATTR"}
        if kind not in _MADE_FOR_USERS:
            yield from _signature(path, constructor)
    for name in attributes | members.keys():
        if not name.startswith("_") or name in _PROTOCOLS:
            member = getattr(kind, name, None)
            is_method = inspect.isroutine(member) and callable(member)  # a cached property passes for a routine
            yield from _signature(f"{path}.{name}", member) if is_method else [f"{path}.{name}"]
    if required := sorted(getattr(kind, "__abstractmethods__", ())):
        yield f"{path} needs of a subclass {', '.join(required)}"


def _signature(path, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    bare = [each.replace(annotation=each.empty) for each in parameters]
    yield f"{path}{inspect.Signature([each for each in bare if each.default is each.empty])}"
    for position, each in enumerate(bare, 1):
        if each.default is not each.empty:
            yield f"{path}(...) takes {each}" + ("" if each.kind == each.KEYWORD_ONLY else f" in place {position}")


def _command(path, command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments]
    required = [each.opts[0] for each in options if each.required]
    yield " ".join(["command", path, *("ARGUMENT" for each in arguments if each.required), *required])
    for position, each in enumerate(arguments, 1):
        yield f"command {path} takes argument {position}" + ", repeated" * (each.nargs < 0)
    for each in options:
        for flag in (*each.opts, *each.secondary_opts):
            head = f"command {path} {flag}"
            yield head + " VALUE" * (not each.is_flag) + ", repeated" * each.multiple
            if not each.is_flag and isinstance(each.default, str | int | float):
                yield f"{head} is {each.default} by default"
            if each.envvar:
                yield f"{head} is also ${each.envvar}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", subcommand)


def _routes():
    drivers = SimpleNamespace(broker=SimpleNamespace(store=None))
    document = create_app(drivers, IdleClock(), RequestLimits()).openapi()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            head, parameters = f"route {method.upper()} {path}", operation.get("parameters", ())
            needed = sorted(each["name"] for each in parameters if each["required"] and each["in"] != "path")
            yield head + "".join(f" needs {name}" for name in needed)
            for each in parameters:
                yield from _schema(f"{head} {each['in']} {each['name']}", each["schema"], document)
            for content in operation.get("requestBody", {}).get("content", {}).values():
                yield from _schema(f"{head} body", content["schema"], document)


def _schema(head, schema, document):
    if "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from _schema(head, choice, document)
    if values := schema.get("enum") or ([schema["const"]] if "const" in schema else ()):
        yield from (f"{head}: {json.dumps(value)}" for value in values)
    elif "type" in schema:
        needed = ", ".join(sorted(schema.get("required", ())))
        yield f"{head}: {schema['type']}" + (f" with {needed}" if needed else "")
    inner = {f".{name}": each for name, each in schema.get("properties", {}).items()}
    inner |= {f"[{place}]": each for place, each in enumerate(schema.get("prefixItems", ()))}
    for step, each in {**inner, "[]": schema.get("items"), ".*": schema.get("additionalProperties")}.items():
        if isinstance(each, dict):
            yield from list(_schema(head + step, each, document)) or [f"{head}{step}: any"] * (step in inner)


def _keys():
    yield from (f"submit key {key}" for key in (*SPELLINGS, *HARMLESS))
    yield from (f"submit key {key} is also {name}" for key, names in SPELLINGS.items() for name in names if name != key)
    yield from (f"site key {key}" for key in site_keys._SITE)
    yield from (f"site key shapes.{key}" for key in site_keys._SHAPE)
    yield from (f"site key kind may be {kind}" for kind in site.KINDS)
    yield from (f"site key mpi may be {launcher}" for launcher in site_keys.MPI_LAUNCHERS)
    yield f"site kinds are entry points of {site.KINDS_GROUP}"
    for kind, vocabulary in (("ec2", EC2), ("kubernetes", KUBERNETES)):
        yield from (f"site key options.{key} of {kind}" for key in vocabulary.site_options)
        yield from (f"site key shapes.options.{key} of {kind}" for key in vocabulary.shape_options)


def main():
    parser = argparse.ArgumentParser("tools/record-surface", description=f"Add what is new to {RECORD.name}.")
    parser.add_argument("--replace", action="store_true", help="also drop lines; only for what was never released")
    replace, before, now = parser.parse_args().replace, recorded(), offered()
    if (gone := sorted(before - now)) and not replace:
        sys.exit("\n".join([*gone, "These are no longer offered. Put them back, or if never released, use --replace."]))
    RECORD.write_text("".join(f"{line}\n" for line in sorted(now)))
    print(f"{len(now - before)} added and {len(gone)} dropped, of {len(now)}")


if __name__ == "__main__":
    main()
