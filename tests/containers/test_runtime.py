"""What is decided about a runtime, against stand-ins for installations that the test machine does not have."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import towline_containers
import towline_wire
from support.containers import make_layer
from towline_containers import ContainerError, find_runtime
from towline_containers.references import on_loopback

URL = "library://team/tools:1"
# Logs each call. Its %s is shell that may refuse a call or add a remark.
STAND_IN = """#!/bin/sh
PATH=/bin:/usr/bin
[ "$2" = --help ] && exec echo "%s"
case "$*" in --version | *"/empty "*) exec echo "towline: started"; esac
echo "$*" >>"${0%%/*}/calls"
%s
for word; do target=$last; last=$word; done
case "$1 $2" in
    "build --sandbox") mkdir "$target" ;;
    build* | pull*) touch "$target" ;;
    *) echo "towline: started" ;;
esac
"""


@pytest.fixture
def install(tmp_path):
    def install(quirk="", name="apptainer", usage="apptainer exec --no-eval", **environ):
        (tmp_path / name).write_text(STAND_IN % (usage, quirk))
        (tmp_path / name).chmod(0o755)
        return find_runtime({"PATH": str(tmp_path), **environ})

    return install


@pytest.fixture
def sif(tmp_path):
    (tmp_path / "given.sif").write_bytes(b"#!/usr/bin/env run-singularity\n\0SIF_MAGIC\0")
    return str(tmp_path / "given.sif")


def refuse(pattern, words):
    return f'case "$*" in {pattern}) echo "FATAL:   {words}" >&2; exit 255; esac'


def command(image, env=None, gpus=False):
    return image.command(["task"], workdir="/task", env=env or {}, gpus=gpus, temp="/")


def test_apptainer_is_preferred_to_singularity(install, tmp_path):
    environ = {"PATH": str(tmp_path)}
    assert find_runtime(environ) is None
    install(name="singularity")
    assert find_runtime(environ).name == "singularity"
    install()
    assert find_runtime(environ).name == "apptainer"


def test_many_threads_cause_one_pull(install, tmp_path):
    runtime = install()
    with ThreadPoolExecutor(8) as pool:
        images = list(pool.map(lambda _: runtime.prepare(URL, tmp_path / "cache"), range(50)))
    assert all(image is images[0] for image in images)
    assert (tmp_path / "calls").read_text().count(URL) == 1


def test_a_failed_pull_is_tried_again(install, tmp_path):
    runtime = install(refuse("pull*", "connection reset"))
    with pytest.raises(ContainerError, match=f"cannot pull {URL}: connection reset\nCheck"):
        runtime.prepare(URL, tmp_path / "cache")
    install()
    assert Path(runtime.prepare(URL, tmp_path / "cache").launcher.path).is_file()


def test_the_flags_that_work_are_kept(install, sif, tmp_path):
    image = install(refuse("*--userns*) ;; *", "no setuid")).prepare(sif, tmp_path / "cache")
    assert "--userns" in command(image)[0]


@pytest.mark.parametrize(
    "quirk",
    [refuse("exec*given.sif*", "no /dev/fuse"), 'case "$*" in *.sif*) echo Converting SIF file to sandbox >&2; esac'],
    ids=["refused", "unpacked each time"],
)
def test_a_sif_that_cannot_be_mounted_is_unpacked_into_the_cache(install, sif, tmp_path, quirk):
    unpacked = Path(install(quirk).prepare(sif, tmp_path / "cache").launcher.path)
    assert unpacked.is_dir() and unpacked.is_relative_to(tmp_path / "cache")
    assert os.path.exists(sif)


def test_a_slow_start_beats_none(install, sif, tmp_path):
    quirk = "echo Converting SIF file to sandbox >&2; " + refuse("build*", "unsquashfs not found")
    assert install(quirk).prepare(sif, tmp_path / "cache").launcher.path == sif


def test_a_site_that_forbids_folders_gets_a_sif(install, tmp_path, harbour):
    harbour.put_image(make_layer(("file", b"")))
    runtime = install(refuse('exec*"/unpacked "*', "configuration disallows users from running sandbox containers"))
    packed = Path(runtime.prepare(harbour.url(), tmp_path / "cache").launcher.path)
    assert [path.name for path in packed.parent.iterdir()] == ["image.sif"]


def test_a_pulled_image_finds_the_gpu_driver(install, tmp_path, harbour):
    harbour.put_image(make_layer(("file", b"")), Env=["LD_LIBRARY_PATH=/opt/lib"])
    _, environ = command(install().prepare(harbour.url(), tmp_path / "cache"), gpus=True)
    assert environ["APPTAINERENV_LD_LIBRARY_PATH"] == "/opt/lib:/.singularity.d/libs"


def test_an_image_that_never_starts_is_reported_with_the_runtimes_words(install, sif, tmp_path):
    with pytest.raises(ContainerError, match=r"(?s)given\.sif on this node: no user namespaces\n.*setuid installation"):
        install(refuse("exec*", "no user namespaces")).prepare(sif, tmp_path / "cache")


def test_a_missing_image_or_an_unusable_cache_is_named(install, sif, tmp_path):
    with pytest.raises(ContainerError, match=r"/cvmfs/none\.sif does not exist on this node"):
        install().prepare("/cvmfs/none.sif", tmp_path / "cache")
    with pytest.raises(ContainerError, match="scratch folder is writable"):
        install().prepare(sif, Path(sif, "cache"))


def test_values_stay_out_of_the_command_line(install, sif, tmp_path):
    image = install().prepare(sif, tmp_path / "cache")
    for secret in ("hunter2", "hunter2\r\n"):
        argv, environ = command(image, {"TOKEN": secret})
        assert "hunter2" not in str(argv) and "hunter2" in str(environ)


def test_the_users_settings_are_kept_except_for_the_cache(install, sif, tmp_path):
    runtime = install(APPTAINER_BIND="/data", SINGULARITY_CACHEDIR="/home/me", APPTAINER_DISABLE_CACHE="1")
    _, environ = command(runtime.prepare(sif, tmp_path / "cache"))
    assert (environ["APPTAINER_BIND"], environ["APPTAINER_DISABLE_CACHE"]) == ("/data", "false")
    assert "/home/me" not in environ.values()


def test_only_gpu_tasks_get_the_drivers(install, sif, tmp_path):
    image = install().prepare(sif, tmp_path / "cache")
    assert set(command(image, gpus=True)[0]) - set(command(image)[0]) in ({"--nv"}, {"--rocm"})


def test_old_singularity_gets_escaped_values_and_no_new_options(install, sif, tmp_path):
    image = install(name="singularity", usage="singularity exec").prepare(sif, tmp_path / "cache")
    argv, environ = command(image, {"V": "$(a) `b` \\c"})
    assert "--no-eval" not in argv
    assert environ["SINGULARITYENV_V"] == r"\$(a) \`b\` \\c"
    assert "too old" in str(image.diagnose(1, b"Run 'singularity --help' for more detailed usage information.\n"))


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        *[(host, True) for host in ("localhost", "localhost:5000", "127.0.0.2:5000", "[::1]:5000")],
        *[(host, False) for host in ("localhost.invalid", "127.0.0.1.invalid", "registry.invalid/localhost")],
    ],
)
def test_only_loopback_goes_without_tls(host, expected):
    assert on_loopback(f"docker://{host}/tools:1") is expected


def test_nodes_import_only_the_standard_library():
    folders = [str(Path(package.__file__).parents[1]) for package in (towline_containers, towline_wire)]
    code = f"import sys; sys.path[:0] = {folders!r}; import towline_containers; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-I", "-S", "-c", code], text=True).split()
    assert "towline_containers.apptainer" in modules and "towline_containers.images" not in modules


def test_an_image_that_is_swapped_for_a_definition_is_never_built(install, sif, tmp_path):
    swap = f'echo "Bootstrap: scratch" >{sif}'
    early = f'case "$*" in exec*given.sif*) {swap}; echo Converting SIF file to sandbox >&2; esac'
    late = f'case "$*" in build*) {swap}; cat "$5" >{tmp_path}/built; esac; ' + refuse("exec*given.sif*", "no fuse")
    original = Path(sif).read_bytes()
    install(early).prepare(sif, tmp_path / "cache")
    assert "build" not in (tmp_path / "calls").read_text()
    Path(sif).write_bytes(original)
    install(late).prepare(sif, tmp_path / "cache")
    assert (tmp_path / "built").read_bytes() == original
