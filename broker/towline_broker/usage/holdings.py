"""For how long pilots and allocations were held. What their tasks did not use of that was idle."""

from typing import Any

import sqlalchemy as sa

from towline_broker.store.tables import allocations, pilots, sites, users
from towline_broker.store.usage_tables import holdings, presences
from towline_broker.store.writer import Tx
from towline_wire.resources import Resources

_HEAR = presences.update().where(presences.c.pilot_id == sa.bindparam("pilot")).values(heard=sa.bindparam("now"))
_WHEREABOUTS = (
    sa.select(holdings.c.site, holdings.c.holder_id, presences.c.heard)
    .join(holdings, holdings.c.id == presences.c.holding_id)
    .where(presences.c.pilot_id == sa.bindparam("pilot"))
)
_ALLOCATION_ENDED = sa.select(allocations.c.ended).where(
    allocations.c.id == pilots.c.allocation_id, pilots.c.id == sa.bindparam("pilot")
)
_OF_ALLOCATION = holdings.select().where(holdings.c.allocation_id == sa.bindparam("allocation"))


def note_heard(tx: Tx, pilot_id: int, dismissed: bool) -> None:
    if dismissed and tx.db.scalar(_ALLOCATION_ENDED, {"pilot": pilot_id}):
        return  # its spool is being brought home, long after its end
    if not tx.db.execute(_HEAR, {"pilot": pilot_id, "now": tx.now}).rowcount:
        _enter(tx, pilot_id)


def note_listed(tx: Tx, allocation: sa.Row[Any], state: str) -> None:
    """`allocation` is as it was before this listing. A job that is requeued holds nothing while it waits."""
    if state == "running":
        tx.update(holdings, _holding_of(tx, allocation).id, listed=tx.now)
    elif state == "pending" and allocation.state == "running":
        tx.db.execute(holdings.update().where(holdings.c.allocation_id == allocation.id).values(allocation_id=None))


def whereabouts(tx: Tx, pilot_id: int) -> Any:
    """The pilot's `site` and `holder_id`, and when it was last `heard`."""
    found = tx.db.execute(_WHEREABOUTS, {"pilot": pilot_id}).first()
    if found is None:
        _enter(tx, pilot_id)
    return found or whereabouts(tx, pilot_id)


def _enter(tx: Tx, pilot_id: int) -> None:
    pilot = tx.db.execute(pilots.select().where(pilots.c.id == pilot_id)).one()
    offered = Resources(*pilot.description["resources"])
    cpus, gpus = offered.cpus, offered.gpus
    if pilot.allocation_id:
        allocation = tx.db.execute(allocations.select().where(allocations.c.id == pilot.allocation_id)).one()
        holding, nodes = _holding_of(tx, allocation), allocation.shape["nodes"]
        # A site may give whole nodes, whatever was asked for.
        tx.update(holdings, holding.id, cpus=max(holding.cpus, cpus * nodes), gpus=max(holding.gpus, gpus * nodes))
        holding_id = holding.id
    else:
        held = {"holder_id": pilot.owner_id, "site": pilot.site, "cpus": cpus, "gpus": gpus}
        holding_id = tx.insert(holdings, since=pilot.joined, listed=pilot.joined, **held)
    tx.insert(presences, pilot_id=pilot_id, holding_id=holding_id, heard=tx.now)


def _holding_of(tx: Tx, allocation: sa.Row[Any]) -> sa.Row[Any]:
    if found := tx.db.execute(_OF_ALLOCATION, {"allocation": allocation.id}).first():
        return found
    site = tx.db.execute(sa.select(sites.c.name, sites.c.owner_id).where(sites.c.id == allocation.site_id)).one()
    runs_as = allocation.user and tx.db.scalar(sa.select(users.c.id).where(users.c.name == allocation.user))
    size = {name: allocation.shape[name] * allocation.shape["nodes"] for name in ("cpus", "gpus")}
    held = {"holder_id": runs_as or site.owner_id, "site": site.name, **size}
    tx.insert(holdings, allocation_id=allocation.id, since=tx.now, listed=tx.now, **held)
    return _holding_of(tx, allocation)
