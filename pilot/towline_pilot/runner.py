"""Take each granted task through staging, a slot and the upload of its outputs."""

from __future__ import annotations

import contextlib
import os
import selectors
import time
from functools import partial
from itertools import count, islice

from towline_pilot.checkpoints.sender import Sender
from towline_pilot.clocks.keeper import Clocks
from towline_pilot.connection import BrokerError, Connection, RefusedError, ride_out
from towline_pilot.doubts import Doubts
from towline_pilot.energy.shares import Shares
from towline_pilot.errands import Errands
from towline_pilot.failures import note_failure
from towline_pilot.folders import remove_tree
from towline_pilot.holdings import Holdings, Task
from towline_pilot.lines import Lines
from towline_pilot.outcomes import interpret, void
from towline_pilot.processes import kill_children
from towline_pilot.slot import DISMISS, STOP, Report
from towline_pilot.slots import SlotProcess, fork_slot, make_job, make_sequel
from towline_pilot.staging import NOTHING_STAGED, Cache, Staged, needs_staging
from towline_pilot.supervision import RECALL
from towline_pilot.surroundings import Surroundings
from towline_pilot.warm.roster import Roster
from towline_wire.sync import Glimpse, GrantId, Outcome, Peek, Result

_SLOTS_AT_START = 256
_UNLESS_DEAD = contextlib.suppress(EOFError)


class Runner:
    def __init__(
        self,
        holdings: Holdings,
        cache: Cache,
        selector: selectors.BaseSelector,
        downloaders: Errands,
        uploaders: Errands,
        folder: str,
        surroundings: Surroundings,
        doubts: Doubts | None,
        polite: bool,
        shares: Shares | None = None,
        clocks: Clocks | None = None,
    ) -> None:
        self._holdings = holdings
        self._cache = cache
        self._selector = selector
        self._downloaders = downloaders
        self._uploaders = uploaders
        self._folder = folder
        self._surroundings = surroundings
        self._doubts = doubts
        self._polite = polite
        self._shares = shares
        self._clocks = clocks
        self.sender = Sender(holdings, uploaders)
        self._slot_numbers = count()
        self._idle: list[SlotProcess] = []
        self._busy: dict[SlotProcess, Task] = {}
        self.lines: Lines[SlotProcess] = Lines()
        self._roster: Roster[SlotProcess] = Roster()
        self._staged: dict[GrantId, Staged] = {}
        self.glimpses: list[Glimpse] = []  # for the next sync
        self.uploads: dict[GrantId, Report] = {}  # of tasks that have ended, while their large outputs go up

    def fork_slots(self, cpus: int) -> None:
        """Call before any thread starts, when forking is safest and slots are smallest."""
        self._idle = [self._fork_slot() for _ in range(min(cpus, _SLOTS_AT_START))]

    def advance(self, now: float) -> None:
        """Stage what comes next, start what fits, and line up what is tiny."""
        while True:
            # Before staging, since a slot is waiting.
            while self._holdings.free.cpus > 0 and (started := self._holdings.start_next(now)):
                self._start(started)
            for slot, room in self.lines.rooms(self._busy, now):
                # Toward the end, what is left goes to whichever slot is free first.
                self._line_up(slot, min(room, len(self._holdings.waiting) // len(self._busy)))
            unstaged = [task for task in self._holdings.upcoming() if task.staged is None]
            for task in unstaged:
                self._stage(task)
            if not (unstaged and self._holdings.free.cpus > 0):
                return

    def stop(self, task: Task, outcome: Outcome) -> None:
        """End the task early. `outcome` is reported if it was running; one that never started is just given back."""
        if task.stopping:
            return
        task.stopping = outcome
        if self._clocks:
            self._clocks.release(task)  # now, since we may all be killed before it has stopped
        if task.grant in self._holdings.waiting:
            self._end(task, {"outcome": "returned"})
        elif task.grant in self._holdings.lined_up:
            self._halt(self.lines.slot_of(task))
        for slot in [slot for slot, running in self._busy.items() if running is task]:
            self._halt(slot)

    def peek(self, peek: Peek) -> None:
        slot = next((slot for slot, task in self._busy.items() if list(task.grant) == list(peek["grant"])), None)
        if slot is None or self.lines.has_line(slot):  # it may have gone on to another task
            self.glimpses.append({"id": peek["id"], "pieces": []})
            return
        with _UNLESS_DEAD:
            slot.channel.send((peek["id"], *peek["offsets"]))

    def _halt(self, slot: SlotProcess) -> None:
        """A STOP names no task, so it must wait until the slot cannot go on to another."""
        if has_line := self.lines.has_line(slot):
            self.lines.close(slot)
        with _UNLESS_DEAD:
            slot.channel.send(RECALL if has_line else STOP)

    def _line_up(self, slot: SlotProcess, most: int) -> None:
        """From the front of those that wait, so that none is overtaken."""
        sequels = []
        for task in list(islice(self._holdings.waiting.values(), most)):
            if task.staged is None:
                self._stage(task)
            staged = self._staged.get(task.grant, NOTHING_STAGED)
            if not (task.staged and (sequel := make_sequel(task, staged, slot, self._holdings.site))):
                break
            sequels.append(sequel)
            self._holdings.line_up(task)
            self.lines.add(slot, task)
        if sequels:
            with _UNLESS_DEAD:
                slot.channel.send(sequels)

    def _put_back(self, unstarted: list[Task]) -> None:
        self._holdings.put_back(unstarted)
        for task in unstarted:
            if task.stopping:
                self._end(task, {"outcome": "returned"})

    def _stage(self, task: Task) -> None:
        task.staged = not needs_staging(task.command)
        if not task.staged:
            self._downloaders.run(partial(self._cache.stage, task), partial(self._on_staged, task, time.monotonic()))

    def _on_staged(self, task: Task, began: float, staged: Staged | Exception) -> None:
        if task.stopping:
            self._cache.release(task)
        elif isinstance(staged, RefusedError):
            # The grant is no longer ours, most likely because our lease ran out.
            self.stop(task, "returned")
        elif isinstance(staged, Exception):
            result: Result = {"outcome": "error"}
            note_failure(result, "start", staged, self._folder)
            self._end(task, result)
        else:
            self._staged[task.grant] = staged
            # Another pilot would have to fetch it all again, so it waits here for as long before it is given back.
            now = time.monotonic()
            task.staged, task.since = True, max(task.since, now + (now - began))

    def _start(self, task: Task) -> None:
        staged = self._staged.get(task.grant, NOTHING_STAGED)
        slot = self._take_slot(task, staged)
        try:
            job = make_job(task, staged, slot, self._surroundings, site=self._holdings.site, on_desktop=self._polite)
        except Exception as error:  # whatever one user's description holds, the others' tasks go on
            self._idle.append(slot)
            self._holdings.vacate(task)
            result: Result = {"outcome": "error"}
            note_failure(result, "start", error, self._folder)
            self._end(task, result)
            return
        self._busy[slot] = task
        self._roster.note_start(slot, task, staged)
        if self._clocks and self._clocks.delays(task):
            self._clocks.prepare(task, partial(self._send_late, slot, task, job))
            return
        with _UNLESS_DEAD:  # `_on_report` hears of that next
            slot.channel.send(job)

    def _send_late(self, slot: SlotProcess, task: Task, job: object) -> None:
        if self._busy.get(slot) is task:
            with _UNLESS_DEAD:
                slot.channel.send(job)
            if task.stopping:
                self._halt(slot)

    def _take_slot(self, task: Task, staged: Staged) -> SlotProcess:
        if not self._idle:
            return self._fork_slot()
        slot = self._idle.pop(self._roster.choose(self._idle, task, staged))
        for other in self._roster.crowded_out(self._idle, task, self._holdings.free):
            with _UNLESS_DEAD:
                other.channel.send(DISMISS)
        return slot

    def _fork_slot(self) -> SlotProcess:
        slot = fork_slot(self._folder, next(self._slot_numbers), self._surroundings.environment, polite=self._polite)
        self._selector.register(slot.channel, selectors.EVENT_READ, partial(self._on_report, slot))
        return slot

    def _on_report(self, slot: SlotProcess) -> None:
        try:
            report = slot.channel.receive()
        except EOFError:
            self._on_death(slot)
            return
        if "pieces" in report:
            self.glimpses.append(report)
            return
        if "checkpoint" in report:
            self.sender.offer(self._busy[slot], report)
            return
        if "unstarted" in report:
            self._put_back(self.lines.take_back(slot, report["unstarted"]))
        else:
            self._on_ended(slot, report)
        if (task := self._busy.get(slot)) and task.stopping:
            self._halt(slot)

    def _on_ended(self, slot: SlotProcess, report: Report) -> None:
        task = self._busy.pop(slot)
        if successor := self.lines.move_up(slot, report["result"]["runtime"]):
            self._busy[slot] = successor
            self._holdings.hand_over(task, successor, report["ended_at"])
        else:
            self._idle.append(slot)
            self._holdings.vacate(task)
        self._conclude(task, report)

    def _on_death(self, slot: SlotProcess) -> None:
        task = self._busy.pop(slot, None)
        self._bury(slot)
        if task:
            self._holdings.vacate(task)
            error = "the process that watched it was killed, perhaps for lack of memory"
            failure: Result = {"outcome": "error", "error": error, "blames_node": True}
            result: Result = {"outcome": "stopped"} if task.stopping else failure
            self._conclude(task, {"result": result, "spilled": [], "stderr_tail": b"", "ended_at": time.monotonic()})

    def _conclude(self, task: Task, report: Report) -> None:
        interpret(task, report, self._staged.get(task.grant, NOTHING_STAGED))
        if self._shares:
            self._shares.charge(task, report["result"])
        if self._clocks:
            self._clocks.release(task)
            self._clocks.report(task, report["result"])
        if self._doubts and report["result"]["outcome"] == "exited":
            self._doubts.hold(report["ended_at"], report["result"]["runtime"], partial(self._hand_in, task, report))
        else:
            self._hand_in(task, report, True)

    def _hand_in(self, task: Task, report: Report, stands: bool) -> None:
        if not stands:
            void(report)
        result = report["result"]
        is_going_up = bool(task.command.get("checkpointing")) and self._add_checkpoint(task, report)
        if not report["spilled"]:
            self._end(task, result)
            return
        result["grant"] = task.grant
        self.uploads[task.grant] = report
        if not is_going_up:
            self._uploaders.run(partial(_upload, task, report), partial(self._on_uploaded, task, report))

    def _add_checkpoint(self, task: Task, report: Report) -> bool:
        """The newest goes with the result, and so into the spool too. Says whether the sender is uploading it."""
        result = report["result"]
        saved, is_going_up = self.sender.take_next(task), False
        if saved and result.get("exit_code") == 0 and result["outcome"] == "exited":
            remove_tree(saved["path"])
            return False
        if not saved and result["outcome"] != "exited" and not report["spilled"]:
            saved, is_going_up = self.sender.follow(task, partial(self._on_uploaded, task, report)), True
        if saved:
            payload = saved["checkpoint"]
            result["checkpoint"] = [payload]
            report["spilled"] += [(payload["digest"], payload["size"], saved["path"])] if "digest" in payload else []
        return is_going_up

    def _on_uploaded(self, task: Task, report: Report, outcome: Exception | None) -> None:
        self.uploads.pop(task.grant, None)
        for _, _, path in report["spilled"]:
            remove_tree(path)
        if outcome is None:
            self._end(task, report["result"])
        elif isinstance(outcome, BrokerError):
            self._end(task, {"outcome": "stopped"})
        else:
            self._end(task, {"outcome": "error", "error": f"could not send its output: {outcome}"})

    def _bury(self, slot: SlotProcess) -> None:
        self._selector.unregister(slot.channel)
        slot.channel.close()
        self._roster.forget(slot)
        self._put_back(self.lines.forget(slot))
        if slot in self._idle:
            self._idle.remove(slot)
        others = {other.pid for other in (*self._idle, *self._busy)}
        kill_children(spare=others | self._clocks.pids if self._clocks else others)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(slot.pid, os.WNOHANG)

    def _end(self, task: Task, result: Result) -> None:
        if self._staged.pop(task.grant, None) is not None or task.staged is False:
            self._cache.release(task)
        self._holdings.end(task, result, time.monotonic())


def _upload(task: Task, report: Report, connection: Connection) -> None:
    has_state = "checkpoint" in report["result"]
    for digest, size, path in report["spilled"]:
        with open(path, "rb") as file:
            ride_out(partial(connection.upload, task.grant, digest, file, size), lambda: has_state or not task.stopping)
