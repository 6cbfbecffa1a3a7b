"""What is known of each holding's draw: its shape's or its owner's word, and its meters' latest."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from towline_broker.store.energy_tables import NO_SITE_ID, meterings
from towline_broker.store.prepared import Among, Prepared
from towline_broker.store.usage_tables import holdings, presences
from towline_broker.store.writer import Tx
from towline_core.power import Draw, Power, Rate
from towline_wire.power import Statement, Watts

_m = meterings.c
_UNITS = ("cpu", "idle_cpu", "gpu", "idle_gpu")
_COLUMNS = (
    *(_m.holding_id, _m.site_id, holdings.c.cpus, holdings.c.gpus, _m.carbon, _m.energy_price),
    *(_m[f"{source}_{unit}"] for source in ("stated", "read") for unit in _UNITS),
)
_LOAD = Prepared(sa.select(*_COLUMNS).where(holdings.c.id == _m.holding_id, Among(_m.holding_id, "holdings")))
_ITS_HOLDING = sa.select(presences.c.holding_id).where(presences.c.pilot_id == sa.bindparam("pilot")).scalar_subquery()
_NOTE_READ = Prepared(meterings.update().where(_m.holding_id == _ITS_HOLDING))
_ADD_USE = Prepared(
    meterings.update()
    .where(_m.holding_id == sa.bindparam("holding"))
    .values(
        used_core_seconds=_m.used_core_seconds + sa.bindparam("cores"),
        used_gpu_seconds=_m.used_gpu_seconds + sa.bindparam("gpus"),
        is_open=sa.true(),
    )
)


class Metering(NamedTuple):
    holding_id: int
    site_id: int
    cpus: int
    gpus: int
    own_rate: Rate  # of a pilot that has no site
    stated: Power
    read: Power
    assumed: Power  # for work that was not measured


def load_meterings(tx: Tx, holding_ids: Collection[int]) -> dict[int, Metering]:
    found = {}
    for row in _LOAD.rows(tx, holdings=list(holding_ids)):
        stated, read = _power(*row[6:10]), _power(*row[10:])
        assumed = Power(stated.cpu or read.cpu, stated.gpu or read.gpu)
        found[row[0]] = Metering(row[0], row[1], row[2], row[3], Rate(*row[4:6]), stated, read, assumed)
    return found


def meter_allocation(tx: Tx, holding: sa.Row[Any], site_id: int, power: Power) -> None:
    if power != Power():
        _open(tx, holding, site_id, **_columns("stated", power))


def meter_pilot(tx: Tx, pilot: sa.Row[Any], holding_id: int, site_id: int | None) -> None:
    """As it joins. At a site only the site's word counts."""
    cpus, measured = pilot.description["resources"][0], pilot.description.get("measured")
    said: Statement = {} if site_id else pilot.description.get("stated", {})
    stated = _of_pilot(said, cpus)
    if measured is None and stated == Power():
        return
    if not load_meterings(tx, [holding_id]):
        holding = tx.db.execute(holdings.select().where(holdings.c.id == holding_id)).one()
        rate = {"carbon": said.get("carbon"), "energy_price": said.get("energy_price")}
        _open(tx, holding, site_id or NO_SITE_ID, **rate, **_columns("stated", stated))
    if measured:
        note_measured(tx, pilot.id, cpus, measured)


def note_measured(tx: Tx, pilot_id: int, cpus: int, watts: Watts) -> None:
    """The nodes of one allocation take turns to speak for it."""
    _NOTE_READ.run(tx, pilot=pilot_id, is_open=True, **_columns("read", _of_pilot(watts, cpus)))


def add_use(tx: Tx, used: Mapping[int, list[float]]) -> None:
    """Core-seconds and GPU-seconds, by holding."""
    _ADD_USE.run_for_each(tx, [{"holding": key, "cores": cores, "gpus": gpus} for key, (cores, gpus) in used.items()])


def _open(tx: Tx, holding: sa.Row[Any], site_id: int, **known: float | None) -> None:
    tx.insert(meterings, holding_id=holding.id, site_id=site_id, settled=holding.since, **known)


def _of_pilot(watts: Watts, cpus: int) -> Power:
    gpu_watts = watts.get("gpu_watts"), watts.get("gpu_idle_watts")
    return Power.stated(cpus, watts.get("watts"), watts.get("idle_watts"), *gpu_watts)


def _columns(source: str, power: Power) -> dict[str, float | None]:
    values = (getattr(draw, state, None) for draw in (power.cpu, power.gpu) for state in ("busy", "idle"))
    return {f"{source}_{unit}": value for unit, value in zip(_UNITS, values, strict=True)}


def _power(cpu: float | None, idle_cpu: float, gpu: float | None, idle_gpu: float) -> Power:
    return Power(Draw(cpu, idle_cpu) if cpu else None, Draw(gpu, idle_gpu) if gpu else None)
