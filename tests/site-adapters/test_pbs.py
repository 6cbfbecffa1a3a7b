"""The PBS adapter against recordings of a real OpenPBS, and what Torque does differently."""

import json
import re
import socket
import subprocess
from pathlib import Path
from shlex import quote

import pytest

from support.batch import write_command
from support.commands import lines_of
from towline_core.errors import InputError
from towline_core.site import Shape
from towline_sites import Job, SiteError
from towline_sites.pbs.listings import allocations, json_records
from towline_sites.pbs.options import pbs_options, torque_options
from towline_wire.units import GB, MB

RECORDINGS = Path(__file__).parents[1] / "support" / "openpbs"
# The whole set, of which the repository holds a part.
ALL_RECORDINGS = Path(__file__).parents[3] / "shared" / "cases" / "openpbs"
NEVER = "Can Never Run: Insufficient amount of resource: ncpus (R: 64 A: 8 T: 8)"


@pytest.fixture
def kind():
    return "pbs"


def recording(name):
    paths = [*RECORDINGS.glob(f"???-{name}.json"), *ALL_RECORDINGS.glob(f"???-{name}.json")]
    if not paths and not ALL_RECORDINGS.is_dir():
        pytest.skip("only the whole set has this recording")
    return json.loads(paths[0].read_text())


def recorded(pattern):
    """The names of all recordings at hand that match."""
    names = {path.stem[4:] for folder in (RECORDINGS, ALL_RECORDINGS) for path in folder.glob("*.json")}
    return sorted(name for name in names if re.fullmatch(pattern, name))


def answer(name):
    """As shell lines. Every recorded job becomes one of ours."""
    command = recording(name)
    stdout = command["stdout"].replace("Job_Name = ", "Job_Name = towline-")
    return f"printf %s {quote(stdout)}; printf %s {quote(command['stderr'])} >&2; exit {command['exit']}"


@pytest.fixture
def replay(fake):
    return lambda command, name: fake(command, then=answer(name))


@pytest.fixture
def poll(fake, replay, site):
    def listed(name):
        fake("qselect", "".join(f"{word}\n" for word in recording(name)["argv"] if word.endswith(".head")))
        replay("qstat", name)
        return site().poll()

    return listed


@pytest.mark.parametrize(
    ("name", "jobs"),
    [
        ("qstat-f-running", {"pilot-a1": Job("135.head", "running")}),
        ("qstat-fw-running", {"pilot-a1": Job("135.head", "running")}),
        ("qstat-f-never-runnable", {"pilot-big": Job("137.head", "pending", NEVER)}),
        ("qstat-f-held", {"pilot-held": Job("140.head", "pending", "held")}),
        ("qstat-f-exiting", {"nodir": Job("189.head", "ending")}),
        ("qstat-f-after-qdel-still-alive", {"sigdel": Job("170.head", "running")}),
        ("qstat-f-env-newline", {"env-newline": Job("152.head", "pending", "held")}),
        ("qstat-f-env-comma", {"env-comma": Job("151.head", "pending", "held")}),
        ("qstat-f-finished-history-off", {}),
        ("qstat-f-finished-history-on", {}),
        ("qstat-f-x-finished", {}),
        ("qstat-finished-history-off", {}),
        ("qstat-finished-history-on", {}),
        (
            "qstat-f-unknown-among-known",
            {"pilot-a1": Job("135.head", "running"), "pilot-held": Job("140.head", "pending", "held")},
        ),
    ],
)
def test_poll_reads_each_recorded_listing(poll, name, jobs):
    assert poll(name) == {f"towline-{name}": job for name, job in jobs.items()}


def test_a_waiting_job_keeps_the_schedulers_reason(poll):
    [job] = poll("qstat-f-queued").values()
    assert (job.state, job.reason.partition(":")[0]) == ("pending", "Not Running")


@pytest.mark.parametrize(
    ("name", "jobs"),
    [
        ("qstat-json-reservation-not-started", [("pending", "Not Running: Queue not started.")]),
        ("qstat-json-reservation-running", [("running", "")] * 2),
        ("qstat-json-x-reservation-ended", []),
        ("qstat-json-queue-not-started", [("pending", "Not Running: Queue not started.")]),
        ("qstat-json-waiting", [("pending", "")]),
        ("qstat-json-in-routing-queue", [("pending", "")]),
        ("qstat-json-never-runnable-ngpus", [("pending", "Can Never Run")]),
        ("qstat-json-never-runnable-scatter", [("pending", "Can Never Run")]),
        ("qstat-json-all-nodes-offline", [("pending", "Not Running")]),
        ("qstat-json-vnodes", [("running", "")]),
        *((name, []) for name in recorded("qstat-json-x-(deleted|walltime|exit|finished$|output).*")),
    ],
)
def test_states_that_were_recorded_only_as_json_are_read_too(name, jobs):
    records = json_records(recording(name)["stdout"], "Jobs")
    listed = allocations({key: job | {"Job_Name": f"towline-{key}"} for key, job in records.items()})
    assert records
    for job, (state, reason) in zip(listed.values(), jobs, strict=True):
        assert (job.state, job.reason[: len(reason)]) == (state, reason)


@pytest.mark.parametrize("name", recorded("qselect-.*"))
def test_poll_asks_about_exactly_the_selected_jobs_and_never_takes_a_complaint_for_none(
    fake, replay, site, tmp_path, name
):
    replay("qselect", name)
    fake("qstat", then=f'shift; echo "$@" >{tmp_path}/asked; printf "qstat: Unknown Job Id %s\\n" "$@" >&2; exit 153')
    if recording(name)["stderr"]:
        with pytest.raises(SiteError, match="qselect"):
            site().poll()
    else:
        assert site().poll() == {}
        selected = recording(name)["stdout"].split()
        assert lines_of(tmp_path / "asked") == ([" ".join(selected)] if selected else [])


@pytest.mark.parametrize(
    ("qselect", "qstat", "words"),
    [
        ("qselect-server-down", "qstat-f-held", "cannot connect"),
        ("qselect-x-history-off", "qstat-f-held", "not configured"),
        ("qselect-states", "qstat-server-down", "cannot connect"),
        ("qselect-states", "qstat-f-held", "cannot understand"),
        ("qselect-states", "qstat-f-unknown-among-known", "Unknown Job Id"),
    ],
)
def test_jobs_that_are_not_accounted_for_fail_the_poll(replay, site, qselect, qstat, words):
    replay("qselect", qselect)
    replay("qstat", qstat)
    with pytest.raises(SiteError, match=words):
        site().poll()


@pytest.mark.parametrize("kind", ["pbs", "torque"])
def test_poll_survives_long_ids_odd_states_and_other_jobs(fake, site):
    server = "pbs-primary.management.cluster.example.org"
    rows = [(f"999999999999.{server}", "towline-a", "S"), ("2[].s", "mine", "B"), ("3", "towline-c", "C")]
    fake("qselect", "".join(f"{row[0]}\n" for row in rows))
    record = "Job Id: {}\n    Job_Name = {}\n    job_state = {}\n    Variable_List = X=a\n    job_state = F\n\n"
    fake("qstat", "".join(record.format(*row) for row in rows))
    assert site().poll() == {"towline-a": Job(f"999999999999.{server}", "unknown", "state S")}


@pytest.mark.parametrize("name", [name for name in recorded("qsub-.*") if not recording(name)["exit"]])
def test_submit_gives_the_whole_id(replay, site, stand_in, name):
    replay("qsub", name)
    assert site().submit(stand_in.launch(Shape(1, 60))) == recording(name)["stdout"].strip()


@pytest.mark.parametrize("name", [name for name in recorded("qsub-.*") if recording(name)["exit"]])
def test_a_refusal_keeps_its_words_and_only_a_lost_server_is_uncertain(replay, site, stand_in, name):
    replay("qsub", name)
    with pytest.raises(SiteError, match=re.escape(recording(name)["stderr"].strip())) as raised:
        site().submit(stand_in.launch(Shape(1, 60)))
    assert raised.value.uncertain == name.endswith("server-down")


@pytest.mark.parametrize("name", [name for name in recorded("qdel-.*") if recording(name)["argv"][0] == "qdel"])
def test_cancel_fails_only_for_jobs_that_may_go_on(replay, site, name):
    replay("qdel", name)
    job_ids = recording(name)["argv"][1:]
    if name in ("qdel-other-users-job", "qdel-server-down"):
        with pytest.raises(SiteError, match="qdel failed"):
            site().cancel(job_ids)
    else:
        site().cancel(job_ids)


@pytest.fixture
def check(replay, site, tmp_path):
    def check_shape(shape, queues="qstat-Q-json", nodes="pbsnodes-json-idle", server="qstat-B-json"):
        replay("qselect", "qselect-no-match")
        replay("pbsnodes", nodes)
        write_command(tmp_path / "bin", "qstat", f'if [ "$1" = -B ]; then {answer(server)}; fi; {answer(queues)}')
        site(shape).check()

    return check_shape


@pytest.mark.parametrize(
    ("shape", "recordings"),
    [
        (Shape(8, 86400, 16 * GB, gpus=2), {}),
        (Shape(8, 60, 16 * GB, gpus=2), {"nodes": "pbsnodes-json-vnodes"}),
        (Shape(8, 60, gpus=2), {"nodes": "pbsnodes-json-offline"}),
        (Shape(8, 60, 16 * GB, gpus=2), {"nodes": "pbsnodes-json-busy"}),
        (Shape(8, 60, 16 * GB, gpus=2), {"nodes": "pbsnodes-json-reservation"}),
        (Shape(1, 86400), {"server": "qstat-B-json-history-on"}),
        (Shape(1, 1800, queue="route"), {}),
        (Shape(1, 60, queue="closed"), {}),
        (Shape(1, 60, queue="stopped"), {}),
        (Shape(1, 60, queue="big@elsewhere"), {}),
        (Shape(4, 60, reservation="R190.head"), {"queues": "qstat-Q-json-reservation"}),
    ],
)
def test_check_accepts_the_limits_themselves_and_what_is_only_out_of_service(check, shape, recordings):
    check(shape, **recordings)


@pytest.mark.parametrize(
    ("shape", "recordings", "words"),
    [
        (Shape(64, 60), {}, "at most 8 CPUs"),
        (Shape(1, 60, 17 * GB), {"nodes": "pbsnodes-json-vnodes"}, "at most 16 GB"),
        (Shape(1, 60, gpus=3), {}, "at most 2 GPUs"),
        (Shape(1, 60, nodes=2), {}, "only 1 of the nodes"),
        (Shape(3, 60, nodes=2, reservation="R190"), {"queues": "qstat-Q-json-reservation"}, "at most 4 CPUs"),
        (Shape(1, 60, nodes=2, directives=("-l place=excl",)), {}, "place=scatter:excl"),
        (Shape(1, 60, queue="shrot"), {}, "Did you mean short?"),
        (Shape(1, 1801, queue="short"), {"queues": "qstat-Q-json-two-limits"}, "short may have at most 30m"),
        (Shape(1, 1801, queue="short"), {"queues": "qstat-Q-json-two-limits.newer-qstat"}, "at most 30m"),
        (Shape(1, 3600, queue="route"), {}, "short may have at most 30m"),
        (Shape(6, 60, reservation="R190"), {"queues": "qstat-Q-json-reservation"}, "R190 may have at most 4 CPUs"),
        (Shape(1, 60, reservation="R190.head"), {}, "there is no queue 'R190'"),
        (Shape(1, 60, queue="workq", reservation="R190"), {}, "Remove queue or reservation"),
        (Shape(1, 60, qos="high"), {}, "PBS has no qos"),
        (Shape(1, 60, constraint="a=b+2:ncpus=8"), {}, "cannot be asked for"),
        (Shape(1, 60, directives=("-l place=excl,walltime=5",)), {}, "set the shape's walltime"),
        (Shape(1, 60, directives=("-lselect=2",)), {}, "set the shape's cpus"),
        (Shape(1, 60, directives=("-W block=true",)), {}, "Remove it."),
    ],
)
def test_check_refuses_what_pbs_would_queue_for_ever_or_drop(check, shape, recordings, words):
    with pytest.raises(InputError, match=re.escape(words)):
        check(shape, **recordings)


@pytest.mark.parametrize("recordings", [{"queues": "qstat-json-server-down"}, {"nodes": "pbsnodes-json-server-down"}])
def test_check_does_not_blame_the_shape_for_a_lost_server(check, recordings):
    with pytest.raises(SiteError, match="PBS is up"):
        check(Shape(1, 60), **recordings)


def test_a_reservation_is_asked_for_in_the_way_that_pbs_accepted():
    def queue_in(argv):
        return argv[argv.index("-q") + 1]

    granted = recording("pbs_rsub-ok")["stdout"].split()[0]
    assert queue_in(recording("qsub-reservation-full-id")["argv"]) == granted
    ours = pbs_options(Shape(2, 600, reservation=granted), "towline-a")
    assert queue_in(ours) == queue_in(recording("qsub-ok-in-reservation")["argv"])


def test_each_family_member_gets_its_own_spelling():
    keys = {"gpus": 1, "account": "a 'b'", "directives": ("-W group_list=x y", "-h")}
    quiet = ["-N", "towline-a", "-r", "n", "-m", "n", "-k", "n", "-j", "oe", "-o", "/dev/null", "-e", "/dev/null"]
    rest = ["-l", "walltime=25:00:01", "-W", "group_list=x y", "-h"]
    shape = Shape(4, 90000.5, int(1.5 * GB), reservation="R190.head", constraint="cpu=rome", **keys)
    asked = ["-q", "R190", "-A", "a 'b'", "-l", "select=1:ncpus=4:mem=1536mb:ngpus=1:cpu=rome"]
    assert pbs_options(shape, "towline-a") == ["-f", *quiet, *asked, *rest]
    shape = Shape(4, 90000.5, int(1.5 * GB), reservation="r.1", constraint="rome", qos="high", **keys)
    asked = ["-A", "a 'b'", "-l", "nodes=1:ppn=4:gpus=1:rome,mem=1536mb,qos=high,advres=r.1"]
    assert torque_options(shape, "towline-a") == [*quiet, *asked, *rest]


def test_several_nodes_are_asked_for_as_hosts_with_the_shapes_memory_each():
    shape = Shape(4, 60, GB, nodes=3)
    assert "select=3:ncpus=4:mem=1024mb,place=scatter" in pbs_options(shape, "towline-a")
    assert "nodes=3:ppn=4,mem=3072mb" in torque_options(shape, "towline-a")
    placed = pbs_options(Shape(4, 60, nodes=3, directives=("-l place=scatter:excl",)), "towline-a")
    assert [word for word in placed if "place" in word] == ["place=scatter:excl"]


@pytest.mark.parametrize("kind", ["pbs", "torque"])
def test_each_host_gets_a_pilot_and_a_token_that_no_command_line_shows(cluster, site, stand_in):
    adapter = site(setup="export FROM_SETUP=yes")
    launch = stand_in.launch(Shape(2, 600, nodes=2, queue="short"), "stay", token="for-pilots-only")
    job_id = adapter.submit(launch)
    pilots = stand_in.read("started", 2)
    assert [pilot["options"]["--host"] for pilot in pilots] == ["127.0.0.2", "localhost"]
    for pilot in pilots:
        assert (pilot["token"], pilot["options"]["--memory"]) == ("for-pilots-only\n", str(256 * MB))
        assert (pilot["env"]["PRETEND_HOST"], pilot["env"]["FROM_SETUP"]) == (pilot["options"]["--host"], "yes")
        assert "for-pilots-only" not in str(pilot["env"])
    session = json.loads((cluster.folder / "jobs" / f"{job_id}.json").read_text())["session"]
    commands = subprocess.check_output(["ps", "-ww", "-o", "args", "--sid", str(session)], text=True)
    assert "pbsdsh -n" in commands and "for-pilots-only" not in commands

    with socket.create_connection(("127.0.0.1", int(re.search(r" towline localhost (\d+)", commands)[1]))) as stranger:
        stranger.sendall(b"not-the-cookie\n")
        assert stranger.recv(1) == b""

    adapter.cancel([job_id])
    stand_in.until(lambda: not adapter.poll())
    assert len(stand_in.read("evicted", 2)) == 2
    assert {"stand-in on localhost", "stand-in on 127.0.0.2"} <= set(adapter.output(launch.tag).splitlines())


@pytest.mark.parametrize(("queue", "memory"), [("short", str(512 * MB)), ("workq", None)])
def test_the_pilot_is_told_a_queues_default_memory(cluster, site, stand_in, queue, memory):
    site().submit(stand_in.launch(Shape(1, 60, queue=queue)))
    assert stand_in.read("started")[0]["options"].get("--memory") == memory


@pytest.mark.parametrize("kind", ["torque"])
@pytest.mark.parametrize(
    ("shape", "words"),
    [(Shape(9, 60), "8 CPUs"), (Shape(1, 60, gpus=3), "2 GPUs"), (Shape(1, 3600, queue="short"), "30m")],
)
def test_check_reads_torques_limits(cluster, site, shape, words):
    with pytest.raises(InputError, match=f"at most {words}"):
        site(shape).check()
