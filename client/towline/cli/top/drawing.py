"""Lay out a picture of the pool as lines that fit a screen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rich.text import Text

from towline.cli.output import harmless, states_text
from towline.cli.top.looking import Picture
from towline_core.wording import counted
from towline_wire.text import one_line
from towline_wire.units import format_duration

_BAR = 12
_LONGEST_NAME = 24
_GAP = "  "


class _Column(NamedTuple):
    title: str
    needs: int = 0  # how wide a screen


class _Row(NamedTuple):
    cells: Sequence[str]
    remark: str | None = None  # a line of its own
    style: str = ""


_SITES = (_Column("SITE"), _Column("CORES"), _Column("", 70), _Column("STATE", 36), _Column("ALLOCATIONS", 50))
_BUNDLES = (
    *(_Column("BUNDLE"), _Column("NAME", 50), _Column("OWNER", 110), _Column("DONE"), _Column("", 90)),
    *(_Column("LEFT", 60), _Column("TASKS")),
)


def draw(picture: Picture, width: int, height: int | None = None) -> list[Text]:
    """What does not fit the height is counted in a last line. Sites get a third of it, or what bundles leave."""
    head = [Text(line, "bold") for line in _summary(picture, width)]
    sites = _table(_SITES, [_site(each) for each in sorted(picture["sites"], key=_urgency)], width)
    bundles = _table(_BUNDLES, list(map(_bundle, picture["bundles"])), width)
    foot = [Text(line) for line in _remarks(picture)]
    room = sum(map(len, (*sites, *bundles))) if height is None else height - len(head) - len(foot)
    site_lines = _cut(sites, max(room // 3, room - sum(map(len, bundles))), "site")
    lines = [*head, *site_lines, *_cut(bundles, room - len(site_lines), "bundle"), *foot]
    for line in lines:
        line.rstrip()
        line.truncate(width, overflow="crop")
    return lines[:height]


def _summary(picture: Picture, width: int) -> list[str]:
    busy, cores = (sum(site[key] for site in picture["sites"]) for key in ("busy_cpus", "cpus"))
    pool = f"{counted(picture['pilots'], 'pilot')}, {busy:,} of {counted(cores, 'core')} busy"
    tasks = f"Tasks: {states_text(picture['states']) or 'none to do'}"
    rate = (
        [f"{60 * picture['rate']:,.{0 if picture['rate'] > 1 / 6 else 1}f} a minute lately"] if picture["rate"] else []
    )
    whole = "; ".join([tasks, *rate])
    return [pool, whole] if len(whole) <= width else [pool, tasks, *rate]


def _remarks(picture: Picture) -> list[str]:
    if not picture["bundles"]:
        return ["", "No bundles yet. Try `towline run FILE`."]
    older = picture["older_tasks"]
    return [f"Older bundles have {counted(older, 'task')} to do. See `towline status`."] if older else []


def _urgency(site: dict[str, Any]) -> tuple[bool, int]:
    return not site["last_error"], -site["cpus"]


def _site(site: dict[str, Any]) -> _Row:
    allocations = ", ".join(f"{count:,} {state}" for state, count in site["allocations"].items())
    cores = f"{site['busy_cpus']:,}/{site['cpus']:,}"
    cells = (
        _name(site["name"]),
        cores,
        _bar(site["busy_cpus"], site["cpus"]),
        site["state"] or "-",
        allocations or "-",
    )
    return _Row(cells, site["last_error"], "red" if site["last_error"] else "")


def _bundle(bundle: dict[str, Any]) -> _Row:
    nodes = bundle["nodes"]
    states, count = (dict(nodes), sum(nodes.values())) if nodes else (dict(bundle["states"]), bundle["count"])
    remarks = " (nodes)" * bool(nodes) + " (paused)" * bundle["paused"]
    done = states.pop("done", 0)
    cells = (
        *(str(bundle["bundle"]), _name(bundle["name"]), _name(bundle["owner"]), f"{done:,}/{count:,}"),
        _bar(done, count),
        "-" if bundle["time_left"] is None else format_duration(round(bundle["time_left"])),
        (states_text(states) or ("done" if bundle["ended"] else "open")) + remarks,
    )
    style = "red" if "failed" in states else "yellow" if "held" in states else "dim" if bundle["ended"] else ""
    return _Row(cells, bundle["why"], style)


def _name(text: str | None) -> str:
    """A path's end says the most."""
    shown = one_line(text or "-")
    return shown if len(shown) <= _LONGEST_NAME else "..." + shown[3 - _LONGEST_NAME :]


def _bar(part: int, whole: int) -> str:
    return f"[{'#' * (_BAR * part // whole if whole else 0):<{_BAR}}]"


def _table(columns: Sequence[_Column], rows: list[_Row], width: int) -> list[list[Text]]:
    """The lines of the header, and those of each row."""
    if not rows:
        return []
    rows = [_Row([column.title for column in columns], style="reverse"), *rows]
    kept = [position for position, column in enumerate(columns) if column.needs <= width]
    cells = [[inert(row.cells[position]) for position in kept] for row in rows]
    for column in zip(*cells, strict=True):
        widest = max(cell.cell_len for cell in column)
        for cell in column:
            cell.align("left", widest)
    table = []
    for row, padded in zip(rows, cells, strict=True):
        remark = [inert(f"{_GAP}{' '.join(row.remark.split())}", "italic")] if row.remark else []
        table.append([Text(_GAP, row.style).join(padded), *remark])
    table[0].insert(0, Text())
    return table


def _cut(table: list[list[Text]], room: int, noun: str) -> list[Text]:
    lines = [line for row in table for line in row]
    if len(lines) <= room or not table:
        return lines
    lines, left = [], table.copy()
    while len(lines) + len(left[0]) < room:
        lines += left.pop(0)
    return [*lines, Text(f"and {counted(len(left) - (not lines), f'more {noun}')}", "dim")]


def inert(text: str, style: str = "") -> Text:
    return Text(harmless(one_line(text)), style)
