"""What a driver tells a DAG. In return, `scripts`, `stopped` and `take_ready` say what is to be done."""

from towline_core.dag.memory import Progress, Stage
from towline_core.dag.rules import Rules, is_meant
from towline_core.dag.scope import LiveNode


class Scheduler(Rules):
    def take_ready(self) -> LiveNode | None:
        """Answer with `was_submitted` or `tasks_ended`."""
        while live := self.ready.take():
            if live.node.is_noop:
                self._work_ended(live, live.progress)
            elif live.node.is_subdag:
                had_inner = live.progress.has_inner
                live.move(live.progress._replace(stage=Stage.SUBMITTED))
                self._enter(live, again="" if had_inner else None)
            else:
                return live
            self._settle()
        return None

    def was_submitted(self, live: LiveNode, size: int, digest: str) -> None:
        live.move(live.progress._replace(stage=Stage.SUBMITTED, size=size, digest=digest))
        self.submitted.add(live)

    def put_back(self, live: LiveNode) -> None:
        """The broker did not take its tasks, but may later."""
        self._leave(live)
        self.ready.add(live)

    def resubmit(self, live: LiveNode) -> None:
        """In place of the tasks that it has."""
        self.stopped.append(live)
        self._leave(live)
        self._advance(live, Progress(Stage.READY, live.progress.retry, self._memory.serial + 1))

    def tasks_ended(
        self, live: LiveNode, returned: int, trouble: str | None = None, task: int | None = None, is_last: bool = False
    ) -> None:
        """All of them succeeded, or one failed, which ends the others."""
        if returned and live.progress.size > 1:
            self.stopped.append(live)
        self._work_ended(
            live, live.progress._replace(returned=returned, trouble=trouble, failed_task=task, is_last=is_last)
        )
        self._settle()

    def script_ended(self, live: LiveNode, returned: int, trouble: str | None = None) -> None:
        node, progress = live.node, live.progress
        aborts = node.abort is not None and returned == node.abort.on
        if progress.stage is Stage.PRE and not returned and not aborts:
            self._advance(live, progress._replace(stage=Stage.READY))
        else:
            skips = progress.stage is Stage.PRE and returned == node.pre_skip
            trouble = "; then ".join(filter(None, [progress.trouble, trouble]))
            self._try_ended(live, progress._replace(returned=returned, trouble=trouble), skips)
        self._settle()

    def cancel(self) -> None:
        if self.top.returned is None:
            self._cancel(self.top)
            self._settle()

    def retry(self, name: str) -> None:
        """Start failed nodes again: the one of that full name, or its sub-DAG, or with an empty name all of them."""
        scopes = [self.top]
        for scope in scopes:
            for live in scope.nodes.values() if scope.is_open else ():
                scopes += [live.inner] if live.inner else []
                if live.progress.stage is Stage.FAILED and is_meant(live, name):
                    self._begin(live)
