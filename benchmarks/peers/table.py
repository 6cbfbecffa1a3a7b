"""The figures, and each target's verdict, in Markdown."""

from statistics import median
from typing import NamedTuple

from peers.rounds import ADVISED, FILL_SLOTS, FILL_TASKS, PUSHED, Figures

NAMES = {
    "towline": "Towline",
    "xargs": "xargs",
    "hyperqueue": "HyperQueue",
    "taskvine": "TaskVine",
    "parsl": "Parsl",
    "dask": "Dask",
    "celery": "Celery",
    "taskvine-pushed": "TaskVine, pushed",
    "parsl-pushed": "Parsl, pushed",
    "dask-pushed": "Dask, pushed",
}


class Column(NamedTuple):
    heading: str
    form: str
    more_is_better: bool


COLUMNS = {
    "spawn": Column("/bin/true, a second", ",.0f", True),
    "files": Column("With an output file, a second", ",.0f", True),
    "fill": Column(f"{FILL_TASKS:,} sleep 0.1 on {FILL_SLOTS} slots, of ideal", ".1%", True),
    "trip": Column("Round trip, ms", ".1f", False),
    "cold": Column("Cold start, s", ".2f", False),
}


class _Target(NamedTuple):
    work: str
    ours: str  # a key of the figures
    theirs: str
    against: tuple[str, ...]  # the best of these
    ratio: float | None  # None: it is only shown


_TARGETS = (
    _Target("/bin/true", "spawn", "spawn", ("xargs",), 0.9),
    _Target("/bin/true", "spawn", "spawn", ADVISED, 3),
    _Target("/bin/true", "spawn", "spawn", PUSHED, None),
    _Target("With an output file", "files", "files", ADVISED, 2),
    _Target("With an output file", "files", "files", PUSHED, None),
    _Target("sleep 0.1", "fill", "fill", ADVISED, 1),
    _Target("Round trip", "trip", "trip", ADVISED, 2),
    _Target("Cold start", "cold", "cold", ("hyperqueue",), 6),
    _Target("Cold start, personal broker up", "warm", "cold", ("hyperqueue",), 2),
)


def table(figures: Figures, versions: dict[str, str]) -> str:
    shown = [workload for workload in COLUMNS if workload in figures]
    rows = [
        [
            name if peer in PUSHED else f"{name} {versions[peer]}",
            *(spread(figures[each].get(peer), COLUMNS[each].form) for each in shown),
        ]
        for peer, name in NAMES.items()
        if peer in versions
    ]
    if "warm" in figures:
        rows.insert(
            1, ["Towline, personal broker up", *[""] * (len(shown) - 1), spread(figures["warm"]["towline"], ".2f")]
        )
    verdicts = [row for target in _TARGETS if target.ours in figures and (row := _verdict(target, figures))]
    return "\n\n".join(
        [
            _markdown(["", *(COLUMNS[each].heading for each in shown)], rows),
            _markdown(["Work", "Against", "Target", "Ratio, round by round", "Verdict"], verdicts),
        ]
    )


def spread(values: list[float] | None, form: str) -> str:
    """The median and the range."""
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})" if values else ""


def _verdict(target: _Target, figures: Figures) -> list[str] | None:
    more_is_better = COLUMNS[target.theirs].more_is_better
    theirs = figures[target.theirs]
    if not (peers := [peer for peer in target.against if peer in theirs]):
        return None
    best = (max if more_is_better else min)(peers, key=lambda peer: median(theirs[peer]))
    ratios = [ours / other for ours, other in zip(figures[target.ours]["towline"], theirs[best], strict=True)]
    against = NAMES[best] + (", the best peer" if target.against == ADVISED else "")
    measured = spread(ratios, ".3f" if target.ours == "fill" else ".2f")
    if target.ratio is None:
        return [target.work, against, "", measured, ""]
    holds = median(ratios) >= target.ratio if more_is_better else median(ratios) <= target.ratio
    bound = f"{'at least' if more_is_better else 'at most'} {target.ratio:g}"
    return [target.work, against, bound, measured, "met" if holds else "**missed**"]


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(
        ["| " + " | ".join(header) + " |", "|---" * len(header) + "|", *(f"| {' | '.join(row)} |" for row in rows)]
    )
