"""Pieces of Markdown."""

from collections.abc import Iterable, Sequence


def code(*names: str) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Without rows, nothing."""
    lines = [" | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) for row in rows]
    head = (" | ".join(headings), " | ".join("---" for _ in headings))
    return "\n".join(f"| {line} |" for line in (*head, *lines)) if lines else ""
