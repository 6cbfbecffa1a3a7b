"""Compare what the broker commits and answers with what really happened on the nodes, and what users asked for."""

import contextlib
import json
from dataclasses import dataclass

from simulation import audit
from simulation.duplicates import Duplicates
from simulation.lives import MOVES, Life, writer_of
from simulation.saves import Saves
from simulation.slots import Run
from simulation.tenures import Tenures
from towline_broker.store.blob_files import BlobFiles
from towline_core.lifecycle import Cause, State
from towline_wire.sync import LAST_SYNC

_RESULTS = (Cause.SUCCEEDED, Cause.FAILED, Cause.REPEATED)
_ASKED_FOR = (Cause.HELD, Cause.RELEASED, Cause.CANCELLED, Cause.RETRIED)
_POISON_DEATHS = 5
_ATTEMPT = "SELECT outputs FROM attempt WHERE bundle_id = ? AND idx = ? AND number = ?"


@dataclass(eq=False)
class _Order:
    cause: Cause | None
    keys: set
    unheeded: set


class _Lives(dict):
    def __missing__(self, key):
        return self.setdefault(key, Life(key))


class Oracle:
    def __init__(self, world):
        self.lives = _Lives()
        self.sizes = {}  # of the bundles whose submission was acknowledged
        self.tenures = Tenures(world)
        self._world, self._timeline, self._disk = world, world.timeline, world.disk
        self._saves = Saves(world.timeline, self.lives, self._blob)
        self._duplicates = Duplicates(world.timeline, self.lives, self.tenures)
        self._orders = []
        self._runs = 0
        self._read = 0

    def note_submission(self, bundle, size):
        self.sizes[bundle] = size
        self._expect_none(audit.missing_tasks(self._disk, self.sizes))

    def note_start(self, pilot, task, step):
        life, self._runs = self.lives[task.grant[:2]], self._runs + 1
        run = Run(self._runs, pilot, task, step=step)
        pilot.owes.add(task.grant)
        self._timeline.note(pilot.name, f"starts {run}")
        if sum(each.task.resources.cpus for each in (run, *(slot.run for slot in pilot.busy_slots))) > pilot.cpus:
            self._timeline.fail(f"{pilot.name} runs more than it has CPUs for")
        for other in life.runs:
            if other.task.grant == task.grant and (other.place, life.is_duplicate(other)) == (
                run.place,
                life.is_duplicate(run),
            ):
                self._timeline.fail(f"one grant was run twice: {other} and {run}")
            elif other.task.grant != task.grant and not other.is_over:
                older = min(other, run, key=lambda each: each.task.grant)
                if older.task.grant[2] in life.duplicated and older not in life.runs_of(older.task.grant[2]):
                    continue  # nothing waits for a second copy to stop
                if not self.tenures.was_given_up(older.pilot.name, since=life.granted_at[older.task.grant[2]]):
                    self._timeline.fail(f"{other} and {run} overlap, though the broker never lost {older.pilot.name}")
                if task.command.get("folder") and older.task.grant[2] not in life.voided | life.edited:
                    self._timeline.fail(f"{other} and {run} write in place at the same time")
                self._timeline.count("race: a task runs twice at once", pilot.name)
        life.runs.append(run)
        self._saves.note_start(life, run)
        return run

    def note_deliveries(self, bundle, page):
        for entry in page:
            if entry["cause"] == "succeeded":
                self.lives[bundle, entry["index"]].delivered = writer_of(entry["outputs"])

    @contextlib.contextmanager
    def steering(self, cause, bundle, indexes):
        keys = {(bundle, index) for index in indexes}
        order = _Order(cause, keys, {key for key in keys if cause and self.lives[key].state in MOVES[cause][0]})
        self._orders.append(order)
        try:
            yield
        finally:
            self._orders.remove(order)
        if order.unheeded and self._world.broker.is_alive:
            self._timeline.fail(f"{sorted(order.unheeded)} were acknowledged as {cause.name.lower()}, and never were")

    def unread(self):
        return self._disk.rows("SELECT * FROM journal WHERE rowid > ?", self._read)

    def after_commit(self):
        entries = self.unread()
        self._read += len(entries)
        edited = [self.lives[key] for order in self._orders if not order.cause for key in order.keys]
        for life in edited:
            life.edited.add(life.grant)
        for kind, *values in entries:
            watchers = (self, self.tenures, self._saves, self._duplicates)
            watcher = next(each for each in watchers if hasattr(each, f"on_{kind}"))
            getattr(watcher, f"on_{kind}")(*values)
        for life in edited:
            life.edited.add(life.grant)
        self._expect_none(audit.books(self._disk, self.lives))
        self._saves.check_blobs()
        self._duplicates.check(self._disk)

    def on_grant(self, bundle, index, count, *_):
        life = self.lives[bundle, index]
        if life.state != State.QUEUED or count <= life.grant:
            self._timeline.fail(f"{life} got grant {count} while {life.state.label} under grant {life.grant}")
        life.grant = count
        life.granted_at[count] = self._timeline.now
        self._saves.note_grant(life)

    def on_event(self, bundle, index, cause, attempt, reason):
        life, cause = self.lives[bundle, index], Cause(cause)
        self._timeline.note("store", f"{life}#{life.grant} {cause.name.lower()}")
        sources, target = MOVES[cause]
        orders = [order for order in self._orders if life.key in order.keys]
        if life.state not in sources:
            self._timeline.fail(f"{life} was {cause.name.lower()} while {life.state.label}")
        elif cause in _RESULTS:
            self._check_result(life, cause, attempt)
        elif cause in _ASKED_FOR and not any(order.cause == cause for order in orders):
            self._check_own_accord(life, cause, reason)
        life.state = target
        if cause in (Cause.HELD, Cause.CANCELLED):
            life.voided.add(life.grant)
        life.spent = 0 if cause == Cause.RETRIED else life.spent + (cause in _RESULTS)
        for order in orders:
            if order.cause and target not in MOVES[order.cause][0]:
                order.unheeded.discard(life.key)

    def on_rewrite(self, bundle, index, attempt, *_):
        self._timeline.fail(f"attempt {attempt} of {bundle}.{index} was changed after it had its result")

    def after_sync(self, request, reply):
        """What is acknowledged is forgotten by the pilot, so it must be in the store by now."""
        name, timeline = request["pilot"], self._timeline
        timeline.note("broker", _describe(request, reply))
        if reply.get("send_inventory"):
            timeline.counts["race: a sync is overtaken, or out of step"] += 1
            return
        self._saves.after_sync(request)
        timeline.counts["race: a guardian's last word"] += request["number"] == LAST_SYNC
        for bundle, index, count in (result["grant"] for result in request["ended"]):
            life = self.lives[bundle, index]
            for run in (
                run for run in life.runs if (run.task.grant[2], run.pilot.name, run.exit_code) == (count, name, 0)
            ):
                if count in life.duplicated:
                    if not _may_be_dropped(run):
                        self._duplicates.note_good_result(life, run)
                elif life.grant != count or life.is_void:
                    timeline.count("race: a stale result is refused", "broker", str(run))
                elif life.state != State.DONE and not (life.may_be_void or _may_be_dropped(run)):
                    timeline.fail(f"the good result of {run} was acknowledged, but {life} is {life.state.label}")
                elif self.tenures.was_given_up(name, since=life.granted_at[count]) and life.state == State.DONE:
                    timeline.count("race: a late result counts", "broker", str(run))

    def after_reply(self, pilot, request, reply):
        if isinstance(reply, dict) and not reply.get("send_inventory"):
            pilot.owes -= {result["grant"] for result in request["ended"]}
            self._expect_none(audit.holdings(self._disk, pilot, bool(reply["grants"])))

    def at_the_end(self):
        self._expect_none(audit.missing_tasks(self._disk, self.sizes))
        self._expect_none(audit.leftovers(self._disk, self._world.broker.broker.pool))
        for life in self.lives.values():
            if life.delivered != life.accepted:
                self._timeline.fail(f"{life} was done by run {life.accepted}, but run {life.delivered} was delivered")
            for run in life.runs_of(life.grant) if life.state == State.DONE else ():
                if run.files and self._blob(life, audit.digest_of(run.files)) != run.files:
                    self._timeline.fail(f"the files of {run} are gone")

    def _check_result(self, life, cause, attempt):
        ((outputs,),) = self._disk.rows(_ATTEMPT, *life.key, attempt)
        outputs = json.loads(outputs or "{}")
        if problem := life.why_not(cause, outputs, lambda digest: self._blob(life, digest)):
            self._timeline.fail(f"{life} was {cause.name.lower()}, but {problem}")
        life.judged, life.accepted = life.grant, writer_of(outputs) if cause == Cause.SUCCEEDED else None
        self._timeline.counts["race: a gang ends" if len(life.runs_of(life.grant)) > 1 else "results"] += 1

    def _check_own_accord(self, life, cause, reason):
        """The broker may rerun what failed on a suspect node, and hold what outgrows or kills its pilots."""
        if cause == Cause.RETRIED and life.state == State.FAILED:
            self._timeline.count("race: a suspect node's failure is rerun", "broker", str(life))
        elif cause == Cause.HELD and "outgrew" in reason and any(run.task.stopping == "walltime" for run in life.runs):
            self._timeline.count("race: a task is held as too long", "broker", str(life))
        elif cause == Cause.HELD and "killing" in reason and life.is_poison:
            self._timeline.count("race: a poison task is held", "broker", str(life))
        elif cause == Cause.HELD and "killing" in reason and self.tenures.losses >= _POISON_DEATHS:
            self._timeline.count("race: a harmless task is held as poison", "broker", str(life))
        else:
            self._timeline.fail(f"{life} was {cause.name.lower()}, though nobody asked: {reason}")

    def _blob(self, life, digest):
        query = "SELECT owner_id FROM blob JOIN bundle USING (owner_id) WHERE bundle.id = ? AND digest = ?"
        for (owner,) in self._disk.rows(query, life.key[0], digest):
            with contextlib.suppress(FileNotFoundError):
                return BlobFiles(self._world.folder / "blobs").path(owner, digest).read_bytes()
        return None

    def _expect_none(self, problems):
        for problem in problems:
            self._timeline.fail(problem)


def _may_be_dropped(run):
    """A gang waits for its other members, and a batch job's signal voids the results that are held back."""
    return "gang" in run.task.command or run.pilot.was_signalled or run.task.stopping


def _describe(request, reply):
    def name(grant):
        return "{}.{}#{}".format(*grant)

    said = [request["phase"], "inventory" * bool(request["inventory"])]
    said += [f"{name(result['grant'])}={result['outcome']}" for result in request["ended"]]
    told = [f"+{name((each['bundle'], *task[:2]))}" for each in reply.get("grants", ()) for task in each["tasks"]]
    told += [f"stop {name(grant)}" for grant in reply.get("stop", ())]
    told += [key for key in ("send_inventory", "leave") if reply.get(key)]
    return f"sync {request['number']} of {request['pilot']}: {' '.join(filter(None, said))} -> {' '.join(told) or 'ok'}"
