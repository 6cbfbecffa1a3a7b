"""The store's side of reconciling a site: what to do next, and what came of it."""

import secrets
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import issue_token
from towline_broker.broker import Broker
from towline_broker.pilots.membership import revoke_pilot_tokens
from towline_broker.scheduling.demand import load_queue
from towline_broker.scheduling.matching import obstacle
from towline_broker.sites.provisioner import Room, needed_allocations, next_shape
from towline_broker.sites.registry import KnownSite
from towline_broker.store.tables import allocations, sites, tokens
from towline_broker.store.writer import Tx
from towline_core.site import Shape, SiteSpec
from towline_sites import TAG_PREFIX, Job

# Until a first pilot has joined, a wrong `setup` or a firewall should waste only a few allocations.
TRIAL_ALLOCATIONS = 3
_TRIAL_SECONDS = 60.0
_LONGEST_BACKOFF = 600.0
# How long after an unanswered submission its job may still turn up in the queue.
_ADOPTION_SECONDS = 15.0
_LEAVING_SECONDS = 8.0
_OPEN = allocations.select().where(allocations.c.ended.is_(None)).order_by(allocations.c.id)


@dataclass(frozen=True)
class Request:
    """An allocation that is recorded, and has yet to be submitted."""

    id: int
    tag: str
    shape: Shape
    token: str = field(repr=False)


@dataclass(frozen=True)
class Steps:
    spec: SiteSpec
    request: Request | None
    to_cancel: list[str]  # job ids
    dormant: bool  # nothing can happen until the site is changed
    needs_poll: bool
    closing: bool  # some allocation is about to leave the queue


def open_allocations(tx: Tx, site_id: int | None = None) -> list[sa.Row[Any]]:
    return list(tx.db.execute(_OPEN if site_id is None else _OPEN.where(allocations.c.site_id == site_id)))


def next_steps(tx: Tx, broker: Broker, site_id: int) -> Steps:
    site = broker.sites.all(tx)[site_id]
    queue, rooms = load_queue(tx, broker.catalog), _rooms(tx, broker)
    needed = needed_allocations(queue, rooms, tx.now)
    for allocation in open_allocations(tx, site_id):
        if not site.in_use or (allocation.state == "pending" and not allocation.pilots and allocation.id not in needed):
            dismiss(tx, broker, allocation)
    current = open_allocations(tx, site_id)
    request = None
    if _may_submit(tx, site, current):
        lanes: Counter[int] = Counter()
        for session in broker.pool.sessions.values():
            lanes.update({group.id: count for group, count in session.lanes.items()})
        if shape := next_shape(site, queue, rooms, lanes, tx.now):
            request = _record_request(tx, site, shape)
    to_cancel = [each.job_id for each in current if _is_due_for_cancel(tx, broker, each)]
    closing = any(each.unwanted or _is_deserted(broker, each) for each in current)
    return Steps(site.spec, request, to_cancel, not (site.in_use or current), bool(current), closing)


def dismiss_after_run(tx: Tx, broker: Broker, site_ids: set[int], bundle: int) -> None:
    """Give up the allocations that have nothing else to do, without waiting for their idle timeout."""
    keep = needed_allocations(load_queue(tx, broker.catalog), _rooms(tx, broker), tx.now)
    keep |= {s.allocation_id for s in broker.pool.sessions.values() if any(group.bundle != bundle for group in s.held)}
    known = broker.sites.all(tx)
    for allocation in open_allocations(tx):
        if allocation.site_id in site_ids and (allocation.id not in keep or not known[allocation.site_id].in_use):
            dismiss(tx, broker, allocation)
    broker.signal(tx, broker.sites_changed)


def dismiss(tx: Tx, broker: Broker, allocation: sa.Row[Any]) -> None:
    if allocation.unwanted:
        return
    tx.update(allocations, allocation.id, unwanted=tx.now)
    for session in broker.pool.sessions.values():
        if session.allocation_id == allocation.id:
            session.dismissed, session.working = True, False
            broker.wake(tx, [session.id])


def record_submission(tx: Tx, allocation_id: int, job_id: str) -> None:
    tx.update(allocations, allocation_id, job_id=job_id, state="pending")


def record_refusal(tx: Tx, broker: Broker, site_id: int, allocation_id: int, error: str, *, uncertain: bool) -> None:
    """An uncertain one stays open, and counts against the cap, until listings show whether it was queued."""
    if not uncertain:
        _close(tx, broker, allocation_id)
        _strike(tx, site_id, "failures", error)
    else:
        record_outage(tx, site_id, error)


def record_outage(tx: Tx, site_id: int, error: str) -> None:
    """A failed poll says nothing about any allocation."""
    tx.db.execute(sites.update().where(sites.c.id == site_id).values(outage=error))


def record_listing(tx: Tx, broker: Broker, site_id: int, jobs: dict[str, Job]) -> list[sa.Row[Any]]:
    """Adopt and update by tag. Gives the allocations that are gone, for `record_end`."""
    tx.db.execute(sites.update().where(sites.c.id == site_id, sites.c.outage.is_not(None)).values(outage=None))
    gone = []
    for allocation in open_allocations(tx, site_id):
        if job := jobs.get(allocation.tag):
            tx.update(allocations, allocation.id, job_id=job.id, state=job.state, reason=job.reason, misses=0)
        elif _is_gone(tx, broker, allocation):
            gone.append(allocation)
        else:
            tx.update(allocations, allocation.id, misses=allocation.misses + 1)
    return gone


def record_end(tx: Tx, broker: Broker, allocation: sa.Row[Any], output: str) -> None:
    _close(tx, broker, allocation.id)
    if allocation.worked:
        tx.update(sites, allocation.site_id, idle_starts=0)
    elif allocation.unwanted or not allocation.job_id:
        return
    elif not allocation.pilots:
        said = f" It printed:\n{output.strip()}" if output.strip() else " It left no output that the broker can see."
        _strike(tx, allocation.site_id, "failures", f"job {allocation.job_id} ended before a pilot joined.{said}")
    elif _has_work_for(tx, broker, broker.sites.all(tx)[allocation.site_id]):
        _strike(tx, allocation.site_id, "idle_starts", f"the pilots of job {allocation.job_id} suited no waiting task")


def _rooms(tx: Tx, broker: Broker) -> list[Room]:
    """Pilots first, then what is on its way, oldest first."""
    rooms = [
        Room(
            session.free,
            offer=session.offer,
            allocation_id=session.allocation_id,
            first_time_left=session.first_time_left,
            deadline=session.deadline,
            bound_to=session.bound_to,
        )
        for session in broker.pool.sessions.values()
        if session.working
    ]
    known = broker.sites.all(tx)
    for allocation in open_allocations(tx):
        shape = Shape.from_dict(allocation.shape)
        offer = known[allocation.site_id].offers.get(shape)
        if offer and not allocation.unwanted and allocation.state != "ending":
            rooms += [Room(offer.resources, offer=offer, allocation_id=allocation.id)] * (
                shape.nodes - allocation.pilots
            )
    return rooms


def _may_submit(tx: Tx, site: KnownSite, current: list[sa.Row[Any]]) -> bool:
    health = tx.db.execute(sa.select(*sites.c["failures", "retry_at", "outage"]).where(sites.c.id == site.id)).one()
    if not site.in_use or health.outage or len(current) >= site.spec.max_allocations or tx.now < health.retry_at:
        return False
    untried = [each for each in current if not each.pilots and not each.unwanted]
    if health.failures:
        return not untried
    return site.proven or len(untried) < TRIAL_ALLOCATIONS or tx.now - untried[0].created > _TRIAL_SECONDS


def _record_request(tx: Tx, site: KnownSite, shape: Shape) -> Request:
    tag = TAG_PREFIX + secrets.token_hex(6)
    allocation_id = tx.insert(
        allocations, site_id=site.id, tag=tag, shape=shape.to_dict(), state="submitting", created=tx.now
    )
    return Request(allocation_id, tag, shape, issue_token(tx, "pilot", site.owner_id, allocation_id=allocation_id))


def _is_due_for_cancel(tx: Tx, broker: Broker, allocation: sa.Row[Any]) -> bool:
    """Pilots are told to leave first: they stop their tasks more cleanly than a batch system does."""
    if not (allocation.unwanted and allocation.job_id) or allocation.state == "ending":
        return False
    return not allocation.pilots or _is_deserted(broker, allocation) or tx.now - allocation.unwanted > _LEAVING_SECONDS


def _is_deserted(broker: Broker, allocation: sa.Row[Any]) -> bool:
    return allocation.pilots > 0 and all(s.allocation_id != allocation.id for s in broker.pool.sessions.values())


def _is_gone(tx: Tx, broker: Broker, allocation: sa.Row[Any]) -> bool:
    """One listing that lacks it is enough only if that is what we expect."""
    if not allocation.job_id:
        return bool(allocation.misses and tx.now - allocation.created > _ADOPTION_SECONDS)
    return bool(allocation.misses or allocation.unwanted or _is_deserted(broker, allocation))


def _has_work_for(tx: Tx, broker: Broker, site: KnownSite) -> bool:
    waiting = (demand for demand in load_queue(tx, broker.catalog).demands if demand.ready)
    return any(not obstacle(demand, offer, tx.now) for demand in waiting for offer in site.offers.values())


def _close(tx: Tx, broker: Broker, allocation_id: int) -> None:
    tx.update(allocations, allocation_id, state="ended", ended=tx.now)
    revoke_pilot_tokens(tx, broker, tokens.c.allocation_id == allocation_id, "ended with its allocation")


def _strike(tx: Tx, site_id: int, counter: str, error: str) -> None:
    strikes = tx.db.execute(sa.select(sites.c[counter]).where(sites.c.id == site_id)).scalar_one() + 1
    backoff = min(5.0 * 2 ** min(strikes - 1, 10), _LONGEST_BACKOFF)
    tx.update(sites, site_id, last_error=error, retry_at=tx.now + backoff, **{counter: strikes})
