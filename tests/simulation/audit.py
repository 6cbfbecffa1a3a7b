"""Read the store with plain SQL, and say what is wrong with it."""

import hashlib
from collections import Counter

from towline_core.lifecycle import State

_TASKS = """
SELECT bundle_id, idx, group_id, state, loan, completions, attempts,
    (SELECT count(*) FROM attempt WHERE bundle_id = task.bundle_id AND idx = task.idx),
    (SELECT count(*) FROM attempt WHERE bundle_id = task.bundle_id AND idx = task.idx AND outcome IS NULL
      AND (bundle_id, idx, number) NOT IN (SELECT bundle_id, idx, attempt FROM duplicate WHERE took_over AND holder_id)
    ),
    (SELECT count(*) FROM seat WHERE bundle_id = task.bundle_id AND idx = task.idx AND result IS NULL),
    pilot_id, (SELECT `left` IS NULL FROM pilot WHERE id = pilot_id)
FROM task
"""
_GROUPS = f"SELECT id, ready, {', '.join(state.label for state in State)} FROM task_group"
_LENT = """
SELECT bundle_id, idx, grants FROM task JOIN pilot ON pilot.id = pilot_id WHERE name = ?1 AND loan > 0 UNION
SELECT bundle_id, idx, grants FROM seat JOIN task USING (bundle_id, idx) JOIN pilot ON pilot.id = seat.pilot_id
WHERE name = ?1 AND result IS NULL AND command IS NULL UNION
SELECT bundle_id, idx, "grant" FROM duplicate JOIN pilot ON pilot.id = holder_id WHERE name = ?1 AND command IS NULL
"""


def books(disk, lives):
    counted = Counter()
    for *key, group, state, loan, spent, attempts, recorded, unended, seats, pilot, is_there in disk.rows(_TASKS):
        life = lives[tuple(key)]
        counted[group, state] += 1
        counted[group, "ready"] += state == State.QUEUED and not loan
        if (state, spent) != (life.state, life.spent):
            yield f"{life} is {State(state).label} after {spent} tries, and not {life.state.label} after {life.spent}"
        if attempts != recorded or unended > bool(loan):
            yield f"{life} counts {attempts} attempts, and has {recorded}, of which {unended} are open"
        if bool(loan) != bool(seats or (loan and pilot and is_there)) or (state == State.RUNNING and loan != 1):
            yield f"{life} is {State(state).label} with loan {loan}, pilot {pilot} and {seats} open seats"
    for group, *counts in disk.rows(_GROUPS):
        if counts != (true := [counted[group, what] for what in ("ready", *State)]):
            yield f"group {group} counts {counts}, but has {true}"


def holdings(disk, pilot, was_granted):
    """For a pilot that has just applied a reply."""
    own = pilot.holdings
    known = {*own.waiting, *own.lined_up, *own.running, *own.uploading}
    known |= {result["grant"] for result, _ in own.unacknowledged()}
    if pilot.owes - known:
        yield f"{pilot.name} has forgotten {sorted(pilot.owes - known)}, whose results were never acknowledged"
    lent = set(disk.rows(_LENT, pilot.name))
    if lent - known:
        yield f"{pilot.name} is in step, yet does not know that it has {sorted(lent - known)}"
    # Only tasks that take under a second are stocked, so the others must all fit at once.
    held = [task for task in (*own.waiting.values(), *own.running.values()) if task.grant in lent and not task.stopping]
    booked = sum(task.resources.cpus for task in held if task.command["plan"]["seconds"][0] > 1)
    if was_granted and booked > pilot.cpus:
        yield f"{pilot.name} has {pilot.cpus} CPUs, and was granted long tasks for {booked}"


def missing_tasks(disk, sizes):
    query = "SELECT bundle_id, count(*) FROM task JOIN bundle ON id = bundle_id WHERE published GROUP BY bundle_id"
    stored = dict(disk.rows(query))
    return [f"bundle {bundle} lacks tasks" for bundle, size in sizes.items() if stored.get(bundle) != size]


def is_quiet(disk):
    return not disk.rows(
        "SELECT 1 FROM task WHERE loan > 0 OR state IN (1, 2, 4) UNION SELECT 1 FROM duplicate WHERE holder_id"
    )


def leftovers(disk, pool):
    if disk.rows("SELECT 1 FROM seat"):
        yield "seats are left, though every task has ended"
    sessions, in_use = list(pool.sessions.values()), 0
    for session in sessions:
        in_use += sum(lanes * group.resources.cpus for group, lanes in session.lanes.items())
        in_use += sum(taken.cpus for _, taken in session.seats)
        in_use += session.draining_for.resources.cpus if session.draining_for else 0
        if not set(pool.peers(session)) <= set(sessions):
            yield f"{session.name} has a peer that is not in the pool"
    if pool.user_cores.total() != in_use:
        yield f"fair share counts {pool.user_cores.total()} cores in use, but the pilots have {in_use} booked"


def digest_of(content):
    return hashlib.sha256(content).hexdigest()
