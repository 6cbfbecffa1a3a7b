"""`site test`: send one pilot the usual way, and tell how far it got."""

import re
from typing import Any

import sqlalchemy as sa

from towline_broker.accounts import Caller, audit
from towline_broker.broker import Broker
from towline_broker.sites.allocations import dismiss, no_output, record_wish
from towline_broker.sites.describing import outage_of
from towline_broker.sites.registry import KnownSite
from towline_broker.sites.situation import is_ahead, situation
from towline_broker.store.tables import allocations, pilots
from towline_broker.store.writer import Tx
from towline_core.errors import NotFoundError, TowlineError
from towline_wire.sync import Check

STEPS = ("login", "submit", "start", "python", "call home", "scratch", "spool", "container", "mpi")

_WALLTIME = 600.0
# What the batch script and the pilot say when they give up, and at which step. They say the fix too.
_LAST_WORDS = (
    (r"towline: (found no Python|python )", "python"),
    (r"towline: (scratch in|cannot create a folder|cannot write the pilot)|cannot make a working folder", "scratch"),
    (r"cannot reach the broker|turned this pilot away", "call home"),
)
_FIXES = {
    "login": "Check ssh and ssh_options in the site file.",
    "submit": "Change the shape to what works for your own jobs there.",
    "start": "Correct setup in the site file, and try its lines in a job of your own.",
    "python": "Load Python 3.9 or later in setup, or name it as python.",
    "call home": "Set broker_url to an address that the nodes can reach, or export https_proxy in setup.",
    "scratch": "Set scratch to a folder that the nodes can write to.",
}


def begin_trial(tx: Tx, broker: Broker, caller: Caller, site: KnownSite) -> str:
    """Gives the allocation's tag. It has the least shape, for ten minutes at most."""
    if site.barred:
        raise TowlineError(f"site {site.spec.name} is disabled: {site.barred}", fix="An admin can add it again.")
    here = situation(tx, site)
    shapes = [shape for shape in site.spec.shapes if here.affords(shape) and here.walltime(shape) > 0]
    if here.is_at_cap or not shapes:
        limit = "max_allocations" if shapes else "max_spend, or its reservation's end"
        raise TowlineError(f"site {site.spec.name} has reached {limit}", fix="Change that, or test it later.")
    shape = min(shapes, key=lambda shape: (is_ahead(shape, tx.now), shape.gpus, shape.nodes, shape.cpus))
    served = site.spec.users or (caller.name,)
    user = (caller.name if caller.name in served else served[0]) if site.spec.run_as else None
    audit.record(tx, caller, "site test", site.spec.name, about=site.owner_id)
    broker.signal(tx, broker.sites_changed)
    return str(record_wish(tx, site, shape, min(here.walltime(shape), _WALLTIME), user, is_test=True).tag)


def end_trial(tx: Tx, broker: Broker, caller: Caller, tag: str) -> None:
    allocation, _ = _find(tx, broker, caller, tag)
    if allocation.ended is None:
        dismiss(tx, broker, allocation)
        broker.signal(tx, broker.sites_changed)


def report_trial(tx: Tx, broker: Broker, caller: Caller, tag: str) -> dict[str, Any]:
    """`steps` has those that are settled, and `waiting` says what the next one waits for, until there is none."""
    allocation, site = _find(tx, broker, caller, tag)
    pilot = tx.db.execute(pilots.select().where(pilots.c.allocation_id == allocation.id)).first()
    checks = _checks(tx, site, allocation, pilot)
    is_over = pilot is not None or any(check["verdict"] == "failed" for check in checks.values())
    queued = f"job {allocation.job_id} is {allocation.state}" + (f": {allocation.reason}" if allocation.reason else "")
    return {
        "steps": [{"step": step, **checks[step]} for step in STEPS if step in checks],
        "waiting": None if is_over else queued if allocation.job_id else "submitting",
        "ended": allocation.ended is not None,
    }


def _checks(tx: Tx, site: KnownSite, allocation: sa.Row[Any], pilot: sa.Row[Any] | None) -> dict[str, Check]:
    spec = site.spec
    place = spec.ssh or ", ".join(spec.hosts) or ("through its agent" if site.has_agent else "none is needed")
    login = {"login": _passed(place)}
    if step := allocation.failed_at:
        return {**login, step: _failed(step, allocation.output)}
    if not allocation.job_id:
        return {}
    submitted = {**login, "submit": _passed(f"job {allocation.job_id}")}
    if pilot:
        started = _passed(f"on {pilot.host}, after {pilot.joined - allocation.created:.0f} s")
        return {**pilot.description["checks"], **submitted, "start": started, "call home": _passed("its pilot joined")}
    if allocation.ended is None:
        outage = outage_of(situation(tx, site))
        return {**submitted, "start": _failed("login", outage)} if outage else submitted
    step = next((step for words, step in _LAST_WORDS if re.search(words, allocation.output or "")), "start")
    before = {"start": [], "python": ["start"]}.get(step, ["start", "python"])
    failure = _failed(step, allocation.output or f"The job ended before a pilot joined. {no_output(site, allocation)}")
    return {**submitted, **dict.fromkeys(before, _passed("")), step: failure}


def _passed(detail: str) -> Check:
    return {"verdict": "ok", "detail": detail, "fix": ""}


def _failed(step: str, detail: str) -> Check:
    return {"verdict": "failed", "detail": detail, "fix": _FIXES[step]}


def _find(tx: Tx, broker: Broker, caller: Caller, tag: str) -> tuple[sa.Row[Any], KnownSite]:
    allocation = tx.db.execute(allocations.select().where(allocations.c.tag == tag, allocations.c.is_test)).first()
    site = broker.sites.all(tx)[allocation.site_id] if allocation else None
    if not (allocation and site and (caller.admin or site.owner_id == caller.user_id)):
        raise NotFoundError(f"you have no test {tag}")
    return allocation, site
