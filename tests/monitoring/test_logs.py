"""The log's entries, as JSON."""

import json
import logging

import pytest

from support.pool import LEASE
from towline_broker.monitoring import logbook
from towline_broker.monitoring.rationing import FOR_A_BUNDLE, FOR_ALL, PERIOD_SECONDS, Ration
from towline_broker.sites.allocations import record_refusal
from towline_core.errors import InputError, TowlineError
from towline_core.lifecycle import Cause
from towline_core.logs import JsonFormatter


@pytest.fixture
def entries(caplog):
    """Gives those since it was last called, without their times."""
    caplog.set_level(logging.INFO, logbook.__name__)

    def read():
        found = [json.loads(JsonFormatter().format(record)) for record in caplog.records]
        caplog.clear()
        return [{key: value for key, value in each.items() if key != "time"} for each in found if "event" in each]

    return read


def test_entries_carry_their_ids(pool, entries):
    site, bundle = pool.site(max_allocations=1), pool.submit(9)
    site.provision()
    pilot = site.start()
    first, second, *_ = pilot.holdings.running.values()
    pilot.end(first)
    pilot.end(second, exit_code=3)
    pilot.sync()
    site.lose_all_jobs()
    pool.act(Cause.HELD, bundle)
    found = entries()
    assert found[3]["message"].startswith("task 1.1 failed, on pilot 1 at node: ") and "3" in found[3]["message"]
    assert [each.pop("level") for each in found] == ["info"] * 4 + ["warning", "info", "info"]
    allocation = {"site": "cluster", "allocation": 1}
    assert [each for each in found if each.pop("message")] == [
        {"event": "bundle_submitted", "bundle": 1, "user": "alice", "count": 9},
        {"event": "allocation_queued", **allocation, "job": "1"},
        {"event": "pilot_joined", "pilot": 1, "host": "node", **allocation},
        {"event": "task_failed", "bundle": 1, "task": 1, "attempt": 1, "pilot": 1, "host": "node", "site": "cluster"},
        {"event": "pilot_lost", "pilot": 1, "host": "node", **allocation},
        {"event": "allocation_ended", **allocation, "job": "1"},
        {"event": "tasks_held", "bundle": 1, "count": 7},
    ]


def test_leaving_is_told_from_silence_and_a_refusal_is_a_warning(pool, entries):
    pool.pilot().leave()
    pool.pilot()
    pool.pass_time(LEASE + 1)
    pool.submit()
    pool.do(record_refusal, pool.broker, pool.site().step().order.tag, TowlineError("no such queue"))
    assert [(each["event"], each["message"]) for each in entries() if "joined" not in each["event"]] == [
        ("pilot_left", "pilot 1 on node left"),
        ("pilot_lost", "pilot 2 on node stopped answering"),
        ("bundle_submitted", "alice submitted bundle 1, of 1 task"),
        ("allocation_refused", "site cluster refused an allocation: no such queue"),
    ]


def test_failures_are_rationed_and_the_rest_are_counted(pool, entries):
    pool.submit(50)
    pilot = pool.pilot(cpus=50)
    first, *others = pilot.holdings.running.values()
    pool.now += 30
    pilot.end(first)
    for task in others:
        pilot.end(task, exit_code=1)
    pilot.sync()
    assert [each["event"] for each in entries()[2:]] == ["task_failed"] * FOR_A_BUNDLE
    pool.now += PERIOD_SECONDS
    pilot.sync().sync()  # one for each of a pair of brokers
    assert [(each["event"], each["count"]) for each in entries()] == [("entries_left_out", 49 - FOR_A_BUNDLE)]


def test_many_bundles_share_one_ration():
    ration = Ration()
    assert sum(map(ration.take, range(10_000))) == FOR_ALL
    assert (ration.renew(PERIOD_SECONDS), ration.take(0)) == (10_000 - FOR_ALL, True)


def test_what_is_undone_is_not_logged(pool, entries):
    def job(tx):
        logbook.bundle_submitted(tx, 1, "alice", 1)
        raise InputError("no")

    with pytest.raises(InputError):
        pool.do(job)
    assert entries() == []


def test_a_reason_is_short_inert_and_without_a_urls_secrets(pool, entries):
    reason = "100%s \x1b]0;x\x07\u202e https://me:hunter2@example.org/in?Signature=hunter2 failed " + "x" * 5000
    pool.do(logbook.tasks_moved_at_once, 1, Cause.HELD, 2, reason + "\nforged")
    (message,) = (each["message"] for each in entries())
    assert message.startswith(r"held 2 tasks of bundle 1: 100%s \x1b]0;x\x07\u202e https://example.org/in failed x")
    assert len(message) < 400


def test_a_traceback_stays_on_its_line():
    error = ValueError('\n{"level": "forged"}\udc80')
    line = JsonFormatter().format(logging.makeLogRecord({"msg": "it broke", "exc_info": (ValueError, error, None)}))
    assert line.isascii() and line.isprintable() and "forged" in json.loads(line)["traceback"]
