"""What is special to a store in PostgreSQL: sharing it, losing it, and opening it. The server is real."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa

from support.commands import eventually
from support.postgres import Postgres, execute, name_of
from support.ssh import free_port
from towline_broker.store import schema, tables, writer
from towline_broker.store.database import StoreDownError
from towline_broker.store.engine import open_store
from towline_broker.store.room import StoreError
from towline_core.errors import InputError, TowlineError

pytestmark = pytest.mark.components

PASSWORD = "pa55-w0rd"
DEFINITIONS = """
    SELECT concat_ws(' ', table_name, column_name, ordinal_position, data_type, collation_name, is_nullable,
        is_identity, column_default)
    FROM information_schema.columns WHERE table_schema = 'public' AND table_name != 'alembic_version'
    UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename != 'alembic_version'
    UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger
    UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'public'::regnamespace
    UNION ALL SELECT relname || reloptions::text FROM pg_class WHERE reloptions IS NOT NULL
    UNION ALL SELECT concat(attrelid::regclass, attname) FROM pg_attribute
        WHERE attstattarget = 0 AND attnum > 0 AND attrelid::regclass::text !~ '^pg_'
    UNION ALL SELECT version_num FROM alembic_version ORDER BY 1"""


@pytest.fixture
def opened():
    with ExitStack() as stores:
        yield lambda url: stores.enter_context(closing(open_store(url)))


@pytest.fixture(scope="module")
def own_server():
    """Tests may stop it, if they start it again."""
    with closing(Postgres(port=free_port(), password=PASSWORD)) as server:
        yield server


def add(tx, name):
    tx.db.execute(tables.settings.insert().values(name=name, value="0"))


def names(store):
    return store.submit(lambda tx: sorted(tx.db.scalars(sa.select(tables.settings.c.name)))).result()


def test_the_migrations_give_the_schema_of_a_new_store(postgres, postgres_url):
    from towline_broker.store.postgres.connecting import engine_for

    migrated = postgres.new_database(empty=True)
    with engine_for(migrated).begin() as connection:
        schema.upgrade(connection)
    assert execute(migrated, DEFINITIONS) == execute(postgres_url, DEFINITIONS)
    assert len(execute(migrated, DEFINITIONS)) > 300


def test_stores_that_start_together_share_one_schema_and_lose_no_update(postgres, opened):
    def count(tx):
        value = tx.db.scalar(sa.select(tables.settings.c.value))
        tx.db.execute(tables.settings.update().values(value=str(int(value) + 1)))
        return int(value)

    with ThreadPoolExecutor(3) as threads:
        stores = list(threads.map(opened, [postgres.new_database(empty=True)] * 3))
        stores[0].submit(add, "counter").result()
        seen = threads.map(lambda store: [store.submit(count).result() for _ in range(40)], stores)
    assert sorted(number for each in seen for number in each) == list(range(120))


def test_time_is_the_servers(postgres_url, opened, monkeypatch):
    store, before = opened(postgres_url), time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: 0.0)
        now = store.submit(lambda tx: tx.now).result()
    assert before <= now <= time.time()


def test_commits_are_flushed_whatever_the_database_prefers(postgres_url, opened):
    execute(postgres_url, f"ALTER DATABASE {name_of(postgres_url)} SET synchronous_commit = off")
    assert opened(postgres_url).submit(lambda tx: tx.db.scalar(sa.text("SHOW synchronous_commit"))).result() == "on"


def test_a_job_that_hides_an_error_is_never_acknowledged(postgres_url, opened):
    def add_twice(tx):
        add(tx, "a")
        with pytest.raises(sa.exc.IntegrityError):
            add(tx, "a")

    store = opened(postgres_url)
    assert isinstance(store.submit(add_twice).exception(), StoreError)
    assert names(store) == []


def test_a_name_that_is_too_long_to_index_fails_only_its_own_job(postgres_url, opened):
    store = opened(postgres_url)
    jobs = [store.submit(add, name) for name in ("a", random.Random(0).randbytes(3000).hex(), "b")]
    assert (type(jobs[1].exception()), names(store)) == (InputError, ["a", "b"])


def test_jobs_wait_through_a_crash_and_what_was_acknowledged_stays(own_server, opened):
    store = opened(own_server.new_database())
    store.submit(add, "before").result()
    own_server.kill()
    waiting = store.submit(add, "meanwhile")
    eventually(lambda: not store.is_up)
    own_server.start()
    waiting.result()
    assert (names(store), store.is_up) == (["before", "meanwhile"], True)


def test_a_batch_that_breaks_off_fails_and_so_do_jobs_that_wait_too_long(own_server, opened, monkeypatch):
    def interrupted(tx):
        add(tx, "half")
        own_server.stop()
        add(tx, "the rest")

    monkeypatch.setattr(writer, "_PATIENCE_SECONDS", 0.3)
    store, rollbacks = opened(own_server.new_database()), []
    store.on_rollback = lambda: rollbacks.append(True)
    jobs = [store.submit(interrupted), *(store.submit(add, str(number)) for number in range(200))]
    assert ({type(job.exception()) for job in jobs}, rollbacks) == ({StoreDownError}, [True])
    monkeypatch.undo()
    own_server.start()
    assert names(store) == []


def test_a_server_that_hangs_counts_as_down_but_a_long_statement_does_not(own_server, opened, monkeypatch):
    monkeypatch.setattr("towline_broker.store.postgres.watchdog._SUSPECT_SECONDS", 0.2)
    monkeypatch.setattr(writer, "_PATIENCE_SECONDS", 0.0)
    store = opened(f"{own_server.new_database()}&connect_timeout=2")
    store.submit(lambda tx: tx.db.execute(sa.text("SELECT pg_sleep(1)"))).result()
    with own_server.frozen():
        error = store.submit(add, "unheard").exception()
        assert (type(error), store.is_up) == (StoreDownError, False)
    assert str(own_server.port) not in str(error)
    monkeypatch.undo()
    assert names(store) == []


@pytest.mark.parametrize("state", ["between statements", "halfway through sending"])
def test_a_frozen_process_loses_the_lock_and_its_work(postgres_url, opened, monkeypatch, state):
    monkeypatch.setattr("towline_broker.store.postgres.database._SILENT_SECONDS", 1)
    frozen, thawed = threading.Event(), threading.Event()

    def freeze(tx):
        add(tx, "lost")
        driver = tx.db.connection.driver_connection
        with ExitStack() as stack:
            if state == "halfway through sending":
                stack.enter_context(driver.pipeline())
                driver.execute("SELECT 1").fetchall()
            frozen.set()
            thawed.wait()

    one, other = opened(postgres_url), opened(postgres_url)
    job = one.submit(freeze)
    frozen.wait()
    try:
        other.submit(add, "kept").result()
    finally:
        thawed.set()
    assert isinstance(job.exception(), StoreDownError)
    assert names(one) == ["kept"]


def test_a_broker_writes_nothing_once_another_has_upgraded_the_store(postgres_url, opened, monkeypatch):
    monkeypatch.setattr(writer, "_PATIENCE_SECONDS", 0.0)
    store = opened(postgres_url)
    execute(postgres_url, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreDownError, match="has upgraded"):
        store.submit(add, "a").result()
    with pytest.raises(TowlineError, match="newer version"):
        open_store(postgres_url)


def test_a_database_with_other_tables_is_left_alone_and_may_get_a_schema(postgres, opened):
    url = postgres.new_database(empty=True)
    execute(url, "CREATE TABLE task (note text); CREATE SCHEMA ours")
    with pytest.raises(TowlineError, match="not a Towline store"):
        open_store(url)
    opened(f"{url}&options=-csearch_path%3Dours").submit(add, "a").result()
    assert execute(url, "SELECT name, (SELECT count(note) FROM public.task) FROM ours.setting") == [("a", 0)]


def test_the_password_may_be_in_the_url_the_environment_or_a_file(own_server, opened, monkeypatch, tmp_path):
    place = f"127.0.0.1:{own_server.port}/{name_of(own_server.new_database())}"
    opened(f"postgresql+psycopg://towline:{PASSWORD}@{place}").submit(add, "a").result()
    (tmp_path / "pgpass").write_text(f"*:*:*:towline:{PASSWORD}\n")
    (tmp_path / "pgpass").chmod(0o600)
    for name, value in {"PGPASSWORD": PASSWORD, "PGPASSFILE": str(tmp_path / "pgpass")}.items():
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            assert names(opened(f"postgres://towline@{place}")) == ["a"]


@pytest.mark.parametrize(
    "url, cause",
    [
        ("postgresql://towline:hunter2@{}/postgres", "password authentication failed"),
        ("postgresql://towline@{}/postgres?password=hunter2", "password authentication failed"),
        ("postgresql://towline:hunter2%zz@{}/postgres", "not a PostgreSQL URL"),
        ("postgresql://towline:a@hunter2@{}/postgres", "not a PostgreSQL URL"),
        ("postgresql://towline:hunter2/hunter2@{}/postgres", "not a PostgreSQL URL"),
        ("postgresql://towline:hunter2?hunter2@{}/postgres?colour=red", "not a PostgreSQL URL"),
        ("mysql://towline:hunter2@{}/postgres", "names no store"),
    ],
)
def test_no_error_gives_away_the_password(own_server, url, cause):
    with pytest.raises(TowlineError, match=cause) as refusal:
        open_store(url.format(f"127.0.0.1:{own_server.port}"))
    assert "hunter2" not in str(refusal.value)
    assert refusal.value.__suppress_context__ or refusal.value.__context__ is None
