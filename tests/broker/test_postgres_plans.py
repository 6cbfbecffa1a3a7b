"""On PostgreSQL no routine statement reads much of a large table, however stale the planner's knowledge is."""

import os
import time
from collections import Counter
from contextlib import closing

import pytest
import sqlalchemy as sa

from support.pool import Pool
from support.postgres import execute
from towline_broker.tasks import deliveries, listing
from towline_core.lifecycle import Cause, State

pytestmark = pytest.mark.components

TASKS = int(os.environ.get("TOWLINE_TEST_TASKS", 20_000))
LARGE = "('task', 'attempt', 'placement', 'event')"
ROWS_READ = f"""
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM (
        SELECT oid FROM pg_class WHERE relname IN {LARGE}
        UNION ALL SELECT indexrelid FROM pg_index JOIN pg_class c ON c.oid = indrelid WHERE c.relname IN {LARGE}
    ) them"""


def thorough(*values):
    return [pytest.param(value, marks=pytest.mark.thorough) for value in values]


def routine(pool, bundle, pilot):
    pilot.sync().end_all(exit_code=1, files={"data": ""}).sync().end_all().sync()
    index = pilot.running[0][1]
    pool.act(Cause.HELD, bundle, index)
    pilot.sync().end_all().sync()
    pool.why(bundle)
    pool.why(bundle, index)
    pool.task(bundle, index)
    pool.do(lambda tx: listing.status(tx, pool.broker, listing.find_bundle(tx, pool.user("alice"), bundle)))
    pool.do(deliveries.next_page, pool.broker, bundle, 0, again=False)
    pool.do(deliveries.acknowledge, bundle, [1])
    pool.act(Cause.RELEASED, bundle, index)
    pool.pass_time(1000)


def finish_half(url, bundle):
    """As many syncs would."""
    half = f"FROM task WHERE bundle_id = {bundle} AND idx < {TASKS // 2}"
    execute(
        url,
        f"""INSERT INTO attempt (bundle_id, idx, number, started, outcome) SELECT bundle_id, idx, 1, 0, 'exited' {half};
        INSERT INTO placement SELECT bundle_id, idx, 1, 0, 1, 1 {half};
        INSERT INTO event (bundle_id, idx, time, cause, attempt, delivered)
            SELECT bundle_id, idx, 0, {Cause.SUCCEEDED}, 1, 1 {half};
        UPDATE task SET state = {State.DONE}, attempts = 1 WHERE bundle_id = {bundle} AND idx < {TASKS // 2};
        UPDATE task_group SET done = {TASKS // 2}, queued = queued - {TASKS // 2}, ready = ready - {TASKS // 2}
            WHERE bundle_id = {bundle}""",
    )


@pytest.mark.parametrize("analysed", ["when all was queued", *thorough("never", "when small", "just now")])
def test_no_routine_statement_reads_much_of_a_table_that_grows_with_tasks(tmp_path, postgres_url, analysed):
    def analyse(moment):
        if moment == analysed:
            execute(postgres_url, "ANALYZE")

    def note(connection, cursor, statement, *more):
        ((so_far,),) = connection.connection.driver_connection.execute(ROWS_READ)
        if connection.info.get("before") is None:
            connection.info["before"] = so_far
        else:
            most_read[statement] = max(most_read[statement], so_far - connection.info.pop("before"))

    for table in ("task", "attempt", "placement", "event"):
        execute(postgres_url, f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
    pool, most_read = Pool(tmp_path, postgres_url), Counter()
    with closing(pool.store):
        small = pool.submit(80)
        for _ in range(12):  # after which the server keeps its plans
            routine(pool, small, pool.pilot(cpus=1))
        analyse("when small")  # with some 50 attempts, which is when autovacuum first does
        pool.act(Cause.CANCELLED, small)
        bundle = pool.submit(TASKS)
        analyse("when all was queued")
        finish_half(postgres_url, bundle)
        analyse("just now")
        time.sleep(1)  # for which plans are kept
        pilot = pool.pilot(cpus=2)  # it steps over the dead rows, which happens once
        for event in ("before_cursor_execute", "after_cursor_execute"):
            pool.do(lambda tx, event=event: sa.event.listen(tx.db, event, note))
        routine(pool, bundle, pilot)
    assert len(most_read) > 30
    costly = [f"{rows:,} rows: {' '.join(text.split())}" for text, rows in most_read.items() if rows > TASKS // 10]
    assert not costly, "\n".join(costly)
