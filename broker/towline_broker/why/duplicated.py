"""Which running tasks have a second copy, and why."""

import sqlalchemy as sa

from towline_broker.duplicates import copies
from towline_broker.store.tables import pilots
from towline_broker.store.writer import Tx
from towline_broker.why.reason import Reason

_MOST_NAMED = 10


def duplicated(tx: Tx, bundle: int, index: int | None = None) -> list[Reason]:
    found = [copy for copy in copies.all_open(tx) if copy.is_wanted and copy.bundle_id == bundle]
    found = [copy for copy in found if index in (None, copy.idx)]
    if not found:
        return []
    details = []
    for copy in found[:_MOST_NAMED]:
        host, site = tx.db.execute(sa.select(*pilots.c["host", "site"]).where(pilots.c.id == copy.pilot_id)).one()
        details.append(f"{bundle}.{copy.idx} has one on {host}, at site {site}: {copy.reason}.")
    message = "running beside a duplicate, and the first good result will count"
    return [Reason("duplicated", len(found), message, details=details, task=found[0].idx)]
