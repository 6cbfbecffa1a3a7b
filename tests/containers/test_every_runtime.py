"""A task sees the same under each real runtime, for an ordinary user."""

import os
import shutil
import socket

import pytest

from support.containers import HOSTILE, UNPRIVILEGED, Node, folder_of, make_root, push_image, tool

pytestmark = pytest.mark.components


@pytest.fixture(scope="module", params=["apptainer", "charliecloud", "podman", "docker"])
def settings(request):
    daemon = {"DOCKER_HOST": request.getfixturevalue("docker_host")} if request.param == "docker" else {}
    return {"TOWLINE_RUNTIME": request.param, **daemon}


@pytest.fixture(scope="module")
def node():
    with folder_of(UNPRIVILEGED) as home:
        yield Node(UNPRIVILEGED, home)


@pytest.fixture(scope="module")
def image(node, settings, registry_image):
    prepared = node.prepare(registry_image, SECRET="1", https_proxy="http://127.0.0.1:1", **settings)
    assert prepared.runtime == settings["TOWLINE_RUNTIME"]
    return prepared


def test_files_streams_and_status(node, image):
    (node.home / "private").touch()
    script = f"""
        pwd; cat /etc/image-name - >result; touch /tmp/in-tmp /var/tmp/in-var-tmp "$TMPDIR/own"
        touch /etc/image-name 2>/dev/null || echo read-only
        [ -e {node.home}/private ] || echo hidden
        echo 'Error: of its own' >&2; exit 125
    """
    done = node.run(image, ["sh", "-c", script], stdin=b"input", slot=f"a b $(c) 'é' {image.runtime}")
    assert (done.returncode, done.stderr) == (125, b"Error: of its own\n")
    assert done.stdout.splitlines() == [str(node.work), "read-only", "hidden"]
    assert (node.work / "result").read_text() == "busybox\ninput"
    assert (node.work / "result").stat().st_uid == node.home.stat().st_uid
    assert {"own", "in-tmp", "in-var-tmp"} <= {path.name for path in node.tmp.rglob("*")}
    assert image.diagnose(done.returncode, done.stderr) is None


def test_the_images_environment_then_the_tasks(node, image):
    env = {"V": HOSTILE, "EMPTY": "", "EDGES": " $HOME:$PATH ", "BYTES": "\udcff", "LONG": "x" * 70_000}
    env |= {"DOCKER_HOST": "unix:///nonexistent", "XDG_RUNTIME_DIR": "/nonexistent", "LD_PRELOAD": "/no/such.so"}
    seen = node.environment(image, env)
    assert {name: seen.get(name) for name in env} == env
    assert [seen[name] for name in ("FROM_IMAGE", "PATH", "HOME")] == ["yes", "/bin", str(node.work)]
    assert seen["TMPDIR"] == str(node.tmp)
    assert not [name for name in seen if name in ("SECRET", "https_proxy") or name.startswith("TOWLINE_")]

    env = {"FROM_IMAGE": "mine", "HOME": "/else", "a.b": "c", "QUOTED": "'$x'"}
    assert env.items() <= node.environment(image, env).items()


def test_values_reach_neither_a_command_line_nor_the_nodes_programs(image):
    env = {"ONE_LINE": "hunter2", "TWO_LINES": "hunter2\n", "LD_PRELOAD": "hunter2"}
    argv, environ = image.command(["true"], workdir="/task", env=env, gpus=False)
    assert "hunter2" not in str(argv)
    assert not environ.keys() & env.keys()


def test_the_entry_point_gets_its_arguments_unchanged(node, image):
    words = [HOSTILE, "", "--help", "\udcff"]
    assert node.run(image, ["", *words]).stdout == "".join(f"[{word}]" for word in words)


def test_binds_need_not_exist_in_the_image(node, image):
    (node.home / "one file").write_text("file\n")
    done = node.run(
        image,
        ["sh", "-c", 'cat "$0" /usr/share/doc/podman/copyright', f"{node.home}/one file"],
        binds=[node.home / "one file", "/usr/share/doc/podman/copyright", "/usr/share/misc"],
    )
    assert (done.returncode, done.stdout[:5]) == (0, "file\n"), done.stderr


def test_a_wrong_command_is_told_from_a_broken_node(node, image):
    def failure(*argv, **options):
        done = node.run(image, list(argv), **options)
        return image.diagnose(done.returncode, done.stderr) or pytest.fail(f"{done} was taken for the task's own")

    missing = failure("nothing")
    if image.runtime == "docker":
        return  # Podman's service does not pass the cause on
    assert missing.cause.startswith("nothing is not in the image") and not missing.blames_node
    script = node.work / "script"
    script.write_text("#!/bin/bash\n")
    script.chmod(0o755)
    assert not failure(str(script)).blames_node
    assert not failure("/etc/passwd").blames_node
    assert failure("true", binds=["/nonexistent"]).blames_node


def test_a_folder_keeps_its_environment_and_stays_untouched(node, settings, busybox_folder):
    with folder_of(None) as folder:
        root = shutil.copytree(busybox_folder, folder / "root", symlinks=True)
        (root / ".singularity.d/env/90-environment.sh").write_text("export COLOUR=red SIZE=small\n")
        (root / ".singularity.d/runscript").write_text('#!/bin/sh\necho "$COLOUR $SIZE $1"\n')
        before = sorted(root.rglob("*"))
        assert node.run(node.prepare(root, **settings), ["", "hat"], env={"SIZE": "big"}).stdout == "red big hat\n"
        assert sorted(root.rglob("*")) == before


def test_an_image_needs_no_shell(node, settings, registry):
    with folder_of(None) as folder:
        shutil.copy(tool("busybox"), make_root(folder) / "bin/env")
        url = push_image(registry, "shell-less", folder, Cmd=["/bin/env"])
    assert "V=$(a) b\n" in node.run(node.prepare(url, **settings), [""], env={"V": "$(a) b"}).stdout


@pytest.mark.parametrize("runtime", ["apptainer", "charliecloud"])
def test_a_rank_reaches_its_launcher(node, registry_image, runtime):
    image = node.prepare(registry_image, TOWLINE_RUNTIME=runtime)
    shared = f"/dev/shm/towline-test-{os.getpid()}"
    ours, theirs = socket.socketpair()
    with folder_of(node.uid) as sockets, ours, theirs:
        launcher = {
            "PMI_FD": str(theirs.fileno()),
            "PMIX_SERVER_TMPDIR": str(sockets),
            "SLURM_PROCID": "3",
            "SECRET": "1",
        }
        script = f'echo "$SLURM_PROCID $V ${{SECRET-unset}}" >&$PMI_FD; touch "$PMIX_SERVER_TMPDIR/seen" {shared}'
        done = node.run(image, ["sh", "-c", script], env={"V": "own"}, launcher=launcher, pass_fds=[theirs.fileno()])
        assert (done.returncode, done.stderr) == (0, b"")
        os.unlink(shared)
        assert ours.recv(100) == b"3 own unset\n"
        assert (sockets / "seen").exists()
