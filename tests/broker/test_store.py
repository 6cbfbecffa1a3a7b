"""The database and the blobs."""

import asyncio
import hashlib
import re
import sqlite3
import threading

import pytest
import sqlalchemy as sa

from towline_broker.store import tables
from towline_broker.store.engine import REVISION, is_on_local_disk, open_database, upgrade
from towline_broker.store.writer import Store, StoreError
from towline_broker.tasks import deliveries, listing, submission
from towline_core.errors import InputError, NotFoundError, TowlineError
from towline_core.lifecycle import Cause

TEMPLATE = {"command": {}, "needs": {}, "delivery": {}}


def schema(path):
    with sqlite3.connect(path) as db:
        listed = db.execute("SELECT type, name, sql FROM sqlite_master WHERE tbl_name != 'alembic_version'")
        found = {name: sorted(line.strip(" \t,") for line in (sql or "").splitlines()) for _, name, sql in listed}
        return found, db.execute("SELECT version_num FROM alembic_version").fetchall()


def test_the_migrations_give_the_schema_of_a_new_store(tmp_path):
    open_database(tmp_path / "new.db", exclusive=False).close()
    with sa.create_engine(f"sqlite:///{tmp_path}/migrated.db", poolclass=sa.NullPool).begin() as connection:
        upgrade(connection)
    assert schema(tmp_path / "migrated.db") == schema(tmp_path / "new.db")
    assert schema(tmp_path / "new.db")[1] == [(REVISION,)]


def test_a_newer_store_is_refused(tmp_path):
    with open_database(tmp_path / "db", exclusive=False) as connection, connection.begin():
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(TowlineError, match="newer version"):
        open_database(tmp_path / "db", exclusive=False)


def test_a_file_that_is_no_store_is_left_alone(tmp_path):
    (tmp_path / "db").write_text("my notes " * 100)
    with pytest.raises(TowlineError, match="cannot open the store"):
        open_database(tmp_path / "db", exclusive=False)
    assert (tmp_path / "db").read_text() == "my notes " * 100


def test_every_commit_is_flushed_and_no_memory_is_shared_on_nfs(tmp_path):
    with open_database(tmp_path / "db", exclusive=True) as connection:
        pragmas = [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "synchronous")]
        assert pragmas == ["wal", 2]
        assert sorted(path.name for path in tmp_path.iterdir()) == ["db", "db-wal"]


@pytest.mark.parametrize("kind, is_local", [("ext4", True), ("nfs4", False), ("lustre", False), ("fuse.sshfs", False)])
def test_only_known_local_file_systems_count_as_local(tmp_path, kind, is_local):
    (tmp_path / "mounts").write_text(
        f"/dev/a / ext4 rw 0 0\nserver:/x {tmp_path.resolve()}/my\\040home {kind} rw 0 0\n"
    )
    assert is_on_local_disk(tmp_path / "my home" / "towline", tmp_path / "mounts") == is_local


def add_setting(tx, name, value="x"):
    tx.db.execute(tables.settings.insert().values(name=name, value=value))


def test_jobs_share_a_commit_and_one_that_fails_undoes_only_itself(tmp_path):
    connection = open_database(tmp_path / "db", exclusive=False)
    store, gate = Store(connection), threading.Event()

    def fail(tx):
        add_setting(tx, "b")
        raise InputError("no")

    store.submit(lambda tx: gate.wait())
    futures = [store.submit(add_setting, "a"), store.submit(fail), store.submit(add_setting, "c")]
    gate.set()
    assert [type(future.exception()) for future in futures] == [type(None), InputError, type(None)]
    with sqlite3.connect(tmp_path / "db") as other:
        assert other.execute("SELECT name FROM setting").fetchall() == [("a",), ("c",)]
    store.close()


def test_a_full_disk_acknowledges_nothing_and_damages_nothing(pool):
    bundle = pool.submit(10)
    pool.do(lambda tx: tx.db.exec_driver_sql("PRAGMA max_page_count = 1").all())
    with pytest.raises(StoreError, match="disk is full"):
        pool.do(add_setting, "big", "x" * 10_000_000)
    assert pool.states(bundle) == {"queued": 10}


def test_a_draft_is_invisible_and_its_steps_may_be_repeated(pool):
    caller, chunk = pool.user("alice"), {"first": 0, "size": 3, "rows": None, "template": TEMPLATE}
    for _ in range(2):
        assert pool.do(submission.open_draft, caller, "key", None, None) == 1
        pool.do(submission.add_tasks, pool.broker, pool.do(submission.find_draft, caller, "key"), [chunk])
    assert pool.pilot().running == []
    with pytest.raises(InputError, match="did not reach the broker"):
        pool.do(submission.publish, pool.broker, caller, "key", 4, {})
    assert [pool.do(submission.publish, pool.broker, caller, "key", 3, {}) for _ in range(2)] == [1, 1]
    assert pool.states(1) == {"queued": 3}


def test_a_draft_with_a_missing_input_cannot_be_published_and_leaves_nothing(pool):
    caller = pool.user("alice")
    pool.do(submission.open_draft, caller, "key", None, None)
    draft = pool.do(submission.find_draft, caller, "key")
    pool.do(submission.add_tasks, pool.broker, draft, [{"first": 0, "size": 1, "rows": None, "template": TEMPLATE}])
    assert pool.do(submission.claim_inputs, pool.broker, draft, ["0" * 64]) == ["0" * 64]
    with pytest.raises(InputError):
        pool.do(submission.publish, pool.broker, caller, "key", 1, {})
    pool.now += 2 * 86400
    (abandoned,) = pool.do(submission.abandoned_drafts)
    asyncio.run(submission.discard(pool.broker, abandoned))
    for table in (tables.bundles, tables.parts, tables.chunks, tables.tasks, tables.task_groups, tables.blob_uses):
        assert pool.rows(table.select()) == []


def test_a_blob_is_verified_and_belongs_to_one_user(pool, tmp_path):
    async def body(data):
        yield data

    blobs, digest = pool.broker.blobs, hashlib.sha256(b"data").hexdigest()
    with pytest.raises(InputError, match="damaged"):
        asyncio.run(blobs.receive(1, digest, body(b"other")))
    assert [path for path in (tmp_path / "blobs").rglob("*") if path.is_file()] == []
    pool.do(blobs.record, 1, digest, asyncio.run(blobs.receive(1, digest, body(b"data"))))
    assert pool.do(blobs.find, 1, digest).read_bytes() == b"data"
    with pytest.raises(NotFoundError):
        pool.do(blobs.find, 2, digest)


def test_no_routine_query_scans_a_table_that_grows_with_tasks(pool):
    statements = set()
    pool.do(lambda tx: tx.db.connection.driver_connection.set_trace_callback(statements.add))
    bundle, pilot = pool.submit(50, policy={"periodic_hold": "false"}), pool.pilot(cpus=2)
    pilot.end_all(exit_code=1, files={"data": ""}).sync()
    pool.act(Cause.HELD, bundle, 2)
    pilot.sync()
    pool.why(bundle)
    pool.task(bundle)
    pool.do(lambda tx: listing.status(tx, pool.broker, listing.find_bundle(tx, pool.user("alice"), bundle)))
    pool.do(deliveries.next_page, pool.broker, bundle, 0, again=False)
    pool.do(deliveries.acknowledge, bundle, [1])
    pool.pass_time(1000)
    queries = [text for text in statements if text.startswith(("SELECT", "UPDATE", "DELETE"))]
    plans = pool.do(lambda tx: {text: tx.db.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}").all() for text in queries})
    whole_table = r"SCAN (task|attempt|placement|event|blob_use|chunk)\b(?!.*task_lent)"
    whole_bundle = r"SEARCH (task|attempt) USING (PRIMARY KEY|.*autoindex\w+) \(bundle_id=\?\)"
    assert len(plans) > 30
    assert [
        text for text, plan in plans.items() if any(re.match(f"{whole_table}|{whole_bundle}", step[3]) for step in plan)
    ] == []
