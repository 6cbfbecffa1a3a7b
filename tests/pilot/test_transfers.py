"""A node's transfers over HTTP, by file:// and through plugins."""

import base64
import contextlib
import gzip
import hashlib
import os
import shutil
import ssl

import pytest

from support.ssh import free_port
from support.web import Web, web, write_plugin  # noqa: F401
from towline_broker.certificate import own_certificate
from towline_pilot.transfers import retries
from towline_pilot.transfers.carrier import Carrier
from towline_pilot.transfers.plugins import find_plugins
from towline_pilot.transfers.retries import TransferError, UnwantedError

# ruff: noqa: F811
CONTENT = os.urandom(3_000_000)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", (0.001, 0.001))


@pytest.fixture
def fetch(tmp_path):
    def fetched(url, plugins=None, is_wanted=lambda: True):
        Carrier({"plugins": plugins or {}, "s3": {}}, str(tmp_path), is_wanted).fetch(url, str(tmp_path / "fetched"))
        return (tmp_path / "fetched").read_bytes()

    return fetched


def failure(call, *args):
    with pytest.raises(TransferError) as caught:
        call(*args)
    return caught.value


def test_a_download_goes_on_from_each_break_for_as_long_as_it_gets_further(web, fetch):
    web.files["/f"], web.faults = CONTENT, [{"status": 503}, *[{"cut_at": 500_000}] * 4]
    assert fetch(f"{web.url}/f") == CONTENT
    ranges = [headers["Range"] for *_, headers in web.requests]
    assert ranges == [None, None, *(f"bytes={n * 500_000}-" for n in range(1, 5))]


@pytest.mark.parametrize("second", [{}, {"ignores_range": True}])
def test_halves_of_two_versions_are_never_joined(web, fetch, second):
    web.files["/f"], web.faults = CONTENT, [{"cut_at": 1000, "then": {"/f": CONTENT[::-1]}}, second]
    assert fetch(f"{web.url}/f") == CONTENT[::-1]


def test_a_checksum_from_the_url_or_the_server_is_checked(web, fetch):
    web.files["/f"], digest = CONTENT, hashlib.sha256(CONTENT).hexdigest()
    assert fetch(f"{web.url}/f#sha256={digest}") == CONTENT
    assert f"its sha256 is {digest}, and not 0000" in str(failure(fetch, f"{web.url}/f#sha256={'0' * 64}"))
    claim = {"headers": {"Repr-Digest": f"sha-256=:{base64.b64encode(bytes(32)).decode()}:"}}
    web.faults = [claim, claim]
    assert "and not 0000" in str(failure(fetch, f"{web.url}/f"))
    web.faults = [{"headers": {"Content-MD5": base64.b64encode(hashlib.md5(CONTENT).digest()).decode()}}]
    assert (fetch(f"{web.url}/f"), web.statuses.count(200)) == (CONTENT, 6)


def test_a_missing_file_is_the_tasks_fault_at_once_and_shows_no_secret(web, fetch):
    error = failure(fetch, web.url.replace("//", "//ann:hush@") + "/f?Signature=hush")
    assert (str(error), error.blames_node) == (f"cannot fetch {web.url}/f: the server answered 404 Not Found", False)
    ((_, target, headers),) = web.requests
    assert (target, headers["Authorization"]) == ("/f?Signature=hush", "Basic YW5uOmh1c2g=")


def test_a_host_out_of_reach_or_not_trusted_is_the_nodes_fault(fetch, tmp_path):
    assert failure(fetch, f"http://127.0.0.1:{free_port()}/f").blames_node
    own_certificate(tmp_path / "server.pem", "server")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    with contextlib.closing(Web(tls)) as server:
        error = failure(fetch, f"{server.url}/f")
    assert (error.blames_node, "SSL_CERT_FILE" in str(error), server.requests) == (True, True, [])


def test_a_redirect_is_followed_without_the_password_and_never_to_a_file(web, fetch):
    with contextlib.closing(Web()) as other:
        other.files["/a%20b"] = b"moved"
        web.faults = [{"status": 302, "headers": {"Location": to}} for to in (f"{other.url}/a b", "file:///etc/hosts")]
        assert fetch(web.url.replace("//", "//ann:hush@") + "/f") == b"moved"
    assert other.requests[0][2]["Authorization"] is None
    assert "not a valid HTTP address" in str(failure(fetch, f"{web.url}/f"))


def test_the_nodes_proxy_is_used(web, fetch, monkeypatch):
    monkeypatch.setenv("http_proxy", web.url)
    monkeypatch.setenv("no_proxy", "")
    web.files["/f"] = b"by proxy"
    # Linux takes this address for the machine itself, while the pilot uses a proxy for it.
    url = f"http://0.0.0.0:{web.server_port}/f"
    assert (fetch(url), web.requests[0][1]) == (b"by proxy", url)


def test_a_stopped_task_stops_its_transfer(web, fetch):
    web.files["/f"] = CONTENT
    with pytest.raises(UnwantedError):
        fetch(f"{web.url}/f", is_wanted=lambda: not web.requests)


def test_an_upload_is_repeated_through_a_passing_error(web, tmp_path):
    (tmp_path / "out").write_bytes(CONTENT)
    web.faults = [{"status": 502}]
    targets = [f"{web.url}/out", f"file://{tmp_path}/new/out"]
    Carrier({"plugins": {}, "s3": {}}, str(tmp_path), lambda: True).send(dict.fromkeys(targets, f"{tmp_path}/out"))
    assert web.files["/out"] == (tmp_path / "new" / "out").read_bytes() == CONTENT
    assert os.listdir(tmp_path / "new") == ["out"]


def test_plugins_are_found_in_folders_and_their_errors_are_passed_on(fetch, tmp_path):
    program = write_plugin(tmp_path / "plugins" / "pelican", "OSDF, stash", tmp_path)
    (tmp_path / "plugins" / "README").write_text("no program")
    plugins = find_plugins({"TOWLINE_PLUGINS": f"{tmp_path}/absent:{tmp_path}/plugins:/bin/false"})
    assert plugins == dict.fromkeys(("osdf", "stash"), str(program))
    assert fetch("osdf:///plugins/README", plugins) == b"no program"
    error = failure(fetch, "osdf:///gone?token=hush", plugins)
    assert (str(error).endswith('status 1: no "object" at osdf:///gone'), error.blames_node) == (True, False)
    assert failure(fetch, "box://x/y", plugins).blames_node


def test_a_compressed_answer_is_never_inflated(web, fetch):
    web.files["/f"], web.faults = gzip.compress(bytes(1 << 20)), [{"headers": {"Content-Encoding": "gzip"}}]
    assert fetch(f"{web.url}/f") == web.files["/f"]


def test_a_download_that_would_fill_the_disk_is_refused_at_once(web, fetch, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(total=1 << 30, free=25 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    web.files["/f"] = bytes(9 << 20)
    with pytest.raises(OSError, match="No space"):
        fetch(f"{web.url}/f")
    assert (tmp_path / "fetched").stat().st_size == 0


def test_a_redirect_reaches_no_file_of_the_node(web, fetch, tmp_path):
    (tmp_path / "secret").write_text("secret")
    web.faults = [{"status": 302, "headers": {"Location": f"file://{tmp_path}/secret"}}]
    assert "not a valid HTTP address" in str(failure(fetch, f"{web.url}/f"))
