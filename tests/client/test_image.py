"""`towline image build` and `inspect`."""

import json
import os
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from support.containers import tool
from towline.cli.image import app
from towline_core.errors import InputError, TowlineError

SIF = b"#!/usr/bin/env run-singularity\n\0SIF_MAGIC\0"
# Builds by recording its source, and fails half way when the source is named so.
STAND_IN = """#!/bin/sh
[ "$1" = exec ] && exec echo apptainer exec
for word; do output=$source; source=$word; done
if [ "$2" = --sandbox ]; then mkdir -p "$output/.singularity.d"; output=$output/from; fi
echo "$source" >"$output"
echo "a step's own output"
case $source in *broken*) echo "FATAL:   the last step failed" >&2; exit 255; esac
"""


def image(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture
def here(tmp_path, monkeypatch):
    folder = tmp_path / "here"
    (folder / "root/bin").mkdir(parents=True)
    (folder / "images").mkdir()
    for name in ("tools.def", "broken.def", "Singularity"):
        (folder / name).write_text("# Tools\nBootstrap: scratch\n")
    (folder / "Dockerfile").write_text("FROM scratch\n")
    (folder / "notes.txt").write_text("notes\n")
    (folder / "old.sif").write_bytes(SIF)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def stand_in(here, tmp_path, monkeypatch):
    (tmp_path / "apptainer").write_text(STAND_IN)
    (tmp_path / "apptainer").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")


@pytest.mark.parametrize(
    ("words", "written", "source"),
    [
        ("tools.def new.sif", "new.sif", "tools.def"),
        ("new.sif tools.def", "new.sif", "tools.def"),
        ("new.sif Singularity", "new.sif", "Singularity"),
        ("root new.sif", "new.sif", "root"),
        ("new.sif root", "new.sif", "root"),
        ("--force old.sif root", "old.sif", "root"),
        ("tools.def", "tools.sif", "tools.def"),
        ("root/", "root.sif", "root"),
        ("tools.def images", "images/tools.sif", "tools.def"),
        ("docker://127.0.0.1:1/team/tools:1.2", "tools_1.2.sif", "docker://127.0.0.1:1/team/tools:1.2"),
        ("docker-archive:tools.tar", "tools.sif", "docker-archive:tools.tar"),
        ("--sandbox tools.def", "tools/from", "tools.def"),
        ("--sandbox old.sif new/", "new/from", "old.sif"),
        ("--sandbox new old.sif", "new/from", "old.sif"),
    ],
)
def test_build_understands_either_order_and_names_the_output(stand_in, here, words, written, source):
    image("build", *words.split())
    assert (here / written).read_text().strip().removeprefix(f"{here}/") == source


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("build tool.def", "does not exist.\nDid you mean tools.def"),
        ("build --force missing.def old.sif", "missing.def does not exist"),
        ("build ubuntu:24.04", "write docker://ubuntu:24.04"),
        ("build Dockerfile", "is a Dockerfile"),
        ("build notes.txt", "no `Bootstrap:` line"),
        ("build images", "holds no root file system"),
        ("build tools.def old.sif", "already exists.\n.*--force"),
        ("build --force tools.def broken.def", "are sources"),
        ("build tools.def nowhere/new.sif", "folder nowhere does not exist"),
        ("build --sandbox --force root", "not an image that may be replaced"),
        ("recipe brokr", "Did you mean broker"),
        ("recipe pilot --apptainer", "has no Apptainer definition"),
        ("inspect olf.sif", "Did you mean old.sif"),
        ("inspect notes.txt", "is not an image"),
        ("inspect tools.def", "Build it first"),
        ("inspect docker://127.0.0.1:1/tools", "Fetch it first"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(stand_in, here, words, message):
    before = sorted(here.rglob("*"))
    with pytest.raises(InputError, match=message):
        image(*words.split())
    assert sorted(here.rglob("*")) == before
    assert (here / "old.sif").read_bytes() == SIF


def test_a_failed_build_leaves_nothing_and_keeps_the_older_image(stand_in, here):
    before = sorted(here.iterdir())
    with pytest.raises(TowlineError, match=r"could not build .*broken\.def: the last step failed"):
        image("build", "broken.def", "old.sif", "--force")
    assert sorted(here.iterdir()) == before
    assert (here / "old.sif").read_bytes() == SIF


def test_force_replaces_a_sandbox_whole(stand_in, here):
    image("build", "--sandbox", "tools.def", "box")
    (here / "box/stale").touch()
    image("build", "--sandbox", "--force", "root", "box")
    assert sorted(path.name for path in (here / "box").iterdir()) == [".singularity.d", "from"]


def test_json_is_alone_on_standard_output(stand_in, here):
    result = image("build", "tools.def", "--json")
    built = here / "tools.sif"
    expected = {"image": str(built), "format": "sif", "size": built.stat().st_size, "source": "tools.def"}
    assert json.loads(result.stdout) == expected
    assert "a step's own output" in result.stderr


def test_recipes_are_listed_and_printed(stand_in, here):
    names = json.loads(image("recipe", "--json").stdout)
    assert list(names) == ["broker", "pilot", "mpi"]
    assert all("\nFROM " in image("recipe", name).stdout for name in names)
    (here / "mpi.def").write_text(image("recipe", "mpi", "--apptainer").stdout)
    image("build", "mpi.def")
    assert (here / "mpi.sif").exists()


def test_a_missing_runtime_is_named(here, monkeypatch):
    monkeypatch.setenv("PATH", str(here))
    with pytest.raises(TowlineError, match="Neither apptainer nor singularity is on PATH"):
        image("build", "tools.def")


@pytest.mark.components
def test_a_definition_is_built_and_inspected_where_only_apptainer_exists(here, tmp_path, busybox_folder, monkeypatch):
    for name in ("apptainer", "mksquashfs"):
        (tmp_path / name).symlink_to(tool(name))
    others = [folder for folder in os.get_exec_path() if not shutil.which("singularity", path=folder)]
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), *others]))
    Path("tools.def").write_text(
        f"Bootstrap: localimage\nFrom: {busybox_folder}\n%post\necho post-$((6 * 7))\n"
        "%labels\nTeam physics\n%environment\nexport COLOUR=red\n%runscript\nexec echo hello\n"
    )
    assert "post-42" in image("build", "tools.def").stderr

    found = json.loads(image("inspect", "tools.sif", "--json").stdout)
    assert (found["format"], found["labels"]["Team"]) == ("sif", "physics")
    shown = image("inspect", "tools.sif").stdout
    assert "Environment:\n  export COLOUR=red\n\nEntry point:\n  exec echo hello\n" in shown


@pytest.mark.components
def test_a_root_folder_becomes_a_sif(here, busybox_root):
    image("build", busybox_root, "busybox.sif")
    assert str(busybox_root) in json.loads(image("inspect", "busybox.sif", "--json").stdout)["definition"]


@pytest.mark.components
def test_a_loopback_registry_needs_no_tls(here, tmp_path, registry_image, monkeypatch):
    monkeypatch.setenv("APPTAINER_CACHEDIR", str(tmp_path / "cache"))
    image("build", "--sandbox", registry_image)
    assert "/bin/printf" in image("inspect", "busybox_1").stdout


@pytest.mark.components
def test_a_truncated_sif_is_reported_in_the_runtimes_words(here):
    with pytest.raises(TowlineError, match=r"could not inspect old\.sif: Failed to open image"):
        image("inspect", "old.sif")
