"""An allocation's record, from the wish for it to its end."""

import secrets
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import Caller, ForbiddenError, issue_token
from towline_broker.broker import Broker
from towline_broker.monitoring import logbook
from towline_broker.pilots.membership import remove_pilot
from towline_broker.scheduling.current import current_queue
from towline_broker.sites import setbacks
from towline_broker.sites.registry import KnownSite
from towline_broker.sites.situation import cost, open_allocations, situation
from towline_broker.store.tables import allocations, sites, tokens
from towline_broker.store.writer import Tx
from towline_broker.usage.holdings import note_listed
from towline_core.errors import TowlineError
from towline_core.site import Shape
from towline_sites import TAG_PREFIX
from towline_sites.adapter import FullError, LoginError, OutageError, RelayError, SiteError
from towline_sites.outpost import Listing, Order

# How long after an unanswered submission its job may still turn up in the queue.
_ADOPTION_SECONDS = 15.0
_SPOOL_SECONDS = 30 * 86400.0
_OUTPUT_KEPT = 4096


def record_wish(
    tx: Tx, site: KnownSite, shape: Shape, walltime: float, user: str | None, *, is_test: bool = False
) -> sa.Row[Any]:
    tag = TAG_PREFIX + secrets.token_hex(6)
    asked = {"shape": shape.to_dict(), "walltime": walltime, "cost": cost(shape.price, shape.nodes, walltime)}
    tx.insert(
        allocations, site_id=site.id, tag=tag, user=user, is_test=is_test, state="wished", created=tx.now, **asked
    )
    return _by_tag(tx, tag)


def order_for(tx: Tx, site: KnownSite, allocation: sa.Row[Any]) -> Order:
    """From here on the job may exist, whatever we get to hear of it."""
    tx.update(allocations, allocation.id, state="submitting")
    # An agent sees this token, so revoking the agent's must reach it.
    agents = tx.db.scalar(sa.select(sites.c.token_id).where(sites.c.id == site.id, sites.c.has_agent))
    token = issue_token(tx, "pilot", site.owner_id, allocation_id=allocation.id, parent_id=agents)
    shape = Shape.from_dict(allocation.shape)
    return Order(allocation.tag, shape, allocation.walltime, token, allocation.user, allocation.is_test)


def dismiss(tx: Tx, broker: Broker, allocation: sa.Row[Any]) -> None:
    if allocation.unwanted:
        return
    tx.update(allocations, allocation.id, unwanted=tx.now)
    if allocation.state == "wished":
        close(tx, broker, allocation, cost=0.0)
    for session in broker.pool.sessions.values():
        if session.allocation_id == allocation.id:
            session.dismissed, session.working = True, False
            broker.wake(tx, [session.id])


def record_submission(tx: Tx, tag: str, job_id: str) -> None:
    allocation = _by_tag(tx, tag)
    if allocation.ended is None:
        tx.update(allocations, allocation.id, job_id=job_id, state="pending")
        logbook.allocation_queued(tx, allocation, job_id)


def record_refusal(tx: Tx, broker: Broker, tag: str, error: TowlineError) -> None:
    """An uncertain one stays open, and counts against the cap, until listings show whether it was queued."""
    allocation = _by_tag(tx, tag)
    logbook.allocation_refused(tx, allocation, str(error))
    step = "login" if isinstance(error, OutageError) else "call home" if isinstance(error, RelayError) else "submit"
    is_uncertain = isinstance(error, SiteError) and error.uncertain
    if is_uncertain:
        tx.update(allocations, allocation.id, failed_at=step, output=str(error))
    else:
        close(tx, broker, allocation, failed_at=step, output=str(error), cost=0.0)
    if is_uncertain or isinstance(error, OutageError):
        record_outage(tx, allocation.site_id, error)
    elif isinstance(error, FullError):
        setbacks.note_full(tx, allocation, error.cause)
    elif not allocation.is_test:
        setbacks.strike(tx, allocation, "failures", str(error))


def record_outage(tx: Tx, site_id: int, error: TowlineError) -> None:
    """A failed poll says nothing about any allocation."""
    needs_login = isinstance(error, LoginError)
    tx.update(sites, site_id, outage=error.cause if needs_login else str(error), needs_login=needs_login)


def record_listing(tx: Tx, broker: Broker, site_id: int, listing: Listing) -> list[sa.Row[Any]]:
    """Adopt and update by tag. Gives the allocations that are gone, for `record_end`."""
    had_outage = (sites.c.id == site_id, sites.c.outage.is_not(None))
    tx.db.execute(sites.update().where(*had_outage).values(outage=None, needs_login=False))
    gone = []
    for allocation in open_allocations(tx, site_id):
        if job := listing.jobs.get(allocation.tag):
            note_listed(tx, allocation, job.state)
            found = {"job_id": job.id, "state": job.state, "reason": job.reason, "failed_at": None}
            tx.update(allocations, allocation.id, misses=0, **found)
        elif allocation.user in listing.unlisted and allocation.job_id:
            tx.update(allocations, allocation.id, state="unknown", reason=listing.unlisted[allocation.user])
        elif _is_gone(tx, broker, allocation):
            gone.append(allocation)
        elif allocation.state != "wished":
            tx.update(allocations, allocation.id, misses=allocation.misses + 1)
    return gone


def record_start_failure(tx: Tx, caller: Caller, output: str) -> None:
    """What a job says of itself, when it cannot start its pilot."""
    allocation_id = tx.db.scalar(sa.select(tokens.c.allocation_id).where(tokens.c.id == caller.token_id))
    if allocation_id is None:
        raise ForbiddenError("this is not an allocation's token")
    tx.update(allocations, allocation_id, output=output[-_OUTPUT_KEPT:])


def record_end(tx: Tx, broker: Broker, tag: str, log: str) -> None:
    allocation = _by_tag(tx, tag)
    output = (log[-_OUTPUT_KEPT:] or allocation.output or "").strip()
    lasted = min(tx.now - allocation.created, allocation.walltime)
    charge = cost(allocation.shape["price"], allocation.shape["nodes"], lasted)
    close(tx, broker, allocation, output=None if allocation.worked else output, cost=charge)
    site = broker.sites.all(tx)[allocation.site_id]
    if allocation.worked:
        setbacks.note_worked(tx, allocation)
    elif allocation.unwanted or allocation.is_test or not allocation.job_id:
        return
    elif not allocation.pilots:
        said = f" It printed:\n{output}" if output else f" {no_output(site, allocation)}"
        setbacks.strike(tx, allocation, "failures", f"job {allocation.job_id} ended before a pilot joined.{said}")
    elif site.mode == "active" and not broker.room.shortage and _has_work_for(tx, broker, site, allocation.user):
        setbacks.strike(tx, allocation, "idle_starts", f"the pilots of job {allocation.job_id} suited no waiting task")


def no_output(site: KnownSite, allocation: sa.Row[Any]) -> str:
    if allocation.user:
        return f"Its log is ~{allocation.user}/.towline/logs/{site.spec.name}.log at the site."
    return "It left no output that the broker can see."


def close(tx: Tx, broker: Broker, allocation: sa.Row[Any], **outcome: Any) -> None:
    """Its pilots are known to be gone, so their tasks need not wait out a lease."""
    tx.update(allocations, allocation.id, state="ended", ended=tx.now, **outcome)
    for session in [session for session in broker.pool.sessions.values() if session.allocation_id == allocation.id]:
        remove_pilot(tx, broker, session, "ended with its allocation")
    logbook.allocation_ended(tx, allocation)
    # What they left in a spool comes home under their token.
    if not (allocation.worked and broker.sites.all(tx)[allocation.site_id].spec.spool):
        tx.db.execute(tokens.delete().where(tokens.c.allocation_id == allocation.id, tokens.c.revoked.is_(None)))


def revoke_spool_tokens(tx: Tx) -> None:
    long_ended = sa.select(allocations.c.id).where(allocations.c.ended < tx.now - _SPOOL_SECONDS)
    tx.db.execute(tokens.delete().where(tokens.c.allocation_id.in_(long_ended)))


def is_deserted(broker: Broker, allocation: sa.Row[Any]) -> bool:
    return allocation.pilots > 0 and all(s.allocation_id != allocation.id for s in broker.pool.sessions.values())


def _by_tag(tx: Tx, tag: str) -> sa.Row[Any]:
    return tx.db.execute(allocations.select().where(allocations.c.tag == tag)).one()


def _is_gone(tx: Tx, broker: Broker, allocation: sa.Row[Any]) -> bool:
    """One listing that lacks it is enough only if that is what we expect."""
    if not allocation.job_id:
        return bool(allocation.misses and tx.now - allocation.created > _ADOPTION_SECONDS)
    return bool(allocation.misses or allocation.unwanted or is_deserted(broker, allocation))


def _has_work_for(tx: Tx, broker: Broker, site: KnownSite, user: str | None) -> bool:
    here, demands = situation(tx, site), current_queue(tx, broker).demands
    waiting = (demand for demand in demands if demand.ready and user in (None, demand.group.owner))
    waiting = (demand for demand in waiting if demand.may_start_at(site.spec.name))
    return any(here.is_worth_a_try(shape, demand) for demand in waiting for shape in here.fitting(demand))
