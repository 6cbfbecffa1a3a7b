"""Words for ready tasks that something could run: what stands between them and it."""

from collections import Counter

from towline_broker.broker import Broker
from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.matching import layout, obstacle, room_needed
from towline_broker.scheduling.pool import Session
from towline_broker.scheduling.shares import load_shares
from towline_broker.sites.situation import situation
from towline_broker.store.writer import Tx
from towline_broker.tasks.catalog import Group
from towline_broker.why.at_sites import at_site
from towline_broker.why.by_history import estimates_for, passed_over
from towline_broker.why.reason import Reason
from towline_core.wording import counted, listed
from towline_wire.units import format_duration

# Where pilots and sites each have a reason, the first of these kinds leads, and the others are its details.
_TELLING = (
    "site_error",
    "site_closed",
    "batch_queue",
    "reservation",
    "spending",
    "draining",
    "priority",
    "share",
    "cap",
)


def waiting(tx: Tx, broker: Broker, queue: Queue, demand: Demand) -> Reason:
    if not queue.available(demand):
        return capped(queue, demand)
    sessions = [session for session in broker.pool.sessions.values() if not obstacle(demand, session.offer, tx.now)]
    situations = [situation(tx, site) for site in broker.sites.all(tx).values() if site.in_use]
    if demand.timing:
        sessions = [session for session in sessions if demand.may_start_at(session.offer.site)]
        situations = [here for here in situations if demand.may_start_at(here.site.spec.name)]
    worthy = [session for session in sessions if session.is_worth_a_try(demand, tx.now)]
    reasons = [_at_pilots(tx, queue, demand, worthy)] if worthy else []
    if spurned := [each for each in set(sessions) - set(worthy) if each.free.cpus > 0 or not worthy]:
        what = f"{counted(len(spurned), 'pilot')} {'is' if len(spurned) == 1 else 'are'}"
        reasons.append(passed_over(demand, what, spurned, tx.now))
    reasons += [at_site(demand, here, situations) for here in situations if here.fitting(demand)]
    if not reasons:
        return Reason("carbon", demand.ready, "the site that was planned for them has gone, so they are planned anew")
    first, *others = sorted(reasons, key=_rank)
    first.details += [f"Also: {other.message}" for other in others]
    first.details += estimates_for(demand, (here.site for here in situations), tx.now)
    first.stuck = all(reason.stuck for reason in reasons)
    return first


def _rank(reason: Reason) -> int:
    """What they do wait for says more than what they are kept from."""
    return _TELLING.index(reason.kind) if reason.kind in _TELLING else len(_TELLING) + (reason.kind == "odds")


def capped(queue: Queue, demand: Demand) -> Reason:
    cap = min(demand.caps, key=lambda cap: (demand.caps[cap] <= queue.limit(demand, cap), queue.allowed(demand, cap)))
    if cap.startswith("#"):
        return Reason("cap", demand.ready, f"max_materialize lets {demand.group.needs.max_materialize} run at a time")
    limit = f"needs {demand.caps[cap]:g} of the concurrency limit {cap}, which is {queue.limit(demand, cap):g}"
    fix, is_stuck = f"An admin can raise it with `towline limit {cap} N`.", not queue.could_ever_lend(demand)
    message = limit if is_stuck else f"{limit}, with {queue.in_use[cap]:g} in use"
    return Reason(
        "cap", demand.ready, message, fix, task=demand.group.example, key="concurrency_limits", stuck=is_stuck
    )


def _at_pilots(tx: Tx, queue: Queue, demand: Demand, sessions: list[Session]) -> Reason:
    group, count = demand.group, demand.ready
    present = [session for session in sessions if session.stays_open(demand, tx.now)]
    if not present:
        return Reason("leaving", count, "the pilots that fit take no such task now, and leave as their tasks end")
    if all(session.resting for session in present):
        said = listed(sorted({f"{session.host}, as {session.resting}" for session in present}), 3)
        return Reason("resting", count, f"the pilots that fit take no task now: {said}")
    sessions = [session for session in present if not session.resting]
    suited = [session for session in sessions if session.suits(demand, tx.now)]
    if not suited:
        if shunned := sorted({session.host for session in sessions if session.is_shunned_by(group, tx.now)}):
            message = f"{listed(shunned, 3)} failed several of its tasks in a row, so other nodes go first for a while"
            return Reason("suspect", count, message)
        if any(session.has_time(demand, tx.now) for session in sessions):
            return Reason(
                "bound", count, "the pilots that fit have run other users' bare tasks, and now serve only them"
            )
        left = format_duration(max(0.0, max(session.deadline for session in sessions) - tx.now))
        return Reason(
            "time", count, f"needs {format_duration(demand.runtime or 0)}; no pilot has more than {left} left"
        )
    if group.needs.crowd and all(session.room_for_suspects(group.needs.crowd, Counter()) <= 0 for session in suited):
        message = f"its last pilots died, so only {group.needs.crowd} such may run on a pilot, to find the one at fault"
        return Reason("quarantine", count, message)
    if draining := sum(session.draining_for == group for session in suited):
        return Reason(
            "draining", count, f"room is being kept for it on {counted(draining, 'pilot')}, as other tasks end"
        )
    with_room = [
        s for s in suited if s.working and not s.draining_for and room_needed(group, s.offer, tx.now).fit_in(s.free)
    ]
    if _are_enough(group, with_room, tx.now):
        return Reason("starting", count, "a pilot has room, and is being called")
    if not _are_enough(group, suited, tx.now):
        return Reason("nodes", count, "it spans nodes, and no allocation has enough pilots that could take it")
    running = {other for session in suited for other in (*session.lanes, *session.groups)}
    busy = f"every pilot that fits ({len(suited)}) is busy"
    ahead = [other.group for other in queue.demands if other.ready and other.group.owner_id == group.owner_id]
    if higher := {
        str(other.bundle) for other in ahead if other in running and other.needs.priority > group.needs.priority
    }:
        fix = f"`towline edit {group.bundle} priority=N` moves it ahead."
        return Reason(
            "priority", count, f"{busy}; tasks of bundle {listed(sorted(higher))} have a higher priority", fix
        )
    if any(other.owner_id != group.owner_id for other in running):
        return Reason("share", count, f"{busy}; {_share(tx, demand, suited)}")
    if others := sorted({other.bundle for other in running} - {group.bundle}):
        noun = "bundles" if len(others) > 1 else "bundle"
        return Reason("busy", count, f"{busy}, with your {noun} {listed([str(number) for number in others])}")
    return Reason("busy", count, f"{busy} with this bundle" if running else f"{busy} or leaving")


def _are_enough(group: Group, sessions: list[Session], now: float) -> bool:
    """For one task, which may need several pilots of one allocation."""
    peers = Counter(session.allocation_id for session in sessions)
    return any(peers[session.allocation_id] >= len(layout(group, session.offer, now)) for session in sessions)


def _share(tx: Tx, demand: Demand, sessions: list[Session]) -> str:
    owner, shares = demand.group.owner_id, load_shares(tx)
    cores: Counter[int] = Counter()
    for group, lanes in (booked for session in sessions for booked in session.lanes.items()):
        cores[group.owner_id] += lanes * group.resources.cpus
    others = cores.keys() - {owner}
    share = shares.by_user[owner]
    standing = f"your recent use is {share.recent_cores:.2f} cores"
    standing += f", and your group {share.group} has weight {share.weight:g}" if share.group else ""
    has = f"you have {cores[owner]} of the {cores.total()} cores in use ({standing})"
    if all(shares.claim(owner, cores) < shares.claim(other, cores) for other in others):
        return f"by fair share you are next, as running tasks end; {has}"
    return f"by fair share with {counted(len(others), 'other user')} {has}"
