"""A real Prometheus, with the example configuration, scrapes two brokers that have a worker."""

import json
import shutil
import ssl
import subprocess
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import pytest

from support.commands import Towline, eventually, lines_of
from support.redis_server import Redis, free_port
from towline_broker.certificate import own_certificate

pytestmark = [pytest.mark.components, pytest.mark.thorough]

EXAMPLE = Path(__file__).parents[2] / "deploy/prometheus"


def start_prometheus(stack, folder, ports, token):
    """Gives a function that evaluates an expression."""
    shutil.copytree(EXAMPLE, folder)
    (folder / "towline.token").write_text(token)
    (folder / "towline.pem").write_text(ssl.get_server_certificate(("127.0.0.1", ports[0])))
    text = (folder / "prometheus.yml").read_text().replace("15s", "1s")
    (folder / "prometheus.yml").write_text(text.replace('["head:8650"]', str([f"127.0.0.1:{port}" for port in ports])))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    server = stack.enter_context(subprocess.Popen(["prometheus", *flags], cwd=folder))
    stack.callback(server.kill)

    def value(expression):
        with suppress(httpx.TransportError):
            reply = httpx.get(f"http://{address}/api/v1/query", params={"query": expression}, trust_env=False)
            return reply.is_success and [float(each["value"][1]) for each in reply.json()["data"]["result"]]

    return value


def test_sums_and_maxima_over_brokers_are_right(tmp_path, postgres):
    with ExitStack() as stack:
        redis = stack.enter_context(closing(Redis(tmp_path)))
        shared = ["--db", postgres.new_database(empty=True), "--redis", redis.url, "--log-format", "json"]
        hosts, ports = [stack.enter_context(closing(Towline(tmp_path / name))) for name in "ab"], []
        certificate = own_certificate(tmp_path / "own.pem", "head")  # a broker on loopback would use none
        for host in hosts:
            ports.append(free_port())
            host.start_broker("--port", ports[-1], "--cert", certificate.path, *shared)
        user = hosts[0]
        value = start_prometheus(stack, tmp_path / "prometheus", ports, user("token", "create", "--metrics").stdout)
        eventually(lambda: value("towline_pool_unattended_duties") == [1, 1])

        worker = user.start("worker", *shared)
        user("submit", user.job("true", "periodic_hold = true", "queue 7"))
        eventually(lambda: value('towline_pool_tasks{state="held"}') == [7, 7])
        eventually(lambda: sorted(value('towline_broker_task_ends_total{state="held"}')) == [0, 7])
        eventually(lambda: value("towline_pool_unattended_duties") == [0, 0])
        assert [value(f'max(towline_pool_processes{{role="{role}"}})') for role in ("broker", "worker")] == [[2], [1]]
        entries = [json.loads(line) for line in lines_of(worker.log) if line.startswith("{")]
        assert [each["task"] for each in entries if each.get("event") == "task_held"] == list(range(7))
