"""What a task's own rules say: when it ends (`on_exit_*`, retries) and from time to time (`periodic_*`)."""

import math
import signal
from dataclasses import dataclass

from towline_broker.tasks import growth, ranks
from towline_broker.tasks.catalog import Group, find_or_add_group
from towline_broker.tasks.ledger import Ledger, Task
from towline_broker.tasks.needs import Needs
from towline_core.classad import Ad, Value, as_number, is_true, parse
from towline_core.lifecycle import Cause, State
from towline_wire.sync import Limit, Result
from towline_wire.units import KB, MB, format_size

# HTCondor's HoldReasonCode values, which release expressions test.
HELD_BY_USER, HELD_BY_POLICY, HELD_UNEXPANDABLE, HELD_AT_SUBMISSION, HELD_FOR_RUNTIME = 1, 3, 14, 15, 46
HELD_BY_TOWLINE = 26  # its code for a policy of the system
LIMIT_HOLDS: dict[Limit, tuple[int, int]] = {"memory": (34, 102), "disk": (34, 104), "runtime": (47, 0)}  # and subcodes
RETRIED_WITH_MORE = "; retry_request_memory gives it "
_SIGNAL_NAMES = {number.value: f" ({number.name})" for number in signal.Signals}
_LOOK_AHEAD_SECONDS = (0, 10, 60, 600, 3600, 86400)
_JOB_STATUS = {State.WAITING: 1, State.QUEUED: 1, State.RUNNING: 2, State.HELD: 5}


@dataclass(frozen=True, slots=True)
class Verdict:
    cause: Cause
    reason: str | None = None
    hold_code: int | None = None
    hold_subcode: int | None = None
    needs: Needs | None = None  # new ones, for its next attempt
    spends_retry: bool = True

    def apply(self, ledger: Ledger, task: Task, *, in_attempt: bool = False, has_outputs: bool = False) -> None:
        task.hold_code, task.hold_subcode = self.hold_code, self.hold_subcode
        ledger.move(task, self.cause, self.reason, in_attempt=in_attempt, has_outputs=has_outputs)
        task.holds += self.cause == Cause.HELD
        if self.cause == Cause.RETRIED:
            task.completions = 0
        task.completions -= not self.spends_retry
        if self.needs:
            task.group_id = find_or_add_group(ledger.tx, task.bundle_id, self.needs, task.idx)


_SUCCESS = Verdict(Cause.SUCCEEDED)


def judge_end(group: Group, task: Task, result: Result, now: float) -> Verdict:
    """For an attempt that ended by itself. `task.completions` already counts it."""
    if "exceeded" in result:
        return _judge_overrun(group.needs, task, result)
    needs = group.needs
    problem = _problem(result, needs.success_exit_code)
    if not needs.policy:
        if problem is None:
            return _SUCCESS
        return Verdict(Cause.REPEATED if task.completions <= (needs.max_retries or 0) else Cause.FAILED, problem)
    rules = _Rules(group, task, result, now)
    if rules.holds("on_exit_hold"):
        return rules.hold("on_exit_hold")
    if needs.max_retries is None:
        again = rules.denies("on_exit_remove")
    else:
        gives_up = rules.holds("on_exit_remove") or rules.holds("retry_until")
        again = problem is not None and task.completions <= needs.max_retries and not gives_up
    if again:
        return Verdict(Cause.REPEATED, problem or "on_exit_remove is false")
    return _SUCCESS if problem is None else Verdict(Cause.FAILED, problem)


def judge_periodic(group: Group, task: Task, last: Result, now: float) -> Verdict | None:
    """`last` is what is known of the task's latest attempt."""
    rules = _Rules(group, task, last, now)
    if task.state != State.HELD and rules.holds("periodic_hold"):
        return rules.hold("periodic_hold")
    if task.state == State.HELD and task.hold_code != HELD_BY_USER and rules.holds("periodic_release"):
        return Verdict(Cause.RELEASED, rules.quote("periodic_release"))
    if rules.holds("periodic_remove"):
        return Verdict(Cause.CANCELLED, rules.quote("periodic_remove"))
    return None


def will_be_released(group: Group, task: Task, last: Result, now: float) -> bool:
    """Whether `periodic_release` is true now, or will be within a day as the clock moves on."""
    verdicts = (judge_periodic(group, task, last, now + ahead) for ahead in _LOOK_AHEAD_SECONDS)
    return next((verdict.cause for verdict in verdicts if verdict), None) == Cause.RELEASED


def _judge_overrun(needs: Needs, task: Task, result: Result) -> Verdict:
    """As in HTCondor, the rules for an exit do not apply, and `periodic_release` does."""
    limit = result["exceeded"]
    reason = _problem({"error": result.get("error") or f"went over its {limit}"}, 0) or ""
    if limit == "memory":
        if larger := growth.with_next_memory(needs):
            reason += RETRIED_WITH_MORE + format_size(growth.memory_per_rank(larger))
            return Verdict(Cause.REPEATED, reason, needs=larger, spends_retry=False)
        if diagnosis := ranks.diagnose(result.get("rank_memory", []), result.get("peak_memory", 0)):
            reason += f": {diagnosis}"
    needs = needs if limit == "runtime" else growth.with_usage(needs, result, task.attempts)
    return Verdict(Cause.HELD, reason, *LIMIT_HOLDS[limit], needs=needs, spends_retry=False)


class _Rules:
    def __init__(self, group: Group, task: Task, result: Result, now: float) -> None:
        self._policy = group.needs.policy
        self._ad = _task_ad(group, task, result, now)
        self._now = now

    def holds(self, key: str) -> bool:
        return is_true(self._value(key))

    def denies(self, key: str) -> bool:
        return as_number(self._value(key)) == 0

    def hold(self, key: str) -> Verdict:
        reason, subcode = self._value(f"{key}_reason"), self._value(f"{key}_subcode")
        text = reason[:1000] if isinstance(reason, str) and reason else self.quote(key)
        return Verdict(
            Cause.HELD, text, HELD_BY_POLICY, subcode if type(subcode) is int and abs(subcode) < 2**31 else 0
        )

    def quote(self, key: str) -> str:
        return f"{key} is true: {self._policy[key]}"

    def _value(self, key: str) -> Value:
        return parse(self._policy.get(key, "undefined")).evaluate(self._ad, None, self._now)


def _task_ad(group: Group, task: Task, result: Result, now: float) -> Ad:
    since = task.since or group.submitted
    peak = result.get("peak_memory", 0) // (group.needs.mpi_ranks or 1) or None  # per rank, as RequestMemory is
    running = task.state == State.RUNNING
    facts: dict[str, Value | None] = {
        "ProcId": task.idx,
        "JobStatus": _JOB_STATUS[State(task.state)],
        "EnteredCurrentStatus": int(since),
        "JobMaxRetries": group.needs.max_retries,
        "JobSuccessExitCode": group.needs.success_exit_code,
        "JobStartDate": task.first_started and int(task.first_started),
        "JobCurrentStartDate": int(since) if running else None,
        "JobCurrentStartExecutingDate": int(since) if running else None,
        "NumJobStarts": task.attempts,
        "NumShadowStarts": task.attempts,
        "JobRunCount": task.attempts,
        "NumJobCompletions": task.completions,
        "NumHolds": task.holds,
        "NumSystemHolds": task.holds,
        "HoldReason": task.reason if task.state == State.HELD else None,
        "HoldReasonCode": task.hold_code,
        "HoldReasonSubCode": task.hold_subcode,
        "ExitBySignal": "signal" in result,
        "ExitCode": result.get("exit_code"),
        "ExitStatus": result.get("exit_code", 0),
        "ExitSignal": result.get("signal"),
        "RemoteWallClockTime": result.get("runtime", now - since if running else 0.0),
        "RemoteUserCpu": result.get("cpu_time", 0.0),
        "MemoryUsage": peak and math.ceil(peak / MB),
        "ResidentSetSize": peak and peak // KB,
        "DiskUsage": result["peak_disk"] // KB if "peak_disk" in result else None,
    }
    return group.ad.updated({name: value for name, value in facts.items() if value is not None})


def _problem(result: Result, success_exit_code: int) -> str | None:
    if error := result.get("error"):
        return error[:1000].encode(errors="backslashreplace").decode()
    if number := result.get("signal"):
        return f"killed by signal {number}{_SIGNAL_NAMES.get(number, '')}"
    if result.get("exit_code") == success_exit_code:
        return None
    expected = f", but success_exit_code is {success_exit_code}" if success_exit_code else ""
    return f"exit code {result.get('exit_code')}{expected}"
