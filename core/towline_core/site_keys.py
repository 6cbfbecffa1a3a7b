"""The keys of a site and of its shapes, each with its check."""

import re
from collections.abc import Callable
from typing import Any

from towline_core import site_values
from towline_core.errors import did_you_mean
from towline_core.gpu_model import checked_gpu_model
from towline_core.site_values import Value

_Checks = dict[str, Callable[[Value], Any]]

MPI_LAUNCHERS = ("mpiexec", "srun-pmi2", "srun-pmix")


def site_fields(table: Value) -> dict[str, Any]:
    """Those of a `SiteSpec`, but with each shape as its `shape_fields`."""
    return _checked(table, _SITE, {"name": 'name = "cluster"', "kind": 'kind = "slurm"', "shapes": _ASK})


def shape_fields(table: Value) -> dict[str, Any]:
    shape = _checked(table, _SHAPE, {"cpus": "cpus = 8", "walltime": 'walltime = "2h"'})
    start, end = shape.get("reservation_start"), shape.get("reservation_end")
    if (start or end) and not shape.get("reservation"):
        raise table.error("this shape has a reservation's window, but not its name", 'Add reservation = "name".')
    if start and end and end <= start:
        raise table.child("reservation_end").error("the reservation ends before it starts", "Check both times.")
    site_values.check_idle_draw(table, "watts", "idle_watts")
    site_values.check_idle_draw(table, "gpu_watts", "gpu_idle_watts")
    return shape


def _checked(table: Value, checks: _Checks, required: dict[str, str]) -> dict[str, Any]:
    """The table's values after their checks. `required` gives an example for each key that must be there."""
    fields = {}
    for key, value in table.table().items():
        if key not in checks:
            raise value.error(*_misplaced(key) or (f"unknown key {key!r}", _suggestion(key, checks)))
        if value.raw is not None:
            fields[key] = checks[key](value)
    for key, example in required.items():
        if key not in fields:
            raise table.error(f"this {'shape' if checks is _SHAPE else 'site'} has no {key}", f"Add {example}.")
    return fields


def _misplaced(key: str) -> tuple[str, str] | None:
    """The cause and the fix, if the key belongs in another table. In TOML a table runs on until the next one."""
    if key in _SHAPE:
        return f"{key} belongs to a shape", "Move it below a [[shapes]] line."
    if key in _SITE:
        return f"{key} belongs to the site, but stands in a table", "Move it above the first [table] or [[table]] line."
    return None


def _suggestion(key: str, checks: _Checks) -> str:
    synonym = _SYNONYMS.get(key.lower().replace("-", "_"), key)
    return did_you_mean(synonym, checks) or f"The keys here are {', '.join(checks)}."


def _shapes(value: Value) -> tuple[dict[str, Any], ...]:
    if isinstance(value.raw, dict):
        raise value.error("shapes is a single table, but must be a list", "Start each shape with the line [[shapes]].")
    shapes = value.each(shape_fields, '[{ cpus = 8, walltime = "2h" }]')
    if not shapes:
        raise value.error("this site has no shapes", f"Add {_ASK}.")
    return shapes


def _attributes(table: Value) -> dict[str, Any]:
    for key, value in table.table().items():
        if mistake := _misplaced(key):
            raise value.error(*mistake)
    return site_values.attributes(table)


def _kind(value: Value) -> str:
    """Any name will do here, so that a stored site still opens after its adapter has been uninstalled."""
    if not re.fullmatch(r"[\w.-]{1,64}", value.text('"slurm"'), re.ASCII):
        raise value.must_be("the name of a kind of site", '"slurm"')
    return value.text()


_ASK = 'a [[shapes]] line, and below it cpus = 8 and walltime = "2h"'

# What batch systems call the same things.
_SYNONYMS = {
    "partition": "queue",
    "time": "walltime",
    "time_limit": "walltime",
    "mem": "memory",
    "cores": "cpus",
    "cpus_per_task": "cpus",
    "gres": "gpus",
    "project": "account",
    "type": "kind",
    "scheduler": "kind",
    "host": "ssh",
    "login": "ssh",
    "budget": "max_spend",
    "cost": "price",
    "power": "watts",
    "tdp": "watts",
    "carbon_intensity": "carbon",
    "co2": "carbon",
    "electricity_price": "energy_price",
    "gpu_freq": "gpu_clocks",
}

_SHAPE: _Checks = {
    "cpus": lambda value: value.count(1),
    "walltime": Value.seconds,
    "memory": Value.memory,
    "gpus": lambda value: value.count(0),
    "nodes": lambda value: value.count(1),
    **dict.fromkeys(("queue", "account", "qos", "constraint", "reservation"), Value.filled_text),
    **dict.fromkeys(("reservation_start", "reservation_end"), Value.moment),
    "directives": lambda value: value.each(site_values.directive, '["--exclusive"]'),
    "price": Value.money,
    **dict.fromkeys(("watts", "idle_watts", "gpu_watts", "gpu_idle_watts"), site_values.watts),
    "gpu_model": checked_gpu_model,
    "options": site_values.options,
}

_SITE: _Checks = {
    "name": site_values.site_name,
    "kind": _kind,
    "shapes": _shapes,
    "ssh": site_values.ssh_destination,
    "ssh_options": site_values.ssh_options,
    "hosts": site_values.hosts,
    "setup": lambda value: value.text('"module load gcc; module load python"'),
    "scratch": site_values.node_folder,
    "spool": site_values.node_folder,
    "broker_url": site_values.broker_url,
    "python": Value.filled_text,
    "start": site_values.expression,
    "max_allocations": lambda value: value.count(1),
    "idle_timeout": Value.seconds,
    "orphan_timeout": Value.seconds,
    "spread_after": Value.seconds,
    "max_spend": Value.money,
    **dict.fromkeys(("carbon", "renewable_carbon"), site_values.carbon),
    **dict.fromkeys(("energy_price", "renewable_price"), site_values.energy_price),
    "gpu_clocks": Value.flag,
    "run_as": site_values.just("user"),
    "users": lambda value: value.each(Value.filled_text, '["alice", "bob"]'),
    "share": site_values.just("trusted"),
    "attributes": _attributes,
    "options": site_values.options,
    "image_cache": site_values.node_folder,
    "shared_paths": lambda value: value.each(site_values.shared_folder, '["/data"]'),
    "mpi": lambda value: value.one_of(MPI_LAUNCHERS, "mpi", "launchers", '"mpiexec"'),
    "forecast": site_values.forecast,
}
