"""A pilot's dealings with its site's spool: take up what others left, and leave its own results when cut off."""

from __future__ import annotations

import time

from towline_pilot.errands import within
from towline_pilot.holdings import Holdings
from towline_pilot.homecoming import bring_home
from towline_pilot.log import log
from towline_pilot.slot import Report
from towline_pilot.spool import FORMAT, Record, Spool
from towline_pilot.ways import Ways
from towline_wire.sync import Result

# After this long the pilot takes work, and the spool is emptied alongside.
_UNSPOOL_SECONDS = 120.0


def take_up(spool: Spool, ways: Ways) -> bool:
    """Blocks, and says whether anything waited. Raises only BrokerError: a bad spool is no reason to stay idle."""

    def empty() -> bool:
        had_entries = bool(spool.entries())
        for problem in bring_home(spool, ways):
            log(problem)
        return had_entries

    try:
        return within(_UNSPOOL_SECONDS, empty)
    except OSError as error:
        log(f"could not empty the spool {spool.folder}: {error}")
        return False


def leave_results(spool: Spool, holdings: Holdings, uploads: list[Report], token: str) -> bool:
    """Says whether all that the broker has not acknowledged is now safe."""
    now = time.monotonic()
    ended = [*holdings.unacknowledged(), *((report["result"], report["ended_at"]) for report in uploads)]
    # The broker takes back whatever an entry does not mention.
    results: list[Result] = [{**result, "age": now - at} for result, at in ended if result["outcome"] != "returned"]
    if not results:
        return True
    record: Record = {
        "format": FORMAT,
        "pilot": holdings.pilot_id,
        "token": token,
        "description": holdings.description,
        "number": holdings.number,
        "results": results,
    }
    try:
        spool.deposit(record, {digest: path for report in uploads for digest, _, path in report["spilled"]})
    except OSError as error:
        log(f"cannot write to the spool: {error}. Set `spool` in the site file to a folder that nodes can write to.")
        return False
    log(f"left {len(results)} results in {spool.folder}")
    return True
