"""Plain hosts, behind real OpenSSH servers. The conformance suite has what they share with other kinds."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.batch import write_command
from support.commands import eventually, is_alive, lines_of, process_files
from support.hosts import PlainHosts
from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites.adapter import FullError, SiteError
from towline_sites.hosts import HostsAdapter
from towline_sites.hosts.keeper import records_folder
from towline_sites.hosts.room import Booking, Room, too_large
from towline_sites.shell import LoginError
from towline_wire.units import GB

real = pytest.mark.components

CPUS = len(os.sched_getaffinity(0))
SMALL, WHOLE = Shape(1, 600), Shape(CPUS, 600)


@pytest.fixture
def boxes(ssh_servers):
    with contextlib.closing(PlainHosts(ssh_servers)) as hosts:
        yield hosts


@pytest.fixture
def opened(request, tmp_path):
    """Opens an adapter. Those of one `broker` share a folder, as after a restart."""

    def adapter(*shapes, on=None, broker="first", patience=60, **keys):
        on = on or request.getfixturevalue("boxes")
        keys = {"hosts": on.hosts, "ssh_options": on.ssh_options, **keys}
        return HostsAdapter(SiteSpec("lab", "ssh", shapes or (SMALL,), **keys), tmp_path / broker, patience=patience)

    return adapter


def states(adapter):
    return {tag: job.state for tag, job in adapter.poll().items()}


@pytest.mark.parametrize(
    ("booked", "shape", "fits"),
    [
        (Booking(4, 8 * GB, 0, False), Shape(4, 60, gpus=2), True),
        (Booking(4, 8 * GB, 0, True), Shape(5, 60, memory=GB), False),
        (Booking(1, 9 * GB, 0, False), Shape(4, 60), False),
        (Booking(1, 9 * GB, 0, False), Shape(4, 60, memory=7 * GB), True),
        (Booking(1, GB, 1, False), Shape(1, 60, gpus=1), False),
        (Booking(1, GB, 1, False), Shape(1, 60), True),
    ],
)
def test_nothing_is_booked_twice(booked, shape, fits):
    assert Room(8, 16 * GB, 2, {"other": booked}).takes(shape) == fits


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (Shape(9, 60), "at most 8 CPUs"),
        (Shape(1, 60, memory=65 * GB), "at most 64 GB"),
        (Shape(1, 60, gpus=2), "at most 1 GPU"),
        (Shape(8, 60, gpus=1), "no one host"),
    ],
)
def test_a_shape_must_fit_on_one_host(shape, cause):
    assert cause in too_large(shape, [Room(8, 16 * GB, 0, {}), Room(2, 64 * GB, 1, {})]).cause


@real
def test_what_no_host_could_hold_or_means_nothing_is_refused(opened, boxes, stand_in):
    opened(Shape(CPUS, 60, gpus=2)).check()
    for shape, cause in ((Shape(CPUS + 1, 60), f"at most {CPUS} CPU"), (Shape(1, 60, queue="q"), "have no queue")):
        with pytest.raises(InputError, match=f"shape 2 of site lab .*{cause}"):
            opened(SMALL, shape).check()
    with pytest.raises(InputError, match="has no options"):
        opened(options={"region": "x"}).check()
    with pytest.raises(SiteError, match="at most 2 GPUs") as raised:
        opened().submit(stand_in.launch(Shape(1, 60, gpus=3)))
    assert not isinstance(raised.value, FullError)
    boxes.servers["box2"].cut()
    opened(Shape(CPUS + 1, 60)).check()


@real
def test_hosts_fill_up_whichever_broker_asks_and_a_cancel_makes_room(opened, boxes, stand_in, tmp_path):
    keys = {"scratch": str(tmp_path / "scratch"), "python": shutil.which("python3.9")}
    first, second = opened(**keys), opened(broker="second", **keys)
    assert first.poll() == second.poll() == {}
    launches = [stand_in.launch(WHOLE, "stay", token=f"secret-{os.urandom(8).hex()}") for _ in range(2)]
    ids = [first.submit(launches[0]), second.submit(launches[1])]
    pilots = stand_in.read("started", 2)
    assert [pilot["options"]["--host"] for pilot in pilots] == ["box1", "box2"]
    assert int(pilots[0]["options"]["--memory"]) > 0
    with pytest.raises(FullError, match="no host has room") as raised:
        first.submit(stand_in.launch(SMALL))
    assert not raised.value.uncertain
    assert [first.poll()[launch.tag].id for launch in launches] == ids

    files = process_files("cmdline")
    files += Path("/tmp").glob("towline-host-*/*")
    for path in [*files, *boxes.servers["box1"].home.rglob("*"), *(tmp_path / "first").iterdir()]:
        with contextlib.suppress(OSError):
            assert launches[0].token.encode() not in path.read_bytes()

    first.cancel([ids[0], "9999"])
    eventually(lambda: states(first) == {launches[1].tag: "running"})
    assert [path.name for path in stand_in.reports.glob("*.evicted")] == ["box1.evicted"]
    assert len(list((tmp_path / "scratch").iterdir())) == 1
    assert first.output(launches[0].tag) == "stand-in on box1"
    first.forget(launches[0].tag)
    assert list(boxes.servers["box1"].home.rglob("*.log")) == []
    assert first.submit(stand_in.launch(WHOLE)).endswith("@box1")


@real
def test_two_names_of_one_machine_share_its_room(opened, ssh_servers, stand_in, tmp_path):
    with contextlib.closing(PlainHosts(ssh_servers, {"HOME": tmp_path})) as twins:
        adapter = opened(on=twins, hosts=("box2", "box1"))
        launch = stand_in.launch(WHOLE, "stay")
        job_id = adapter.submit(launch)
        with pytest.raises(FullError):
            adapter.submit(stand_in.launch(SMALL))
        assert opened(on=twins).poll()[launch.tag].id == job_id


@real
def test_a_hung_setup_is_gone_at_the_wall_time_even_if_it_ignores_term(opened, stand_in, tmp_path):
    setup = f"trap '' TERM; sleep 600 & echo $! >{tmp_path}/pid; wait"
    adapter = opened(hosts=("box1",), setup=setup)
    adapter.submit(stand_in.launch(Shape(1, 2)))
    eventually(lambda: not adapter.poll())
    eventually(lambda: not any(map(is_alive, lines_of(tmp_path / "pid"))))


@real
def test_a_record_that_outlived_its_keeper_is_no_job_whoever_has_its_pid(opened, boxes, stand_in):
    adapter = opened(setup="sleep 600")
    launch = stand_in.launch(SMALL)
    job_id = adapter.submit(launch)
    keeper = boxes.keepers()[launch.tag]
    os.killpg(keeper, signal.SIGKILL)
    eventually(lambda: not boxes.keepers())
    [record] = records_folder(str(boxes.servers["box1"].home)).iterdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        record.write_text(json.dumps(json.loads(record.read_text()) | {"pid": bystander.pid}))
        adapter.cancel([job_id])
        assert adapter.poll() == {}
    assert bystander.returncode == 0
    boxes.servers["box1"].cut()
    assert adapter.poll() == {}


@real
def test_a_host_that_is_down_keeps_its_allocations_and_stops_no_other(opened, boxes, stand_in, monkeypatch):
    cut_off, other = stand_in.launch(SMALL, "stay"), stand_in.launch(WHOLE, "stay")
    job_id = opened().submit(cut_off)
    boxes.servers["box1"].cut()
    adapter = opened()
    job = adapter.poll()[cut_off.tag]
    assert (job.id, job.state, "cannot reach box1" in job.reason) == (job_id, "unknown", True)
    assert adapter.submit(other).endswith("@box2")
    with pytest.raises(FullError, match="cannot reach box1"):
        adapter.submit(stand_in.launch(SMALL))
    with pytest.raises(SiteError, match="cannot reach box1"):
        adapter.cancel([job_id])
    with monkeypatch.context() as later:
        later.setattr("time.time", lambda: 2**33)
        assert list(adapter.poll()) == [other.tag]
    boxes.servers["box1"].start()
    eventually(lambda: states(adapter) == {cut_off.tag: "running", other.tag: "running"})
    assert states(opened(hosts=("box2",))) == states(adapter)


@real
def test_a_host_that_hangs_is_asked_once_and_not_waited_for(opened, ssh_servers, tmp_path):
    hang = f'[ "${{HOME##*/}}" != box1-home ] || {{ echo >>{tmp_path}/asked; cat {tmp_path}/gate; kill $PPID; }}'
    write_command(tmp_path / "bin", "python", f'{hang}\nexec {shutil.which("python3")} "$@"')
    os.mkfifo(tmp_path / "gate")
    with contextlib.closing(PlainHosts(ssh_servers)) as hosts:
        adapter = opened(on=hosts, python=str(tmp_path / "bin/python"), patience=0)
        try:
            assert [adapter.poll() for _ in range(3)] == [{}] * 3
            eventually(lambda: lines_of(tmp_path / "asked"))
            assert len(lines_of(tmp_path / "asked")) == 1
        finally:
            (tmp_path / "gate").write_text("")


@real
def test_when_no_host_answers_a_needed_login_is_what_is_reported(opened, boxes, ssh_servers):
    boxes.servers["box1"].cut()
    (ssh_servers.folder / "authorized_keys").write_text("")
    with pytest.raises(LoginError, match="box2 wants a new login"):
        opened().poll()
