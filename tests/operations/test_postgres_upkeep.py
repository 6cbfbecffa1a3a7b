"""Moving a store into a real PostgreSQL, and looking after it there."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from support.commands import eventually, lines_of
from support.postgres import execute
from support.stores import client_of, contents, submit_gated
from towline._embedded.upkeep import Upkeep
from towline_broker.operations import move
from towline_broker.operations.restore import check_backup
from towline_broker.store import tables
from towline_broker.store.blob_location import open_blobs
from towline_broker.store.engine import open_store
from towline_broker.store.postgres import transfer
from towline_broker.store.shared_keepers import SharedKeeper
from towline_core.errors import TowlineError

pytestmark = pytest.mark.components

TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"


@pytest.fixture
def empty(postgres):
    url = postgres.new_database(empty=True)
    yield url
    postgres.drop_database(url)


@pytest.fixture
def used(served, monkeypatch):
    """With a task that is done, one that runs and one that is queued."""
    monkeypatch.setattr(SharedKeeper, "start_collecting", lambda keeper: None)
    served.input = served.add_input(served.submit(3, rows=[["a\0"], ["\udce9"], ["é"]]), b"input")
    served.do(lambda tx: tx.update(tables.bundles, 1, name="tab\t\\N \0\1 é"))
    served.runner = served.pilot().end_all(stdout={"data": "aGk="}).sync()
    return served


def moved(pool, url):
    def action():
        done = Upkeep(pool.home).move_to(url)
        pool.location = url
        return done

    return pool.while_stopped(action)


def content_at_another_broker(pool, folder):
    shelf, name, _ = pool.do(open_blobs(pool.store, None, folder).find, 1, pool.input.name)
    with shelf.open(name) as file:
        return file.read()


def rows_of(database):
    with closing(sqlite3.connect(database)) as db:
        names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'").fetchall()
        return {(name, row) for (name,) in names for row in db.execute(f'SELECT * FROM "{name}"')}


def test_work_goes_on_after_a_move_and_the_backup_has_the_same_rows(used, empty, backup):
    used.tamper("UPDATE sqlite_sequence SET seq = 70 WHERE name = 'token'")  # as if later ones had been deleted
    done = moved(used, empty)
    manifest = used.upkeep.back_up(backup).manifest
    assert rows_of(backup / manifest.state / "towline.db") == rows_of(done.old_file)
    assert (done.bundles, done.tasks, manifest.blobs, check_backup(backup).problems) == (1, 3, 1, [])

    used.runner.end_all().sync().end_all().sync()
    assert (used.states(1), used.submit(), used.pilot().caller.token_id) == ({"done": 3}, 2, 71)
    assert used.upkeep.check().problems == []
    with pytest.raises(TowlineError, match="has moved to PostgreSQL"):
        open_store(used.folder / "towline.db")
    assert Upkeep(used.home).check().bundles == 2
    assert content_at_another_broker(used, used.home.parent / "another") == b"input"


def test_a_move_that_is_refused_changes_nothing(used, postgres_url, empty):
    def refused(url, cause):
        before = contents(used.folder)
        with pytest.raises(TowlineError, match=cause):
            Upkeep(used.home).move_to(url)
        assert (contents(used.folder), execute(empty, TABLES)) == (before, [])

    used.store.close()
    refused(postgres_url, "already holds a store")
    refused(empty.replace("/store", "/absent"), "does not exist")
    used.tamper("UPDATE bundle SET name = x'00'")
    refused(empty, "came back from PostgreSQL changed")
    used.tamper("UPDATE task_group SET done = 2")
    refused(empty, "is damaged")


@pytest.mark.parametrize(
    "step", [(transfer.PostgresDatabase, "commit"), (move, "_put_aside")], ids=lambda step: step[1]
)
def test_after_a_move_is_cut_short_no_broker_starts_until_it_is_repeated(used, empty, monkeypatch, step):
    def interrupt(*args):
        raise KeyboardInterrupt

    used.store.close()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, interrupt)
        Upkeep(used.home).move_to(empty)
    with pytest.raises(TowlineError, match="was cut short"):
        open_store(used.location)
    moved(used, empty)
    assert used.states(1) == {"done": 1, "running": 1, "queued": 1}


def test_damage_is_found_and_repaired_but_not_while_it_is_served(used, empty):
    moved(used, empty)
    used.input.write_bytes(b"INPUT")
    execute(empty, 'UPDATE task_group SET ready = 7; UPDATE "user" SET stored_bytes = 1')
    assert [problem.kind for problem in used.upkeep.check().problems] == ["counts", "stored", "blob"]
    execute(empty, "INSERT INTO claim VALUES ('process', 'a broker', 1e10, '{}')")
    with pytest.raises(TowlineError, match="is being served"):
        used.upkeep.repair()
    execute(empty, "UPDATE claim SET until = 0")
    assert len(used.upkeep.repair()) == 3
    assert [problem.kind for problem in used.upkeep.check().problems] == ["inputs"]


@pytest.mark.parametrize("blobs", ["in the home", "shared"])
def test_a_backup_is_restored_in_place_and_revocations_stay(used, empty, backup, tmp_path, blobs):
    moved(used, empty)
    folder = used.folder / "blobs"
    if blobs == "shared":
        folder = shutil.copytree(folder, tmp_path / "shared")
        open_blobs(used.store, str(folder), used.folder)
    used.upkeep.back_up(backup)
    used.submit()
    execute(empty, "UPDATE token SET revoked = 1 WHERE role = 'pilot'")
    (folder / used.input.relative_to(used.folder / "blobs")).unlink()
    restored = used.restore(backup)
    assert execute(empty, f"SELECT count(*) FROM {restored.replaced_schema}.task") == [(4,)]
    assert execute(empty, "SELECT count(*) FROM task") == [(3,)]
    assert execute(empty, "SELECT value FROM setting WHERE name = 'blobs'") == [(str(folder),)]
    assert (restored.knows_later, restored.next_bundle, used.submit()) == (True, 3, 3)
    assert execute(empty, "SELECT revoked FROM token WHERE role = 'pilot'") == [(1,)]
    assert content_at_another_broker(used, tmp_path / "another") == b"input"
    used.pass_time(1000)
    used.pilot(cpus=2).end_all(stdout={"data": "aGk="}).sync().end_all().sync()
    assert (used.states(1), used.upkeep.check().problems) == ({"done": 3}, [])
    with pytest.raises(TowlineError, match="has moved to PostgreSQL"):
        open_store(used.folder / "towline.db")


def test_a_backup_goes_into_a_new_database_and_back_into_sqlite(used, empty, backup, tmp_path):
    used.upkeep.back_up(backup)
    elsewhere, file = tmp_path / "elsewhere", tmp_path / "again.db"
    restored = Upkeep(elsewhere, empty).restore(backup)
    assert (restored.replaced_schema, restored.next_bundle, Upkeep(elsewhere).check().problems) == (None, 10_002, [])
    Upkeep(elsewhere).back_up(backup)
    Upkeep(elsewhere, file).restore(backup)
    execute(empty, "DROP TABLE task")
    report = Upkeep(elsewhere).check()
    assert (report.problems, report.tasks, report.blobs) == ([], 3, 1)


@pytest.mark.thorough
def test_a_pilot_keeps_its_tasks_while_the_commands_move_its_brokers_store(empty, towline, monkeypatch):
    broker = towline.start_broker()
    port, client = towline.broker["url"].rpartition(":")[2], client_of(towline, monkeypatch)
    towline.start_pilot("--cpus", 2)
    bundle = submit_gated(client, towline.work, "task", count=3)
    eventually(lambda: bundle.status().states.get("running") == 2)
    assert "Stop it first" in towline("move-store", empty, status=1).stderr
    broker.terminate()
    broker.wait()
    assert towline.json("move-store", empty)["tasks"] == 3
    assert "has moved" in towline("broker", "--port", port, status=1).stderr
    towline.start_broker("--port", port, "--db", empty)
    (towline.work / "gate").touch()
    assert bundle.wait().ok
    assert len(lines_of(towline.work / "started")) == 3
    towline("backup", "copy", TOWLINE_DB=empty)
    assert towline.json("check", "copy", TOWLINE_DB=empty) == towline.json("check")
