"""DAGMan's rules: what follows when a node becomes ready, or a part of it ends. All that counts is in the memory."""

from collections import deque
from collections.abc import Callable, Container
from functools import partial

from towline_core.dag.memory import CANCELLED, UNDER_WAY, DagStatus, Memory, Progress, Stage
from towline_core.dag.model import Dag
from towline_core.dag.reader import MAX_DEPTH
from towline_core.dag.ready import ReadyNodes
from towline_core.dag.scope import LiveNode, Scope
from towline_core.errors import InputError

# What DAGMan gives as `$RETURN` for a job that it could not submit, and for one that was removed.
NOT_SUBMITTED = -1001
REMOVED = -1002


class Rules:
    def __init__(
        self,
        dag: Dag,
        memory: Memory,
        read_subdag: Callable[[LiveNode], Dag],
        sent: Container[str] = (),
        *,
        again: str | None = None,
    ) -> None:
        """`sent` has the labels that the broker knows. If the DAG had ended, `again` is the name to `retry`."""
        self.scripts: list[LiveNode] = []  # whose script is to be started
        self.stopped: list[LiveNode] = []  # whose script or tasks are to be ended
        self.submitted: set[LiveNode] = set()  # whose tasks are in the broker
        self.ready = ReadyNodes()
        self._memory = memory
        self._read_subdag = read_subdag
        self._sent = sent
        self._steps: deque[Callable[[], None]] = deque()  # a chain of any length needs no recursion
        self._touched: list[Scope] = []
        self.top = Scope(dag, memory)
        self._open(self.top, again)
        self._settle()

    def _open(self, scope: Scope, again: str | None) -> None:
        if again is not None:
            self._memory.note("go on", scope.name)
        for live in scope.all_nodes():
            stage = live.progress.stage
            is_due = stage is Stage.CANCELLED or live is scope.final
            if again is not None and (is_due or (stage is Stage.FAILED and is_meant(live, again))):
                live.move(Progress(has_inner=live.progress.has_inner))
            elif stage in UNDER_WAY:
                scope.busy += 1
                self._steps.append(partial(self._go_on, live))
        for vertex, parents in enumerate(scope.waiting):
            if not parents:
                self._steps.append(partial(self._reach, scope, vertex))
            if vertex in scope.nodes and scope.nodes[vertex].progress.stage is Stage.DONE:
                self._steps.append(partial(self._release, scope, vertex))
        self._touched.append(scope)

    def _go_on(self, live: LiveNode) -> None:
        """From where an earlier process left it. The file may have been edited since."""
        progress = live.progress
        if progress.stage not in UNDER_WAY:
            return  # another node has just aborted the DAG
        if live.label in self._sent and progress.stage is not Stage.POST:
            self.ready.seat(live)
            self.submitted.add(live)
        elif progress.stage is Stage.SUBMITTED and live.node.is_subdag:
            self.ready.seat(live)
            self._enter(live, again=None)
        elif progress.stage is Stage.POST:
            self._work_ended(live, progress)
        else:
            self._advance(live, progress if live.script else progress._replace(stage=Stage.READY))

    def _enter(self, live: LiveNode, again: str | None) -> None:
        try:
            if live.scope.depth >= MAX_DEPTH:
                raise InputError(f"sub-DAGs nest deeper than the limit of {MAX_DEPTH}", place=live.node.place)
            dag = self._read_subdag(live)
        except InputError as error:
            self._work_ended(live, live.progress._replace(returned=NOT_SUBMITTED, trouble=str(error)))
            return
        if not live.progress.has_inner:
            self._memory.note("forget", f"{live.full_name}+")
            live.move(live.progress._replace(has_inner=True))
        live.inner = Scope(dag, self._memory, live)
        self._open(live.inner, again)

    def _settle(self) -> None:
        while self._steps or self._touched:
            if self._steps:
                self._steps.popleft()()
            elif not (scope := self._touched.pop()).busy and scope.returned is None:
                self._wind_up(scope)

    def _reach(self, scope: Scope, vertex: int) -> None:
        if vertex not in scope.nodes:
            self._release(scope, vertex)
        elif scope.is_open and scope.nodes[vertex].progress.stage is Stage.WAITING:
            self._begin(scope.nodes[vertex])

    def _release(self, scope: Scope, vertex: int) -> None:
        for child in scope.dag.children[vertex]:
            scope.waiting[child] -= 1
            if not scope.waiting[child]:
                self._steps.append(partial(self._reach, scope, child))

    def _begin(self, live: LiveNode, retry: int = 0) -> None:
        live.scope.busy += 1
        stage = Stage.PRE if live.node.pre else Stage.READY
        self._advance(live, Progress(stage, retry, self._memory.serial + 1, has_inner=live.progress.has_inner))

    def _advance(self, live: LiveNode, progress: Progress) -> None:
        live.move(progress)
        if progress.stage is Stage.READY:
            self.ready.add(live)
        else:
            self.scripts.append(live)

    def _leave(self, live: LiveNode) -> None:
        self.ready.leave(live)
        self.submitted.discard(live)
        live.inner = None

    def _work_ended(self, live: LiveNode, progress: Progress) -> None:
        self._leave(live)
        if live.node.post:
            self._advance(live, progress._replace(stage=Stage.POST))
        else:
            self._try_ended(live, progress)

    def _try_ended(self, live: LiveNode, progress: Progress, skips: bool = False) -> None:
        scope, node, returned = live.scope, live.node, progress.returned
        abort = node.abort if node.abort and node.abort.on == returned and not skips else None
        scope.busy -= 1
        self._touched.append(scope)
        if skips or not returned:
            live.move(progress._replace(stage=Stage.DONE, trouble=None, failed_task=None))
            if live.vertex is not None:
                self._release(scope, live.vertex)
        elif not (abort or progress.is_last or returned == node.unless_exit) and progress.retry < node.retries:
            live.move(progress)  # for what it says of its sub-DAG
            self._begin(live, progress.retry + 1)
        else:
            live.move(progress._replace(stage=Stage.FAILED))
        if abort:
            status = DagStatus.OK if abort.returns == 0 else DagStatus.ABORTED
            cause = f"node {live.full_name} returned {returned}, which aborted it"
            self._halt(scope, status, returned if abort.returns is None else abort.returns, cause)

    def _halt(self, scope: Scope, status: DagStatus, returns: int, cause: str) -> None:
        self._memory.note("halt", scope.name, status.value, returns, cause)
        for live in scope.nodes.values():
            if live.progress.stage in UNDER_WAY:
                self._stop(live)
        self._touched.append(scope)

    def _cancel(self, scope: Scope) -> None:
        """Its FINAL node still runs, unless that has begun or the DAG was halted before."""
        is_over = not scope.is_open
        self._halt(scope, DagStatus.REMOVED, 1, CANCELLED)
        if is_over and scope.final:
            self._stop(scope.final)

    def _stop(self, live: LiveNode) -> None:
        if live.inner:
            self._cancel(live.inner)  # which stops this node when it has ended
            return
        if live.progress.stage in UNDER_WAY:
            live.scope.busy -= 1
            self.stopped.append(live)
        self._leave(live)
        live.move(live.progress._replace(stage=Stage.CANCELLED))

    def _wind_up(self, scope: Scope) -> None:
        if scope.final and scope.final.progress.stage is Stage.WAITING:
            self._begin(scope.final)
            return
        returned = scope.returned = scope.verdict()
        if owner := scope.owner:
            owner.inner = None
            if owner.scope.halt:
                self._stop(owner)
                self._touched.append(owner.scope)
            else:
                trouble = f"its DAG, {scope.dag.file}, failed" if returned else None
                progress = owner.progress._replace(returned=returned, trouble=trouble, has_inner=not scope.is_complete)
                self._work_ended(owner, progress)


def is_meant(live: LiveNode, name: str) -> bool:
    return not name or f"{name}+".startswith(f"{live.full_name}+")
