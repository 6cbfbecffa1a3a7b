"""Log and count what happens to bundles, tasks, pilots and allocations, once it has been committed."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from towline_broker.monitoring.measures import LOST_PILOTS, TASK_ENDS, counters
from towline_broker.monitoring.rationing import Ration
from towline_broker.scheduling.pool import Session
from towline_broker.store.tables import pilots, placements, sites
from towline_broker.store.writer import Tx
from towline_core.lifecycle import ENDINGS, TRANSITIONS, Cause
from towline_core.logs import about
from towline_core.site import Shape
from towline_core.wording import counted

END_STATES = {cause.value: TRANSITIONS[cause][1].label for cause in ENDINGS}

_TROUBLES = {Cause.FAILED.value: ("task_failed", "failed"), Cause.HELD.value: ("task_held", "is held")}
_LONGEST_REASON = 300
# A transfer's error quotes its URL, which may hold a password or a signature.
_URL_SECRETS = re.compile(r"(://)(?:[^\s/]*@)?([^\s?]*)(?:\?\S*)?")
_LEADER = (
    sa.select(pilots.c.id.label("pilot"), pilots.c.host, pilots.c.site)
    .join_from(placements, pilots, pilots.c.id == placements.c.pilot_id)
    .where(*(placements.c[key] == sa.bindparam(key) for key in ("bundle_id", "idx", "attempt")))
    .where(placements.c.position == 0)
)

log = logging.getLogger(__name__)


def bundle_submitted(tx: Tx, bundle: int, user: str, size: int) -> None:
    message = f"{user} submitted bundle {bundle}" + (f", of {counted(size, 'task')}" if size else "")
    _enter(tx, "bundle_submitted", message, bundle=bundle, user=user, count=size)


def tasks_moved(tx: Tx, events: Sequence[Mapping[str, Any]]) -> None:
    """`events` are rows that have just been written."""
    ration, causes = _ration(tx), Counter(map(itemgetter("cause"), events))
    _count_ends(tx, causes)
    if not causes.keys().isdisjoint(_TROUBLES):
        for event in events:
            if event["cause"] in _TROUBLES and ration.take(event["bundle_id"]):
                _enter_trouble(tx, event)


def tasks_moved_at_once(tx: Tx, bundle: int, cause: Cause, count: int, reason: str | None) -> None:
    _count_ends(tx, {cause.value: count})
    if cause == Cause.HELD and _ration(tx).take(bundle):
        message = f"held {counted(count, 'task')} of bundle {bundle}"
        _enter(tx, "tasks_held", message, reason=reason, bundle=bundle, count=count)


def pilot_joined(tx: Tx, session: Session) -> None:
    _enter(tx, "pilot_joined", f"pilot {session.id} on {session.host} joined", **_of_pilot(session))


def pilot_gone(tx: Tx, session: Session, why: str, *, is_lost: bool) -> None:
    if is_lost:
        tx.after_commit.append(partial(counters.add, [(LOST_PILOTS, session.offer.site, 1)]))
    event, level = ("pilot_lost", logging.WARNING) if is_lost else ("pilot_left", logging.INFO)
    _enter(tx, event, f"pilot {session.id} on {session.host} {why}", level, **_of_pilot(session))


def allocation_queued(tx: Tx, allocation: sa.Row[Any], job: str) -> None:
    site = _site_of(tx, allocation)
    message = f"site {site} queued job {job}: {Shape.from_dict(allocation.shape).describe()}"
    _enter(tx, "allocation_queued", message, site=site, allocation=allocation.id, job=job)


def allocation_refused(tx: Tx, allocation: sa.Row[Any], error: str) -> None:
    site = _site_of(tx, allocation)
    message = f"site {site} refused an allocation: {error}"
    _enter(tx, "allocation_refused", message, logging.WARNING, site=site, allocation=allocation.id)


def allocation_ended(tx: Tx, allocation: sa.Row[Any]) -> None:
    if job := allocation.job_id:
        site = _site_of(tx, allocation)
        message = f"job {job} at site {site} ended, having brought {counted(allocation.pilots, 'pilot')}"
        _enter(tx, "allocation_ended", message, site=site, allocation=allocation.id, job=job)


def _site_of(tx: Tx, allocation: sa.Row[Any]) -> str:
    return str(tx.db.scalar(sa.select(sites.c.name).where(sites.c.id == allocation.site_id)))


def _count_ends(tx: Tx, causes: Mapping[int, int]) -> None:
    if ends := [(TASK_ENDS, END_STATES[cause], count) for cause, count in causes.items() if cause in END_STATES]:
        tx.after_commit.append(partial(counters.add, ends))


def _ration(tx: Tx) -> Ration:
    ration: Ration = tx.db.info.get("log ration") or tx.db.info.setdefault("log ration", Ration())
    if refused := ration.renew(tx.now):
        message = f"entries left out, about tasks that failed or were held: {refused:,}"
        _enter(tx, "entries_left_out", message, count=refused)
    return ration


def _enter_trouble(tx: Tx, event: Mapping[str, Any]) -> None:
    (name, words), bundle, task = _TROUBLES[event["cause"]], event["bundle_id"], event["idx"]
    attempt = {"bundle_id": bundle, "idx": task, "attempt": event["attempt"]}
    place: Any = (event["attempt"] and tx.db.execute(_LEADER, attempt).mappings().first()) or {}
    message = f"task {bundle}.{task} {words}" + (f", on pilot {place['pilot']} at {place['host']}" if place else "")
    _enter(tx, name, message, reason=event["reason"], bundle=bundle, task=task, attempt=event["attempt"], **place)


def _of_pilot(session: Session) -> dict[str, Any]:
    return {"pilot": session.id, "host": session.host, "site": session.offer.site, "allocation": session.allocation_id}


def _enter(tx: Tx, event: str, message: str, level: int = logging.INFO, reason: str | None = None, **ids: Any) -> None:
    if reason:
        message += ": " + _URL_SECRETS.sub(r"\1\2", reason.partition("\n")[0])[:_LONGEST_REASON]
    tx.after_commit.append(partial(log.log, level, message, extra=about(event, **ids)))
