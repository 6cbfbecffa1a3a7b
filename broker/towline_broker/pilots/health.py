"""Set aside a node that fails tasks which succeed elsewhere.

A run of failures only makes a node a suspect: the tasks may be bad. So they are run again, one at a time, on a node
that is doing well, and only their success there counts against it.
"""

from itertools import islice

from towline_broker.scheduling.pool import Pool, Record, Session
from towline_broker.tasks.ledger import Ledger, Task, TaskKey
from towline_broker.tasks.policy import Verdict
from towline_core.lifecycle import Cause, State
from towline_wire.units import format_duration

_PROOFS = 2
_SHUNNING_SECONDS = 60.0
_ASIDE_SECONDS = 600.0
_MOST_DOUBLINGS = 5
_BUNDLES_KEPT = 100


def why_set_aside(pool: Pool, session: Session, now: float) -> str | None:
    until, _, bundle = pool.set_aside.get(session.node, (0.0, 0, 0))
    if now >= until:
        return None
    left = format_duration(round(until - now))
    return f"it is set aside for {left}, having failed tasks of bundle {bundle} that succeed elsewhere"


def note_success(ledger: Ledger, pool: Pool, session: Session, task: Task, runtime: float) -> None:
    pool.news.tell("success", (session.id, task.bundle_id, task.idx, runtime))
    if doubted := weigh_success(pool, session, task.bundle_id, task.idx, runtime, ledger.tx.now):
        _run_again(ledger, doubted)


def note_failure(ledger: Ledger, pool: Pool, session: Session, task: Task) -> None:
    pool.news.tell("failure", (session.id, task.bundle_id, task.idx))
    _run_again(ledger, weigh_failure(pool, session, task.bundle_id, task.idx, ledger.tx.now))


def weigh_success(pool: Pool, session: Session, bundle: int, index: int, runtime: float, now: float) -> list[TaskKey]:
    """Changes only the pool, and gives the tasks to run again."""
    record, doubted = _record(session, bundle), []
    record.successes += 1
    if record.failed:
        _clear(pool, record)
    for suspect in _suspects_elsewhere(pool, record):
        if not record.is_reliable:
            _clear(pool, suspect)
            continue
        suspect.proofs += suspect.failed.pop(index, False)
        if suspect.proofs >= _PROOFS:
            doubted += _failed_on(suspect, len(suspect.failed))
            _set_aside(pool, suspect, now)
        else:
            suspect.shunned_until = now + max(_SHUNNING_SECONDS, 3 * runtime)
            doubted += _failed_on(suspect, 1)
    return doubted


def weigh_failure(pool: Pool, session: Session, bundle: int, index: int, now: float) -> list[TaskKey]:
    record = _record(session, bundle)
    record.failures += 1
    record.failed[index] = True
    for suspect in _suspects_elsewhere(pool, record) if record.successes else ():
        if index in suspect.failed:
            _clear(pool, suspect)
    # Ever more rarely, since a bad bundle may fail a million times, and this looks at every pilot.
    if record.is_suspect and (not record.reviews or record.failures >= 3 << record.reviews):
        return _review(pool, record, now)
    return []


def _review(pool: Pool, record: Record, now: float) -> list[TaskKey]:
    """Keep the bundle from this node, if another that has tasks of it may do better."""
    suspects = pool.suspects.setdefault(record.bundle, [])
    suspects += [] if record.reviews else [record]
    record.reviews += 1
    _forget_oldest(pool.suspects)
    others = [
        session.records.get(record.bundle) or Record(session.node, record.bundle)
        for session in pool.sessions.values()
        if record.bundle in session.records or any(group.bundle == record.bundle for group in session.groups)
    ]
    hopeful = [other for other in others if other.node != record.node and not other.is_suspect]
    if not hopeful:
        for suspect in suspects:
            suspect.shunned_until = 0.0
        return []
    record.shunned_until = now + _SHUNNING_SECONDS * 2 ** min(record.reviews - 1, _MOST_DOUBLINGS)
    return _failed_on(record, 1) if any(other.is_reliable for other in hopeful) else []


def _set_aside(pool: Pool, suspect: Record, now: float) -> None:
    _, times, _ = pool.set_aside.get(suspect.node, (0.0, 0, 0))
    until = now + _ASIDE_SECONDS * 2 ** min(times, _MOST_DOUBLINGS)
    pool.set_aside[suspect.node] = (until, times + 1, suspect.bundle)
    for session in pool.sessions.values():
        if session.node == suspect.node:
            session.resting, session.working = why_set_aside(pool, session, now), False
    _clear(pool, suspect)


def _failed_on(suspect: Record, count: int) -> list[TaskKey]:
    return [(suspect.bundle, index) for index in islice(suspect.failed, count)]


def _run_again(ledger: Ledger, chosen: list[TaskKey]) -> None:
    for task in ledger.load(chosen).values():
        if task.state == State.FAILED:
            Verdict(Cause.RETRIED, "it failed on a node that fails what others run").apply(ledger, task)


def _clear(pool: Pool, record: Record) -> None:
    if record in pool.suspects.get(record.bundle, ()):
        pool.suspects[record.bundle].remove(record)
    record.failed, record.proofs, record.reviews, record.shunned_until = {}, 0, 0, 0.0


def _suspects_elsewhere(pool: Pool, record: Record) -> list[Record]:
    return [suspect for suspect in pool.suspects.get(record.bundle, ()) if suspect.node != record.node]


def _record(session: Session, bundle: int) -> Record:
    if bundle not in session.records:
        session.records[bundle] = Record(session.node, bundle)
        _forget_oldest(session.records)
    return session.records[bundle]


def _forget_oldest(by_bundle: dict[int, Record] | dict[int, list[Record]]) -> None:
    if len(by_bundle) > _BUNDLES_KEPT:
        del by_bundle[next(iter(by_bundle))]
