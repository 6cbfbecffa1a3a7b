"""A secret reaches its task, and nothing else."""

import hashlib
import sqlite3

import pytest

from towline import Client, InputError, NotFoundError
from towline._submit.secrets import read_secrets

KEY, PASSWORD = "key-7f3a9c1e", "two words 5d2b"


def test_secrets_reach_the_task_and_no_listing_or_log(towline, monkeypatch):
    towline.write("db.txt", f"\ufeff{PASSWORD}\r\n")
    script = """printf '%s %s' "$KEY" "$PASSWORD" | sha256sum >proof
        cat /proc/[0-9]*/cmdline 2>&- | tr -d '\\0' >arguments; env; echo "denied: $PASSWORD" >&2; exit 3"""
    settings = "secrets = KEY, PASSWORD=db.txt\ngetenv = true\nsetup = export SEEN=$KEY\noutput = out\nlog = log"
    broker, pilot = towline.start_broker(), towline.start_pilot("--cpus", 1)
    shown = towline("submit", towline.job(script, settings), "--wait", status=1, KEY=KEY).stderr
    assert "denied: ***" in shown
    assert (towline.work / "proof").read_text()[:64] == hashlib.sha256(f"{KEY} {PASSWORD}".encode()).hexdigest()
    assert {"KEY=***", "SEEN="} <= set((towline.work / "out").read_text().splitlines())

    files = [broker.log, pilot.log, *(towline.work / name for name in ("log", "out", "arguments"))]
    shown += "".join(path.read_text(errors="replace") for path in files)
    with sqlite3.connect(f"file:{towline.home}/broker/towline.db?mode=ro", uri=True) as store:
        shown += "".join(store.iterdump())  # in which the blob that holds them is in hexadecimal
        (digest,) = store.execute("SELECT digest FROM blob WHERE instr(data, ?)", [KEY.encode()]).fetchone()
    assert KEY not in shown and PASSWORD not in shown
    monkeypatch.setenv("TOWLINE_HOME", str(towline.home))
    with Client() as admin, pytest.raises(NotFoundError):
        admin._api.download(f"bundles/1/blobs/{digest}", list)


@pytest.mark.parametrize(
    "way, words",
    [({}, "not in your environment"), ({"file": "hunter2"}, "never the secret itself"), ({"value": ""}, "is empty")],
)
def test_a_secret_that_cannot_be_read(tmp_path, way, words):
    with pytest.raises(InputError, match=words) as caught:
        read_secrets({"KEY": way}, str(tmp_path), {})
    assert "hunter2" not in str(caught.value)
