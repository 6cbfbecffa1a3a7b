"""A later version is a copy of the broker's package with one more migration."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import towline_broker
from support.commands import eventually, lines_of
from support.stores import client_of, contents, submit_gated
from towline_broker.store import sqlite
from towline_broker.store.files import REVISION
from towline_core.errors import TowlineError

NEXT = f"{int(REVISION) + 1:04}"
MIGRATION = f"""
import sqlalchemy as sa
from alembic import op

revision, down_revision = "{NEXT}", "{REVISION}"

def upgrade():
    with op.batch_alter_table("pilot", recreate="always", table_kwargs={{"sqlite_autoincrement": True}}) as table:
        table.add_column(sa.Column("colour", sa.String))
    op.execute("UPDATE pilot SET colour = 'blue'")
"""


def later_version(folder, migration):
    drafts = shutil.ignore_patterns("*.pyc.*")  # which other processes are about to rename
    package = shutil.copytree(Path(towline_broker.__file__).parent, folder / "towline_broker", ignore=drafts)
    (package / f"store/migrations/versions/{NEXT}_colour.py").write_text(migration)
    return str(folder)


def read(database, query):
    with closing(sqlite3.connect(database)) as db:
        return db.execute(query).fetchall()


def test_old_pilots_finish_their_tasks_under_an_upgraded_broker(towline, tmp_path, monkeypatch):
    work, database = towline.work, towline.home / "broker/towline.db"
    old = towline.start_broker()
    port, client = towline.broker["url"].rpartition(":")[2], client_of(towline, monkeypatch)
    towline.start_pilot("--cpus", 2)
    bundle = submit_gated(client, work, "task", count=5)
    eventually(lambda: bundle.status().states.get("running") == len(lines_of(work / "started")) == 2)
    old.kill()
    old.wait()
    towline.env["PYTHONPATH"] = later_version(tmp_path / "later", MIGRATION)
    new = towline.start_broker("--port", port)
    (work / "gate").touch()
    assert bundle.wait().ok
    assert ([task["attempts"] for task in bundle.tasks()], len(lines_of(work / "started"))) == ([1] * 5, 5)
    assert read(database, "SELECT colour, version_num FROM pilot, alembic_version") == [("blue", NEXT)]
    before = database.with_name(f"towline.db.schema-{REVISION}")
    assert read(before, "SELECT running, version_num FROM task_group, alembic_version") == [(2, REVISION)]

    new.terminate()
    new.wait()
    untouched = contents(towline.home / "broker")
    with pytest.raises(TowlineError, match="newer version"):
        sqlite.open_database(database, exclusive=False)
    assert contents(towline.home / "broker") == untouched


def test_a_migration_that_fails_halfway_leaves_the_store_as_it_was(served, tmp_path):
    served.submit(3)
    served.pilot()
    served.store.close()
    database = served.folder / "towline.db"
    before = database.read_bytes()
    later = later_version(tmp_path / "later", MIGRATION + "    raise ValueError('a mistake')\n")
    script = f"from towline_broker.store.sqlite import *; open_database(Path({str(database)!r}), exclusive=False)"
    failed = subprocess.run([sys.executable, "-c", script], cwd=later, capture_output=True, text=True)
    assert f"from schema {REVISION} to {NEXT}: a mistake" in failed.stderr
    assert database.read_bytes() == before


def test_a_store_that_cannot_be_copied_is_not_migrated(served, monkeypatch):
    served.store.close()
    monkeypatch.setattr(sqlite, "REVISION", NEXT)
    (served.folder / f"towline.db.schema-{REVISION}.partial").mkdir()
    with pytest.raises(TowlineError, match="cannot be copied"):
        sqlite.open_database(served.folder / "towline.db", exclusive=False)
