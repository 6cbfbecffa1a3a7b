"""Real clusters behind real SSH servers, firewalls and sudo."""

import contextlib
import getpass
import json
import os
import pty
import re
import select
import shutil
import signal
import subprocess
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from support.batch import gridengine  # noqa: F401 (a fixture)
from support.commands import Towline, eventually, lines_of
from support.doors import Door
from support.namespaces import accounts, connect, namespace
from support.slurm import slurm_cluster
from support.sweep import SITE, check_sweep, write_site, write_sweep
from towline_broker.certificate import own_certificate

pytestmark = pytest.mark.components


@pytest.fixture
def head(ssh_servers, slurm):
    """The only way to Slurm: the tests' own environment does not lead there."""
    yield ssh_servers.login_node(slurm.env)
    slurm.run("scancel", "--me")
    eventually(lambda: slurm.jobs() == [])


def relays(head):
    return list(head.home.glob(".towline/relays/*"))


def remove_sites(towline, *names):
    for name in names:
        towline("site", "remove", name)
    eventually(lambda: towline.json("site", "list") == [])


def shown(towline, name="sandbox"):
    return towline.json("site", "show", name)


def test_one_bundle_spans_slurm_behind_ssh_grid_engine_and_a_desktop(towline, head, request):
    towline.env |= request.getfixturevalue("gridengine").env
    towline("site", "add", write_site(towline, head.keys, cpus=2))
    cell = SITE.format(settings="", cpus=2, walltime="10m").replace("sandbox", "cell").replace("slurm", "gridengine")
    towline("site", "add", towline.write("cell.toml", cell.replace("= 3", "= 1")))
    towline.start_pilot("--desktop", "--cpus", 1, "--idle-after", "1s")
    # No task ends until all three have one.
    here = towline.work / "here"
    here.mkdir()
    script = f"touch {here}/$TOWLINE_SITE; until [ $(ls {here} | wc -l) = 3 ]; do sleep 0.1; done"
    towline("submit", towline.job(script, queue="queue 30"), "--wait")
    tasks = towline.json("tasks", 1)
    assert {(task["site"], task["state"], task["attempts"]) for task in tasks} == {
        (site, "done", 1) for site in ("sandbox", "cell", "local")
    }
    assert head.logins == 1
    remove_sites(towline, "sandbox", "cell")
    eventually(lambda: relays(head) == [])


def test_nodes_that_reach_only_the_login_node(towline, ssh_servers):
    with namespace("net") as login, namespace("net") as nodes:
        connect((f"/proc/{os.getpid()}/ns/net", "10.91.0.1"), (login, "10.91.0.2"))
        connect((login, "10.92.0.1"), (nodes, "10.92.0.2"))
        enter = ("nsenter", f"--net={login}")
        with slurm_cluster(prefix=(*enter, "env", f"SLURM_SANDBOX_APART=10.92.0.1 10.92.0.2 {nodes}")) as slurm:
            head = ssh_servers.login_node(slurm.env, address="10.91.0.2", prefix=enter)
            large = "head -c 3000000 /dev/zero >large$1; readlink /proc/self/ns/net >net$1"
            towline("run", write_sweep(towline, 20, extra=large), "--site", write_site(towline, head.keys))
            check_sweep(towline, 20)
            assert {path.stat().st_size for path in towline.work.glob("large*")} == {3_000_000}
            assert {path.read_text() for path in towline.work.glob("net*")} == {os.readlink(nodes) + "\n"}
            assert slurm.jobs() == []
            eventually(lambda: relays(head) == [] and not list(head.home.glob(".towline/logs/*")))


@pytest.mark.parametrize("manner", ["ended", pytest.param("silent", marks=pytest.mark.thorough)])
@pytest.mark.thorough
def test_no_finished_task_runs_again_after_a_cut_longer_than_orphan_timeout(towline, head, slurm, manner):
    starts, gate = towline.work / "starts", towline.work / "gate"
    extra = f"echo $1 >>{starts}; until [ -e {gate} ]; do sleep 0.1; done; head -c $(($1 * 20000)) /dev/zero >large$1"
    spool = f"spool = {json.dumps('~/sp ool/' + chr(39) + '$(touch ran)' + chr(10))}"
    towline.start_broker("--lease", "3s")
    towline("site", "add", write_site(towline, f'{head.keys}\norphan_timeout = "3s"\n{spool}', cpus=2))
    towline("submit", write_sweep(towline, 4, extra=extra))
    eventually(lambda: towline.json("status", 1)["states"] == {"running": 4})

    head.cut() if manner == "ended" else head.signal_all(signal.SIGSTOP)
    towline.start_pilot("--cpus", 4)  # it would take any task that was given up
    gate.touch()
    eventually(lambda: slurm.jobs() == [])
    eventually(lambda: "whose relay is down" in towline("why", 1).stdout)
    head.start() if manner == "ended" else head.signal_all(signal.SIGCONT)

    towline("wait", 1)
    check_sweep(towline, 4)
    assert sorted(lines_of(starts)) == ["0", "1", "2", "3"]
    assert (towline.work / "large3").stat().st_size == 60000
    assert [*head.home.rglob("entry.json"), *head.home.rglob("ran")] == []


@pytest.mark.thorough
def test_s9_a_site_with_no_unattended_login_is_paused_until_a_person_renews_it(towline, head, ssh_servers):
    subprocess.run(["ssh-keygen", "-q", "-p", "-N", "secret-word", "-f", ssh_servers.folder / "key"], check=True)
    person = {"SSH_ASKPASS": str(towline.write("ask", "#!/bin/sh\necho secret-word")), "SSH_ASKPASS_REQUIRE": "force"}
    site = write_site(towline, head.keys)
    assert "wants a new login" in towline("site", "add", site, status=1).stderr
    towline("site", "add", site, **person)
    head.cut()
    head.start()
    towline("submit", write_sweep(towline, 4))
    eventually(lambda: shown(towline)["state"] == "paused")
    assert "Renew it with `towline site resume sandbox`" in towline("why", 1).stdout
    towline("site", "resume", "sandbox", **person)
    towline("wait", 1)
    assert head.logins == 2
    remove_sites(towline, "sandbox")


def test_ctrl_c_keeps_a_login_that_was_typed_for_and_cancels_through_it(towline, head, ssh_servers, slurm):
    subprocess.run(["ssh-keygen", "-q", "-p", "-N", "secret-word", "-f", ssh_servers.folder / "key"], check=True)
    job, site = towline.job(f"touch {towline.work}/started; sleep 1000"), write_site(towline, head.keys)
    ours, theirs = pty.openpty()
    argv = ["setsid", "--ctty", *towline.program, "run", job, "--site", site]
    run = subprocess.Popen(argv, cwd=towline.work, env=towline.env, stdin=theirs, stdout=theirs, stderr=theirs)

    def answer_and(condition):
        while select.select([ours], [], [], 0)[0]:
            if b"Enter passphrase" in os.read(ours, 65536):
                os.write(ours, b"secret-word\n")
        return condition()

    eventually(lambda: answer_and((towline.work / "started").exists))
    os.write(ours, b"\x03")
    assert eventually(lambda: answer_and(run.poll)) == 130
    assert (slurm.jobs(), head.logins) == ([], 1)
    os.close(ours)
    os.close(theirs)


@pytest.mark.thorough
def test_any_user_may_drive_a_site_through_an_agent_which_can_be_restarted(towline, head, tmp_path):
    towline.start_broker()
    with contextlib.closing(Towline(tmp_path / "bob")) as bob:
        bob("login", towline.broker["url"], stdin=towline.json("user", "add", "bob")["token"])
        site, gate = write_site(bob, head.keys), tmp_path / "gate"
        assert "towline site agent" in bob("site", "add", site, status=1).stderr
        agent = bob.start("site", "agent", site)
        towline("submit", towline.job("true"))
        bob("submit", write_sweep(bob, 4, extra=f"until [ -e {gate} ]; do sleep 0.1; done"))
        eventually(lambda: bob.json("status", 2)["states"] == {"running": 4})
        assert relays(head)[0].read_text().startswith("https://")
        agent.terminate()
        assert agent.wait() == 0
        assert "the agent of site sandbox is not running" in shown(bob)["last_error"]
        gate.touch()
        agent = bob.start("site", "agent", site)
        bob("wait", 2)
        check_sweep(bob, 4)
        assert {task["attempts"] for task in bob.json("tasks", 2)} == {1}
        assert towline.json("status", 1)["states"] == {"queued": 1}
        assert bob.json("site", "test", "sandbox")["ok"]
        bob("site", "remove", "sandbox")
        assert agent.wait() == 1
        assert "this site has been removed" in agent.log.read_text()


@pytest.mark.thorough
def test_an_agent_and_its_relay_outlive_one_of_two_brokers(towline, head, tmp_path):
    pin = own_certificate(tmp_path / "broker.pem", "broker").pin()
    towline.start_broker("--cert", tmp_path / "broker.pem")
    with contextlib.ExitStack() as stack:
        doors = [stack.enter_context(contextlib.closing(Door(towline.broker["url"]))) for _ in range(2)]
        bob = stack.enter_context(contextlib.closing(Towline(tmp_path / "bob")))
        bob("login", *(door.url for door in doors), "--pin", pin, stdin=towline.json("user", "add", "bob")["token"])
        gate = tmp_path / "gate"
        bob.start("site", "agent", write_site(bob, head.keys))
        # Each in turn, since the relay starts at either.
        for number, door in enumerate(doors, 1):
            bob("submit", bob.job(f"until [ -e {gate}{number} ]; do sleep 0.1; done"))
            eventually(lambda number=number: towline.json("status", number)["states"] == {"running": 1})
            door.become("hung")
            Path(f"{gate}{number}").touch()
            bob("wait", number)
            assert [task["attempts"] for task in towline.json("tasks", number)] == [1]
            door.become("open")
        assert len(relays(head)) == 1
        remove_sites(bob, "sandbox")


def test_with_run_as_each_users_tasks_run_under_their_own_account(towline, ssh_servers, tmp_path):
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context(accounts(ssh_servers.folder, "keeper", "alice", "bob"))
        slurm = stack.enter_context(slurm_cluster(prefix=enter))
        head = ssh_servers.login_node(slurm.env, prefix=enter)
        shutil.chown(head.home, 61000)
        keys = re.sub(r'"\w+@head"', '"keeper@head"', head.keys) + '\nrun_as = "user"\nusers = ["alice", "bob", "eve"]'
        towline.start_broker()
        people = {
            name: stack.enter_context(contextlib.closing(Towline(tmp_path / name))) for name in ("alice", "bob", "eve")
        }
        for name, person in people.items():
            person("login", towline.broker["url"], stdin=towline.json("user", "add", name)["token"])
        rule = towline.json("site", "add", write_site(towline, keys, cpus=1))["sudo_rule"]
        assert (
            "keeper ALL = (alice, bob, eve, !#0) NOPASSWD: /usr/bin/sbatch, /usr/bin/squeue, /usr/bin/scancel" in rule
        )

        for person in people.values():
            person("submit", person.job("id -un", "output = $(Process).out", "queue 3"))
        eventually(lambda: "sudo: a password is required" in people["alice"]("why", 1).stdout)
        Path(ssh_servers.folder, "sudoers.d", "towline").write_text(rule)
        towline("site", "resume", "sandbox")
        for number, name in enumerate(("alice", "bob"), 1):
            people[name]("wait", number)
            assert Counter(path.read_text() for path in people[name].work.glob("*.out")) == {f"{name}\n": 3}
        eventually(lambda: "no Unix account called eve" in people["eve"]("why", 3).stdout)
        assert shown(people["alice"])["last_error"] is None
        towline("site", "drain", "sandbox", "--by", "now")
        eventually(lambda: shown(towline)["state"] == "drained")
        assert slurm.jobs() == []


def test_a_failing_setup_behind_ssh_is_quoted_by_show_and_why(towline, head, slurm):
    towline("site", "add", write_site(towline, f'{head.keys}\nsetup = "module load nothing"'))
    towline("submit", towline.job("true", queue="queue 50"))
    eventually(lambda: "module: command not found" in towline("site", "show", "sandbox").stdout)
    assert "module: command not found" in towline("why", 1).stdout
    remove_sites(towline, "sandbox")


def test_pilots_are_queued_for_a_reservation_and_run_in_it(towline, slurm):
    towline.env |= slurm.env
    booking = ("ReservationName=r1", "StartTime=now+3600", "Duration=30", "Nodes=n2", f"Users={getpass.getuser()}")
    slurm.run("scontrol", "create", "reservation", *booking)
    try:
        site, start = write_site(towline), (datetime.now() + timedelta(hours=1)).isoformat()
        towline.write(site, (towline.work / site).read_text() + f'reservation = "r1"\nreservation_start = {start}')
        towline("site", "add", site)
        towline("submit", towline.job("true"))
        eventually(lambda: slurm.jobs() and "queued for reservation r1 at site sandbox" in towline("why", 1).stdout)
        slurm.run("scontrol", "update", "ReservationName=r1", "StartTime=now")
        towline("wait", 1)
        assert towline.json("tasks", 1)[0]["host"] == "n2"
        remove_sites(towline, "sandbox")
    finally:
        slurm.run("scancel", "--me")
        eventually(lambda: slurm.jobs() == [])
        slurm.run("scontrol", "delete", "ReservationName=r1")


@pytest.mark.parametrize(
    ("mistake", "step", "words"),
    [
        (f'setup = "PATH={os.environ["PATH"]}"', None, ""),
        ("ssh", "login", "Connection refused"),
        ("queue", "submit", "no partition 'nope'"),
        ('setup = "false"', "start", "setup failed"),
        ('python = "/bin/false"', "python", "is not Python 3.9"),
        ('scratch = "/proc/none"', "scratch", "cannot create a folder"),
    ],
    ids=["none", "login", "submit", "start", "python", "scratch"],
)
def test_site_test_names_the_first_step_that_fails(towline, head, slurm, mistake, step, words):
    site = write_site(towline, f"{head.keys}\n{mistake if '=' in mistake else ''}")
    if mistake == "ssh":
        head.cut()
    if mistake == "queue":
        towline.write(site, (towline.work / site).read_text() + 'queue = "nope"')
    report = towline.json("site", "test", site, status=1 if step else 0)
    *before, last = report["steps"]
    assert "failed" not in [each["verdict"] for each in before]
    if step:
        assert (last["step"], last["verdict"], words in last["detail"], bool(last["fix"])) == (
            step,
            "failed",
            True,
            True,
        )
    else:
        names = ["login", "submit", "start", "python", "call home", "scratch", "container", "mpi"]
        assert [(each["step"], each["verdict"]) for each in report["steps"]] == [(name, "ok") for name in names]
    assert (slurm.jobs(), towline.json("site", "list")) == ([], [])
