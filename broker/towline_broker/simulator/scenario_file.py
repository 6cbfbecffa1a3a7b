"""Read a scenario: a TOML file, one that comes with Towline, or a trace by itself."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from towline_broker.simulator import swf
from towline_broker.simulator.chance import Weibull
from towline_broker.simulator.own_forecasts import with_own_forecasts
from towline_broker.simulator.policies import NAMES
from towline_broker.simulator.scenario import Behaviour, ForecastError, Grid, Part, Scenario, Site, Source, Trace
from towline_broker.simulator.values import checked, counts, duration, durations, number, share, size
from towline_broker.simulator.work import fitting_jobs, has_taker
from towline_broker.tasks.needs import Needs
from towline_core import site_values
from towline_core.errors import InputError, did_you_mean
from towline_core.forecast_file import read_forecast
from towline_core.site import SiteSpec
from towline_core.site_file import read_site_file, site_from_table, toml_with_lines
from towline_core.site_values import FieldError, Value
from towline_core.textfile import read_text
from towline_wire.units import KB

_BUNDLED = Path(__file__).with_name("scenarios")
_Checks = dict[str, Callable[[Value], Any]]


def bundled() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUNDLED.glob("*.toml"))}


def find_scenario(name: str) -> Scenario:
    """A file goes before a bundled scenario of its name."""
    path = Path(name)
    if not path.is_file() and name in bundled():
        path = bundled()[name]
    if not path.exists():
        fix = did_you_mean(name, bundled()) or f"Name a scenario file, an .swf trace or one of {', '.join(bundled())}."
        raise InputError(f"there is no file or bundled scenario {name!r}", fix=fix)
    return read_scenario(path)


def read_scenario(path: Path) -> Scenario:
    if swf.is_trace(path):
        return fitting_jobs(swf.scenario_around(path))
    with toml_with_lines(read_text(path, limit=256 * KB), path) as data:
        return fitting_jobs(_scenario(Value(data), path))


def _scenario(table: Value, path: Path) -> Scenario:
    if "shapes" in table.raw and "sites" not in table.raw:
        fix = f'Write a scenario that names it: a [[sites]] line, and below it file = "{path.name}".'
        raise FieldError((), "this is a site file, and no scenario", fix)
    checks: _Checks = {
        "description": Value.text,
        "policies": lambda value: tuple(dict.fromkeys(_several(value, _policy))),
        "duration": duration,
        "utilisation": lambda value: _several(value, _utilisation),
        "sites": lambda value: _tables(value, partial(_site, folder=path.parent)),
        "bundles": lambda value: _tables(value, _source),
        "trace": partial(_trace, folder=path.parent),
    }
    fields = checked(table, checks, sites='a [[sites]] line, and below it a site file\'s keys or file = "site.toml"')
    trace, notes = fields.pop("trace", (None, ()))
    scenario = Scenario(path.stem, sources=fields.pop("bundles", ()), trace=trace, notes=notes, **fields)
    _check_together(scenario, table)
    return with_own_forecasts(scenario)


def _check_together(scenario: Scenario, table: Value) -> None:
    if not (scenario.sources or scenario.trace):
        raise table.error("this scenario has no work", "Add [[bundles]] or a [trace].")
    names = [site.spec.name for site in scenario.sites]
    for place, name in enumerate(names):
        if name in names[:place]:
            raise table.child("sites").child(place).error(f"two sites are named {name}", "Rename one of them.")
    shares = [source.share for source in scenario.sources if source.share is not None]
    if shares and not (scenario.duration and scenario.utilisation):
        fix = 'Add duration = "4d" and utilisation = 0.6 at the top of the file.'
        raise table.child("bundles").error("bundles with a share need a duration and a utilisation", fix)
    if scenario.utilisation and not math.isclose(sum(shares), 1, abs_tol=0.011):
        cause = f"the bundles' shares of the utilisation come to {sum(shares):g}"
        raise table.child("utilisation").error(cause, "Give bundles shares that come to 1.")
    for place, source in enumerate(scenario.sources):
        _check_parts(scenario, source, table.child("bundles").child(place).child("parts"))


def _check_parts(scenario: Scenario, source: Source, parts: Value) -> None:
    for place, part in enumerate(source.parts):
        stated = {"expected_runtime": part.expected_runtime.mean, "checkpoints": source.checkpoint_cost is not None}
        if not has_taker(scenario, part.needs.model_copy(update=stated), source.user):
            fix = "Ask for fewer CPUs, GPUs or ranks, or less memory or time, or add a larger shape."
            raise parts.child(place).error("these tasks fit no site's shape", fix)
    if source.share is not None and scenario.resource == "gpus" and not any(p.needs.gpus for p in source.parts):
        cause = "utilisation is reckoned in GPUs here, and this bundle has a share of it but uses none"
        raise parts.error(cause, "Simulate CPU and GPU work apart, or give this bundle a time with `at`.")


def _site(table: Value, folder: Path) -> Site:
    own = {key: value.raw for key, value in table.table().items() if key != "really"}
    spec = _named_site(table, own, folder) if "file" in own else _inline_site(table, own, folder)
    return Site(spec, _behaviour(table.child("really"), folder) if "really" in table.raw else Behaviour())


def _named_site(table: Value, own: dict[str, Any], folder: Path) -> SiteSpec:
    if beside := next((key for key in own if key != "file"), None):
        fix = "Put it in that file, or in [sites.really] if it says how the site behaves."
        raise table.child(beside).error(f"{beside} stands beside file", fix)
    return read_site_file(_existing(table.child("file"), folder))


def _inline_site(table: Value, own: dict[str, Any], folder: Path) -> SiteSpec:
    if key := next((key for key in own if key in _BEHAVIOUR and key != "carbon"), None):
        raise table.child(key).error(f"{key} is how a site behaves", "Move it below a [sites.really] line.")
    try:
        return site_from_table(own, folder.absolute())
    except FieldError as error:
        fix = error.fix and error.fix.replace("[[shapes]]", "[[sites.shapes]]")
        raise FieldError((*table.path, *error.path), error.cause, fix) from None


def _behaviour(table: Value, folder: Path) -> Behaviour:
    really = Behaviour(**checked(table, {**_BEHAVIOUR, "recorded": lambda v: read_forecast(_existing(v, folder))}))
    if really.recorded and (really.carbon or really.solar or really.wind):
        raise table.child("recorded").error("recorded takes the place of carbon, solar and wind", "Remove those.")
    if (really.solar or really.wind) and not really.carbon:
        raise table.error("this site has its own supply, but no grid", "Add carbon = { mean = 300 }.")
    if really.lifetime and really.lifetime.mean < 60:
        raise table.child("lifetime").error("pilots must live a minute or more on average", "Check the unit.")
    return really


def _grid(value: Value) -> Grid:
    grams = number(5000, "300")
    if not isinstance(value.raw, dict):
        return Grid(grams(value))
    return Grid(**checked(value, {"mean": grams, "daily": share, "drift": share}, mean="mean = 300"))


def _source(table: Value) -> Source:
    source = Source(**checked(table, _SOURCE, parts='parts = [{ count = 100, expected_runtime = "20m" }]'))
    if source.share is not None and "at" in table.raw:
        raise table.child("at").error("bundles with a share arrive at random", "Remove at or share.")
    if source.optimize and not source.finish_by:
        raise table.child("optimize").error("optimize needs a deadline", 'Add finish_by = "12h".')
    if source.duplicate_stragglers and source.checkpoint_cost is not None:
        raise table.child("checkpoint_cost").error("duplicates with checkpoints are not simulated", "Remove one key.")
    return source


def _part(table: Value) -> Part:
    fields = checked(table, _PART, expected_runtime='expected_runtime = "20m"')
    tasks, runtime = fields.pop("count", counts(Value(1))), fields.pop("expected_runtime")
    error = fields.pop("runtime_error", 0.0)
    if runtime.mean < 1:
        raise table.child("expected_runtime").error("expected_runtime is too short", "Give 1s or more.")
    return Part(Needs(**fields), tasks, runtime, error)


def _trace(table: Value, folder: Path) -> tuple[Trace, tuple[str, ...]]:
    checks: _Checks = {"file": partial(_existing, folder=folder), "runtime_error": share, "flexible": share}
    fields = checked(table, {**checks, "slack": durations}, file='file = "jobs.swf"')
    log = swf.read_trace(fields.pop("file"))
    return replace(Trace(log.jobs), **fields), log.notes


def _existing(value: Value, folder: Path) -> Path:
    path = folder / value.filled_text()
    if not path.is_file():
        raise value.error(f"there is no file {path}", "Give its path from the scenario's folder.")
    return path


def _policy(value: Value) -> str:
    return value.one_of(NAMES, "policy", "policies", '"towline"')


def _utilisation(value: Value) -> float:
    if not number(2, "0.6")(value):
        raise value.must_be("more than 0", "0.6")
    return float(value.raw)


def _several(value: Value, check: Callable[[Value], Any]) -> tuple[Any, ...]:
    if value.raw == []:
        raise value.error(f"{value.key} is empty", "Fill it in, or leave it out.")
    return value.each(check, "[]") if isinstance(value.raw, list) else (check(value),)


def _tables(value: Value, check: Callable[[Value], Any]) -> tuple[Any, ...]:
    if not isinstance(value.raw, list):
        name = ".".join(step for step in value.path if isinstance(step, str))
        raise value.error(f"{value.key} must be a list of tables", f"Start each with the line [[{name}]].")
    return _several(value, check)


_BEHAVIOUR: _Checks = {
    "queue_wait": durations,
    "lifetime": partial(durations, family=Weibull),
    "staging": durations,
    "carbon": _grid,
    **dict.fromkeys(("solar", "wind"), number(1e9, "7000")),
    "forecast_error": lambda value: ForecastError(**checked(value, dict.fromkeys(ForecastError._fields, share))),
}

_SOURCE: _Checks = {
    "parts": lambda value: _tables(value, _part),
    **dict.fromkeys(("at", "checkpoint_cost"), duration),
    "share": share,
    "user": Value.filled_text,
    **dict.fromkeys(("staged", "duplicate_stragglers"), Value.flag),
    "finish_by": durations,
    "optimize": site_values.just("carbon"),
}

_PART: _Checks = {
    "count": counts,
    "expected_runtime": durations,
    "runtime_error": share,
    **dict.fromkeys(("cpus", "mpi_ranks", "mpi_ranks_per_node"), lambda value: value.count(1)),
    "gpus": lambda value: value.count(0),
    "memory": size,
    "sites": lambda value: list(value.each(site_values.site_name, '["cluster"]')),
}
