"""What becomes of a task once the attempt that counts has ended."""

import math

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.pilots import health
from towline_broker.scheduling.matching import mismatch
from towline_broker.scheduling.pool import Session
from towline_broker.store.tables import attempts
from towline_broker.tasks import checkpoints
from towline_broker.tasks.catalog import Group, find_or_add_group
from towline_broker.tasks.ledger import Ledger, Task
from towline_broker.tasks.policy import HELD_FOR_RUNTIME, Verdict, judge_end
from towline_core.lifecycle import Cause, State
from towline_wire.sync import Result
from towline_wire.units import format_duration

# A task that was killed after this share of its pilot's whole time would fare no better on another like it.
_WHOLE_LIFE = 0.85
# How often a task is tried, free of charge, when it is its node that says it is at fault.
_TRIES_ON_BAD_NODES = 3
_INTERRUPTIONS = {
    "evicted": "its pilot on {} was evicted",
    "walltime": "its pilot on {} ran out of wall time",
    "checkpointed": "it exited on {} to save its state",
}


def is_good(group: Group, result: Result) -> bool:
    has_succeeded = result.get("exit_code") == group.needs.success_exit_code and "error" not in result
    return result["outcome"] == "exited" and has_succeeded


def interruption(result: Result, host: str) -> str:
    return _INTERRUPTIONS.get(result["outcome"], "its pilot on {} could not finish it").format(host)


def conclude(ledger: Ledger, broker: Broker, session: Session, task: Task, result: Result, host: str) -> None:
    if result["outcome"] in ("exited", "error"):
        _judge(ledger, broker, session, task, result, host)
        return
    has_saved = ledger.group(task).needs.checkpoints and checkpoints.has_progressed(ledger.tx, task)
    if result["outcome"] == "walltime" and not has_saved:
        _raise_estimate(ledger, broker, session, task, result.get("runtime", 0.0)).apply(ledger, task, in_attempt=True)
    else:
        what = interruption(result, host)
        ledger.move(task, Cause.INTERRUPTED, what + "; it goes on from its checkpoint" * has_saved, in_attempt=True)


def _judge(ledger: Ledger, broker: Broker, session: Session, task: Task, result: Result, host: str) -> None:
    group, now = ledger.group(task), ledger.tx.now
    has_failed = "error" in result or result.get("exit_code") != group.needs.success_exit_code
    is_excused = has_failed and (
        (result.get("blames_node") and _free_tries(ledger, task) + 1 < _TRIES_ON_BAD_NODES)
        or health.why_set_aside(broker.pool, session, now)
    )
    if is_excused:
        reason = f"{host} failed it: {result.get('error', 'that node is set aside')[:1000]}"
        ledger.move(task, Cause.INTERRUPTED, reason.encode(errors="backslashreplace").decode(), in_attempt=True)
    else:
        task.completions += 1
        verdict = judge_end(group, task, result, now)
        has_outputs = group.has_streams or "files" in result or "left_behind" in result
        verdict.apply(ledger, task, in_attempt=True, has_outputs=has_outputs and verdict.cause != Cause.REPEATED)
    # A gang's failure is no one node's, and neither is a limit, nor an exit status that the task's own rules expect.
    if task.pilot_id is None or "exceeded" in result:
        return
    if not has_failed:
        health.note_success(ledger, broker.pool, session, task, result.get("runtime", 0.0))
    elif task.state != State.HELD and "on_exit_remove" not in group.needs.policy:
        health.note_failure(ledger, broker.pool, session, task)


def _free_tries(ledger: Ledger, task: Task) -> int:
    """The earlier attempts that failed without spending a retry. Evictions are not among them."""
    earlier = (attempts.c.bundle_id == task.bundle_id, attempts.c.idx == task.idx, attempts.c.number < task.attempts)
    ended = sa.select(sa.func.count()).where(*earlier, attempts.c.outcome.in_(("exited", "error")))
    tries = (ledger.tx.db.scalar(ended) or 0) - task.completions
    # A chain of checkpoints may meet any number of bad nodes in its life.
    if latest := checkpoints.find(ledger.tx, task.bundle_id, task.idx):
        return min(tries, ledger.tx.db.scalar(ended.where(attempts.c.started > latest.saved)) or 0)
    return tries


def _raise_estimate(ledger: Ledger, broker: Broker, session: Session, task: Task, runtime: float) -> Verdict:
    """After a wall-time kill the task insists on twice the time, until nothing offers more."""
    tx, group = ledger.tx, ledger.group(task)
    offers = [offer for site in broker.sites.all(tx).values() for offer in site.offers.values()]
    offers += [other.offer for other in broker.pool.sessions.values()]
    longest = max([session.offer.walltime, *(o.walltime for o in offers if mismatch(group, o, tx.now) is None)])
    outlasted = group.needs.outlasted or 0.0
    had_whole_life = runtime >= _WHOLE_LIFE * session.first_time_left or outlasted >= session.offer.walltime
    ledger.note_lower_bound(task, runtime)
    ran = f"was stopped by its pilot's wall time after {format_duration(runtime)}"
    if had_whole_life and session.offer.walltime >= longest:
        reason = f"outgrew every shape: it was stopped by the longest wall time, {format_duration(longest)}"
        return Verdict(Cause.HELD, reason, HELD_FOR_RUNTIME)
    # Powers of two, so that the tasks of one bundle fall into few groups.
    raised = 2.0 ** math.ceil(math.log2(max(1.5 * runtime, 2 * outlasted, 1.0)))
    needs = group.needs.model_copy(update={"outlasted": min(raised, longest)})
    task.group_id = find_or_add_group(tx, task.bundle_id, needs, task.idx)
    return Verdict(Cause.INTERRUPTED, ran)
