"""What holds in a store after every commit. Each query gives the bundles in which it does not."""

from typing import NamedTuple

from towline_core.lifecycle import Cause, State


class Invariant(NamedTuple):
    kind: str
    breach: str
    query: str


COUNTED = (*(state.label for state in State), "ready")
_SUMS = (*(f"state = {state}" for state in State), f"state = {State.QUEUED} AND loan = 0")
_COUNTS = (f"count(CASE WHEN {test} THEN 1 END) AS {name}" for name, test in zip(COUNTED, _SUMS, strict=True))
TRUE_COUNTS = f"SELECT group_id, {', '.join(_COUNTS)} FROM task GROUP BY group_id"

_PUBLISHED = "SELECT id FROM bundle WHERE published"
_SEAT = "SELECT 1 FROM seat s WHERE s.bundle_id = t.bundle_id AND s.idx = t.idx AND s.result IS NULL"
_PRESENT = 'SELECT id FROM pilot WHERE "left" IS NULL'

INVARIANTS = (
    Invariant(
        "counts",
        "the counts of tasks in each state are wrong",
        # A draft that is being deleted loses its tasks first.
        f"""SELECT g.bundle_id FROM task_group g LEFT JOIN ({TRUE_COUNTS}) c ON c.group_id = g.id
        WHERE g.bundle_id IN ({_PUBLISHED}) AND ({" OR ".join(f"g.{n} != coalesce(c.{n}, 0)" for n in COUNTED)})""",
    ),
    Invariant(
        "tasks",
        "tasks or their descriptions are missing",
        """SELECT id FROM bundle b WHERE published AND (
            size != (SELECT count(*) FROM task t WHERE t.bundle_id = b.id AND t.idx BETWEEN 0 AND b.size - 1)
            OR size != (SELECT coalesce(sum(c.size), 0) FROM chunk c JOIN part p ON p.id = c.part_id
                WHERE c.bundle_id = b.id))
        UNION SELECT t.bundle_id FROM task t LEFT JOIN task_group g ON g.id = t.group_id
        WHERE g.id IS NULL OR g.bundle_id != t.bundle_id OR t.bundle_id NOT IN (SELECT id FROM bundle)""",
    ),
    Invariant(
        "attempts",
        "the attempts that are recorded are not those that were counted",
        """SELECT bundle_id FROM task t
        WHERE attempts != (SELECT count(*) FROM attempt a WHERE a.bundle_id = t.bundle_id AND a.idx = t.idx)""",
    ),
    Invariant(
        "results",
        "a task is done without exactly one accepted result, or has one and is not done",
        f"""SELECT bundle_id FROM (
            SELECT bundle_id, idx, 1 AS one FROM event WHERE cause = {Cause.SUCCEEDED}
            UNION ALL SELECT bundle_id, idx, -1 FROM task WHERE state = {State.DONE}) e
        GROUP BY bundle_id, idx HAVING sum(one) != 0""",
    ),
    Invariant(
        "loans",
        "a task is running on, or lent to, no pilot that is present",
        f"""SELECT bundle_id FROM task t WHERE (state = {State.RUNNING} AND loan != 1) OR (loan > 0 AND CASE
            WHEN pilot_id IS NULL THEN NOT EXISTS ({_SEAT}) ELSE pilot_id NOT IN ({_PRESENT}) END)
        UNION SELECT s.bundle_id FROM seat s LEFT JOIN task t ON s.bundle_id = t.bundle_id AND s.idx = t.idx
        WHERE s.result IS NULL AND (s.pilot_id NOT IN ({_PRESENT}) OR coalesce(t.loan, 0) = 0)
        UNION SELECT bundle_id FROM duplicate WHERE holder_id > 0 AND holder_id NOT IN ({_PRESENT})""",
    ),
    Invariant(
        "inputs",
        "tasks that have yet to run lack an input",
        """SELECT b.id FROM bundle b JOIN blob_use u ON u.bundle_id = b.id AND u.idx = -1
        WHERE b.published AND b.purged IS NULL
        AND b.id IN (SELECT bundle_id FROM task_group WHERE waiting + queued + running + held > 0)
        AND NOT EXISTS (SELECT 1 FROM blob WHERE owner_id = b.owner_id AND digest = u.digest)""",
    ),
    Invariant(
        "parents",
        "a task has been queued before what it waits for was done",
        f"""SELECT d.bundle_id FROM dependency d WHERE NOT d.met AND EXISTS (
            SELECT 1 FROM task t WHERE t.bundle_id = d.bundle_id AND t.state BETWEEN {State.QUEUED} AND {State.DONE}
            AND NOT (d."each" AND EXISTS (
                SELECT 1 FROM task p WHERE p.bundle_id = d.parent_id AND p.idx = t.idx AND p.state = {State.DONE})))""",
    ),
    Invariant(
        "checkpoints",
        "a task's checkpoint is missing",
        f"""SELECT b.id FROM checkpoint c JOIN bundle b ON b.id = c.bundle_id
        JOIN task t ON t.bundle_id = c.bundle_id AND t.idx = c.idx, json_each(c.archives) a
        WHERE b.purged IS NULL AND t.state != {State.DONE} AND json_extract(a.value, '$.digest') IS NOT NULL
        AND NOT EXISTS (SELECT 1 FROM blob WHERE owner_id = b.owner_id
            AND digest = json_extract(a.value, '$.digest'))""",
    ),
)
