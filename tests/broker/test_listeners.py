"""Where the broker listens, tried in a network namespace that has one address beside loopback."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.components

PROBE = """
import asyncio, subprocess, sys, pathlib, httpx
from starlette.responses import Response
from towline_broker.listeners import Listeners
from towline_broker.settings import Settings
from towline_core.errors import InputError
from towline_core.site import SiteSpec
from towline_wire.tls import client_context

subprocess.run("ip link set lo up && ip address add 10.77.0.1/32 dev lo", shell=True, check=True)

async def start_and_call(host, personal, route):
    listeners = Listeners(Settings(pathlib.Path(sys.argv[1]), host, 0, personal=personal))
    await listeners.start(Response("here"))
    try:
        address = await listeners.for_site(SiteSpec("far", "slurm", ()), route)
        url, pin = address.url, address.pin
        answer = await asyncio.to_thread(httpx.get, url, verify=client_context(pin), trust_env=False)
        print(url, pin, answer.text)
    except InputError as error:
        print(error.cause)
    await listeners.stop()

for _ in range(2):
    asyncio.run(start_and_call(sys.argv[2], sys.argv[3] == "personal", sys.argv[4]))
"""


def two_starts(folder, *settings):
    argv = ["unshare", "--net", "--map-root-user", sys.executable, "-c", PROBE, folder, *settings]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.splitlines()


def test_a_personal_broker_opens_a_lasting_tls_port_toward_a_sites_nodes(tmp_path):
    first, second = two_starts(tmp_path, "127.0.0.1", "personal", "10.77.0.1")
    url, pin, answer = first.split()
    assert (url.startswith("https://10.77.0.1:"), len(pin), answer, second) == (True, 64, "here", first)


def test_it_stays_on_loopback_if_the_nodes_are_this_machine(tmp_path):
    assert two_starts(tmp_path, "127.0.0.1", "personal", "127.0.0.1")[0].startswith("http://127.0.0.1:")


@pytest.mark.parametrize("host", ["0.0.0.0", "10.77.0.1"])
def test_off_loopback_a_broker_uses_tls(tmp_path, host):
    assert two_starts(tmp_path, host, "shared", "10.77.0.1")[0].startswith("https://10.77.0.1:")


def test_a_shared_broker_never_listens_where_it_was_not_told_to(tmp_path):
    assert "listens on loopback only" in two_starts(tmp_path, "127.0.0.1", "shared", "10.77.0.1")[0]
