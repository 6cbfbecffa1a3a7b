"""The files in deploy/, as their own tools read them. No container or unit is started."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from towline.cli import app

ROOT = Path(__file__).parents[2]
UNITS = sorted((ROOT / "deploy/systemd").glob("*.service"))
SETTINGS = {"POSTGRES_PASSWORD": "first", "REDIS_PASSWORD": "second", "PUBLIC_HOST": "head"}


def parsed(words, environment, monkeypatch):
    """The command's options. It is not run."""
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    group = typer.main.get_command(app)
    command = group.get_command(group.make_context("towline", [words[0]]), words[0])
    return command.make_context(words[0], list(words[1:])).params


def compose(**settings):
    argv = ["docker-compose", "--env-file", os.devnull, "-f", ROOT / "deploy/compose.yaml", "config", "--format=json"]
    inherited = {name: value for name, value in os.environ.items() if name not in SETTINGS}
    return subprocess.run(argv, env=inherited | settings, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    done = compose(**SETTINGS)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.mark.components
def test_composes_brokers_and_worker_share_a_store_and_only_brokers_have_ports(services, monkeypatch):
    ours = {name: service for name, service in services.items() if "build" in service}
    assert ours.keys() == {"broker-1", "broker-2", "worker"}
    ports = [port["published"] for service in services.values() for port in service.get("ports", ())]
    for name, service in ours.items():
        assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()
        options = parsed(service["command"], service["environment"], monkeypatch)
        assert options["db"] == "postgresql://towline:first@postgres/towline"
        assert options["redis"] == "redis://:second@redis"
        blobs = next(volume["target"] for volume in service["volumes"] if volume["source"] == "blobs")
        if name != "worker":
            assert (options["blobs"], options["port"]) == (blobs, service["ports"][0]["target"])
            assert options["public_url"] == ",".join(f"https://head:{port}" for port in ports)


@pytest.mark.components
@pytest.mark.parametrize("name", SETTINGS)
def test_compose_has_no_default_for(name):
    done = compose(**SETTINGS | {name: ""})
    assert done.returncode and name in done.stderr


def test_the_image_is_built_from_every_package():
    lines = (ROOT / "deploy/Dockerfile").read_text().splitlines()
    copied = {word for line in lines if re.match("COPY [^-]", line) for word in line.split()[1:-1]}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {project["project"]["readme"], *(package.split("/")[0] for package in packages)} <= copied
    assert all((ROOT / name).exists() for name in copied)


@pytest.mark.components
@pytest.mark.parametrize("has_drop_in", [False, True])
def test_systemd_finds_no_fault(tmp_path, has_drop_in):
    for unit in UNITS:
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/towline", sys.prefix))
        if has_drop_in:
            (tmp_path / f"{unit.name}.d").mkdir()
            shutil.copy(unit.with_name("setuid.conf"), tmp_path / f"{unit.name}.d")
    argv = ["systemd-analyze", "verify", "--recursive-errors=no", *(tmp_path / unit.name for unit in UNITS)]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (len(UNITS), done.returncode, done.stdout + done.stderr) == (2, 0, "")


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)
def test_a_units_command_takes_the_example_settings(unit, monkeypatch):
    example = dict(re.findall(r"^#(\w+)=(.*)", unit.with_name("environment").read_text(), re.MULTILINE))
    (line,) = re.findall("^ExecStart=(.*)", unit.read_text(), re.MULTILINE)
    options = parsed(shlex.split(re.sub(r"\$(\w+)", lambda name: example[name[1]], line))[1:], example, monkeypatch)
    assert (options["db"], options["redis"]) == (example["TOWLINE_DB"], example["TOWLINE_REDIS"])
