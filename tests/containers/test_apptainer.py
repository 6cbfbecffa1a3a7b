"""Real images under the real Apptainer, as this user and, under root, as an ordinary one."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from support.containers import (
    HOSTILE,
    Node,
    build_image,
    folder_of,
    make_root,
    must_run,
    push_image,
    tool,
)
from towline_containers import ContainerError, find_runtime

pytestmark = pytest.mark.components


@pytest.fixture
def node(other_uid):
    with folder_of(other_uid) as home:
        yield Node(other_uid, home)


@pytest.fixture
def own_node():
    with folder_of(None) as home:
        yield Node(None, home)


@pytest.mark.parametrize("form", ["busybox_sif", "busybox_folder", "busybox_root", "registry_image"])
def test_a_task_runs_in_every_form_of_image(node, request, form):
    image = node.prepare(request.getfixturevalue(form))
    done = node.run(image, ["sh", "-c", "cat /etc/image-name - >result; echo oops >&2; exit 7"], stdin=b"input")
    assert (done.returncode, done.stderr) == (7, b"oops\n")
    assert (node.work / "result").read_text() == "busybox\ninput"
    assert image.diagnose(done.returncode, done.stderr) is None
    assert not image.launcher.unpacks_at_each_start
    assert not list(node.home.glob(".apptainer/cache"))


def test_a_sif_is_pulled_over_oras(node, registry, busybox_sif):
    url = f"oras://{registry}/sif:1"
    must_run("apptainer", "push", "--no-https", busybox_sif, url)
    assert node.run(node.prepare(url), ["cat", "/etc/image-name"]).stdout == "busybox\n"


def test_a_sif_is_not_unpacked_for_each_task_nor_deleted(node, busybox_sif):
    sif = Path(shutil.copy(busybox_sif, node.home))
    image = node.prepare(sif, APPTAINER_UNSQUASH="1" if node.uid else "0", APPTAINER_DISABLE_CACHE="1")
    assert node.run(image, ["true"]).returncode == 0
    assert not image.launcher.unpacks_at_each_start
    assert sif.exists()


@pytest.mark.parametrize(
    "env",
    [
        {"V": HOSTILE, "EMPTY": "", "dotted.name": HOSTILE, "PATH": f"/bin:{HOSTILE}", "HOME": "/a $(b), 'c'"},
        {"HOME": HOSTILE, "PATH": "", "DOS": "a\r\nb", "BYTES": "\udcff", "UID": "7", "key": "k", "APPEND_PATH": "/x"},
    ],
    ids=["direct", "through the shell"],
)
def test_values_arrive_unevaluated(node, busybox_folder, env):
    seen = node.environment(node.prepare(busybox_folder), env)
    assert {name: seen.get(name) for name in env} == env
    assert "TOWLINE_START" not in seen


def test_the_task_sees_the_images_environment_and_nothing_of_the_hosts(node, registry_image):
    (node.home / "private").touch()
    image = node.prepare(registry_image, SECRET="1", APPTAINERENV_OTHER="1", no_proxy="*", TERM="xterm")
    seen = node.environment(image, {})
    assert (seen["FROM_IMAGE"], seen["HOME"]) == ("yes", str(node.work))
    assert not seen.keys() & {"SECRET", "OTHER", "no_proxy", "TERM"}
    assert node.environment(image, {"FROM_IMAGE": "mine"})["FROM_IMAGE"] == "mine"
    assert node.run(image, ["test", "-e", f"{node.home}/private"], env={"HOME": str(node.home)}).returncode == 1


@pytest.mark.parametrize("start", [["printf", "[%s]"], [""]], ids=["command", "entry point"])
@pytest.mark.parametrize("words", [[HOSTILE, "", "--help"], [HOSTILE, "\udcff"]], ids=["text", "bytes"])
def test_arguments_arrive_unevaluated(own_node, registry_image, start, words):
    done = own_node.run(own_node.prepare(registry_image), [*start, *words])
    assert done.stdout == "".join(f"[{word}]" for word in words)


def test_an_entry_point_from_an_old_conversion_does_not_evaluate_either(own_node, busybox_folder):
    root = shutil.copytree(busybox_folder, own_node.home / "old", symlinks=True)
    (root / ".singularity.d/runscript").write_text(
        '#!/bin/sh\nSINGULARITY_OCI_RUN="printf [%s]"\n'
        'for word in "$@"; do SINGULARITY_OCI_RUN="$SINGULARITY_OCI_RUN \\"$word\\""; done\n'
        'eval "set ${SINGULARITY_OCI_RUN}"\nexec "$@"\n'
    )
    words = ['$(echo no) `echo no` "quoted" back\\slash', "two  spaces"]
    assert own_node.run(own_node.prepare(root), ["", *words]).stdout == "".join(f"[{word}]" for word in words)


@pytest.mark.parametrize("slot", ["a b $(c) 'é'", 'a,b:c"d\\e\nf'])
def test_the_tasks_folders_may_have_odd_names(node, busybox_folder, slot):
    script = 'pwd; touch made "$TMPDIR/made" /tmp/in-tmp /var/tmp/in-var-tmp'
    done = node.run(node.prepare(busybox_folder), ["sh", "-c", script], slot=slot)
    assert (done.stdout, done.stderr) == (f"{node.work}\n", b"")
    assert [path.name for path in node.work.iterdir()] == ["made"]
    assert {"made", "in-tmp", "in-var-tmp"} <= {path.name for path in node.tmp.rglob("*")}


def test_a_task_cannot_change_the_image(node, registry_image):
    assert b"Read-only" in node.run(node.prepare(registry_image), ["touch", "/etc/image-name"]).stderr


def test_an_image_needs_no_shell(node, registry):
    with folder_of(None) as folder:
        root = make_root(folder / "root")
        shutil.copy(tool("busybox"), root / "bin/env")
        url = push_image(registry, "bare", root, Entrypoint=["/bin/env"])
        for source in (build_image(root, folder / "bare.sif"), url):
            image = node.prepare(source)
            assert f"V={HOSTILE}\n" in node.run(image, ["env"], env={"V": HOSTILE, "HOME": "a:b"}).stdout
        assert "V=1\n" in node.run(image, [""], env={"V": "1"}).stdout


def test_a_gpu_task_starts_where_there_is_no_driver(own_node, busybox_folder):
    done = own_node.run(own_node.prepare(busybox_folder), ["true"], gpus=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_term_to_the_group_reaches_the_task(node, busybox_sif):
    script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done"
    with node.start(node.prepare(busybox_sif), ["sh", "-c", script]) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGTERM)
        process.communicate()
    assert process.returncode == 9


def test_the_runtimes_failures_are_told_from_the_tasks(own_node, busybox_folder):
    image = own_node.prepare(busybox_folder)

    def explanation(*argv, **env):
        done = own_node.run(image, list(argv), env=env)
        failure = image.diagnose(done.returncode, done.stderr)
        return failure and str(failure)

    assert explanation("sh", "-c", "exit 255") is None
    assert explanation("sh", "-c", "nothing", UID="1") is None
    assert explanation("nothing").startswith("nothing is not in the image")
    assert explanation("/no/thing").startswith("/no/thing is not in the image")
    assert explanation("nothing", UID="1").endswith("in the image: nothing: not found")
    script = own_node.work / "script"
    script.write_text("#!/bin/bash\n")
    script.chmod(0o755)
    assert "lacks the interpreter" in explanation(str(script))


def test_bad_images_are_explained_and_leave_nothing(tmp_path, registry):
    (tmp_path / "text.sif").write_text("not an image\n" * 1000)
    runtime = find_runtime(
        {"PATH": os.path.dirname(tool("apptainer")), "HOME": str(tmp_path), "TOWLINE_RUNTIME": "apptainer"}
    )
    with pytest.raises(ContainerError, match=r"cannot start the image .*image format not recognized") as refusal:
        runtime.prepare(str(tmp_path / "text.sif"), tmp_path / "cache")
    assert not refusal.value.blames_node
    with pytest.raises(ContainerError, match=r"has no image .*manifest unknown.*\nCheck the name and tag"):
        runtime.prepare(f"docker://{registry}/nothing:1", tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize("start", [b"", b"#!/usr/bin/env run-singularity \0SIF_MAGIC\0\n", b"#!/bin/sh\n"])
def test_a_definition_named_as_an_image_is_never_built(node, busybox_sif, start):
    mark = node.home / "ran-on-host"
    definition = f"Bootstrap: localimage\nFrom: {busybox_sif}\n%setup\n  touch {mark}\n"
    (node.home / "tools.sif").write_bytes(start + definition.encode())
    with pytest.raises(AssertionError, match="cannot start the image") as refusal:
        node.prepare(node.home / "tools.sif")
    assert ("Converting" in str(refusal.value), mark.exists()) == (False, False)
