"""HTCondor's `$$(Attribute)`, `$$(Attribute:default)` and `$$([expression])`, which read the matched pilot."""

import contextlib
import re
from typing import Any

from towline_broker.tasks.catalog import Group, Template
from towline_core.classad import ERROR, UNDEFINED, Ad, format_value, parse
from towline_core.errors import InputError
from towline_wire.template import Row

_REFERENCE = re.compile(r"\$\$\((?:\[(?P<expression>.*?)\]|(?P<name>[A-Za-z_][\w.]*)(?::(?P<default>[^)]*))?)\)")
# A site must not choose a folder or a dotfile on the submitter's disk. Nothing before a slash would mean the root.
_MAKES_A_PATH = re.compile(r"[/\\:\x00]|^\.|^\Z")
# The log is written to before any match, and the submitter's environment was never part of the submit file.
_VERBATIM = ("log", "inherited_env")


def resolve(
    filled: Any, group: Group, template: Template, index: int, row: Row, pilot: Ad, *, as_names: bool = False
) -> Any:
    """Raises `InputError` for a reference that has no value. With `as_names`, no value of the pilot's is a path."""
    attributes = {name: parse(text) for name, text in template.fill_attributes(index, row).items()}
    task = group.ad.updated({**attributes, "ProcId": index})

    def value_of(match: re.Match[str], pilot: Ad) -> str:
        if match["name"] == "DOLLARDOLLAR":
            return "$$"
        if match["name"]:
            value = pilot.evaluate(match["name"], task)
            if value is UNDEFINED:
                value = task.evaluate(match["name"], pilot)
        else:
            value = parse(match["expression"]).evaluate(task, pilot)
        if value is not UNDEFINED and value is not ERROR:
            return value if isinstance(value, str) else format_value(value)
        if match["default"] is None:
            raise InputError(f"{match[0]} has no value on the pilot that it matched")
        return match["default"]

    def replacement(match: re.Match[str]) -> str:
        value = value_of(match, pilot)
        if not (as_names and _MAKES_A_PATH.search(value)):
            return value
        with contextlib.suppress(InputError):
            if value_of(match, Ad({})) == value:
                return value  # the submission's own
        return _MAKES_A_PATH.sub("_", value)

    def walk(value: Any) -> Any:
        if isinstance(value, str):
            return _REFERENCE.sub(replacement, value)
        if isinstance(value, dict):
            return {key: each if key in _VERBATIM else walk(each) for key, each in value.items()}
        return list(map(walk, value)) if isinstance(value, list) else value

    return walk(filled)
