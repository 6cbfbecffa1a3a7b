"""Take in what a pilot says of its grants. Only the current grant can change a task, so repeats change nothing."""

from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.duplicates import copies
from towline_broker.pilots import seats
from towline_broker.pilots.conclusions import conclude, interruption, is_good
from towline_broker.scheduling.pool import Session
from towline_broker.store.blobs import used
from towline_broker.store.tables import Loan
from towline_broker.tasks import checkpoints, poison, probation
from towline_broker.tasks.ledger import Ledger, Task, TaskKey
from towline_core.lifecycle import Cause, State
from towline_wire.sync import GrantId, Payload, Result, SyncRequest, payloads

_PAYLOAD_KEYS = ("stdout", "stderr", "files", "more_files", "checkpoint")
_UNSETTLED = (State.QUEUED, State.RUNNING)


def take_reports(ledger: Ledger, broker: Broker, requests: dict[Session, SyncRequest]) -> dict[Session, list[GrantId]]:
    """Gives the grants that each pilot claims to hold but no longer has a right to."""
    loaded = ledger.load(grant[:2] for request in requests.values() for grant in _mentioned(request))
    unsettled = [task for task in loaded.values() if task.state in _UNSETTLED]
    stale = {session: _take_report(ledger, broker, session, request, loaded) for session, request in requests.items()}
    # For all at once, since the counts in the store lack the successes that this ledger holds.
    _watch_first_tasks(ledger, unsettled)
    return stale


def _mentioned(request: SyncRequest) -> list[GrantId]:
    grants = [grant for grant, _ in request["started"]]
    for each in (*request["ended"], *request.get("checkpoints", ())):
        grants.append(each["grant"])
    return grants + request["inventory"]["grants"] if request["inventory"] else grants


def _take_report(
    ledger: Ledger, broker: Broker, session: Session, request: SyncRequest, loaded: dict[TaskKey, Task]
) -> list[GrantId]:
    inventory = request["inventory"]["grants"] if request["inventory"] else []

    def claim(grant: GrantId) -> Task | None:
        task = loaded.get(grant[:2])
        if task is None or task.pilot_id != session.id or task.grants != grant[2]:
            return None
        task.loan = task.loan or Loan.LENT  # it lapsed with the lease, and nobody has taken it since
        return task

    seated = seats.open_seats(ledger.tx, session)
    stale = [grant for grant in inventory if claim(grant) is None and grant not in seated]
    if seated:
        stale += _take_seat_reports(ledger, broker, session, request, seated)
    for grant, age in request["started"]:
        if task := claim(grant):
            _start(ledger, task, ledger.tx.now - age)
    for saved in request.get("checkpoints", ()):
        if (task := claim(saved["grant"])) and has_uploaded(ledger, broker, task, {"checkpoint": [saved["archive"]]}):
            _keep_checkpoint(ledger, broker, task, [saved["archive"]])
    for result in request["ended"]:
        if task := claim(result["grant"]):
            _end(ledger, broker, session, task, result, session.host)
    if request["inventory"]:
        held = set(inventory)
        for task in ledger.lent_to(session.id):
            if task.loan and task.pilot_id == session.id and (task.bundle_id, task.idx, task.grants) not in held:
                take_back(ledger, task, f"its pilot on {session.host} no longer had it")
    return stale


def unseat(ledger: Ledger, broker: Broker, session: Session) -> None:
    """For a pilot that has gone. The tasks that it had a part in cannot go on without it."""
    for seat in seats.open_seats(ledger.tx, session).values():
        _vacate(ledger, broker, session, seat, _lost(seat))


def take_back(ledger: Ledger, task: Task, reason: str) -> None:
    """For a grant that its pilot will not report on, as far as we know."""
    if task.state == State.RUNNING or (task.started and task.loan == Loan.REVOKED):
        ledger.close_attempt(task, None)
    if task.state == State.RUNNING:
        ledger.move(task, Cause.INTERRUPTED, reason, in_attempt=True)
        if duplicate := copies.successor(ledger, task):
            _pass_on(ledger, task, duplicate)
            return
    if task.loan == Loan.REVOKED:
        task.pilot_id = None
    task.loan = Loan.NONE


def _take_seat_reports(
    ledger: Ledger, broker: Broker, session: Session, request: SyncRequest, seated: dict[GrantId, sa.Row[Any]]
) -> list[GrantId]:
    """Gives the grants that the pilot must stop."""
    now, stops = ledger.tx.now, []
    started, ended = dict(request["started"]), {result["grant"]: result for result in request["ended"]}
    for grant, seat in seated.items():
        if grant in started:
            _start(ledger, ledger.load([grant[:2]])[grant[:2]], now - started[grant])
        is_dropped = request["inventory"] and not seat.command and grant not in request["inventory"]["grants"]
        if grant in ended or is_dropped:
            _vacate(ledger, broker, session, seat, ended.get(grant) or _lost(seat))
        elif seat.command and (seats.is_called_off(seat, now) or not session.working):
            _vacate(ledger, broker, session, seat, {"outcome": "returned"})
        elif seats.is_called_off(seat, now):
            stops.append(grant)
    return stops


def _lost(seat: sa.Row[Any]) -> Result:
    return {"outcome": "evicted" if seat.started else "returned"}


def _vacate(ledger: Ledger, broker: Broker, session: Session, seat: sa.Row[Any], result: Result) -> None:
    (task,) = ledger.load([(seat.bundle_id, seat.idx)]).values()
    if result["outcome"] != "returned":
        _start(ledger, task, ledger.tx.now - result.get("age", 0.0) - result.get("runtime", 0.0))
    if last := seats.vacate(ledger, session, seat, result):
        _end(ledger, broker, session, task, *last)


def _start(ledger: Ledger, task: Task, at: float) -> None:
    if not task.started:
        ledger.open_attempt(task, at)
    if task.state == State.QUEUED and task.loan == Loan.LENT:
        ledger.move(task, Cause.STARTED, at=at, in_attempt=True)


def _end(ledger: Ledger, broker: Broker, session: Session, task: Task, result: Result, host: str) -> None:
    if result["outcome"] != "returned" or task.started:
        _start(ledger, task, ledger.tx.now - result.get("age", 0.0) - result.get("runtime", 0.0))
        if not has_uploaded(ledger, broker, task, result):
            result = {"outcome": "stopped", "runtime": result.get("runtime", 0.0)}
        if result.get("checkpoint"):
            _keep_checkpoint(ledger, broker, task, result["checkpoint"])
        ledger.close_attempt(task, result)
        if task.loan == Loan.LENT:
            if ledger.group(task).needs.duplicate_stragglers and _yields(ledger, task, result, host):
                return
            conclude(ledger, broker, session, task, result, host)
        if task.state == State.DONE and (group := ledger.group(task)).needs.checkpoints:
            checkpoints.drop(ledger.tx, broker, group.owner_id, task)
    task.loan, task.pilot_id = Loan.NONE, None


def _yields(ledger: Ledger, task: Task, result: Result, host: str) -> bool:
    """Only a good result counts while a duplicate may yet bring one. A failure waits for none that has not started."""
    duplicate = None if is_good(ledger.group(task), result) else copies.successor(ledger, task)
    has_failed = result["outcome"] in ("exited", "error")
    if duplicate is None or (has_failed and duplicate.started is None):
        return False
    what = f"it failed on {host}" if has_failed else interruption(result, host)
    ledger.move(task, Cause.INTERRUPTED, f"{what}; its duplicate goes on", in_attempt=True)
    _pass_on(ledger, task, duplicate)
    return True


def _pass_on(ledger: Ledger, task: Task, duplicate: copies.Copy) -> None:
    copies.take_over(ledger, task, duplicate, original_runs=False)
    if duplicate.started is not None:
        _start(ledger, task, duplicate.started)


def _keep_checkpoint(ledger: Ledger, broker: Broker, task: Task, archives: list[Payload]) -> None:
    checkpoints.keep(ledger.tx, broker, ledger.group(task).owner_id, task, archives)
    poison.clear(ledger, task)


def _watch_first_tasks(ledger: Ledger, reported: list[Task]) -> None:
    failed = [task for task in reported if task.state in (State.FAILED, State.HELD)]
    if failed:
        fruitful = {task.bundle_id for task in reported if task.state == State.DONE}
        for bundle in sorted({task.bundle_id for task in failed} - fruitful):
            probation.note_failures(ledger, bundle, [task for task in failed if task.bundle_id == bundle])


def has_uploaded(ledger: Ledger, broker: Broker, task: Task, result: Result) -> bool:
    """Outputs are durable before the result is, and a result cites only its own task's uploads."""
    if result.keys().isdisjoint(_PAYLOAD_KEYS):
        return True
    cited = {payload["digest"] for payload in payloads(result) if "digest" in payload}
    if not cited:
        return True
    own = used(ledger.tx, task.bundle_id, task.idx, cited)
    return cited == broker.blobs.present(ledger.tx, ledger.group(task).owner_id, own)
