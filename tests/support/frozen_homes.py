"""Keep a folder with a TOWLINE_HOME in the repository: databases as SQL, and nothing of the machine that made it."""

import hashlib
import json
import os
import re
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

HOMES = Path(__file__).parents[1] / "compatibility/homes"

_ROOT = b"@ROOT@"
_LEFT_OUT = re.compile(r".*(lock|\.log|-wal|-shm|-reserve)")
_SPOOL_OWNER = re.compile(r"^(spool/\w+)-\w+")


def freeze(root, sample):
    for path in sorted(root.rglob("*")):
        if path.is_file() and not _LEFT_OUT.fullmatch(path.name):
            name, data = _SPOOL_OWNER.sub(r"\1-UID", str(path.relative_to(root))), path.read_bytes()
            if path.suffix == ".db":
                with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
                    name, data = f"{name}.sql", "".join(f"{line}\n" for line in db.iterdump()).encode()
            _write(sample / name, data.replace(bytes(root), _ROOT))


def thaw(sample, root):
    for path in sorted(sample.rglob("*")):
        if path.is_file():
            target = root / _SPOOL_OWNER.sub(rf"\1-{os.geteuid()}", str(path.relative_to(sample)))
            data = path.read_bytes().replace(_ROOT, bytes(root))
            if path.name.endswith(".db.sql"):
                target.parent.mkdir(parents=True, exist_ok=True)
                with closing(sqlite3.connect(target.with_suffix(""))) as db:
                    db.executescript(f"PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; {data.decode()}")
                    with db:  # or the spooled result would come with a token that has expired since
                        db.execute("UPDATE token SET expires = expires + ? - created", [time.time()])
            else:
                _write(target, data)
    # The backup's database has the same content as before, but not the same bytes.
    manifest = json.loads((root / "backup/manifest.json").read_text())
    database = root / "backup" / manifest["state"] / "towline.db"
    manifest["files"]["towline.db"] = hashlib.sha256(database.read_bytes()).hexdigest()
    (root / "backup/manifest.json").write_text(json.dumps(manifest))


def json_keys(towline, commands):
    """For each command, the path of every key that it prints of a thawed home with --json."""
    shutil.rmtree(towline.home / "following")  # or outputs would come home meanwhile
    towline.start_broker("--retention", "never")
    return {command: sorted(set(_paths(towline.json(*command.split())))) for command in commands}


def _paths(value, path=""):
    yield path
    if isinstance(value, dict) and not path.endswith(".states"):  # those change when a lease runs out
        for key, each in value.items():
            yield from _paths(each, f"{path}.{key}")
    elif isinstance(value, list):
        for each in value:
            yield from _paths(each, f"{path}[]")


def _write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
