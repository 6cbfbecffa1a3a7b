"""A real broker, and an ordinary user's pilot under each real runtime."""

import os
import secrets
import signal
import subprocess
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

import httpx
import pytest

from support.commands import Towline, eventually, is_alive, process_files
from support.containers import (
    LOGIN,
    UNPRIVILEGED,
    as_user,
    folder_of,
    make_busybox_root,
    public_folder,
    push_image,
    serve_registry,
    tool,
)
from towline import Client
from towline._login import chosen_login
from towline_pilot.zipapp import build_zipapp

pytestmark = pytest.mark.components

RUNTIMES = ["apptainer", "charliecloud", "podman", "docker"]
WITHOUT_DOCKER_IN_CI = [*RUNTIMES[:-1], pytest.param("docker", marks=pytest.mark.thorough)]
DESCRIBE = """
cat /etc/image-name input; echo "$FROM_IMAGE $V [$1]"
[ "$HOME" = "$PWD" ] && [ -w "$TMPDIR" ] && [ -w /tmp ] && echo at home
touch /bin/new 2>/dev/null || echo read-only
echo "made by $TOWLINE_TASK" >"made$TOWLINE_TASK"
"""


@pytest.fixture(scope="module")
def towline(tmp_path_factory):
    with closing(Towline(tmp_path_factory.mktemp("runtimes"))) as command:
        command.start_broker()
        yield command


@pytest.fixture
def start_pilot(towline, request):
    @contextmanager
    def under(runtime, cpus=2, **settings):
        login = chosen_login(towline.home)
        headers = {"Authorization": f"Bearer {login.token}"}
        token = httpx.post(f"{login.url}/v1/pilot-tokens", json={}, headers=headers, trust_env=False).json()
        if runtime == "docker":
            settings["DOCKER_HOST"] = request.getfixturevalue("docker_host")
        with folder_of(UNPRIVILEGED) as home:
            (home / "pilot.pyz").write_bytes(build_zipapp())
            env = {"PATH": os.environ["PATH"], "HOME": str(home), "TOWLINE_RUNTIME": runtime}
            env |= {"DOCKER_HOST": os.environ["DOCKER_HOST"], **settings}
            options = [f"--url={login.url}", "--token-file=-", f"--cpus={cpus}", f"--scratch={home}"]
            argv = as_user([tool("python3.9"), "-I", "-S", "pilot.pyz", *options], UNPRIVILEGED)
            with subprocess.Popen(argv, env=env, cwd=home, stdin=subprocess.PIPE, text=True) as guardian:
                guardian.home, guardian.env = home, env
                try:
                    with guardian.stdin:
                        print(token, file=guardian.stdin)
                    yield guardian
                finally:
                    guardian.terminate()
            eventually(lambda: not processes_with(str(home), "environ"))

    return under


def processes_with(word, file="cmdline"):
    found = []
    for path in process_files(file):
        with suppress(OSError):
            found += [int(path.parent.name)] if word.encode() in path.read_bytes() else []
    return found


def children_of(pid):
    """Those of its forks: a pilot also adopts a runtime's helpers."""
    own = Path(f"/proc/{pid}/cmdline").read_text()
    listed = []
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):
            listed += map(int, (thread / "children").read_text().split())
    return [child for child in listed if child in processes_with(own)]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_one_submit_file_gives_the_same_outputs(towline, start_pilot, registry_image, runtime):
    towline.write("input", "input\n")
    settings = f"""
        container_image = {registry_image}
        transfer_input_files = input
        environment = "V='a$(DOLLAR)(echo X)b `id`'"
        arguments = "'two  words'"
        output = out$(Process)
        error = err$(Process)
    """
    for old in towline.work.glob("[meo]*[01]"):
        old.unlink()
    with start_pilot(runtime):
        towline("submit", towline.job(DESCRIBE, settings, "queue 2"), "--wait")
    for index in (0, 1):
        assert [(towline.work / f"{name}{index}").read_text() for name in ("out", "err", "made")] == [
            "busybox\ninput\nyes a$(echo X)b `id` [two  words]\nat home\nread-only\n",
            "",
            f"made by {index}\n",
        ]


@pytest.mark.parametrize("runtime", WITHOUT_DOCKER_IN_CI)
def test_the_signal_to_save_and_a_secret_get_into_the_container(towline, start_pilot, registry_image, runtime):
    script = """[ -e state ] && { cat state; exit; }
        trap 'echo ${#KEY} >state; exit 85' USR1; touch ready; while sleep 0.05; do :; done"""
    settings = f"container_image = {registry_image}\ncheckpoint_exit_code = 85\nkill_sig = SIGUSR1\nsecrets = KEY"
    key = secrets.token_hex()
    bundle = towline.json("submit", towline.job(script, f"{settings}\noutput = resumed"), KEY=key)["bundle"]
    with start_pilot(runtime, cpus=1) as pilot:
        eventually(lambda: list(pilot.home.glob("towline-*/work0/ready")))
        assert processes_with(key) == []
        with Client(*astuple(chosen_login(towline.home))[:2]) as client:
            client.bundle(bundle).hold()
            client.bundle(bundle).release()
            assert client.bundle(bundle).wait(120).ok
    assert (towline.work / "resumed").read_text() == "64\n"


def test_n7_fifty_tasks_cause_one_pull_from_a_private_registry(towline, start_pilot, busybox_root):
    variables = dict(zip(("APPTAINER_DOCKER_USERNAME", "APPTAINER_DOCKER_PASSWORD"), LOGIN, strict=True))
    with public_folder() as folder, serve_registry(folder, private=True) as registry:
        url = push_image(registry, "private", busybox_root, LOGIN)
        job = towline.job("! env | grep hunter2", f"container_image = {url}", "queue 50")
        bundle = towline.json("submit", job, **variables)["bundle"]
        with start_pilot("charliecloud", cpus=50):
            towline("wait", bundle)
        assert towline.json("status", bundle)["states"] == {"done": 50}
        # Its settings, and its one layer.
        assert (folder / "requests.log").read_text().count('"GET /v2/private/blobs/') == 2


def test_a_tag_that_moves_changes_no_task_and_a_site_pulls_once(towline, start_pilot, busybox_root, tmp_path):
    newer = make_busybox_root(tmp_path / "newer")
    (newer / "etc" / "image-name").write_text("newer\n")
    with public_folder() as folder, serve_registry(folder) as registry, folder_of(UNPRIVILEGED) as cache:
        url = push_image(registry, "moving", busybox_root)
        job = towline.job("cat /etc/image-name", f"container_image = {url}\nhold = true", "queue 2")
        bundle = towline.json("submit", job)["bundle"]
        push_image(registry, "moving", newer)
        for index in (0, 1):
            with start_pilot("charliecloud", TOWLINE_IMAGE_CACHE=str(cache)):
                towline("release", f"{bundle}.{index}")
                assert towline("logs", "-f", f"{bundle}.{index}").stdout == "busybox\n"
        assert (folder / "requests.log").read_text().count('"GET /v2/moving/blobs/') == 2


@pytest.mark.filterwarnings("ignore:nothing can run")
@pytest.mark.parametrize("runtime", WITHOUT_DOCKER_IN_CI)
def test_n3_no_container_survives(towline, start_pilot, registry_image, runtime):
    """Each task has a child in a session of its own. Under an engine it is process 1, and so ignores TERM."""
    login = chosen_login(towline.home)
    client = Client(login.url, token=login.token)

    @contextmanager
    def running_task():
        seconds = f"600.{secrets.randbelow(10**9)}"
        script = f"setsid env -i /bin/sleep {seconds} & sleep {seconds}; true"
        bundle = client.submit(["/bin/sh", "-c", script], container=registry_image)
        eventually(lambda: len(processes_with(f"sleep\0{seconds}")) >= 2)
        tasks = processes_with(f"sleep\0{seconds}")
        yield bundle
        eventually(lambda: not any(map(is_alive, tasks)))
        bundle.cancel()

    with start_pilot(runtime, cpus=1) as guardian:
        with running_task() as bundle:
            bundle.cancel()
        [pilot] = children_of(guardian.pid)
        with running_task():
            [slot] = children_of(pilot)
            os.kill(slot, signal.SIGKILL)
        with running_task():
            running = [link.resolve() for link in guardian.home.glob("**/podman/run")]
            os.kill(pilot, signal.SIGKILL)
        guardian.wait()
    assert bool(running) == (runtime == "podman")
    assert not any(folder.exists() for folder in running)
    with start_pilot(runtime, cpus=1) as guardian, running_task():
        before = set(docker(guardian, "images", "--all", "--quiet").split()) if runtime == "docker" else set()
        guardian.kill()
    if runtime == "docker":
        assert len(before - set(docker(guardian, "images", "--all", "--quiet").split())) == 1


def docker(guardian, *words):
    return subprocess.check_output([tool("docker"), *words], env=guardian.env, text=True)
