"""Keep `$(Process)` as a description meant it, wherever in a bundle its tasks are put."""

from dataclasses import replace
from typing import Any

from towline_core.description import Part
from towline_wire.template import INDEX, is_hole, text_hole


def self_numbered(part: Part) -> Part:
    """The same tasks, with a template that does not read the index."""
    column = len(part.rows[0]) if part.rows else 0
    template = _with_index_as(part.template, str(part.first) if part.count == 1 else column)
    if part.count == 1 or template == part.template:
        return replace(part, template=template)
    rows = part.rows or [()] * part.count
    return replace(part, template=template, rows=[[*row, str(n)] for n, row in enumerate(rows, part.first)])


def _with_index_as(template: Any, piece: str | int) -> Any:
    if isinstance(template, list):
        return [_with_index_as(entry, piece) for entry in template]
    if is_hole(template):
        pieces = template.get("$", ())
        return text_hole([piece if each == INDEX else each for each in pieces]) if INDEX in pieces else template
    if isinstance(template, dict):
        return {key: _with_index_as(value, piece) for key, value in template.items()}
    return template
