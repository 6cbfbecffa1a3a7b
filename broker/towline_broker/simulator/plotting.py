"""A comparison as bars: a panel for each measure, a cluster for each utilisation and a bar for each policy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from towline_broker.simulator.comparison import Case
from towline_broker.simulator.measures import MEASURES
from towline_core.errors import InputError, TowlineError

_FORMATS = {".svg": {"Date": None, "Creator": None}, ".png": {"Software": None}, ".pdf": {"CreationDate": None}}
_COLOURS = {"run-now": "#8c959f", "efficient": "#e69f00", "blind": "#cc79a7", "towline": "#0072b2", "bound": "#009e73"}
_WITH_DEADLINES = ("carbon_kg", "energy_kwh", "missed_deadlines", "plain_delay_minutes")
_OTHERWISE = ("carbon_kg", "energy_kwh", "wasted_core_hours", "finish_hours")
# Text stays text, and the same figures give the same file.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "towline", "font.size": 9, "text.parse_math": False}


def check(path: Path) -> None:
    """Before the runs, which may take a while."""
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--plot cannot write {path}", fix=f"End its name with one of {', '.join(_FORMATS)}.")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent} for the plot", fix="Create it, or name another.")
    _matplotlib()


def draw(path: Path, title: str, cases: Sequence[Case]) -> None:
    matplotlib, found = _matplotlib(), cases[0].measures
    has_deadlines = {"carbon_kg", "missed_deadlines"} <= set(found)
    names = [name for name in (_WITH_DEADLINES if has_deadlines else _OTHERWISE) if name in found] or found
    with matplotlib.rc_context(_STYLE):
        figure = matplotlib.figure.Figure(figsize=(8, 2.9 * ((len(names) + 1) // 2)), layout="constrained")
        bars: dict[str, Any] = {}
        for place, name in enumerate(names, 1):
            bars |= _panel(figure.add_subplot((len(names) + 1) // 2, 2, place), name, cases)
        figure.suptitle(title + (", with 95% intervals" if len(cases[0].trials) > 1 else ""))
        figure.legend(bars.values(), bars, loc="outside lower center", ncols=len(bars), frameon=False)
        figure.savefig(path, metadata=_FORMATS[path.suffix.lower()], dpi=150)


def _panel(axes: Any, name: str, cases: Sequence[Case]) -> dict[str, Any]:
    policies = [policy for policy in cases[0].policies if any(case.values(policy, name) for case in cases)]
    width, bars = 0.8 / len(policies), {}
    for place, policy in enumerate(policies):
        for cluster, case in enumerate(cases):
            if found := case.mean(policy, name):
                middle = cluster + (place - (len(policies) - 1) / 2) * width
                bar = axes.bar(middle, found.mean, 0.9 * width, yerr=found.margin, color=_COLOURS[policy])
                axes.bar_label(bar, [_label(name, found.mean)], fontsize=7, padding=1)
                bars[policy] = bar
    loads = ["" if case.utilisation is None else f"{case.utilisation:.0%} utilisation" for case in cases]
    axes.set_xticks(range(len(cases)), loads)
    axes.tick_params(axis="x", length=0)
    axes.set_title(MEASURES[name].label, fontsize=9, fontweight="bold")
    axes.margins(y=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    return bars


def _label(name: str, value: float) -> str:
    decimals = 0 if abs(value) >= 20 else 3 if abs(value) < 1 and MEASURES[name].has_share else 1
    return f"{value:z,.{decimals}f}"


def _matplotlib() -> Any:
    try:
        import matplotlib.figure
    except ImportError:
        raise TowlineError("--plot needs matplotlib", fix="Run: pip install 'towline[simulate]'") from None
    return matplotlib
