import contextlib
import os
import shutil
import socket
import ssl
import subprocess

import pytest

from support.commands import eventually
from support.containers import tool
from support.pilots import Recorder
from towline_broker.certificate import own_certificate
from towline_pilot.connection import BrokerError, Connection
from towline_pilot.holdings import last_word
from towline_pilot.options import parse_failure_options
from towline_pilot.proxies import proxy_for
from towline_pilot.ways import Ways
from towline_wire.sync import FAILURE_ROUTE


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def ways(*args):
    return Ways(parse_failure_options([*args, f"--token-file={os.devnull}"]))


def sync(ways, pilot="one"):
    with contextlib.closing(Connection(ways, "token", pilot)) as connection:
        return connection.sync(last_word(pilot), 30)


def beyond_loopback(url):
    """Linux takes this address for the machine itself, while the pilot would use a proxy for it."""
    return url.replace("127.0.0.1", "0.0.0.0")


def test_a_direct_way_comes_first_and_a_relay_takes_over_when_it_fails(recorder):
    with contextlib.closing(Recorder()) as direct:
        both = ways(f"--relay-url={recorder.url}", f"--url={direct.url}")
        sync(both)
    sync(both)
    assert [[request["relayed"] for request in server.syncs] for server in (direct, recorder)] == [[False], [True]]
    assert [way.url for way in both.candidates()] == [recorder.url, direct.url]


def test_a_way_that_drops_packets_is_passed_over(recorder):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        sync(ways(f"--url=http://127.0.0.1:{full.getsockname()[1]}", f"--url={recorder.url}"))
    assert len(recorder.syncs) == 1


def test_a_relay_that_has_moved_is_found_by_its_file_unless_that_switches_tls_off(recorder, dead_url, tmp_path):
    file = tmp_path / "relay"
    plain = ways(f"--relay-url={dead_url}", f"--relay-file={file}")
    with pytest.raises(BrokerError):
        sync(plain)
    file.write_text(f"{recorder.url}\nmore\n")
    with pytest.raises(BrokerError):
        sync(ways(f"--relay-url={dead_url.replace('http', 'https')}", f"--relay-file={file}", f"--pin={'0' * 64}"))
    assert not recorder.requests
    sync(plain)
    assert recorder.syncs[0]["relayed"]


def test_a_proxy_comes_first_for_the_broker_last_for_a_relay_and_never_for_loopback(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://ann:secret@proxy:3128/")
    found = ways("--url=https://broker:1", "--url=https://localhost:2", "--relay-url=https://login:3").candidates()
    assert list(map(str, found)) == [
        "https://broker:1 through the proxy proxy:3128",
        "https://broker:1",
        "https://localhost:2",
        "https://login:3 (a relay)",
        "https://login:3 (a relay) through the proxy proxy:3128",
    ]


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_proxied"),
    [
        ("http://head.lab.example:1", "other, .LAB.example", False),
        ("http://head.lab.example:1", "ab.example", True),
        ("http://head:1", "head:1", False),
        ("http://head:1", "head:2", True),
        ("http://10.1.2.3:1", "10.0.0.0/8", False),
        ("http://head:1", "*", False),
        ("http://[::1]:1", "", False),
        ("https://head:1", "", False),
    ],
)
def test_no_proxy(url, no_proxy, is_proxied):
    assert bool(proxy_for(url, {"http_proxy": "proxy:3128", "NO_PROXY": no_proxy})) == is_proxied


@pytest.mark.parametrize("setting", ["socks5://ann:secret@proxy", "http://ann:secret", "http://ann:secret@"])
def test_an_unusable_proxy_is_ignored_without_being_quoted(setting, capsys):
    assert proxy_for("http://head:1", {"http_proxy": setting}) is None
    said = capsys.readouterr().err
    assert "ignoring http_proxy" in said and "secret" not in said


def test_a_pilot_that_finds_no_way_names_each_but_no_password(zipapp, dead_url):
    far, proxy = beyond_loopback(dead_url), dead_url.removeprefix("http://")
    args = f"--url={far}", f"--relay-url={dead_url}", "--token-file=-", "--cpus=1", "--orphan-timeout=0.1"
    said = zipapp(*args, status=1, http_proxy=f"http://ann:secret@{proxy}")
    last = said.splitlines()[-1]
    assert f"cannot reach the broker at {far} through the proxy {proxy}: " in last
    assert f"; nor at {far}: " in last and f"; nor at {dead_url} (a relay): " in last
    assert last.count("Connection refused") == 3 and "secret" not in said


def test_a_failure_is_reported_with_the_end_of_its_output(zipapp, recorder, dead_url):
    args = "report-failure", f"--url={dead_url}", "--idle-timeout=5", "--batch", "--token-file", "-"
    assert "cannot reach the broker at" in zipapp(*args, status=1)
    zipapp(*args, f"--relay-url={recorder.url}", stdin="token\n" + "x" * 5000 + "\udcff\nno module\n")
    assert recorder.requests == [(FAILURE_ROUTE, {"output": "x" * 3988 + "\ufffd\nno module\n"})]


@pytest.fixture
def tinyproxy(tmp_path):
    """Its address and its log."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings, log = tmp_path / "proxy.conf", tmp_path / "proxy.log"
    settings.write_text(f'Listen 127.0.0.1\nPort {port}\nBasicAuth ann se.cret\nLogFile "{log}"\nLogLevel Info\n')
    with subprocess.Popen([tool("tinyproxy"), "-d", "-c", settings]) as proxy:
        try:
            eventually(lambda: log.exists() and "Accepting connections" in log.read_text())
            yield f"127.0.0.1:{port}", log
        finally:
            proxy.kill()


@pytest.mark.components
def test_plain_http_goes_through_a_real_proxy_request_after_request(tinyproxy, recorder, monkeypatch, tmp_path):
    address, log = tinyproxy
    monkeypatch.setenv("http_proxy", f"http://ann:se%2Ecret@{address}")
    (tmp_path / "blob").write_bytes(b"large" * 500_000)
    with contextlib.closing(Connection(ways(f"--url={beyond_loopback(recorder.url)}"), "token", "one")) as connection:
        connection.sync(last_word("one"), 30)
        with open(tmp_path / "blob", "rb") as file:
            connection.upload((1, 0, 1), "digest", file, 2_500_000)
    assert recorder.requests[1][1] == b"large" * 500_000
    assert f"PUT {beyond_loopback(recorder.url)}/v1/pilot/one/" in log.read_text()


@pytest.mark.components
def test_tls_is_tunnelled_through_a_real_proxy_and_still_pinned(tinyproxy, zipapp, tmp_path):
    address, _ = tinyproxy
    pin = own_certificate(tmp_path / "broker.pem", "broker").pin()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "broker.pem")
    with contextlib.closing(Recorder(tls)) as broker:
        url = beyond_loopback(broker.url)

        def pilot(pin, password, *args, **options):
            args = f"--url={url}", f"--pin={pin}", "--token-file=-", "--cpus=1", "--idle-timeout=0", *args
            options |= {"python": shutil.which("python3.9"), "https_proxy": f"ann:{password}@{address}"}
            return zipapp(*args, **options)

        said = pilot("0" * 64, "se.cret", "--orphan-timeout=0.1", status=1)
        assert f"through the proxy {address}: its certificate has the fingerprint {pin}" in said
        assert not broker.requests
        assert f"joined {url} through the proxy {address} with" in pilot(pin, "se.cret")
        assert f"joined {url} with" in pilot(pin, "wrong")
