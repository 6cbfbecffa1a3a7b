"""A bundle that is a DAG. It is judged by its nodes, and steered through its driver."""

import math
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

from towline._bundle import Bundle
from towline._dag.background import keep_driven, start_driver
from towline._dag.files import DagFiles, Standing, dag_files
from towline._dag.reasons import node_reasons
from towline._dag.status import DagStatus
from towline._results import Results
from towline._status import Status
from towline._warnings import warn
from towline_core.errors import InputError, NotFoundError, TowlineError, did_you_mean

_POLL_SECONDS = 0.1


def with_nodes(bundle: Bundle, *, drives: bool = False) -> Bundle:
    """The bundle as a DAG, if it is one of this TOWLINE_HOME's. If it `drives`, waiting for it takes it forward."""
    files = dag_files(bundle._api, bundle._home, bundle.number)
    return DagBundle(bundle, files, drives=drives) if files else bundle


class DagBundle(Bundle):
    def __init__(self, plain: Bundle, files: DagFiles, *, drives: bool = False) -> None:
        super().__init__(plain._api, plain._home, plain.number, plain.count, plain._while_waiting)
        self.files = files
        self._drives = drives
        self._tries: list[tuple[int, int, str]] = []  # each one's first task, its end and its node

    def status(self) -> DagStatus:
        standing = self.files.standing()
        return DagStatus(**asdict(self._plain.status()), nodes=standing.nodes, succeeded=standing.succeeded)

    def results(self, timeout: float | None = None, *, progress: bool = False) -> Results:
        if self._drives:
            self.wait(timeout, progress=progress)  # or no task would be submitted
        return super().results(timeout, progress=progress)

    def keep_going(self) -> bool:
        """Start the driver of a followed DAG, if it lacks one. Says whether it should have one."""
        return keep_driven(self._api, self._home, self.files, self._plain.status())

    def tasks(self) -> Iterator[dict[str, Any]]:
        return ({**task, "node": self.node_of(task["index"])} for task in self._plain.tasks())

    def why(self, task: int | None = None) -> list[dict[str, Any]]:
        reasons = [reason | {"node": self.node_of(reason["task"])} for reason in self._plain.why(task)]
        if task is not None:
            return reasons
        of_tasks = [reason for reason in reasons if reason["kind"] not in ("failed", "cancelled")]
        return node_reasons(self.files, self.files.standing(), self.number) + of_tasks

    def node_of(self, task: int | None) -> str | None:
        if task is None:
            return None
        if not self._tries or task >= self._tries[-1][1]:
            self._learn_tries()
        place = bisect_right(self._tries, task, key=lambda each: each[0])
        return self._tries[place - 1][2] if place and task < self._tries[place - 1][1] else None

    def task_of(self, node: str) -> int:
        """Of the node's latest try: the task that failed it, or else the first."""
        self._learn_tries()
        latest = {name: range(first, end) for first, end, name in self._tries}
        if node not in latest:
            fix = did_you_mean(node, latest) or f"`towline graph {self.number}` shows its nodes."
            raise NotFoundError(f"bundle {self.number} has no task of a node {node}", fix=fix)
        scopes = self.files.recall().scopes
        failed = {scope + name: each.failed_task for scope in scopes for name, each in scopes[scope].items()}.get(node)
        return failed if failed is not None and failed in latest[node] else latest[node].start

    def cancel(self, task: int | None = None) -> int:
        if task is not None or self.files.standing().succeeded is not None:
            return self._plain.cancel(task)
        before = self._plain.status().states.get("cancelled", 0)
        if not (self.keep_going() or self.files.has_driver()) or not self._ask("cancel", "", starts_driver=False):
            self.abandon()
        return self._plain.status().states.get("cancelled", 0) - before

    def abandon(self) -> None:
        """End it without its FINAL node."""
        while self.files.standing().succeeded is None:
            with self.files.driven() as is_ours:
                if is_ours:
                    self._write_off()
                    return
            self._ask("cancel", "", starts_driver=False)

    def retry(self, task: int | None = None, *, fresh: bool = False) -> int:
        """Gives how many nodes start again. Each has new tasks, and so no checkpoint."""
        node, standing = "" if task is None else self.node_of(task), self.files.standing()
        if node is None:
            raise InputError(f"bundle {self.number} has no task {task}")
        if standing.is_complete:
            return 0
        if not self.files.has_driver():
            self.files.save_plan(replace(self.files.plan(), is_followed=True))
        before = self.files.recall().serial
        self._ask("retry", node, starts_driver=True)
        self._pass_on()
        troubled = sum(standing.nodes.get(state, 0) for state in ("failed", "cancelled"))
        return min(troubled, self.files.recall().serial - before, 1 if node else troubled)

    @property
    def _plain(self) -> Bundle:
        return Bundle(self._api, self._home, self.number, self.count)

    def _wait(self, timeout: float | None, listeners: list[Callable[[Status], object]]) -> Status:
        deadline = math.inf if timeout is None else time.monotonic() + timeout

        def on_round() -> None:
            self._while_waiting()
            for listener in listeners:
                listener(self.status())
            if time.monotonic() >= deadline:
                raise TimeoutError(f"bundle {self.number} has not ended after {timeout:g} seconds")

        usual_patience, self._api.patience = self._api.patience, deadline - time.monotonic()
        try:
            while not self._drive(on_round) and (self.keep_going() or self.files.has_driver()):
                on_round()
                time.sleep(_POLL_SECONDS)
            self._pass_on()
            return self._settle(self._courier(), self.status())
        finally:
            self._api.patience = usual_patience

    def _drive(self, on_round: Callable[[], object]) -> bool:
        if not self._drives:
            return False
        from towline._dag.driver import drive  # the parser is large, and most commands have no use for it

        with self.files.driven() as is_ours:
            if is_ours:
                drive(self._plain, self.files, on_round)
            return is_ours

    def _ask(self, kind: str, name: str, *, starts_driver: bool) -> bool:
        """Says whether a driver acted on it."""
        request = self.files.ask(kind, name)
        try:
            if starts_driver and not self.files.has_driver():
                self.files.save_standing(replace(self.files.standing(), error=None))
            while request.exists():
                if self.files.has_driver() or not request.exists():
                    continue
                if not starts_driver or self.files.standing().error:
                    return False
                start_driver(self._api, self._home, self.number, self.files)
            return True
        finally:
            request.unlink(missing_ok=True)

    def _write_off(self) -> None:
        memory = self.files.recall()
        memory.abandon()
        self.files.remember(memory)
        self._plain.cancel()
        self._api.call("PUT", f"{self._route}/intake", "closed")
        nodes = Counter(self.files.standing().nodes)
        nodes["cancelled"] += nodes.pop("active", 0)
        self.files.save_standing(Standing(nodes=dict(+nodes), succeeded=False))

    def _pass_on(self) -> None:
        """What a driver in the background had to say."""
        standing = self.files.standing()
        if standing.warnings and not self.files.has_driver():
            self.files.save_standing(replace(standing, warnings=[]))
            for warning in standing.warnings:
                warn(warning)
        if standing.error:
            cause, fix = standing.error
            again = f"`towline retry {self.number}` then goes on."
            raise TowlineError(
                f"the DAG of bundle {self.number} has stopped: {cause}", fix=f"{fix or ''} {again}".strip()
            )

    def _learn_tries(self) -> None:
        while page := self._api.get(f"{self._route}/additions", first=self._tries[-1][1] if self._tries else 0):
            self._tries += [(first, first + size, label.partition(" ")[2]) for label, first, size in page]
