"""The figures as bars, in colours that can be read on a light page and on a dark one."""

from collections.abc import Iterator
from statistics import median

from peers.rounds import Figures
from peers.table import COLUMNS, NAMES

_PANEL_WIDTH, _PANEL_HEIGHT, _ROW = 390, 220, 18
_LABEL_WIDTH, _LONGEST_BAR = 110, 210
_INK, _OURS, _THEIRS = "#7d8590", "#2f81f7", "#a9b1ba"


def plot(figures: Figures) -> str:
    shown = [workload for workload in ("spawn", "files", "fill", "trip") if workload in figures]
    height = _PANEL_HEIGHT * ((len(shown) + 1) // 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * _PANEL_WIDTH}" height="{height}" '
        f'viewBox="0 0 {2 * _PANEL_WIDTH} {height}" font-family="sans-serif" font-size="12" fill="{_INK}">',
        "<title>Towline beside its peers: medians, with their ranges</title>",
    ]
    for place, workload in enumerate(shown):
        corner = f"{_PANEL_WIDTH * (place % 2)} {_PANEL_HEIGHT * (place // 2)}"
        lines += [f'<g transform="translate({corner})">', *_panel(workload, figures[workload]), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


def _panel(workload: str, rounds: dict[str, list[float]]) -> Iterator[str]:
    """The best comes first."""
    heading, form, more_is_better = COLUMNS[workload]
    scale = _LONGEST_BAR / max(map(max, rounds.values()))
    yield f'<text y="16" font-weight="bold">{heading}{"" if more_is_better else " (less is better)"}</text>'
    for row, peer in enumerate(sorted(rounds, key=lambda peer: median(rounds[peer]), reverse=more_is_better)):
        middle, values = 34 + _ROW * row, rounds[peer]
        least, most = (_LABEL_WIDTH + scale * pick(values) for pick in (min, max))
        colour, length = _OURS if peer == "towline" else _THEIRS, scale * median(values)
        yield (
            f'<text x="{_LABEL_WIDTH - 6}" y="{middle + 4}" text-anchor="end">{NAMES[peer]}</text>'
            f'<rect x="{_LABEL_WIDTH}" y="{middle - 6}" width="{length:.0f}" height="12" fill="{colour}"/>'
            f'<path d="M{least:.0f} {middle}H{most:.0f}" stroke="{_INK}" stroke-width="2"/>'
            f'<text x="{most + 6:.0f}" y="{middle + 4}">{median(values):{form}}</text>'
        )
