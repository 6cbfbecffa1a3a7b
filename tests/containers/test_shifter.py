"""Shifter, against a stand-in that follows its usage text. It runs the command on the node itself."""

import os
import subprocess

import pytest

from support.batch import write_command
from support.containers import HOSTILE, LOGIN, make_layer
from towline_containers import ContainerError, Credentials, ImageRefusedError, find_runtime, pin

SHIFTER = """
here=${0%/*} clear=
echo "$*" >>"$here/calls"
while [ "$1" != -- ]; do
    case $1 in
        --help) exec echo Usage: ;;
        --image=id:*) [ "${1#*:}" = "$(cat "$here/pulled")" ] ||
            { echo FAILED to find requested image. >&2; exit 1; } ;;
        --workdir=*) cd "${1#*=}" ;;
        --env-file=*) file=${1#*=} ;;
        --clearenv) clear=-i ;;
        --volume=*:*) ;;
        *) exit 1 ;;
    esac
    shift
done
shift
command -v "$1" >/dev/null || { echo "$0: $1: No such file or directory" >&2; exit 127; }
# Lines are trimmed, and override the image's variables, which override the caller's.
while read -r line; do [ -z "$line" ] || set -- "$line" "$@"; done <"$file"
exec env $clear FROM_IMAGE=yes "$@"
"""
# Its gateway pulls only by tag.
SHIFTERIMG = """
here=${0%/*}
echo "$*" >>"$here/calls"
case $* in
    *@sha256:*) echo "Pulling Image: status: FAILURE"; exit 1 ;;
    lookup*) cat "$here/pulled" ;;
    *pull*) cp "$here/tagged" "$here/pulled" ;;
esac
"""


@pytest.fixture
def runtime(tmp_path, harbour):
    write_command(tmp_path, "shifter", SHIFTER)
    write_command(tmp_path, "shifterimg", SHIFTERIMG)
    manifest = harbour.put_image(make_layer(), Env=["FROM_IMAGE=yes"], Entrypoint=["printf", "[%s]"])
    (tmp_path / "tagged").write_text(manifest["digest"].removeprefix("sha256:"))
    return find_runtime({"PATH": str(tmp_path), "SECRET": "1"})


@pytest.fixture
def image(runtime, harbour, tmp_path):
    return runtime.prepare(pin(harbour.url(), {}), tmp_path / "cache")


def run(image, folder, argv, env=None, launcher=None):
    argv, environ = image.command(argv, workdir=str(folder), env=env or {}, gpus=False, rank=bool(launcher))
    return subprocess.run(argv, env=(launcher or {}) | environ, capture_output=True)


def environment(image, folder, **options):
    listed = os.fsdecode(run(image, folder, ["env", "-0"], **options).stdout)
    return dict(entry.split("=", 1) for entry in listed.split("\0") if entry)


def test_a_task_sees_what_it_would_elsewhere(runtime, image, tmp_path):
    assert (runtime.names, runtime.kinds) == (["shifter"], ["registry"])
    env = {"V": HOSTILE, "EMPTY": "", "EDGES": " x ", "FROM_IMAGE": "mine", "TOKEN": "hunter2"}
    seen = environment(image, tmp_path, env=env)
    assert env.items() <= seen.items() and seen["HOME"] == str(tmp_path) and "SECRET" not in seen
    assert "hunter2" not in (tmp_path / "calls").read_text()
    assert run(image, tmp_path, ["", HOSTILE, "--help"]).stdout.decode() == f"[{HOSTILE}][--help]"


def test_a_rank_gets_its_launchers_variables(image, tmp_path):
    seen = environment(image, tmp_path, launcher={"PMI_RANK": "2", "SECRET": "1"})
    assert seen["PMI_RANK"] == "2" and not seen.keys() & {"SECRET", "TOWLINE_VARIABLES"}


def test_only_what_the_site_does_not_mount_becomes_a_volume(image):
    argv, _ = image.command(["true"], workdir="/tmp/work", env={}, gpus=False, temp="/tmp/t", binds=["/proc/1", "/lab"])
    assert [word for word in argv if word.startswith("--volume")] == ["--volume=/lab:/lab"]


def test_failures_are_told_apart(image, tmp_path):
    def failure(*argv):
        done = run(image, tmp_path, list(argv))
        return image.diagnose(done.returncode, done.stderr)

    assert failure("sh", "-c", "echo FAILED to converge >&2; exit 1") is None
    assert not failure("nothing").blames_node
    (tmp_path / "pulled").write_text("expired")
    assert failure("true").blames_node


def test_a_tag_that_has_moved_is_not_run(runtime, harbour, tmp_path):
    (tmp_path / "tagged").write_text("f" * 64)
    with pytest.raises(ContainerError, match=r"it has another image \(f+\).*FAILURE") as refusal:
        runtime.prepare(pin(harbour.url(), {}), tmp_path / "cache")
    assert refusal.value.blames_node


def test_a_private_image_stays_private_though_the_gateway_has_it(runtime, harbour, tmp_path):
    harbour.auth = "basic"
    runtime.prepare(harbour.url(), tmp_path / "alice", credentials=Credentials(*LOGIN))
    assert f"--user {os.geteuid()} pull docker:{harbour.host}/team/tools:1\n" in (tmp_path / "calls").read_text()
    with pytest.raises(ImageRefusedError):
        runtime.prepare(harbour.url(), tmp_path / "bob")
