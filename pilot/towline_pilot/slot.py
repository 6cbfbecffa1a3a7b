"""A slot: a child of the pilot that runs one task at a time.

It adopts its task's orphans, so it knows exactly which processes are that task's, and it keeps copying and hashing
out of the pilot's loop.
"""

from __future__ import annotations

import contextlib
import os
import select
import time
from functools import partial
from typing import TypedDict, cast

from towline_pilot.channel import Channel
from towline_pilot.checkpoints.saver import SavePlan, Saver
from towline_pilot.collection import Collection
from towline_pilot.failures import note_failure
from towline_pilot.folders import make_empty
from towline_pilot.masking import Mask
from towline_pilot.outbound import Outbound, Route
from towline_pilot.payloads import PayloadWriter, Writer, piece_of
from towline_pilot.processes import adopt_orphans, kill_children
from towline_pilot.sandbox import CachedInput, Outputs, Snapshot, find_outputs
from towline_pilot.spares import Spares
from towline_pilot.supervision import Launch, Tender
from towline_pilot.transfers.retries import TransferError, UnwantedError
from towline_pilot.warm.host import Calls, Host
from towline_pilot.warm.stalls import Stall
from towline_wire.sync import GrantId, Result

STOP = "stop"
DISMISS = "dismiss"  # an idle worker

_MOST_NAMED = 20
# An idle slot's copies of inputs would take room that the cache's bound does not see.
_SPARES_KEPT_SECONDS = 5.0
_NOTHING_TO_CLOSE = contextlib.nullcontext()


class Job(Launch):
    inputs: list[CachedInput]
    secrets: list[str]  # their values
    checkpoints: SavePlan | None
    calls: Calls | None
    outputs: list[str] | None
    has_peers: bool  # other nodes may have the outputs that this one lacks
    folder: str | None
    route: Route | None  # for outputs that bypass the broker
    spill: str  # the start of the paths for large outputs


class Report(TypedDict):
    result: Result
    spilled: list[tuple[str, int, str]]  # digest, size and path of what must be uploaded
    stderr_tail: bytes
    ended_at: float  # when the task's process did, on the monotonic clock


def spill_path(work: str, grant: GrantId) -> str:
    return f"{work}-{grant[0]}.{grant[1]}.{grant[2]}"


class Slot:
    def __init__(self, channel: Channel, work: str, temp: str, environment: dict[str, str]) -> None:
        self._channel = channel
        self._work = work
        self._temp = temp
        self._folder = os.path.dirname(work)
        self._spares = Spares(work)
        self._supervisor = Host(channel, work, temp, environment, self._answer_peek)
        self._streams: tuple[Writer, ...] = ()
        self._job: Job | None = None  # the latest
        self._left_nothing = False  # in its folder

    def serve(self) -> int:
        adopt_orphans()
        with contextlib.suppress(EOFError):
            while True:
                if not self._supervisor.worker:
                    make_empty(self._work, was_empty=self._left_nothing)
                    make_empty(self._temp)
                job = self._job = self._next_job()
                self._left_nothing = False
                self._supervisor.make_way(job["calls"])
                self._supervisor.stopping = False
                report = self._run(job)
                if self._supervisor.stopping:
                    self._supervisor.give_up_line()
                self._channel.send(report)
        kill_children()
        return 0

    def _next_job(self) -> Job:
        line = self._supervisor.line
        while not line:
            if self._spares and not _is_readable(self._channel, _SPARES_KEPT_SECONDS):
                self._spares.drop()
            if self._supervisor.worker:
                self._supervisor.rest()
            message = self._channel.receive()
            if isinstance(message, list):
                line.extend(message)
            if message == DISMISS:
                self._supervisor.dismiss()
            if isinstance(message, dict):
                return cast(Job, message)
            if isinstance(message, tuple):
                self._channel.send({"id": message[0], "pieces": []})
        return self._sequel(*line.popleft())

    def _sequel(self, args: list[str], grant: GrantId, attempt: int) -> Job:
        job = self._job
        assert job
        job["argv"], job["spill"] = [job["argv"][0], *args], spill_path(self._work, grant)
        job["env"]["TOWLINE_TASK"], job["env"]["TOWLINE_ATTEMPT"] = str(grant[1]), str(attempt)
        return job

    def _answer_peek(self, name: str, *offsets: int) -> None:
        pieces = [piece_of(writer, offset) for writer, offset in zip(self._streams, offsets)]
        self._channel.send({"id": name, "pieces": pieces})

    def _run(self, job: Job) -> Report:
        began = ended_at = time.monotonic()
        files = PayloadWriter(job["spill"] + ".files")
        stdout: Writer = PayloadWriter(job["spill"] + ".out")
        stderr: Writer = PayloadWriter(job["spill"] + ".err")
        outbound = Outbound(job["route"], job["spill"], self._is_wanted) if job["route"] else None
        result: Result = {"outcome": "error"}
        doing = "open its output"
        try:
            with contextlib.closing(outbound) if outbound else _NOTHING_TO_CLOSE:
                if outbound:
                    stdout, stderr = outbound.open_stream("stdout") or stdout, outbound.open_stream("stderr") or stderr
                self._streams = (stdout,) if stdout is stderr else (stdout, stderr)
                doing = "put its inputs in place"
                before = self._stage_in(job)
                doing = "restore its checkpoint"
                saver = self._saver(job, job["checkpoints"], before) if job["checkpoints"] else None
                stall = Stall(self._work, job["spill"], self._channel.send) if job["calls"] else None
                doing = "start"
                run_once = partial(self._run_once, job, stdout, stderr, saver or stall)
                result = saver.run(run_once) if saver else run_once()
                ended_at, doing = time.monotonic(), "keep its output"
                # Calls that had returned count, though a later one went over a limit.
                if result["outcome"] == "exited" or (job["calls"] and "exceeded" in result):
                    self._collect(job, before, files, outbound, result)
                if before:
                    self._spares.take_back(before)
        except UnwantedError:
            result["outcome"] = "stopped"
            files.discard()
        except EOFError:  # the pilot is gone
            raise
        except Exception as error:  # the task fails with its cause, and the slot lives on
            note_failure(result, doing, error, self._folder)
            files.discard()
        if job["calls"] and result["outcome"] != "exited":
            self._supervisor.dismiss()
        spilled = []
        if outbound or stdout.size or stderr.size or files.size:
            streams = {"stdout": stdout} if stdout is stderr else {"stdout": stdout, "stderr": stderr}
            spilled = self._add_payloads(result, {**streams, "files": files})
        result["runtime"] = round(time.monotonic() - began, 5)
        tail = (stdout if job["merge_streams"] else stderr).tail
        return {"result": result, "spilled": spilled, "stderr_tail": tail, "ended_at": ended_at}

    def _stage_in(self, job: Job) -> Snapshot:
        if job["calls"]:
            self._spares.drop()
            self._supervisor.stage_in(job["inputs"], job["calls"])
            return {}
        return self._spares.stage_in(job["inputs"]) if job["inputs"] or self._spares else {}

    def _saver(self, job: Job, plan: SavePlan, before: Snapshot) -> Saver:
        streams = self._streams[:1] if job["merge_streams"] else self._streams
        saver = Saver(plan, self._supervisor, self._work, before, streams, job["spill"], self._channel.send)
        saver.restore(self._temp)
        return saver

    def _run_once(self, job: Job, stdout: Writer, stderr: Writer, tender: Tender | None) -> Result:
        folder = job["folder"] or self._work
        if not job["secrets"]:
            return self._supervisor.run(job, folder, stdout.write, stderr.write, tender)
        masks = Mask(job["secrets"], stdout.write), Mask(job["secrets"], stderr.write)
        result = self._supervisor.run(job, folder, masks[0].write, masks[1].write, tender)
        for mask in masks:
            mask.flush()
        return result

    def _is_wanted(self) -> bool:
        return not self._supervisor.is_told_to_stop()

    def _add_payloads(self, result: Result, writers: dict[str, Writer]) -> list[tuple[str, int, str]]:
        spilled = []
        for name, writer in writers.items():
            # A stopped task will run again or is unwanted, and there may be only seconds left for uploads.
            payload = writer.finish(only_tail=result["outcome"] in ("stopped", "checkpointed"))
            if writer.error:
                note_failure(result, "keep its output", writer.error, self._folder)
            if payload:
                result[name] = payload  # type: ignore[literal-required]
                if "digest" in payload:
                    spilled.append((payload["digest"], writer.size, writer.spill_path))
        return spilled

    def _collect(
        self, job: Job, before: Snapshot, files: PayloadWriter, outbound: Outbound | None, result: Result
    ) -> None:
        has_files = not job["folder"] and (job["outputs"] or os.listdir(self._work))
        if not (has_files or outbound):
            self._left_nothing = not (job["folder"] or job["calls"])
            return
        outputs = find_outputs(self._work, job["outputs"], before) if has_files else Outputs([], [], [])
        if outputs.missing and job["has_peers"]:
            result["missing"] = outputs.missing
        elif outputs.missing and result.get("exit_code") == 0:
            result.setdefault("error", f"did not create the declared output {', '.join(outputs.missing)}")
        collection = Collection(self._work, files, outbound)
        for name in outputs.present:
            collection.add(os.path.join(self._work, name), name)
        try:
            if outbound:
                outbound.send(succeeded=result.get("exit_code") == 0 and "error" not in result)
        except TransferError as error:
            note_failure(result, "send its output", error, self._folder)
            collection.add_unsent()
        collection.close()
        if files.error:
            raise files.error
        saved = job["checkpoints"]["rules"]["files"] if job["checkpoints"] else None
        state = {os.path.normpath(name).partition("/")[0] for name in saved or ()}
        unnamed = [name for name in outputs.left_behind if name.rstrip("/") not in state]
        if left_behind := [*unnamed, *collection.skipped]:
            result["left_behind"] = left_behind[:_MOST_NAMED]


def _is_readable(channel: Channel, seconds: float) -> bool:
    poll = select.poll()
    poll.register(channel.fileno(), select.POLLIN)
    return bool(poll.poll(seconds * 1000))
