"""The database and the blobs."""

import asyncio
import hashlib
import math
import re
import sqlite3
import sys
import threading
from contextlib import closing

import pytest
import sqlalchemy as sa

from support.commands import eventually
from support.pool import Pool
from towline_broker.store import tables
from towline_broker.store.engine import open_store
from towline_broker.store.files import REVISION, is_on_local_disk
from towline_broker.store.locations import public
from towline_broker.store.room import StoreError
from towline_broker.store.schema import upgrade
from towline_broker.store.sqlite import open_database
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
    with open_database(tmp_path / "db", exclusive=False).connection as connection, connection.begin():
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(TowlineError, match="newer version"):
        open_database(tmp_path / "db", exclusive=False)


def test_a_file_that_is_no_store_is_left_alone(tmp_path):
    (tmp_path / "db").write_text("my notes " * 100)
    with pytest.raises(TowlineError, match="cannot open the store"):
        open_database(tmp_path / "db", exclusive=False)
    assert (tmp_path / "db").read_text() == "my notes " * 100


def test_every_commit_is_flushed_and_no_memory_is_shared_on_nfs(tmp_path):
    with open_database(tmp_path / "db", exclusive=True).connection as connection:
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


@pytest.fixture
def store(tmp_path, store_url):
    with closing(open_store(store_url or tmp_path / "db")) as store:
        yield store


@pytest.fixture
def on_sqlite(tmp_path):
    pool = Pool(tmp_path)
    with closing(pool.store):
        yield pool


def names(store):
    query = sa.select(tables.settings.c.name).order_by(tables.settings.c.name)
    return store.submit(lambda tx: tx.db.scalars(query).all()).result()


def test_jobs_share_a_commit_and_one_that_fails_undoes_only_itself(store):
    def fail(tx):
        add_setting(tx, "b")
        raise InputError("no")

    gate = threading.Event()
    store.submit(lambda tx: gate.wait())
    futures = [store.submit(add_setting, "a"), store.submit(fail), *(store.submit(add_setting, n) for n in "ac")]
    gate.set()
    errors = [type(None), InputError, sa.exc.IntegrityError, type(None)]
    assert ([type(future.exception()) for future in futures], names(store)) == (errors, ["a", "c"])


def test_hooks_are_part_of_their_batch(store):
    def hook(name):
        def run(tx):
            add_setting(tx, name)
            tx.after_commit.append(lambda: happened.append(name))

        return run

    happened = []
    store.before_batch, store.after_batch = hook("before"), hook("after")
    store.submit(hook("job")).result()
    eventually(lambda: happened == ["before", "job", "after"])
    store.before_batch = None
    with pytest.raises(StoreError):  # "after" is there already
        store.submit(hook("undone")).result()
    store.after_batch = None
    assert (names(store), len(happened)) == (["after", "before", "job"], 3)


def test_any_text_comes_back_as_it_was_and_sorts_by_its_bytes(store):
    texts = ["", "\0", "\0\1", "\1", "\1\1", "\1\2", "\2", "%s", "B", "\\", "_", "a", "a\0b", "é", "😀"]
    for text in reversed(texts):
        store.submit(add_setting, text)
    assert isinstance(store.submit(add_setting, "\udce9").exception(), UnicodeEncodeError)
    assert names(store) == texts


def test_numbers_and_json_keep_their_range_and_type(store):
    def job(tx):
        for number in (1, 2):
            tx.insert(tables.parts, bundle_id=2**62, first=number, size=2**61 + number, template=odd)
        c = tables.parts.c
        template = tx.db.scalar(sa.select(c.template).limit(1))
        return template, tx.db.scalar(sa.select(sa.func.sum(c.size)).where(c.bundle_id == 2**62))

    odd = {"z": math.inf, "a": ["\0\udce9", 2**70, 0.1, None]}
    assert repr(store.submit(job).result()) == repr((odd, 2**62 + 3))


def test_a_submission_that_is_undone_uses_up_no_number(pool):
    def refused(tx):
        submission.open_draft(tx, pool.user("alice"), "key", None, None)
        raise InputError("no")

    assert pool.submit() == 1
    assert isinstance(pool.store.submit(refused).exception(), InputError)
    assert pool.submit() == 2


def test_a_full_disk_acknowledges_nothing_and_damages_nothing(on_sqlite):
    bundle = on_sqlite.submit(10)
    on_sqlite.do(lambda tx: tx.db.exec_driver_sql("PRAGMA max_page_count = 1").all())
    with pytest.raises(StoreError, match="disk is full"):
        on_sqlite.do(add_setting, "big", "x" * 10_000_000)
    assert on_sqlite.states(bundle) == {"queued": 10}


@pytest.mark.parametrize(
    "url, shown",
    [
        ("postgresql://ann:secret@db:5432/pool", "postgresql://ann@db:5432/pool"),
        ("postgresql://ann:se@c/r?et@db/pool", "postgresql://ann@db/pool"),
        ("postgresql://db:5432/pool?password=secret&sslmode=require", "postgresql://db:5432/pool?sslmode=require"),
        ("postgresql://db/pool?sslpassword=secret", "postgresql://db/pool"),
    ],
)
def test_a_url_is_shown_without_its_password(url, shown):
    assert public(url) == shown


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(TowlineError, match=r"towline\[postgresql\]"):
        open_store("postgresql:///pool")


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


def test_an_upload_that_crosses_the_deletion_of_the_same_content_leaves_no_row_without_its_file(pool):
    async def body():
        yield b"data"

    def drop_and_record(tx):
        blobs.drop_unused(tx, 1, [digest])
        blobs.record(tx, 1, digest, 4)

    blobs, digest = pool.broker.blobs, hashlib.sha256(b"data").hexdigest()
    pool.do(blobs.record, 1, digest, asyncio.run(blobs.receive(1, digest, body())))
    pool.do(drop_and_record)
    assert pool.do(blobs.find, 1, digest).read_bytes() == b"data"

    size = asyncio.run(blobs.receive(1, digest, body()))
    pool.do(blobs.drop_unused, 1, [digest])
    with pytest.raises(StoreError, match="deleted just as it arrived"):
        pool.do(blobs.record, 1, digest, size)
    assert pool.do(blobs.present, 1, [digest]) == set()


def test_no_routine_query_scans_a_table_that_grows_with_tasks(on_sqlite):
    pool, statements = on_sqlite, set()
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
