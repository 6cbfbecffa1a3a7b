"""Use this version for a while, with a real broker and real pilots, and keep all that it has stored."""

import argparse
import json
import os
import pwd
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir, closing
from importlib.metadata import version
from pathlib import Path

from support.commands import Towline, eventually
from support.frozen_homes import HOMES, freeze, json_keys, thaw
from towline import Client
from towline_broker.accounts import authenticate
from towline_broker.broker import Broker
from towline_broker.sites import management
from towline_broker.store import tables
from towline_broker.store.blobs import BlobStore
from towline_broker.store.sqlite import open_database
from towline_broker.store.writer import Store
from towline_core.site import Shape, SiteSpec

LARGE = "".join(f"{number}\n" for number in range(1, 7001))  # too large to be kept in the database
# What the folder `work` must hold once a later version has run and fetched all that is left.
FINAL_FILES = {
    **{f"fetched.{index}": f"small {index}\n" for index in range(2)},
    "large": LARGE,
    "unfetched.out": "unfetched\n",
    "finished": "done\n",
    "failed.out": "attempt 2\n",
    "held.out": "held\n",
    "made": "made\n",
    "dependant.out": "MADE IN SECRET\n",
    "cancelled.out": "cancelled\n",
    "checkpointed.out": "saved by attempt 1\n",
    "spooled.out": "attempt 1\n",
    **{f"queued.{word}": f"{word} 7000 small input\n" for word in ("a", "b")},
    "bobs.out": "bob's\n",
}
# Its second node fails once. A later version must go on from there, and leave the first alone.
DAG_FILES = {
    "steps.dag": "".join(f"JOB {node} step.sub\n" for node in "abc")
    + 'VARS ALL_NODES node="$(JOB)"\nSCRIPT POST ALL_NODES /bin/sh after.sh $JOB\nPARENT a CHILD b\nPARENT b CHILD c\n',
    "step.sub": "executable = /bin/echo\ntransfer_executable = false\n"
    "arguments = $(node)\noutput = $(node).out\nqueue\n",
    "after.sh": 'cat $1.out >>order\n[ "$(grep -c $1 order)$1" != 1b ]\n',
}
# Those whose keys depend on neither the date nor the pilots. {failed} and the like stand for bundles.
READING_COMMANDS = (
    *("status", "status {fetched}", "status {dag}", "tasks {fetched}", "attempts {failed}.0", "logs {failed}.0"),
    *("why {failed}", "why {held}", "why {dag}", "graph {dag}", "usage --since 2020-01-01", "usage {fetched}"),
    *("site list", "site show cluster", "user list", "token list", "limit", "quota", "audit", "check"),
)
_PLAIN = {
    "PATH": os.defpath,
    "DOCKER_HOST": "unix:///nonexistent/docker.sock",
    "CONTAINER_HOST": "unix:///nonexistent/podman.sock",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_NODE = {"host": "node", "account": "nobody", "addresses": [], "attributes": {}, "resources": [4, 1 << 33, 1 << 36, 0]}


def start_pilot(client, root, *options):
    """As an allocation would. It serves every user."""
    token = client._api.call("POST", "pilot-tokens", {"trusted": True})
    home = (f"--url={client._api.login.url}", f"--broker-id={client._api.get('me')['broker']}", f"--spool={root}/spool")
    command = [sys.executable, "-m", "towline_pilot", *home, "--host=node", "--cpus=4", "--token-file=-", *options]
    pilot = subprocess.Popen(command, stdin=subprocess.PIPE, text=True, env=_PLAIN)
    with pilot.stdin:
        pilot.stdin.write(f"{token}\n")
    return pilot


def _use(towline, root):
    """Gives what a later version is to find."""
    work, database = towline.work, towline.home / "broker/towline.db"
    broker = towline.start_broker()
    alice = Client()
    towline("user", "add", "bob", "--group", "biology")
    towline("user", "add", "carol")
    towline("user", "disable", "carol")
    towline("limit", "licences", 3)
    made = {"user": "bob", "lifetime": "never"}
    bobs, revoked = (alice._api.call("POST", "tokens", made) for _ in range(2))
    alice._api.call("POST", "revocations", {"token": revoked["id"]})

    def submit(name, script, settings="", queue="queue", client=alice):
        return client.submit_file(towline.job(script, f"output = {name}.out\n{settings}", queue, name))

    def wait_for(gate):
        return f'until [ -e "$WORK/{gate}" ]; do sleep 0.1; done', f"environment = WORK={work}"

    pilot = start_pilot(alice, root)
    try:
        dag = _fail_dag_halfway(alice, root)
        each = "arguments = $(Process)\noutput = fetched.$(Process)"
        assert submit("fetched", "echo small $1; [ $1 = 1 ] || seq 7000 >large", each, "queue 2").wait().ok
        purged = submit("purged", "true", "output = /dev/null")
        purged.wait()
        towline("purge", purged.number)
        submit("failed", "echo attempt $TOWLINE_ATTEMPT; [ $TOWLINE_ATTEMPT = 2 ]").wait()
        held = submit("held", "echo held; echo made >made", "hold = true")
        taking = {"inputs": [held.outputs("made")], "secrets": {"WORD": "in secret"}, "stdout": "dependant.out"}
        alice.submit(["sh", "-c", 'echo "$(cat made) $WORD" | tr a-z A-Z'], **taking)
        submit("cancelled", "echo cancelled", "hold = true").cancel()
        unfetched = submit("unfetched", "echo unfetched", "on_finish = echo $TOWLINE_RESULT >finished")
        waiting, where = wait_for("gate")
        script = '[ -e state ] || { echo "saved by attempt $TOWLINE_ATTEMPT" >state; seq 7000 >>state; exit 85; }'
        saving = f'{where}\ncheckpoint_exit_code = 85\ntransfer_checkpoint_files = state\ntransfer_output_files = ""'
        checkpointed = submit("checkpointed", f"{script}\n{waiting}\nhead -n 1 state", saving)
        eventually(lambda: _query(database, "SELECT * FROM checkpoint") and unfetched.status().ok)
        checkpointed.hold()
        waiting, where = wait_for("cut")
        spooled = submit("spooled", f'{waiting}; echo attempt $TOWLINE_ATTEMPT; echo $$ >"$WORK/ended"', where)
        lent = "SELECT bundle_id, state FROM task WHERE loan"
        eventually(lambda: _query(database, lent) == [(spooled.number, 2)])

        towline.write("lines", LARGE)
        towline.write("note", "small input\n")
        later = "requirements = TARGET.Later =?= true\n"
        inputs = f"{later}transfer_input_files = lines, note\narguments = $(word)\noutput = queued.$(word)"
        submit("queued", "echo $1 $(tail -n 1 lines) $(cat note)", inputs, "queue word in a b")
        submit("bobs", 'echo "bob\'s"', later, client=Client(towline.broker["url"], bobs["token"]))
        expected = {
            "bundles": {
                status["bundle"]: {
                    "status": {key: status[key] for key in ("count", "states", "name", "owner", "unfetched")},
                    "tasks": [_anonymous(task) for task in alice.bundle(status["bundle"]).tasks()],
                }
                for status in alice._api.get("bundles")
            },
            "users": [{key: user[key] for key in ("user", "admin", "group")} for user in alice._api.get("users")],
            "limits": alice._api.get("limits"),
            "sites": ["cluster"],
            "tokens": {"bob": bobs["token"], "revoked": revoked["token"]},
            "purged": purged.number,
            "files": FINAL_FILES,
            "dag": {"bundle": dag, "order": "a\nb\nb\nc\n"},
        }
        identity = alice._api.get("me")["broker"]
        broker.terminate()
        broker.wait()
        (work / "cut").touch()
        eventually((work / "ended").exists)
        eventually(lambda: not Path("/proc", (work / "ended").read_text().strip() or "self").exists())
    finally:
        pilot.terminate()
        pilot.wait()
    (entry,) = root.glob("spool/*/*/entry.json")
    assert [result["outcome"] for result in json.loads(entry.read_text())["results"]] == ["exited"], "run it again"
    (towline.home / "following" / f"{identity}-alice" / str(unfetched.number)).touch()
    return expected


def _fail_dag_halfway(client, root):
    (root / "dag").mkdir()
    for name, text in DAG_FILES.items():
        (root / "dag" / name).write_text(text)
    with chdir(root / "dag"):
        bundle = client.submit_file("steps.dag")
    assert not bundle.wait().ok
    assert (root / "dag/order").read_text() == "a\nb\n"
    eventually(lambda: not list(root.glob("home/following/*/[0-9]*")))
    return bundle.number


def _add_json_keys(sample, root):
    """As the sample's own version answers, once it has been thawed."""
    expected = json.loads((sample / "expected.json").read_text())
    numbers = {each["status"]["name"].partition(".")[0]: number for number, each in expected["bundles"].items()}
    commands = [each.format(**numbers, dag=expected["dag"]["bundle"]) for each in READING_COMMANDS]
    with closing(Towline(root)) as towline:
        thaw(sample, root)
        expected["json_keys"] = json_keys(towline, commands)
    (sample / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def _anonymous(task):
    return task | {"account": task["account"] and _NODE["account"]}


def _query(database, statement, *values):
    with closing(sqlite3.connect(database, isolation_level=None)) as db:
        return db.execute(statement, values).fetchall()


def _add_site(home):
    """Not by command, which would ask a real Slurm."""
    with closing(Store(open_database(home / "broker/towline.db", exclusive=False))) as store:
        broker = Broker(store, BlobStore(home / "broker/blobs"), 60, lambda call: call())
        alice = store.submit(authenticate, json.loads((home / "token.json").read_text())).result()
        spec = SiteSpec("cluster", "slurm", (Shape(8, 7200, queue="short"),), users=("alice", "bob"), share="trusted")

        def add(tx):
            management.save_site(tx, broker, alice, spec, standing=True)
            tx.db.execute(tables.sites.update().values(mode="paused"))

        store.submit(add).result()


def _forget_this_machine(root):
    database = root / "home/broker/towline.db"
    for pilot_id, description in _query(database, "SELECT id, description FROM pilot"):
        _query(
            database,
            "UPDATE pilot SET description = ? WHERE id = ?",
            json.dumps(json.loads(description) | _NODE),
            pilot_id,
        )
    _query(database, "UPDATE pilot SET account = ?", _NODE["account"])
    for path in root.glob("spool/*/*/entry.json"):
        entry = json.loads(path.read_text())
        path.write_text(json.dumps(entry | {"description": entry["description"] | _NODE}))


def _refuse_traces(sample, root):
    words = {socket.gethostname(), pwd.getpwuid(os.getuid()).pw_name} - {"node", "nobody", "alice", "bob", "carol"}
    paths = (str(root), sys.prefix, str(HOMES.parents[2]))
    trace = re.compile("|".join([*(rf"\b{re.escape(word)}\b" for word in words), *map(re.escape, paths)]).encode())
    for path in sample.rglob("*"):
        if path.is_file() and (found := trace.search(path.read_bytes())):
            sys.exit(f"{path.relative_to(sample)} would tell of this machine: {found[0]!r}")


def main():
    sample = HOMES / version("towline")
    parser = argparse.ArgumentParser("tools/record-home", description=f"Write tests/compatibility/homes/{sample.name}.")
    parser.add_argument("--replace", action="store_true", help="only for a version that was never released")
    if not parser.parse_args().replace and sample.exists():
        sys.exit(f"{sample} exists. If that version was never released, use --replace.")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as frozen:
        root = Path(folder).resolve()
        os.environ.clear()  # `on_finish` keeps the environment
        os.environ.update(_PLAIN, LOGNAME="alice", TOWLINE_HOME=str(root / "home"))
        with closing(Towline(root)) as towline:
            os.chdir(towline.work)
            expected = _use(towline, root)
            _add_site(towline.home)
            _forget_this_machine(root)
            towline("backup", root / "backup")
            for path in towline.work.iterdir():
                if path.name not in FINAL_FILES or path.name == "large":  # which `fetch` must bring again
                    path.unlink()
            (root / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
            freeze(root, Path(frozen))
        with tempfile.TemporaryDirectory() as thawed:
            _add_json_keys(Path(frozen), Path(thawed).resolve())
        _refuse_traces(Path(frozen), root)
        shutil.rmtree(sample, ignore_errors=True)
        shutil.copytree(frozen, sample)
    print(f"Wrote {sample}.")


if __name__ == "__main__":
    main()
