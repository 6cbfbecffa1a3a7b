"""A slot: a child of the pilot that runs one task at a time.

It adopts its task's orphans, so it knows exactly which processes are that task's, and it keeps copying and hashing
out of the pilot's loop.
"""

from __future__ import annotations

import contextlib
import errno
import os
import time
from typing import TypedDict

from towline_pilot.channel import Channel
from towline_pilot.folders import make_empty
from towline_pilot.payloads import PayloadWriter
from towline_pilot.processes import adopt_orphans, kill_children
from towline_pilot.sandbox import Snapshot, collect, stage_in
from towline_pilot.supervision import Launch, Supervisor
from towline_wire.sync import Result

STOP = "stop"


class Job(Launch):
    inputs: list[tuple[str, str, str]]
    outputs: list[str] | None
    folder: str | None
    spill: str  # the start of the paths for large outputs


class Report(TypedDict):
    result: Result
    spilled: list[tuple[str, int, str]]  # digest, size and path of what must be uploaded
    stderr_tail: bytes
    ended_at: float  # when the task's process did, on the monotonic clock


class Slot:
    def __init__(self, channel: Channel, work: str, temp: str, environment: dict[str, str]) -> None:
        self._channel = channel
        self._work = work
        self._temp = temp
        self._supervisor = Supervisor(channel, work, temp, environment)

    def serve(self) -> int:
        adopt_orphans()
        with contextlib.suppress(EOFError):
            while True:
                make_empty(self._work)
                make_empty(self._temp)
                while (job := self._channel.receive()) == STOP:
                    pass
                self._supervisor.stopping = False
                self._channel.send(self._run(job))
        kill_children()
        return 0

    def _run(self, job: Job) -> Report:
        began = ended_at = time.monotonic()
        stdout, stderr, files = (PayloadWriter(job["spill"] + suffix) for suffix in (".out", ".err", ".files"))
        result: Result = {"outcome": "error"}
        doing = "put its inputs in place"
        try:
            before = stage_in(self._work, job["inputs"]) if job["inputs"] else {}
            doing = "start"
            result = self._supervisor.run(job, job["folder"] or self._work, stdout.write, stderr.write)
            ended_at, doing = time.monotonic(), "keep its output"
            if result["outcome"] == "exited" and not job["folder"]:
                self._collect(job, before, files, result)
        except Exception as error:  # the task fails with its cause, and the slot lives on
            result["error"] = f"could not {doing}: {self._explain(error)}"
            files.discard()
        spilled = self._add_payloads(result, stdout=stdout, stderr=stderr, files=files)
        result["runtime"] = round(time.monotonic() - began, 5)
        tail = (stdout if job["merge_streams"] else stderr).tail
        return {"result": result, "spilled": spilled, "stderr_tail": tail, "ended_at": ended_at}

    def _add_payloads(self, result: Result, **writers: PayloadWriter) -> list[tuple[str, int, str]]:
        spilled = []
        for name, writer in writers.items():
            # A stopped task will run again or is unwanted, and there may be only seconds left for uploads.
            payload = writer.finish(only_tail=result["outcome"] == "stopped")
            if writer.error:
                result["error"] = f"could not keep its output: {self._explain(writer.error)}"
            if payload:
                result[name] = payload  # type: ignore[literal-required]
                if "digest" in payload:
                    spilled.append((payload["digest"], writer.size, writer.spill_path))
        return spilled

    def _explain(self, error: Exception) -> str:
        if not (isinstance(error, OSError) and error.strerror):
            return str(error)
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            scratch = os.path.dirname(os.path.dirname(self._work))
            return f"{scratch} is full; set `scratch` in the site file, or TMPDIR, to where twice the outputs fit"
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror

    def _collect(self, job: Job, before: Snapshot, files: PayloadWriter, result: Result) -> None:
        if not job["outputs"] and not os.listdir(self._work):
            return
        missing, left_behind = collect(self._work, job["outputs"], before, files.write)
        if files.error:
            raise files.error
        if left_behind:
            result["left_behind"] = left_behind
        if missing and result.get("exit_code") == 0:
            result["error"] = f"did not create the declared output {', '.join(missing)}"
