"""Delete the files of bundles that have ended. Their tasks' states, reasons and usage stay."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.duplicates.listing import has_open
from towline_broker.store.recovery_tables import checkpoints, losses
from towline_broker.store.tables import IS_LENT, IS_UNDELIVERED, attempts, blob_uses, blobs, bundles, events, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks import upstream
from towline_broker.tasks.control import Record
from towline_broker.tasks.counts import state_counts
from towline_core.errors import TowlineError
from towline_core.lifecycle import ACTIVE_LABELS

_TASKS_PER_STEP = 2000
_BLOBS_PER_STEP = 200


@dataclass
class Purge:
    bundle: int
    kept_for: str | None  # "unfinished", "needed", "unfetched" or "recent"
    freed: int = 0  # bytes


def unpurged(tx: Tx, owner_id: int | None, age: float) -> list[int]:
    """The bundles that were submitted at least `age` seconds ago, and that may still have files."""
    query = sa.select(bundles.c.id).where(bundles.c.published, ~bundles.c.emptied, bundles.c.touched <= tx.now - age)
    return sorted(tx.db.scalars(query if owner_id is None else query.where(bundles.c.owner_id == owner_id)))


async def purge(broker: Broker, bundle: int, *, age: float = 0.0, force: bool = False, record: Record = None) -> Purge:
    """`force` gives up outputs that nobody has fetched. It goes in steps, to stall no sync, and may be repeated."""
    outcome = Purge(bundle, await broker.store.run(_begin, bundle, age, force, record))
    first: int | None = None if outcome.kept_for else 0
    while first is not None:
        first, freed = await broker.store.run(_delete_some, broker, bundle, first)
        outcome.freed += freed
    return outcome


async def collect(broker: Broker, retention: float) -> None:
    for bundle in sorted(await broker.store.run(unpurged, None, retention), reverse=True):  # takers of outputs first
        await purge(broker, bundle, age=retention)


def refuse_if_purged(bundle: sa.Row[Any]) -> None:
    if bundle.purged:
        fix = "To run its tasks again, repeat its `towline run`, or submit it anew."
        raise TowlineError(f"the files of bundle {bundle.id} have been purged", fix=fix)


def _begin(tx: Tx, bundle: int, age: float, force: bool, record: Record) -> str | None:
    purged, intake = tx.db.execute(sa.select(*bundles.c["purged", "intake"]).where(bundles.c.id == bundle)).one()
    if purged:
        return None
    unfetched, its_tasks = (events.c.bundle_id == bundle, IS_UNDELIVERED), tasks.c.bundle_id == bundle
    if intake == "open" or state_counts(tx, bundle).keys() & {*ACTIVE_LABELS, "held"}:
        return "unfinished"
    if upstream.is_needed(tx, bundle):
        return "needed"
    if not force and tx.db.scalar(sa.select(events.c.id).where(*unfetched).limit(1)):
        return "unfetched"
    if age and (tx.db.scalar(sa.select(sa.func.max(tasks.c.since)).where(its_tasks)) or 0.0) > tx.now - age:
        return "recent"
    if tx.db.scalar(sa.select(1).where(tasks.c.bundle_id + 0 == bundle, IS_LENT).limit(1)):
        return "unfinished"  # a cancelled task has yet to stop
    if has_open(tx, bundle):
        return "unfinished"  # so has a second copy, which may still send files
    if record:
        record(tx)
    tx.db.execute(events.update().where(*unfetched).values(delivered=1))
    tx.update(bundles, bundle, purged=tx.now, thinned=True)
    return None


def _delete_some(tx: Tx, broker: Broker, bundle_id: int, first: int) -> tuple[int | None, int]:
    """Gives the task to go on from, and the bytes that were freed."""
    bundle = tx.db.execute(bundles.select().where(bundles.c.id == bundle_id)).one()
    if not bundle.purged:
        return None, 0  # its run has been repeated, with the inputs sent anew
    if first < bundle.size:
        page = (attempts.c.bundle_id == bundle_id, attempts.c.idx.between(first, first + _TASKS_PER_STEP - 1))
        freed = tx.db.scalar(sa.select(sa.func.sum(sa.func.length(attempts.c.outputs))).where(*page)) or 0
        tx.db.execute(attempts.update().where(*page, attempts.c.outputs.is_not(None)).values(outputs=None))
        for table in (checkpoints, losses):
            in_page = (table.c.bundle_id == bundle_id, table.c.idx.between(first, first + _TASKS_PER_STEP - 1))
            tx.db.execute(table.delete().where(*in_page))
        return first + _TASKS_PER_STEP, freed
    uses = tx.db.execute(blob_uses.select().where(blob_uses.c.bundle_id == bundle_id).limit(_BLOBS_PER_STEP)).all()
    if not uses:
        tx.update(bundles, bundle_id, emptied=True)
        return None, 0
    chosen = sa.tuple_(blob_uses.c.idx, blob_uses.c.digest).in_([(use.idx, use.digest) for use in uses])
    tx.db.execute(blob_uses.delete().where(blob_uses.c.bundle_id == bundle_id, chosen))
    digests = {use.digest for use in uses}
    stored = sa.select(sa.func.sum(blobs.c.size)).where(
        blobs.c.owner_id == bundle.owner_id, blobs.c.digest.in_(digests)
    )
    before = tx.db.scalar(stored) or 0
    broker.blobs.drop_unused(tx, bundle.owner_id, digests)
    return first, before - (tx.db.scalar(stored) or 0)
