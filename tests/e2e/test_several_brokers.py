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
from support.redis_server import Redis
from support.ssh import free_port
from support.sweep import write_site

pytestmark = pytest.mark.components


class Team:
    def __init__(self, folder, stack, *, with_redis=True):
        self.postgres = stack.enter_context(closing(Postgres()))
        self.db = self.postgres.new_database(empty=True)
        self.redis = stack.enter_context(closing(Redis(folder)))
        self.shared = ["--db", self.db, *(["--redis", self.redis.url] if with_redis else [])]
        self.hosts = [stack.enter_context(closing(Towline(folder / name))) for name in ("a", "b", "worker", "user")]
        self.ports = [free_port(), free_port()]
        self.urls = [f"http://127.0.0.1:{port}" for port in self.ports]
        self.user = self.hosts[3]

    def start_brokers(self):
        self.brokers = [self.start_broker(0), self.start_broker(1)]
        self._token = json.loads((self.hosts[0].home / "token.json").read_text())
        self.user("login", *self.urls, stdin=self._token)

    def start_broker(self, number):
        return self.hosts[number].start_broker("--port", self.ports[number], *self.shared)

    def start_worker(self):
        worker = self.hosts[2].start("worker", "--db", self.db, "--redis", self.redis.url)
        eventually(lambda: "Working" in worker.log.read_text() or worker.poll() is not None)
        assert worker.poll() is None, worker.log.read_text()
        return worker

    def only(self, number):
        """An environment in which a command knows just this broker."""
        return {"TOWLINE_URL": self.urls[number], "TOWLINE_TOKEN": self._token}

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
    # Only the worker has Slurm. Its second sbatch queues the job, and kills the worker before it hears of that.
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
    user("site", "add", write_site(user, cpus=2))

    # Each task waits for its turn, so that every fault meets tasks that run and tasks that are queued.
    allowed = user.write("allowed", "0")
    turn = f"until [ $1 -lt $(cat {allowed}) ] 2>&-; do sleep 0.2; done"
    script = f"{turn}; echo $1 >>{tmp_path}/ran; seq $1 20000 >out$1"
    job = user.job(script, "arguments = $(Process)", f"queue {count}")
    waiting = user.start("submit", job, "--wait")

    def let_finish(tasks):
        allowed.write_text(str(tasks))
        eventually(lambda: team.done() >= tasks - 6)

    assert worker.wait(90) == -signal.SIGKILL
    worker = team.start_worker()
    eventually(lambda: len(user.json("pilots")) == 3)
    assert user.json("site", "show", "sandbox")["driver"].endswith(f"process {worker.pid}")
    let_finish(20)
    kill(team.brokers[0])
    let_finish(40)
    team.redis.kill()
    kill(worker)
    let_finish(60)
    team.start_broker(0)
    team.start_worker()
    allowed.write_text("80")
    team.postgres.kill()
    team.postgres.start()
    let_finish(80)
    kill(team.brokers[1])
    let_finish(count)

    assert waiting.wait(90) == 0, waiting.log.read_text()
    for index in range(count):
        assert lines_of(user.work / f"out{index}") == [str(number) for number in range(index, 20001)]
    assert Counter(lines_of(tmp_path / "ran")) == Counter(map(str, range(count)))
    assert {(task["attempts"], task["site"]) for task in user.json("tasks", 1)} == {(1, "sandbox")}
    recorded = execute(team.db, "SELECT tag, job_id IS NOT NULL FROM allocation ORDER BY id")
    assert recorded == [(tag, True) for tag in lines_of(submitted)] and len(recorded) == 3
    assert any("a broker offers site 1" in log.read_text() for log in worker_host.work.parent.glob("*.log"))
    user("site", "drain", "sandbox")  # the last worker has never reached Redis
    eventually(lambda: slurm.jobs() == [])


@pytest.mark.thorough
def test_either_broker_serves_a_pilot_of_the_other_and_carries_on_when_that_one_hangs(tmp_path, stack):
    team = Team(tmp_path, stack, with_redis=False)
    team.start_brokers()
    user, data = team.user, os.urandom(100_000)
    (user.work / "input").write_bytes(data)
    user.start_pilot("--cpus", 2, **team.only(0))
    settings = "transfer_input_files = input\narguments = $(Process)"
    job = user.job("echo started; cp input copy; [ $1 = 0 ] || exec sleep 600", settings, "queue 2")
    user("submit", job, **team.only(1))
    following = user.start("logs", "1.1", "-f", **team.only(1))
    eventually(lambda: "started" in following.log.read_text() and team.done() == 1)
    user("cancel", "1.1", **team.only(1))
    eventually(lambda: [pilot["busy_cpus"] for pilot in user.json("pilots", **team.only(1))] == [0])
    user("fetch", 1, **team.only(1))
    assert (user.work / "copy").read_bytes() == data

    team.brokers[0].send_signal(signal.SIGSTOP)
    user.start_pilot("--cpus", 2, **team.only(1))
    user("submit", user.job("true", name="later"), "--wait", **team.only(1))
    team.brokers[0].send_signal(signal.SIGCONT)
    assert len(user.json("pilots", **team.only(0))) == 2


@pytest.mark.thorough
def test_an_agent_at_one_broker_gets_the_calls_of_a_worker(tmp_path, stack, slurm):
    team = Team(tmp_path, stack)
    stack.callback(slurm.run, "scancel", "--me")
    team.start_brokers()
    user = team.user
    agent = user.start("site", "agent", write_site(user), **slurm.env)
    eventually(lambda: user.json("site", "list") or agent.poll() is not None)
    user("submit", user.job("echo $TOWLINE_SITE", "output = out"))
    eventually(lambda: "no worker is running" in user("why", 1).stdout)
    team.start_worker()
    user("wait", 1)
    assert lines_of(user.work / "out") == ["sandbox"]


@pytest.mark.thorough
def test_brokers_without_redis_drive_sites_until_a_worker_comes(tmp_path, stack, slurm):
    team = Team(tmp_path, stack, with_redis=False)
    stack.callback(slurm.run, "scancel", "--me")
    for host in team.hosts:
        host.env |= slurm.env
    team.start_brokers()
    user = team.user
    user("site", "add", write_site(user))
    user("submit", user.job("true"), "--wait")
    assert user.json("site", "show", "sandbox")["driver"].startswith("the broker on ")
    team.start_worker()
    eventually(lambda: "the worker on " in user("site", "show", "sandbox").stdout)
    user("site", "drain", "sandbox")
    eventually(lambda: slurm.jobs() == [])
