"""Which runtime gets an image, and what stand-ins for Docker, Podman and Charliecloud are asked to do."""

import os
from pathlib import Path

import pytest

from support.batch import write_command
from support.containers import make_layer
from towline_containers import ContainerError, find_runtime, gpus, survey
from towline_containers.base import Request
from towline_containers.podman import PodmanLauncher

STARTS = 'echo "towline: started"'
DOCKER = f"""
case $1 in
    version) echo 27.0 ;;
    info) echo 'true|true|docker-init|[name=seccomp]' ;;
    import) echo sha256:{"1" * 64} ;;
    run) {STARTS} ;;
esac
"""


@pytest.fixture
def install(tmp_path):
    def with_programs(environ=None, **programs):
        for name, script in programs.items():
            write_command(tmp_path / "bin", name.replace("_", "-"), script)
        return find_runtime({"PATH": str(tmp_path / "bin"), **(environ or {})})

    return with_programs


@pytest.fixture
def url(harbour):
    harbour.put_image(make_layer(("bin/sh", b"")))
    return harbour.url()


def refusing(words):
    """An Apptainer that works, except on a real image."""
    return f'case "$*" in *--help | --version | *"/empty "*) {STARTS} ;; *) echo "FATAL:   {words}" >&2; exit 255; esac'


def test_only_what_works_is_offered(install):
    assert install(apptainer="exit 1") is None
    runtime = install(ch_run=STARTS, docker=DOCKER)
    assert (runtime.names, runtime.kinds, runtime.runs_ranks) == (
        ["charliecloud", "docker"],
        ["folder", "registry"],
        True,
    )


def test_the_site_restricts_and_orders(install):
    runtime = install(
        {"TOWLINE_RUNTIME": "Docker, shifter charliecloud"}, apptainer=STARTS, ch_run=STARTS, docker=DOCKER
    )
    assert (runtime.names, runtime.runs_ranks) == (["docker", "charliecloud"], False)
    assert runtime.findings[1].detail == "shifter is not on PATH"


def test_a_hung_daemon_is_left_out_and_a_slow_runtime_is_not(install, monkeypatch):
    monkeypatch.setattr(survey, "_PATIENCE_SECONDS", 0.2)
    assert install(docker="exec sleep 600", ch_run=f"sleep 0.3; {STARTS}").names == ["charliecloud"]


def test_a_daemon_elsewhere_is_never_asked(install, tmp_path):
    assert install({"DOCKER_HOST": "tcp://127.0.0.1:1"}, docker=f": >{tmp_path}/asked") is None
    assert not (tmp_path / "asked").exists()


def test_root_never_runs_podman(install, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert install(podman=f": >{tmp_path}/asked") is None
    assert not (tmp_path / "asked").exists()


def test_a_sif_needs_apptainer(install, tmp_path):
    (tmp_path / "tools.sif").touch()
    with pytest.raises(ContainerError, match="needs Apptainer or Singularity, and this node has only charl") as refusal:
        install(ch_run=STARTS).prepare(str(tmp_path / "tools.sif"), tmp_path / "cache")
    assert refusal.value.blames_node


def test_the_next_runtime_gets_the_image_without_another_pull(install, tmp_path, harbour, url):
    image = install(apptainer=refusing("no loop device"), ch_run=STARTS).prepare(url, tmp_path / "cache")
    assert (image.runtime, len(harbour.requests_for("1"))) == ("charliecloud", 1)
    with pytest.raises(ContainerError, match="no entry point"):
        image.command([""], workdir="/task", env={}, gpus=False)


def test_when_none_can_start_it_each_is_quoted(install, tmp_path, url):
    ch_run = f'case "$*" in */unpacked*) echo "ch-run[1]: error: no pivot (ch_core.c:1 22)" >&2; exit 1; esac; {STARTS}'
    with pytest.raises(
        ContainerError, match=r"(?s)no loop device.*Charliecloud could not start.*: no pivot\n"
    ) as refusal:
        install(apptainer=refusing("no loop device"), ch_run=ch_run).prepare(url, tmp_path / "cache")
    assert refusal.value.blames_node and not list((tmp_path / "cache").iterdir())


def test_docker_gets_the_user_the_limits_and_only_the_tasks_gpus(install, tmp_path, url, monkeypatch):
    monkeypatch.setattr(gpus, "is_amd", lambda: False)
    image = install(docker=DOCKER).prepare(url, tmp_path / "cache")
    task = {"workdir": "/task", "env": {"CUDA_VISIBLE_DEVICES": "2,5"}, "gpus": True}
    argv, environ = image.command(["task"], **task, cpus=1, memory=2**30)
    assert {"--cpus=1", f"--memory={2**30}", '--gpus="device=2,5"'} <= set(argv)
    assert f"--user={os.geteuid()}:{os.getegid()} " in argv[2] and "--init " in argv[2]
    assert "CUDA_VISIBLE_DEVICES=0,1" in environ["TOWLINE_VARIABLES"].splitlines()
    with pytest.raises(ContainerError, match="Docker cannot run MPI ranks"):
        image.command(["task"], **task, rank=True)


@pytest.mark.parametrize(
    ("status", "stderr", "blames_node"),
    [
        (125, "docker: Cannot connect to the Docker daemon.\nSee 'docker run --help'.\n", True),
        (127, 'docker: Error response from daemon: exec: "x": executable file not found in $PATH: unknown.\n', False),
        (127, "[FATAL tini (7)] exec x failed: No such file or directory\n", False),
        (1, "exec /task/script: no such file or directory\n", False),
        (125, "Error: of its own\n", None),
        (127, "sh: docker: not found\n", None),
    ],
)
def test_dockers_errors_are_told_apart(install, tmp_path, url, status, stderr, blames_node):
    failure = install(docker=DOCKER).prepare(url, tmp_path / "cache").diagnose(status, stderr.encode())
    assert (failure and failure.blames_node) is blames_node


def test_podman_gets_only_the_tasks_gpus_where_the_node_describes_them():
    request = Request(["task"], "/task", {"CUDA_VISIBLE_DEVICES": "3,GPU-ab"}, "/temp", gpus=True)
    argv, environ = PodmanLauncher(["podman"], {"HOME": "/state"}, "/root", has_cdi=True).command(request)
    assert [word for word in argv if "--device" in word] == [f"--device=nvidia.com/gpu={id}" for id in (3, "GPU-ab")]
    assert environ["TOWLINE_VARIABLES"] == "CUDA_VISIBLE_DEVICES=0,GPU-ab"


def test_charliecloud_is_lent_the_nodes_driver(install, tmp_path, url):
    library = tmp_path / "libcuda.so.1"
    library.touch()
    listing = f"echo '  libcuda.so.1 (libc6,x86-64) => {library}'; echo '  libc.so.6 (libc6,x86-64) => /lib/libc.so.6'"
    image = install(ch_run=STARTS, nvidia_smi="", ldconfig=listing).prepare(url, tmp_path / "cache")
    plain, with_gpus = (
        image.command(["task"], workdir="/task", env={}, gpus=each, temp="/t") for each in (False, True)
    )
    assert [word for word in with_gpus[0] if word.startswith("--bind") and word not in plain[0]] == [
        f"--bind={tmp_path}/bin/nvidia-smi:{gpus.DRIVER_FOLDER}/nvidia-smi",
        f"--bind={library}:{gpus.DRIVER_FOLDER}/libcuda.so.1",
    ]
    assert gpus.DRIVER_FOLDER in with_gpus[1].values()
    assert Path(f"{image.launcher.root}{gpus.DRIVER_FOLDER}/libcuda.so.1").is_file()
