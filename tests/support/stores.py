"""An in-process broker in a TOWLINE_HOME, with blobs, for the tests of backups and checks."""

import asyncio
import hashlib
import json
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from support.commands import Towline
from support.namespaces import namespace
from support.pool import Pool
from towline import Client
from towline._embedded.upkeep import Upkeep
from towline_broker.store import blobs
from towline_broker.store.blob_files import BlobFiles
from towline_broker.tasks import retention
from towline_core.lifecycle import Cause


class HomePool(Pool):
    def __init__(self, home, url=None):
        self.home, self.folder = home, home / "broker"
        self.folder.mkdir(parents=True)
        super().__init__(self.folder, url)

    @property
    def upkeep(self):
        return Upkeep(self.home, self.location if self.store.is_shared else None)

    def add_input(self, bundle, content):
        """Gives its file."""

        async def body():
            yield content

        digest, store = hashlib.sha256(content).hexdigest(), self.broker.blobs
        self.do(blobs.use, bundle, blobs.INPUT, [digest])
        self.do(store.record, 1, digest, asyncio.run(store.receive(1, digest, body())))
        return BlobFiles(self.folder / "blobs").path(1, digest)

    def purge(self, bundle):
        self.act(Cause.CANCELLED, bundle)
        assert asyncio.run(retention.purge(self.broker, bundle, force=True)).kept_for is None

    def while_stopped(self, action):
        self.store.close()
        try:
            return action()
        finally:
            self._open()

    def restore(self, backup, *, disk_lost=False):
        def action():
            if disk_lost:
                (self.folder / "towline.db").unlink()
            return self.upkeep.restore(backup)

        return self.while_stopped(action)

    def tamper(self, statement):
        with closing(sqlite3.connect(self.folder / "towline.db", isolation_level=None)) as db:
            db.execute(statement)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def client_of(towline, monkeypatch):
    """For the running broker. It saves starting a process for each look."""
    monkeypatch.setenv("TOWLINE_HOME", str(towline.work / "client"))
    return Client(towline.broker["url"], json.loads((towline.home / "token.json").read_text()))


def submit_gated(client, folder, name, count=1, then=""):
    """Each task notes its start in `started`, waits for the file `gate`, and prints its name to NAME.INDEX."""
    script = f"echo {name} >>{folder}/started; until [ -e {folder}/gate ]; do sleep 0.1; done; echo {name}; {then}"
    return client.submit(
        ["/bin/sh", "-c", script], items=[{"n": n} for n in range(count)], stdout=f"{name}.$(n)", folder=folder
    )


@contextmanager
def on_own_disk(folder, *mount):
    """A `Towline` whose home is a file system of its own, in a private mount namespace."""
    (folder / "home").mkdir()
    with namespace("mnt") as mounts:
        enter = ("nsenter", f"--mount={mounts}")
        subprocess.run([*enter, "mount", *mount, "none", folder / "home"], check=True)
        program = (*enter, "env", "-C", str(folder / "work"), sys.executable, "-m", "towline")
        with closing(Towline(folder, program)) as towline:
            towline.home = Path(mounts.replace("/ns/mnt", "/root") + str(folder / "home"))  # as this process sees it
            yield towline
