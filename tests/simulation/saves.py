"""The oracle's own account of checkpoints. A task's state is the number of steps that it has done."""

import json
from dataclasses import dataclass, field

from towline_core.lifecycle import State


@dataclass
class _Saves:
    step: int = 0
    archives: list = field(default_factory=list)
    step_at_grant: dict[int, int] = field(default_factory=dict)
    discarded: int = 0  # the last grant whose state its owner does not want


class Saves:
    def __init__(self, timeline, lives, read_blob):
        self._timeline, self._lives, self._read_blob = timeline, lives, read_blob
        self._of = {}

    def note_grant(self, life):
        saves = self._saves(life)
        saves.step_at_grant[life.grant] = saves.step

    def note_start(self, life, run):
        if run.step != (due := self._saves(life).step_at_grant[run.task.grant[2]]):
            self._timeline.fail(f"{run} began at step {run.step}, but step {due} was kept when it was granted")
        self._timeline.counts["race: a task resumes from a checkpoint"] += run.step > 0

    def on_discard(self, bundle, first, stop, *_):
        for life in (self._lives[bundle, index] for index in range(first, stop)):
            if life.state in (State.FAILED, State.CANCELLED):
                saves = self._saves(life)
                saves.step, saves.archives, saves.discarded = 0, [], life.grant

    def on_checkpoint(self, bundle, index, archives, *_):
        life, archives = self._lives[bundle, index], json.loads(archives)
        saves = self._saves(life)
        if not archives:
            return saves.archives and self._timeline.fail(f"the checkpoint of {life} was dropped, though nobody asked")
        runs = sorted(life.runs_of(life.grant), key=lambda run: run.place)
        steps = {run.step_of(archive) for run, archive in zip(runs, archives, strict=False)}
        if len(runs) != len(archives) or len(steps) != 1 or None in steps:
            return self._timeline.fail(f"the checkpoint of {life} is not one that grant {life.grant} saved")
        (step,) = steps
        self._timeline.note("store", f"{life}#{life.grant} keeps step {step}")
        if step < saves.step:
            self._timeline.fail(f"the checkpoint of {life} went back from step {saves.step} to {step}")
        if life.grant <= saves.discarded:
            self._timeline.fail(f"{life} keeps a state of grant {life.grant}, which its owner has discarded")
        saves.step, saves.archives = step, archives
        self._timeline.counts["checkpoints kept"] += 1
        return None

    on_first_checkpoint = on_checkpoint

    def check_blobs(self):
        for key, saves in self._of.items():
            life = self._lives[key]
            for archive in saves.archives if life.state != State.DONE else ():
                if "digest" in archive and self._read_blob(life, archive["digest"]) is None:
                    self._timeline.fail(f"the checkpoint of {life} is no longer on disk")

    def after_sync(self, request):
        sent = [(each["grant"], each["archive"]) for each in request.get("checkpoints", ())]
        sent += [(each["grant"], each["checkpoint"][0]) for each in request["ended"] if each.get("checkpoint")]
        for (bundle, index, count), archive in sent:
            life = self._lives[bundle, index]
            run, saves = life.runs_of(count)[0], self._saves(life)
            if life.grant != count or life.is_void or life.may_be_void:
                self._timeline.counts["race: a checkpoint of a stale grant"] += 1
            elif "gang" not in run.task.command and saves.step < run.step_of(archive):
                self._timeline.fail(f"step {run.step_of(archive)} of {run} was acknowledged, and not kept")

    def _saves(self, life):
        return self._of.setdefault(life.key, _Saves())
