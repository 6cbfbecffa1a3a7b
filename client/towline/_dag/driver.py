"""The loop that takes a DAG forward. One process at a time runs it, and any other can go on after a crash."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from towline._bundle import Bundle
from towline._dag.describing import read_subdag
from towline._dag.files import DagFiles, Standing
from towline._dag.scripts import Scripts
from towline._dag.sketching import Sketcher
from towline._dag.tasks import NodeTasks
from towline._submit.growing import GrowingBundle
from towline._warnings import warn
from towline_core.dag.model import Dag
from towline_core.dag.reader import read_dag_file
from towline_core.dag.scheduler import Scheduler
from towline_core.dag.scope import LiveNode
from towline_core.lifecycle import ACTIVE_LABELS

_POLL_SECONDS = 0.25
_MOST_WARNINGS = 20


def drive(bundle: Bundle, files: DagFiles, on_round: Callable[[], object]) -> None:
    """Until the DAG has ended, or none of its tasks can go on by itself. The caller holds `files.driven()`."""
    _drive_once(bundle, files, on_round)
    while any(files.requests()):  # one came just as the DAG ended
        _drive_once(bundle, files, on_round)


def _drive_once(bundle: Bundle, files: DagFiles, on_round: Callable[[], object]) -> None:
    requests = dict(files.requests())
    again = next((name for kind, name in requests.values() if kind != "cancel"), None)
    has_ended = files.standing().succeeded is not None
    if has_ended and again is None:
        for path in requests:
            path.unlink(missing_ok=True)
        return
    plan = files.plan()
    dag = read_dag_file(plan.file, Path(plan.folder))

    def sites() -> dict[str, Sequence[str]]:
        return {**{site["name"]: site.get("shared_paths", ()) for site in bundle._api.get("sites")}, **plan.sites}

    with GrowingBundle.reopen(bundle._api, bundle._home, bundle.number, sites=sites) as growing:
        driver = _Driver(bundle, growing, files, dag, again if has_ended else None)
        with contextlib.closing(driver.scripts):
            driver.run(on_round)


class _Driver:
    def __init__(self, bundle: Bundle, growing: GrowingBundle, files: DagFiles, dag: Dag, again: str | None) -> None:
        self.scripts = Scripts(bundle.number)
        self._bundle = bundle
        self._growing = growing
        self._files = files
        self._feed = growing.feed()
        self._memory = files.recall()
        self._warned: set[str] = set()
        self._standing = replace(files.standing(), stalled=None, error=None)
        self._shown: Standing | None = None
        sent = growing.additions()
        self._scheduler = Scheduler(dag, self._memory, self._read_subdag, sent, again=again)
        self._tasks = NodeTasks(growing, self._scheduler, files.plan(), self._warn)
        self._tasks.adopt(sent)
        self._sketcher = Sketcher(bundle, self._scheduler.top)

    def run(self, on_round: Callable[[], object]) -> None:
        while self._listen(0.0):
            pass  # what ended while nobody was driving
        due = 0.0
        while True:
            is_round_due = time.monotonic() >= due
            if is_round_due or self._scheduler.top.returned is not None:
                self._obey()
            self._act()
            if self._scheduler.top.returned is not None:
                return self._end()
            if is_round_due:
                self._show()
                self._sketcher.send_if_due()
                on_round()
                if self._has_stalled():
                    self._sketcher.send()
                    return self._show()
                due = time.monotonic() + _POLL_SECONDS
            if not (self._tasks.can_submit or self._scheduler.scripts):
                self._listen(min(self.scripts.next_look(), due) - time.monotonic())
            elif is_round_due:
                self._listen(0.0)

    def _listen(self, wait: float) -> bool:
        endings = self._feed.next(wait)
        self._growing.bring_home(endings)
        self._tasks.take(endings)
        return bool(endings)

    def _act(self) -> None:
        """Nothing is done in the world before the decision to do it is on disk."""
        self._carry_out()
        for live, returned, trouble in self.scripts.tend():
            self._scheduler.script_ended(live, returned, trouble)
            self._carry_out()
        self._tasks.submit(self._carry_out)

    def _carry_out(self) -> None:
        scheduler = self._scheduler
        self._files.remember(self._memory)
        stopped, scheduler.stopped = scheduler.stopped, []
        for live in stopped:
            self.scripts.stop(live)
        spans = [tasks for live in stopped if (tasks := self._tasks.drop(live))]
        if len(spans) > 1 and not scheduler.submitted:
            self._bundle.cancel()
        else:
            for tasks in spans:
                route = f"bundles/{self._bundle.number}/actions/cancel"
                self._bundle._api.call("POST", route, index=tasks.start, count=len(tasks))
        due, scheduler.scripts = scheduler.scripts, []
        for live in due:
            if live.script:
                self.scripts.add(live)

    def _obey(self) -> None:
        for path, (kind, name) in self._files.requests():
            if kind == "cancel":
                self._scheduler.cancel()
            elif self._scheduler.top.returned is not None and self._standing.succeeded is None:
                return  # for the next driver, which finds that the DAG has ended
            else:
                self._scheduler.retry(name)
            if kind == "rerun":
                self._tasks.resubmit_changed()
            self._carry_out()
            if kind == "rerun":
                self._bundle.release()
            self._show()
            path.unlink(missing_ok=True)

    def _has_stalled(self) -> bool:
        """Only held tasks are left, or the bundle is paused."""
        if self.scripts or self._scheduler.scripts or self._tasks.can_submit:
            return False
        status = self._bundle.status()
        if status.states.keys() & ({"running"} if status.paused else ACTIVE_LABELS):
            return False
        if self._listen(0.0) or any(reason["kind"] == "releasing" for reason in self._bundle.why()):
            return False
        self._standing.stalled = dict(status.states)
        return True

    def _end(self) -> None:
        self._carry_out()
        if self._bundle.status().states.keys() & {*ACTIVE_LABELS, "held"}:
            self._bundle.cancel()  # those of nodes that an edit has removed
        self._sketcher.send()
        self._growing.close()
        top = self._scheduler.top
        self._show(succeeded=top.returned == 0, is_complete=top.is_complete)
        if top.is_complete:
            self._files.save_plan(replace(self._files.plan(), environment={}))

    def _show(self, succeeded: bool | None = None, is_complete: bool = False) -> None:
        self._files.remember(self._memory)
        nodes: Counter[str] = Counter()
        for stage, count in self._scheduler.top.stages.items():
            nodes[stage.state] += count
        self._standing = replace(
            self._standing, nodes=dict(+nodes), scripts=len(self.scripts), succeeded=succeeded, is_complete=is_complete
        )
        if self._standing != self._shown:
            self._files.save_standing(self._standing)
            self._shown = replace(self._standing)

    def _read_subdag(self, live: LiveNode) -> Dag:
        dag = read_subdag(live)
        for warning in dag.warnings:
            self._warn(warning)
        return dag

    def _warn(self, warning: str) -> None:
        if len(self._warned) < _MOST_WARNINGS and warning not in self._warned:
            self._warned.add(warning)
            warn(warning)
