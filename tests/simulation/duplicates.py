"""The oracle's own account of duplicates: who may run a grant a second time, and what that must not cost."""

from towline_core.lifecycle import State

_IDLE_BESIDE_A_COPY = """
SELECT bundle_id, idx FROM duplicate JOIN task USING (bundle_id, idx)
WHERE holder_id > 0 AND duplicate.started AND NOT called_off AND grants = "grant" AND state = 1
"""


class Duplicates:
    def __init__(self, timeline, lives, tenures):
        self._timeline, self._lives, self._tenures = timeline, lives, tenures

    def on_duplicate(self, bundle, index, count, pilot, _):
        """When its pilot is told."""
        life = self._lives[bundle, index]
        if (life.state, life.grant) != (State.RUNNING, count) or count in life.duplicated:
            self._timeline.fail(f"grant {count} of {life} was duplicated again, or while it did not run")
        if any(not run.task.command["plan"]["straggles"] or run.pilot.name == pilot for run in life.runs_of(count)):
            self._timeline.fail(f"{life} was duplicated without leave, or on its own pilot")
        life.duplicated[count] = pilot
        self._timeline.count("duplicates", "store", f"{life}#{count} on {pilot}")

    def on_takeover(self, bundle, index, count, original_runs, _):
        life = self._lives[bundle, index]
        if life.grant != count or life.is_void or life.judged == count or count in life.taken_over:
            self._timeline.fail(f"a duplicate took over grant {count} of {life}, which was over")
        life.taken_over.add(count)
        what = "finishes first" if original_runs else "goes on for its original"
        self._timeline.count(f"race: a duplicate {what}", "store", str(life))

    def note_good_result(self, life, run):
        """It has been acknowledged. Unless its pilot was given up, this copy or the other has finished the task."""
        count = run.task.grant[2]
        is_over = life.grant != count or life.is_void or life.may_be_void or life.judged == count
        if not (is_over or self._tenures.was_given_up(run.pilot.name, since=life.granted_at[count])):
            self._timeline.fail(f"the good result of {run} was acknowledged, but {life} is {life.state.label}")
        if life.accepted not in (None, run.number):
            self._timeline.count("race: both copies succeed", "broker", str(life))

    def check(self, disk):
        for key in disk.rows(_IDLE_BESIDE_A_COPY):
            life = self._lives[key]
            if not (life.is_void or life.judged == life.grant):
                self._timeline.fail(f"{life} was queued again, though its duplicate still runs")
