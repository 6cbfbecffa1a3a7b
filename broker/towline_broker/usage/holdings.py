"""For how long pilots and allocations were held. What their tasks did not use of that was idle."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from towline_broker.energy.meterings import meter_allocation, meter_pilot
from towline_broker.store.energy_tables import meterings
from towline_broker.store.prepared import Among, Prepared
from towline_broker.store.tables import allocations, pilots, sites, users
from towline_broker.store.usage_tables import holdings, presences
from towline_broker.store.writer import Tx
from towline_core.site import Shape
from towline_wire.resources import Resources

_OF_PILOTS = Among(presences.c.pilot_id, "pilots")
_HEAR = Prepared(presences.update().where(_OF_PILOTS))
_WHEREABOUTS = Prepared(
    sa.select(presences.c.pilot_id, holdings.c.site, holdings.c.holder_id, presences.c.heard, meterings.c.holding_id)
    .join_from(presences, holdings, holdings.c.id == presences.c.holding_id)
    .outerjoin(meterings, meterings.c.holding_id == holdings.c.id)
    .where(_OF_PILOTS)
)
_ALLOCATION_ENDED = sa.select(allocations.c.ended).where(
    allocations.c.id == pilots.c.allocation_id, pilots.c.id == sa.bindparam("pilot")
)
_PILOT = pilots.select().where(pilots.c.id == sa.bindparam("pilot"))
_OF_ALLOCATION = holdings.select().where(holdings.c.allocation_id == sa.bindparam("allocation"))


class Whereabouts(NamedTuple):
    site: str
    holder_id: int
    heard: float
    metering_id: int | None  # its holding's, if anything is known of what that draws


def note_heard(tx: Tx, is_dismissed: Mapping[int, bool]) -> None:
    """For each of these pilots, but not one whose spool is being brought home, long after its allocation's end."""
    heard = [
        pilot_id
        for pilot_id, dismissed in is_dismissed.items()
        if not (dismissed and tx.db.scalar(_ALLOCATION_ENDED, {"pilot": pilot_id}))
    ]
    if _HEAR.run(tx, pilots=heard, heard=tx.now) < len(heard):
        whereabouts(tx, heard)


def note_listed(tx: Tx, allocation: sa.Row[Any], state: str) -> None:
    """`allocation` is as it was before this listing. A job that is requeued holds nothing while it waits."""
    if state == "running":
        tx.update(holdings, _holding_of(tx, allocation).id, listed=tx.now)
    elif state == "pending" and allocation.state == "running":
        tx.db.execute(holdings.update().where(holdings.c.allocation_id == allocation.id).values(allocation_id=None))


def whereabouts(tx: Tx, pilot_ids: Collection[int]) -> dict[int, Whereabouts]:
    """It enters those that are new."""
    found = {row[0]: Whereabouts(*row[1:]) for row in _WHEREABOUTS.rows(tx, pilots=list(pilot_ids))}
    new = [pilot_id for pilot_id in pilot_ids if pilot_id not in found]
    for pilot_id in new:
        _enter(tx, pilot_id)
    return found | whereabouts(tx, new) if new else found


def _enter(tx: Tx, pilot_id: int) -> None:
    pilot = tx.db.execute(_PILOT, {"pilot": pilot_id}).one()
    offered = Resources(*pilot.description["resources"])
    cpus, gpus = offered.cpus, offered.gpus
    if pilot.allocation_id:
        allocation = tx.db.execute(allocations.select().where(allocations.c.id == pilot.allocation_id)).one()
        holding, nodes = _holding_of(tx, allocation), allocation.shape["nodes"]
        # A site may give whole nodes, whatever was asked for.
        tx.update(holdings, holding.id, cpus=max(holding.cpus, cpus * nodes), gpus=max(holding.gpus, gpus * nodes))
        holding_id, site_id = holding.id, allocation.site_id
    else:
        held = {"holder_id": pilot.owner_id, "site": pilot.site, "cpus": cpus, "gpus": gpus}
        holding_id, site_id = tx.insert(holdings, since=pilot.joined, listed=pilot.joined, **held), None
    tx.insert(presences, pilot_id=pilot_id, holding_id=holding_id, heard=tx.now)
    meter_pilot(tx, pilot, holding_id, site_id)


def _holding_of(tx: Tx, allocation: sa.Row[Any]) -> sa.Row[Any]:
    if found := tx.db.execute(_OF_ALLOCATION, {"allocation": allocation.id}).first():
        return found
    site = tx.db.execute(sa.select(sites.c.name, sites.c.owner_id).where(sites.c.id == allocation.site_id)).one()
    runs_as = allocation.user and tx.db.scalar(sa.select(users.c.id).where(users.c.name == allocation.user))
    size = {name: allocation.shape[name] * allocation.shape["nodes"] for name in ("cpus", "gpus")}
    held = {"holder_id": runs_as or site.owner_id, "site": site.name, **size}
    tx.insert(holdings, allocation_id=allocation.id, since=tx.now, listed=tx.now, **held)
    holding = _holding_of(tx, allocation)
    meter_allocation(tx, holding, allocation.site_id, Shape.from_dict(allocation.shape).power)
    return holding
