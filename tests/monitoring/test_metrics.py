"""`/metrics`, its token, and the example rules."""

import re
import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from support.application import Application, Call
from support.commands import eventually
from support.metrics import promtool, samples_of
from support.pool import LEASE
from support.postgres import Postgres
from towline_broker.accounts import issue_token
from towline_broker.monitoring.exposition import labelled
from towline_broker.sites.allocations import record_outage
from towline_core.lifecycle import Cause
from towline_sites.adapter import OutageError

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/prometheus/alerts.yml"
SCRAPE = Call("GET", "/metrics")


class Scraped(Application):
    def __init__(self, folder, url):
        super().__init__(folder, url=url)
        self.admin = self.do(issue_token, "user", self.user("alice").user_id)
        self.scraper = self.ask(self.admin, "POST", "/v1/tokens", {"metrics": True})

    def text(self):
        reply = self.send(SCRAPE, self.scraper["token"])
        assert (reply.status_code, reply.headers["content-type"]) == (200, "text/plain; version=0.0.4; charset=utf-8")
        return reply.text

    def samples(self):
        return samples_of(self.text())


@pytest.fixture(scope="module")
def built(tmp_path_factory, module_store_url):
    with closing(Scraped(tmp_path_factory.mktemp("scraped"), module_store_url)) as broker:
        broker.save()
        yield broker


@pytest.fixture
def patient(monkeypatch):
    """A stall of the machine must not pass for a store that hangs."""
    monkeypatch.setattr("towline_broker.routes.callers._SCRAPE_PATIENCE_SECONDS", 90)
    monkeypatch.setattr("towline_broker.monitoring.metrics._PATIENCE_SECONDS", 90)


@pytest.fixture
def broker(built, patient):
    built.put_back()
    return built


def changes(before, after):
    moved = {series: value - before.get(series, 0) for series, value in after.items()}
    return {series: step for series, step in moved.items() if step and "_seconds" not in series}


def test_the_metrics_follow_tasks_pilots_and_sites(broker):
    site, empty = broker.site(max_allocations=2), broker.samples()
    assert empty['broker_pilots_lost_total{site="cluster"}'] >= 0 == empty['pool_tasks{state="queued"}']
    bundle = broker.submit(20)
    site.provision()
    pilot = site.start()
    site.provision()
    site.poll()
    assert changes(empty, working := broker.samples()) == {
        'pool_tasks{state="queued"}': 16,
        'pool_tasks{state="running"}': 4,
        'pool_pilots{site="cluster"}': 1,
        'pool_cores{site="cluster",state="busy"}': 4,
        'pool_allocations{site="cluster",state="running"}': 1,
        'pool_allocations{site="cluster",state="pending"}': 1,
    }
    first, second, *_ = pilot.holdings.running.values()
    pilot.end(first)
    pilot.end(second, exit_code=3)
    pilot.sync()
    broker.pilot(users=["bob"]).leave()
    broker.pass_time(LEASE + 1)
    broker.act(Cause.HELD, bundle, 19)
    broker.act(Cause.CANCELLED, bundle)
    broker.do(record_outage, site.id, OutageError("no route"))
    assert {series: step for series, step in changes(working, broker.samples()).items() if step > 0} == {
        'broker_task_ends_total{state="done"}': 1,
        'broker_task_ends_total{state="failed"}': 1,
        'broker_task_ends_total{state="held"}': 1,
        'broker_task_ends_total{state="cancelled"}': 18,
        'broker_pilots_lost_total{site="cluster"}': 1,
        'pool_sites{site="cluster",state="unreachable"}': 1,
        'pool_site_errors{site="cluster"}': 1,
    }


def test_syncs_and_commits_are_timed(broker):
    token, before = broker.ask(broker.admin, "POST", "/v1/pilot-tokens", {}), broker.samples()
    broker.ask(token, "POST", "/v1/pilot/sync", broker.pilot(token=token, joined=False).request())
    after = broker.samples()
    assert after["broker_sync_seconds_count"] == before["broker_sync_seconds_count"] + 1
    assert after["broker_sync_seconds_count"] == after['broker_sync_seconds_bucket{le="+Inf"}']
    assert all(after[name] > before[name] for name in ("broker_sync_seconds_sum", "broker_commit_seconds_sum"))


def test_a_full_disk_shows(broker, monkeypatch):
    assert broker.samples()["broker_disk_full"] == 0
    monkeypatch.setattr(broker.broker, "room", type("Full", (), {"shortage": "it is full"}))
    assert broker.samples()["broker_disk_full"] == 1


def test_a_scrape_reads_no_row_of_a_task(broker):
    broker.submit(3)
    broker.site().provision()
    statements, connection = [], broker.do(lambda tx: tx.db)

    def note(connection, cursor, statement, *rest):
        statements.append(statement)

    sa.event.listen(connection, "before_cursor_execute", note)
    broker.samples()
    sa.event.remove(connection, "before_cursor_execute", note)
    read = set(re.findall(r'(?:FROM|JOIN) "?(\w+)', " ".join(statements)))
    assert "task_group" in read and not read & {"task", "event", "attempt", "placement", "pilot"}


def test_a_token_for_metrics_stays_one_when_it_is_rotated(broker):
    new = broker.ask(broker.admin, "POST", f"/v1/tokens/{broker.scraper['id']}/rotation", {})
    assert (new["role"], broker.send(SCRAPE, new["token"]).status_code) == ("metrics", 200)
    assert broker.send(Call("GET", "/v1/me"), new["token"]).status_code == 403
    assert broker.send(SCRAPE, broker.scraper["token"]).status_code == 401


def test_only_an_admin_has_one_and_only_while_an_admin(broker):
    broker.ask(broker.admin, "POST", "/v1/users", {"name": "bob"})
    asking = Call("POST", "/v1/tokens", {"user": "bob", "metrics": True})
    assert broker.send(asking, broker.admin).status_code == 403
    broker.ask(broker.admin, "PATCH", "/v1/users/bob", {"admin": True})
    token = broker.ask(broker.admin, *asking)["token"]
    assert broker.send(SCRAPE, token).status_code == 200
    broker.ask(broker.admin, "PATCH", "/v1/users/bob", {"admin": False})
    assert broker.send(SCRAPE, token).status_code == 403


def test_a_store_that_hangs_is_reported(broker, monkeypatch):
    assert broker.samples()["broker_store_up"] == 1
    monkeypatch.setattr("towline_broker.routes.callers._SCRAPE_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr("towline_broker.monitoring.metrics._PATIENCE_SECONDS", 0.01)
    freed = threading.Event()
    broker.store.submit(lambda tx: freed.wait())
    try:
        samples = broker.samples()
    finally:
        freed.set()
    assert samples["broker_store_up"] == 0 and not any(series.startswith("pool_") for series in samples)


@pytest.mark.components
def test_promtool_accepts_the_metrics_and_the_docs_and_rules_name_them(tmp_path, postgres_url, patient):
    with closing(Scraped(tmp_path, postgres_url)) as broker:
        broker.site()
        promtool("check", "metrics", stdin=(text := broker.text()))
        assert samples_of(text)["pool_unattended_duties"] == 2
        names = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
        assert names == set(re.findall(r"^\| `(towline_\w+)", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE))
        assert set(re.findall(r"(towline_\w+?)(?:_bucket)?\b(?!\*)", ALERTS.read_text())) <= names


@pytest.mark.thorough
@pytest.mark.components
def test_it_answers_while_postgresql_is_down(tmp_path, monkeypatch):
    monkeypatch.setattr("towline_broker.store.writer._PATIENCE_SECONDS", 0.0)
    with closing(Postgres()) as server, closing(Scraped(tmp_path, server.new_database(empty=True))) as broker:
        assert broker.samples()["broker_store_up"] == 1
        revoked = broker.ask(broker.admin, "POST", "/v1/tokens", {"metrics": True})
        assert broker.send(SCRAPE, revoked["token"]).status_code == 200
        broker.ask(broker.admin, "POST", "/v1/revocations", {"token": revoked["id"]})
        assert broker.send(SCRAPE, revoked["token"]).status_code == 401
        server.kill()
        for _ in range(2):  # before the store knows of it, and after
            assert broker.samples()["broker_store_up"] == 0
        assert [broker.send(SCRAPE, token).status_code for token in (revoked["token"], "tlm_guess")] == [503, 503]
        server.start()
        eventually(lambda: not broker.store.submit(lambda tx: None).exception())
        assert broker.samples()["broker_store_up"] == 1


@pytest.mark.components
def test_a_label_cannot_forge_a_line():
    text = labelled("towline_things", "Things.", "site", {'a"} 1\ntowline_forged{b="\\': 2})
    promtool("check", "metrics", stdin=text)
    assert list(samples_of(text).values()) == [2]


@pytest.mark.components
def test_every_example_alert_fires_in_trouble_and_none_otherwise():
    cases = Path(__file__).with_name("alert_cases.yml")
    promtool("test", "rules", cases)
    assert re.findall(r"alert: (\w+)", ALERTS.read_text()) == re.findall(r'alertname="(\w+)"', cases.read_text())


@pytest.mark.components
def test_prometheus_takes_the_example_configuration(tmp_path):
    folder = shutil.copytree(ALERTS.parent, tmp_path / "prometheus")
    for name in ("towline.token", "towline.pem"):
        (folder / name).touch()
    promtool("check", "config", folder / "prometheus.yml")
