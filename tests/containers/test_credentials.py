import base64
import json

import pytest

from support.batch import write_command
from towline_containers import Credentials, find_credentials

URL = "docker://registry.invalid/team/tools:1"


def login(password):
    return {"auth": base64.b64encode(f"alice:{password}".encode()).decode()}


@pytest.fixture
def found(tmp_path):
    def with_files(files, url=URL, **environ):
        for name, settings in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(json.dumps(settings))
        return find_credentials(url, {"HOME": str(tmp_path), "PATH": str(tmp_path / "bin"), **environ})

    return with_files


@pytest.mark.parametrize(
    "name",
    [
        ".docker/config.json",
        ".config/containers/auth.json",
        ".apptainer/docker-config.json",
        "run/containers/auth.json",
    ],
)
def test_each_programs_file_is_read(found, tmp_path, name):
    files = {name: {"auths": {"registry.invalid": login("with:colon"), "other.invalid": login("other")}}}
    assert found(files, XDG_RUNTIME_DIR=str(tmp_path / "run")) == Credentials("alice", "with:colon")
    assert found(files, "docker://third.invalid/tools") is None
    assert found(files, "tools.sif") is None


def test_the_narrowest_scope_counts_and_the_hub_has_many_names(found):
    scopes = ("registry.invalid", "registry.invalid/team", "registry.invalid/tea", "https://index.docker.io/v1/")
    files = {".docker/config.json": {"auths": {scope: login(scope) for scope in scopes}}}
    assert [found(files, url).password for url in (URL, "docker://python")] == [scopes[1], scopes[3]]


def test_variables_come_first_and_damaged_files_are_passed_over(found):
    files = {
        ".config/containers/auth.json": ["damaged"],
        ".docker/config.json": {"credsStore": "absent", "auths": {"registry.invalid": {"identitytoken": "token"}}},
    }
    assert found(files) == Credentials(identity_token="token")
    assert found(files, SINGULARITY_DOCKER_USERNAME="bob", SINGULARITY_DOCKER_PASSWORD="x") == Credentials("bob", "x")


def test_helpers_are_asked(found, tmp_path):
    for name, user in (("store", "alice"), ("cloud", "<token>")):
        script = f'read server; echo "{{\\"Username\\": \\"{user}\\", \\"Secret\\": \\"$1 $server\\"}}"'
        write_command(tmp_path / "bin", f"docker-credential-{name}", script)
    write_command(tmp_path / "bin", "docker-credential-empty", "echo credentials not found; exit 1")
    helpers = {"registry.invalid": "cloud", "other.invalid": "empty"}
    files = {".docker/config.json": {"credsStore": "store", "credHelpers": helpers}}
    assert found(files) == Credentials(identity_token="get registry.invalid")
    assert found(files, "docker://python") == Credentials("alice", "get https://index.docker.io/v1/")
    assert found(files, "docker://other.invalid/tools") is None
