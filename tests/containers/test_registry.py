"""Pulling and pinning, against a registry that misbehaves to order."""

import os
import socket
import ssl
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from support.containers import LOGIN, Harbour, make_layer, must_run
from towline_containers import ContainerError, Credentials, ImageRefusedError, RegistryUnreachableError, pin
from towline_containers.references import parse_reference
from towline_containers.registry.http import may_lead_to
from towline_containers.source import Source

CONTENT = os.urandom(50_000)
LAYER = make_layer(("data", CONTENT))
VARIABLES = dict(zip(("APPTAINER_DOCKER_USERNAME", "APPTAINER_DOCKER_PASSWORD"), LOGIN, strict=True))


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


@pytest.fixture
def pull(tmp_path_factory):
    def data_of(url, credentials=None, **environ):
        root, _ = Source(url, tmp_path_factory.mktemp("image"), environ, credentials=credentials).tree()
        return (root / "data").read_bytes()

    return data_of


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("python", ("docker.io", "library/python", "latest", None)),
        ("index.docker.io/team/tools:1.2", ("docker.io", "team/tools", "1.2", None)),
        ("localhost/tools", ("localhost", "tools", "latest", None)),
        (f"[::1]:5000/a/b/c:V_1@sha256:{'0' * 64}", ("[::1]:5000", "a/b/c", "V_1", f"sha256:{'0' * 64}")),
    ],
)
def test_names_are_read_as_docker_reads_them(name, parts):
    assert parse_reference(f"docker://{name}")[1:] == parts


@pytest.mark.parametrize("name", ["", "Python", "a b", "tools@sha256:12", "me:pw@host.invalid/a", "host.invalid/../a"])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(ContainerError, match="is not the name of an image"):
        pin(f"docker://{name}", {})


def test_a_pinned_index_outlasts_its_tag_and_gives_this_nodes_build(harbour, pull):
    builds = [harbour.put_image(make_layer(("data", b"other")), architecture="s390x"), harbour.put_image(LAYER)]
    index = harbour.put({"manifests": builds}, "1")
    pinned = pin(harbour.url(), {})
    assert pinned == harbour.url(f":1@{index['digest']}") == pin(pinned, {})
    harbour.put_image(make_layer(("data", b"newer")))
    assert (pull(pinned), pull(harbour.url())) == (CONTENT, b"newer")


def test_pinning_tells_no_image_from_no_registry(harbour, dead_url):
    assert pin("/cvmfs/tools", {}) == "/cvmfs/tools"
    with pytest.raises(ImageRefusedError, match=r"manifest unknown \(404\)\nCheck the name") as refusal:
        pin(harbour.url(""), {})
    assert not refusal.value.blames_node
    with pytest.raises(RegistryUnreachableError, match="refused") as failure:
        pin(dead_url.replace("http", "docker") + "/tools", {})
    assert failure.value.blames_node
    harbour.put(b"<html>Accept our terms</html>", "1")
    with pytest.raises(RegistryUnreachableError, match="something other than an image"):
        pin(harbour.url(), {})


def test_pinning_works_on_windows(harbour):
    digest = harbour.put_image(LAYER)["digest"]
    code = f"import towline_containers as c; print(c.pin({harbour.url()!r}, {{'USERPROFILE': '/nonexistent'}}))"
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1] / "support/windows")}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).endswith(f"@{digest}\n")


def test_an_image_for_another_processor_says_so(harbour, pull):
    build = harbour.put_image(LAYER, architecture="s390x")
    harbour.put({"manifests": [build]}, "index")
    for version in (":1", ":index"):
        with pytest.raises(ContainerError, match="is built for linux/s390x, and this node is linux/"):
            pull(harbour.url(version))


@pytest.mark.parametrize("manifest", [{"fsLayers": []}, {"config": {"digest": "sha256:../x", "size": 1}, "layers": []}])
def test_an_unknown_format_is_wrong_anywhere(harbour, pull, manifest):
    harbour.put(manifest, "1")
    with pytest.raises(ContainerError, match="not an OCI or Docker image") as refusal:
        pull(harbour.url())
    assert not refusal.value.blames_node


@pytest.mark.parametrize("auth", ["basic", "token"])
def test_a_private_image_needs_the_login(harbour, pull, auth):
    harbour.put_image(LAYER)
    harbour.auth = auth
    assert pull(pin(harbour.url(), VARIABLES), Credentials(*LOGIN)) == pull(harbour.url(), **VARIABLES) == CONTENT
    for credentials in (None, Credentials("alice", "mistaken")):
        with pytest.raises(ImageRefusedError, match="docker login") as refusal:
            pull(harbour.url(), credentials)
        assert "mistaken" not in f"{refusal.value} {credentials}"


def test_an_identity_token_is_exchanged(harbour, pull):
    harbour.put_image(LAYER)
    harbour.auth = "token"
    assert pull(harbour.url(), Credentials(identity_token="identity")) == CONTENT


def test_storage_elsewhere_does_not_get_the_login(harbour, pull):
    harbour.put_image(LAYER)
    harbour.auth = "basic"
    with closing(Harbour()) as storage:
        digest = storage.put(LAYER)["digest"]
        harbour.faults[digest] = [f"http://{storage.host}/{digest}"]
        assert pull(harbour.url(), Credentials(*LOGIN)) == CONTENT
        assert [headers["Authorization"] for headers in storage.requests_for(digest)] == [None]


def test_a_registry_leads_neither_to_plain_http_nor_to_this_machine():
    remote, local = "https://registry.invalid/v2/", "http://127.0.0.1:1/v2/"
    targets = ("https://cdn.invalid/a", "http://cdn.invalid/a", "file:///a", "https://localhost/a", local)
    assert [may_lead_to(remote, target) for target in targets] == [True, False, False, False, False]
    assert [may_lead_to(local, target) for target in targets] == [True, False, False, True, True]


def test_a_broken_transfer_resumes_for_as_long_as_it_gets_on(harbour, pull):
    harbour.put_image(LAYER)
    digest = harbour.put(LAYER)["digest"]
    harbour.faults = {"1": [503, "cut"], digest: ["cut"] * 6 + [429]}
    assert pull(harbour.url()) == CONTENT
    assert harbour.requests_for(digest)[1]["Range"] == f"bytes={len(LAYER) // 2}-"


@pytest.mark.parametrize("part", ["manifest", "layer"])
def test_what_does_not_match_its_digest_is_never_used(harbour, pull, part):
    manifest = harbour.put_image(LAYER)["digest"]
    digest = manifest if part == "manifest" else harbour.put(LAYER)["digest"]
    harbour.faults[digest] = ["damaged"] * 5
    with pytest.raises(RegistryUnreachableError, match=f"does not match the digest {digest}"):
        pull(harbour.url(f"@{manifest}"))
    assert pull(harbour.url(f"@{manifest}")) == CONTENT


def test_a_remote_registry_is_asked_for_through_the_proxy(harbour, pull, monkeypatch):
    connect, asked = socket.create_connection, []

    def only_to_the_proxy(address, *args, **options):
        asked.append(address)
        if address != harbour.server_address:
            raise OSError("no route")
        return connect(address, *args, **options)

    monkeypatch.setattr(socket, "create_connection", only_to_the_proxy)
    proxy = f"http://me:mistaken@{harbour.host}"
    with pytest.raises(RegistryUnreachableError, match="Tunnel connection failed") as failure:
        pull("docker://registry.invalid/tools", HTTPS_PROXY=proxy)
    assert set(asked) == {harbour.server_address} and "mistaken" not in str(failure.value)
    with pytest.raises(RegistryUnreachableError, match="no route"):
        pull("docker://registry.invalid/tools", HTTPS_PROXY=proxy, no_proxy="other, .invalid")


@pytest.mark.components
def test_tls_is_verified(pull, tmp_path, monkeypatch):
    files = [tmp_path / "certificate.pem", tmp_path / "key.pem"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", files[1]]
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=DNS:registry.invalid"]
    must_run("openssl", "req", "-x509", *key, *names, "-out", files[0])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*files)
    with closing(Harbour(tls)) as harbour:
        connect = socket.create_connection
        monkeypatch.setattr(socket, "create_connection", lambda _, *args: connect(harbour.server_address, *args))
        harbour.put_image(LAYER)
        assert pull("docker://registry.invalid/tools:1", SSL_CERT_FILE=str(files[0])) == CONTENT
        with pytest.raises(RegistryUnreachableError, match="certificate verify failed"):
            pull("docker://registry.invalid/tools:1")
