"""`towline run --on`, through a jump host to a real sshd that forbids forwarding, in front of a real Slurm."""

import contextlib
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from support.batch import write_command
from support.commands import eventually, is_alive, lines_of, process_files
from support.sweep import check_sweep, write_site, write_sweep
from towline._embedded.remote import installer, parcel
from towline._embedded.remote.client import RemoteClient
from towline_core.errors import TowlineError, UnreachableError
from towline_core.site import Shape, SiteSpec

components = pytest.mark.components

AWKWARD = "a b 'c' \"d\" $(touch ran) `e`"
WINDOWS = str(Path(__file__).parents[1] / "support" / "windows")


@pytest.fixture
def start_head(ssh_servers):
    """Gives a login node with Towline on its PATH or not, whose broker ends with the test."""
    heads = []

    def start(*, installed, **env):
        heads.append(head := ssh_servers.login_node(env))
        (head.home / ".bashrc").write_text("echo Hello; echo Hi >&2")
        folder = Path(sys.executable if installed else os.path.realpath(sys.executable)).parent
        (head.home / ".profile").write_text(f"PATH={folder}:$PATH")
        return head

    yield start
    for head in heads:
        for record in brokers(head):
            pid = json.loads(record.read_text())["pid"]
            os.kill(pid, signal.SIGTERM)
            eventually(lambda pid=pid: not is_alive(pid))
        for log in head.home.glob(".towline/brokers/*/*.log"):
            assert "Traceback" not in log.read_text()


@pytest.fixture
def empty_slurm(slurm):
    yield slurm
    slurm.run("scancel", "--me")
    eventually(lambda: slurm.jobs() == [])


def brokers(head):
    return list(head.home.glob(".towline/brokers/*/broker.json"))


def gated_sweep(towline, ending=""):
    gate = f"echo $1 >>{towline.work}/started; until [ -e {towline.work}/gate ]; do sleep 0.1; done"
    return write_sweep(towline, 4, extra=f"{gate}; {ending}")


def started(towline):
    return sorted(lines_of(towline.work / "started"))


def await_words(process, words):
    eventually(lambda: words in process.log.read_text() or process.poll() is not None)
    assert process.poll() is None, process.log.read_text()


def all_arguments():
    words = b""
    for path in process_files("cmdline"):
        with contextlib.suppress(OSError):
            words += path.read_bytes()
    return words


def client_of(head, told, **keys):
    spec = SiteSpec("far", "slurm", (Shape(1, 60),), head.destination, head.options, **keys)
    return RemoteClient(spec, told.append)


@components
def test_towline_is_brought_along_and_the_work_outlasts_a_broken_connection(towline, empty_slurm, start_head):
    head = start_head(installed=False, **empty_slurm.env)
    command = ("run", gated_sweep(towline), "--on", write_site(towline, head.keys))
    detached = towline(*command, "--detach", "--json")
    assert json.loads(detached.stdout) == {"bundle": 1, "count": 4}
    assert "Copying Towline and its libraries" in detached.stderr
    assert "`towline --on slurm.toml cancel 1`" in detached.stderr
    eventually(lambda: len(started(towline)) == 4)

    attached = towline.start(*command)
    await_words(attached, "Ctrl-C stops watching")
    assert json.loads(brokers(head)[0].with_name("token.json").read_text()).encode() not in all_arguments()
    head.cut()
    await_words(attached, "Lost the connection")
    (towline.work / "gate").touch()
    eventually(lambda: empty_slurm.jobs() == [])
    head.start()
    assert attached.wait() == 0, attached.log.read_text()
    assert "Copying" not in attached.log.read_text()
    check_sweep(towline, 4)
    assert started(towline) == ["0", "1", "2", "3"]
    assert towline("--on", "slurm.toml", "logs", "1.3").stdout == "sandbox \n"
    assert not (towline.home / "broker").exists()


@components
@pytest.mark.thorough
def test_ctrl_c_pauses_but_term_does_not_and_the_outcome_outlasts_the_broker(towline, empty_slurm, start_head):
    head = start_head(installed=True, **empty_slurm.env)
    towline.env["TOWLINE_IDLE_EXIT"] = "2"
    command = ("run", gated_sweep(towline, "[ $1 != 3 ] || exit 7"), "--on", write_site(towline, head.keys))
    run = towline.start(*command)
    eventually(lambda: len(started(towline)) == 4 or run.poll() is not None)
    run.send_signal(signal.SIGINT)
    assert (run.wait(), empty_slurm.jobs()) == (130, []), run.log.read_text()

    run = towline.start(*command)
    eventually(lambda: len(started(towline)) == 8 or run.poll() is not None)
    run.terminate()
    assert run.wait() == -signal.SIGTERM
    (towline.work / "gate").touch()
    eventually(lambda: not brokers(head))
    assert (empty_slurm.jobs(), list(towline.work.glob("square*"))) == ([], [])
    assert "1 task failed (1.3)" in towline(*command, status=1, PYTHONPATH=WINDOWS).stderr
    assert (lines_of(towline.work / "square2.txt"), len(started(towline))) == (["4"], 8)


@components
def test_a_python_that_only_the_setup_provides_and_a_broker_on_another_login_node(start_head, tmp_path, monkeypatch):
    monkeypatch.setenv("TOWLINE_HOME", str(tmp_path / "home"))
    tools, hidden = tmp_path / "tools", tmp_path / AWKWARD
    tools.mkdir()
    for name in ("bash", "env", "id", "timeout", "true"):
        (tools / name).symlink_to(shutil.which(name))
    head, told = start_head(installed=False, PATH=tools), []
    (head.home / ".profile").write_text(f"PATH={tools}")
    with pytest.raises(TowlineError, match=r"(?s)no Python 3.11 or later.*module: command not found.*in setup"):
        client_of(head, told, setup="module load python").bundle(1)

    # The second login node is this one under another name, and `ssh` there leads back to the first.
    write_command(hidden, "python", f'[ "$READY" = yes ] && exec {sys.executable} "$@"')
    (tmp_path / "sitecustomize.py").write_text("import os, socket; socket.gethostname = lambda: os.environ['NODE']")
    setup = f"export READY=yes PYTHONPATH={tmp_path}\nexport NODE=${{HOPPED:-$(<~/node)}} # {AWKWARD}"
    keys = {"setup": setup, "python": str(hidden / "python")}
    (head.home / "node").write_text("login1")
    first = client_of(head, told, **keys)._api.get("me")
    (head.home / "node").write_text("login2")
    write_command(tools, "ssh", "echo Permission denied >&2")
    with pytest.raises(UnreachableError, match=r"(?s)runs on login1.*Permission denied.*name login1 as ssh"):
        client_of(head, told, **keys).bundle(1)
    write_command(tools, "ssh", "HOPPED=$4 exec $5")
    assert client_of(head, told, **keys)._api.get("me") == first
    assert (told, list(head.home.rglob("ran"))) == ([], [])


@components
@pytest.mark.thorough
def test_pip_installs_the_libraries_on_another_platform_and_a_failure_leaves_nothing(start_head, monkeypatch, tmp_path):
    wheels = tmp_path / "wheels"
    head = start_head(installed=False, PIP_NO_INDEX=1, PIP_CONFIG_FILE=os.devnull, PIP_FIND_LINKS=wheels)
    node, programs = client_of(head, [])._node, head.home / ".towline" / "programs"
    monkeypatch.setattr(installer, "binary_interface", lambda: "cpython-311 darwin arm64")
    with monkeypatch.context() as patch, pytest.raises(TowlineError, match="cannot install Towline"):
        patch.setattr(parcel, "pack", lambda *args, **options: b"PK cut short")
        node.prepare()
    with pytest.raises(TowlineError, match=r"(?s)pip failed: .*No matching distribution.*package index"):
        node.prepare()
    assert list(programs.iterdir()) == []
    wheels.symlink_to(os.environ["TOWLINE_TEST_WHEELS"])
    node.prepare()
    (installed,) = programs.iterdir()
    assert {"fastapi", "towline_broker"} <= {path.name for path in installed.glob("lib/*/site-packages/*")}


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--on", "here.toml"], "here.toml: --on needs a login node"),
        (["--on", "slurm.toml", "--cpus", "2"], "takes no --cpus"),
        (["--on", "slurm.toml", "--site", "here.toml"], "here.toml: the broker on me@127.0.0.1 cannot use this site"),
    ],
)
def test_what_cannot_work_is_refused_before_any_login(towline, arguments, message):
    (towline.work / write_site(towline)).rename(towline.work / "here.toml")
    write_site(towline, 'ssh = "me@127.0.0.1"\nssh_options = ["-oProxyCommand=false"]')
    assert message in towline("run", towline.job("true"), *arguments, status=2).stderr
