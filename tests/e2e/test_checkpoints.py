"""Real programs save their state, and go on from it on other pilots."""

import base64
import contextlib
import json
import os
import signal
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import towline as api
from support.commands import Towline, eventually, is_alive, lines_of, parent_of

pytestmark = pytest.mark.filterwarnings("ignore:.*nothing can run")


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with contextlib.closing(Towline(tmp_path_factory.mktemp("broker"))) as command:
        command.start_broker("--lease", "4s")
        yield command


@pytest.fixture
def site(broker, tmp_path, monkeypatch, zipapp):
    monkeypatch.setenv("TOWLINE_HOME", str(broker.home))
    monkeypatch.chdir(tmp_path)
    with api.Client() as client:
        yield Site(client, tmp_path, zipapp)


class Site:
    """Scripts find the test's folder in $HERE, and leave a line in $HERE/notes with `note`."""

    def __init__(self, client, folder, zipapp):
        self.client, self.folder, self._zipapp = client, folder, zipapp

    def submit(self, script, settings):
        start = f'#!/bin/sh\nHERE={self.folder}\nnote() {{ echo "$@" >>$HERE/notes; }}'
        (self.folder / "job.sh").write_text(f"{start}\n{script}")
        (self.folder / "job.sub").write_text(f"executable = job.sh\noutput = out\nerror = err\n{settings}\nqueue\n")
        self.bundle = self.client.submit_file("job.sub")

    def pilot(self, *args, **env):
        token = self.client._api.call("POST", "pilot-tokens", {})
        url = self.client._api.login.url
        return self._zipapp.start(f"--url={url}", "--token-file=-", "--cpus=1", *args, stdin=f"{token}\n", **env)

    def note(self, number=1):
        return eventually(lambda: lines_of(self.folder / "notes")[number - 1 :])[0]

    @property
    def history(self):
        return self.client._api.get(f"bundles/{self.bundle.number}/tasks/0/attempts")

    def saved(self):
        return (self.history["checkpoint"] or {}).get("number", 0)

    def finish(self, *args):
        self.pilot(*args)
        assert self.bundle.wait(timeout=120).ok, self.bundle.why()
        return lines_of(self.folder / "out")


def test_a_program_restarts_after_each_checkpoint_and_survives_the_death_of_its_node(site):
    script = """n=$(cat state/n 2>/dev/null || echo 0); echo "from $n"
        if [ $n = 3 ] && [ $TOWLINE_ATTEMPT = 1 ]; then echo torn >state/n; note $$; exec sleep 500; fi
        [ $n = 4 ] && { cmp latest $HERE/big && [ state/n -nt state/old ] && cp state/n result; exit; }
        mkdir -p state; echo $((n + 1)) >state/n; touch -d 2020-01-01 state/old
        [ -e latest ] || { cp $HERE/big state/big; ln -s $PWD/state/big latest; }
        [ $n = 2 ] && cp state/big state/third
        exit 85"""
    (site.folder / "big").write_bytes(os.urandom(200_000))
    site.submit(script, "checkpoint_exit_code = 85\ntransfer_checkpoint_files = state, latest")
    guardian = site.pilot()
    task = int(site.note())
    eventually(lambda: site.saved() and site.history["checkpoint"]["size"] > 400_000)
    os.kill(parent_of(parent_of(task)), signal.SIGKILL)
    guardian.wait()
    assert site.finish() == [f"from {n}" for n in range(5)]
    assert lines_of(site.folder / "result") == ["4"]
    assert [each["outcome"] for each in site.history["attempts"]] == ["lost", "exited"]
    assert site.history["checkpoint"] is None


RESUMING = """[ -e state ] && { cat state; exit; }
    trap 'head -c 100000 /dev/urandom >bulk; echo saved >state; exit %s' %s
    note $$; while sleep 0.05; do :; done; echo 'the sleep was signalled'"""


@pytest.mark.parametrize(
    "script, settings",
    [
        (RESUMING % (85, "TERM"), "checkpoint_exit_code = 85"),
        (RESUMING % (0, "USR1"), "when_to_transfer_output = ON_EXIT_OR_EVICT\nkill_sig = SIGUSR1"),
        (f"({RESUMING % (85, 'USR2')}) 2>/dev/null; exit", "checkpoint_exit_code = 85\nkill_sig = 12"),
    ],
    ids=["exit code", "on evict", "in a wrapper without a trap"],
)
def test_an_evicted_task_saves_and_resumes_on_another_pilot(site, script, settings):
    site.submit(script, settings)
    pilot = site.pilot()
    site.note()
    pilot.terminate()
    assert pilot.wait() == 0
    assert next(site.bundle.tasks())["reason"].endswith("was evicted; it goes on from its checkpoint")
    assert site.finish() == ["saved"]
    assert (site.folder / "bulk").stat().st_size == 100_000


def test_a_checkpoint_that_the_broker_has_lost_fails_the_task_which_can_start_afresh(site, broker):
    site.submit(f"[ $TOWLINE_ATTEMPT = 1 ] || exec ls\n{RESUMING % (85, 'TERM')}", "checkpoint_exit_code = 85")
    pilot = site.pilot()
    site.note()
    blobs = set(broker.home.glob("broker/blobs/*/*/*"))
    pilot.terminate()
    assert pilot.wait() == 0
    (archive,) = set(broker.home.glob("broker/blobs/*/*/*")) - blobs
    archive.unlink()
    site.pilot()
    assert not site.bundle.wait().ok
    assert "missing from the broker's disk" in site.bundle.why()[0]["message"]
    assert site.bundle.retry(fresh=True) == 1
    assert site.bundle.wait().ok
    assert lines_of(site.folder / "out") == ["job.sh"]


def test_what_had_to_be_killed_is_not_saved(site):
    script = "[ $TOWLINE_ATTEMPT = 2 ] && { ls; exit; }; trap '' TERM; echo half >state; note $$; sleep 500"
    site.submit(script, "when_to_transfer_output = ON_EXIT_OR_EVICT\njob_max_vacate_time = 0")
    pilot = site.pilot()
    site.note()
    pilot.terminate()
    assert pilot.wait() == 0
    assert site.finish() == ["job.sh"]


def test_files_are_copied_from_time_to_time_but_never_while_they_are_open(site):
    script = """[ -e state ] && { cat state; exit; }
        echo whole >state; note $$
        until [ -e $HERE/go ]; do sleep 0.05; done
        exec 3>state; echo half >&3; sleep 500"""
    site.submit(script, "checkpoint_interval = 1s")
    guardian = site.pilot()
    task = int(site.note())
    eventually(site.saved)
    (site.folder / "go").touch()
    peek = partial(site.client._api.get, f"bundles/{site.bundle.number}/tasks/0/live", attempt=1)
    eventually(lambda: any(b"state stays open" in base64.b64decode(piece) for _, piece in peek() or ()))
    guardian.kill()
    eventually(lambda: not is_alive(task))
    assert site.finish() == ["whole"]


def test_a_program_is_asked_to_save_by_a_signal(site):
    script = """[ -e state ] && { cat state; exit; }
        trap 'echo asked >state; exit 85' USR1; while sleep 0.05; do :; done"""
    site.submit(script, "checkpoint_exit_code = 85\ncheckpoint_signal = USR1\ncheckpoint_interval = 10s")
    assert site.finish() == ["asked"]
    assert len(site.history["attempts"]) == 1


def test_a_task_longer_than_any_wall_time_finishes_as_a_chain(site):
    script = """echo link $TOWLINE_ATTEMPT; [ -e 1 ] && exit
        trap 'touch $TOWLINE_ATTEMPT; exit 85' TERM; while sleep 0.05; do :; done"""
    site.submit(script, "checkpoint_exit_code = 85\nexpected_runtime = 10h")
    assert site.pilot("--walltime=20").wait() == 0
    assert [each["outcome"] for each in site.history["attempts"]] == ["walltime"]
    assert site.finish("--walltime=300") == ["link 1", "link 2"]


@pytest.mark.parametrize(
    "script, words",
    [("exit 85", "code, but did not create stat"), ("echo 1 >stat; exit 85", "code 20 times, with the same state")],
)
def test_a_program_that_saves_nothing_new_fails(site, script, words):
    site.submit(script, "checkpoint_exit_code = 85\ntransfer_checkpoint_files = stat")
    site.pilot()
    assert not site.bundle.wait().ok
    assert site.bundle.why()[0]["message"].endswith(words)


class Metadata(BaseHTTPRequestHandler):
    """What the three clouds' services answer, to the headers that they require."""

    def do_PUT(self):
        self._answer("session" if "X-aws-ec2-metadata-token-ttl-seconds" in self.headers else None)

    def do_GET(self):
        doomed, route = self.server.doomed, self.path.partition("?")[0]
        if route == "/latest/meta-data/spot/instance-action" and self.headers["X-aws-ec2-metadata-token"] == "session":
            self._answer('{"action": "terminate"}' if doomed else None)
        elif route == "/computeMetadata/v1/instance/preempted" and self.headers["Metadata-Flavor"] == "Google":
            self._answer(str(doomed).upper())
        elif route == "/metadata/scheduledevents" and self.headers["Metadata"] == "true":
            self._answer(
                json.dumps({"Events": [{"EventType": "Preempt", "Resources": ["ours" if doomed else "theirs"]}]})
            )
        else:
            self._answer("ours" if route == "/metadata/instance/compute/name" else None)

    def _answer(self, text):
        self.send_response(404 if text is None else 200)
        self.end_headers()
        self.wfile.write((text or "").encode())

    def log_message(self, *words):
        pass


def test_a_cloud_s_notice_evicts(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), Metadata) as service:
        service.doomed = False
        threading.Thread(target=service.serve_forever, args=(0.02,), daemon=True).start()
        site.submit(RESUMING % (85, "TERM"), "checkpoint_exit_code = 85")
        address = f"127.0.0.1:{service.server_port}"
        pilots = [site.pilot(f"--cloud={cloud}", TOWLINE_METADATA_ADDRESS=address) for cloud in ("ec2", "gce", "azure")]
        site.note()
        eventually(lambda: all("joined" in pilot.log.read_text() for pilot in pilots))
        assert not any("leaving" in pilot.log.read_text() for pilot in pilots)
        service.doomed = True
        for pilot in pilots:
            assert pilot.wait() == 0
            assert "its cloud is taking this machine back" in pilot.log.read_text()
        service.shutdown()
    assert site.finish() == ["saved"]
