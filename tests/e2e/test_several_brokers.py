"""Two brokers on real PostgreSQL and Redis."""

import json
import os
import shutil
import signal
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from support.commands import Towline, eventually, lines_of
from support.postgres import Postgres, execute
from support.redis_server import Redis, free_port
from support.sweep import write_site

pytestmark = pytest.mark.components


class Team:
    def __init__(self, folder, stack, *flags, with_redis=True):
        self.postgres = stack.enter_context(closing(Postgres()))
        self.db = self.postgres.new_database(empty=True)
        self.redis = stack.enter_context(closing(Redis(folder))) if with_redis else None
        self.shared = ["--db", self.db, *(["--redis", self.redis.url] if with_redis else [])]
        self.hosts = [stack.enter_context(closing(Towline(folder / name))) for name in ("a", "b", "worker", "user")]
        self.ports, self._flags = [free_port(), free_port()], flags
        self.urls = [f"http://127.0.0.1:{port}" for port in self.ports]
        self.user = self.hosts[3]

    def start_brokers(self):
        self.brokers = [self.start_broker(0), self.start_broker(1)]
        token = json.loads((self.hosts[0].home / "token.json").read_text())
        self.user("login", *self.urls, stdin=token)

    def start_broker(self, number):
        return self.hosts[number].start_broker("--port", self.ports[number], *self.shared, *self._flags)

    def start_worker(self):
        worker = self.hosts[2].start("worker", *self.shared)
        eventually(lambda: "Working" in worker.log.read_text() or worker.poll() is not None)
        assert worker.poll() is None, worker.log.read_text()
        return worker

    def done(self):
        return self.user.json("status", 1)["states"].get("done", 0)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def kill(process):
    process.kill()
    process.wait()


def test_a_bundle_in_slurm_outlasts_the_death_of_every_part(tmp_path, stack, slurm):
    team, count, submitted = Team(tmp_path, stack), 120, tmp_path / "submitted"
    stack.callback(slurm.run, "scancel", "--me")
    user, worker_host = team.user, team.hosts[2]
    # Only the worker has Slurm. Its second sbatch queues the job, and then kills the worker before it hears of that.
    worker_host.write(
        "bin/sbatch",
        f"""#!/bin/sh
        job=$({shutil.which("sbatch")} "$@") || exit
        case "$*" in *--test-only*) exit ;; esac
        squeue --noheader --jobs="${{job%%;*}}" --format=%j >>{submitted}
        [ $(wc -l <{submitted}) = 2 ] && kill -KILL $(cat {tmp_path}/worker.pid)
        echo "$job"
        """,
    )
    worker_host.env |= {**slurm.env, "PATH": f"{worker_host.work}/bin:{os.environ['PATH']}"}
    for host in team.hosts[:2]:
        host.env["PATH"] = str(tmp_path / "nothing")
    team.start_brokers()
    worker = team.start_worker()
    (tmp_path / "worker.pid").write_text(str(worker.pid))
    eventually(lambda: execute(team.db, "SELECT 1 FROM claim WHERE name = 'housekeeping'"))
    user("site", "add", write_site(user, cpus=2))

    # Each task waits for its turn, so that every fault meets tasks that run and tasks that are queued.
    allowed = user.write("allowed", "0")
    script = (
        f"until [ $1 -lt $(cat {allowed}) ] 2>&-; do sleep 0.2; done; echo $1 >>{tmp_path}/ran; seq $1 20000 >out$1"
    )
    waiting = user.start("submit", user.job(script, "arguments = $(Process)", f"queue {count}"), "--wait")

    def let_finish(tasks):
        allowed.write_text(str(tasks))
        eventually(lambda: team.done() >= tasks - 6)

    assert worker.wait(90) == -signal.SIGKILL
    let_finish(20)
    team.start_worker()
    eventually(lambda: len(user.json("pilots")) == 3)
    kill(team.brokers[0])
    let_finish(40)
    team.redis.kill()
    let_finish(60)
    team.start_broker(0)
    allowed.write_text("80")
    team.postgres.kill()
    team.postgres.start()
    let_finish(80)
    kill(team.brokers[1])
    team.redis.start()
    let_finish(count)

    assert waiting.wait(90) == 0, waiting.log.read_text()
    for index in range(count):
        assert lines_of(user.work / f"out{index}") == [str(number) for number in range(index, 20001)]
    assert Counter(lines_of(tmp_path / "ran")) == Counter(map(str, range(count)))
    assert {(task["attempts"], task["site"]) for task in user.json("tasks", 1)} == {(1, "sandbox")}
    recorded = execute(team.db, "SELECT tag, job_id IS NOT NULL FROM allocation ORDER BY id")
    assert recorded == [(tag, True) for tag in lines_of(submitted)] and len(recorded) == 3
    user("site", "remove", "sandbox")
    eventually(lambda: slurm.jobs() == [])
