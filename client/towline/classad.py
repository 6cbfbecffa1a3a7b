"""Evaluate ClassAd expressions, as the broker does when it matches a task with a pilot."""

from collections.abc import Mapping
from typing import Any

from towline_core.classad import ERROR, UNDEFINED, Ad, parse

__all__ = ["ERROR", "UNDEFINED", "evaluate"]


def evaluate(expression: str, my: Mapping[str, Any] | None = None, target: Mapping[str, Any] | None = None) -> Any:
    """The value of an expression: a plain Python value, `UNDEFINED` or `ERROR`.

    A bare name is looked up in `my` and then in `target`, ignoring letter case. Their values are data: a string is
    never parsed. Lists are lists and nested ads are dicts. Text that is no expression raises an `InputError`.

    >>> evaluate("Memory >= 2048", target={"Memory": 4096})
    True
    """
    return parse(expression).evaluate(Ad(my or {}), Ad(target or {}))
