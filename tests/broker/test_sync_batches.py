"""Syncs that share a job of the store fare as each would alone."""

import asyncio
import json

import msgspec
import pytest

from towline_broker.accounts import ForbiddenError
from towline_broker.accounts.callers import end_tokens
from towline_broker.pilots import conclusions
from towline_broker.pilots.desk import SyncDesk
from towline_broker.store.tables import events, tasks, tokens
from towline_broker.tasks import control
from towline_core.errors import AccessError, InputError
from towline_core.lifecycle import Cause
from towline_core.site import Shape
from towline_wire.sync import SyncRequest
from towline_wire.units import GB


def deliver_together(pool, sent):
    """Each reply or error, and how many jobs they took."""

    async def deliver():
        desk = SyncDesk(pool.broker)
        replies = [
            desk.sync(pilot.caller, msgspec.convert(json.loads(json.dumps(request)), SyncRequest))
            for pilot, request in sent
        ]
        return await asyncio.gather(*replies, return_exceptions=True)

    jobs, submit = [], pool.store.submit
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool.store, "submit", lambda job, *args: jobs.append(job) or submit(job, *args))
        answers = asyncio.run(deliver())
    for (pilot, request), answer in zip(sent, answers, strict=True):
        if isinstance(answer, dict):
            pilot.holdings.apply(request, json.loads(json.dumps(answer)), pool.now)
            pilot.start_what_fits()
    return answers, len(jobs)


def sync_together(pool, *pilots):
    return deliver_together(pool, [(pilot, pilot.request()) for pilot in pilots])


def test_pilots_of_one_batch_get_different_tasks_and_their_results_all_count(pool):
    first, second = pool.submit(4), pool.submit(100, rows=[[index] for index in range(100)])
    pilots = [pool.pilot(cpus=3, joined=False) for _ in range(3)]
    assert sync_together(pool, *pilots)[1] == 1
    assert [pilot.running for pilot in pilots] == [
        [(first, 0), (first, 1), (first, 2)],
        [(first, 3), (second, 0), (second, 1)],
        [(second, 2), (second, 3), (second, 4)],
    ]
    pool.now += 60
    sync_together(pool, *(pilot.end_all() for pilot in pilots))
    assert (pool.states(first), pool.states(second)) == ({"done": 4}, {"done": 5, "queued": 95})
    assert sorted(task for pilot in pilots for task in pilot.running) == [(second, index) for index in range(5, 14)]


def test_a_cap_holds_across_a_batch(pool):
    pool.submit(10, max_materialize=3)
    pilots = [pool.pilot(cpus=2, joined=False) for _ in range(3)]
    sync_together(pool, *pilots)
    assert [len(pilot.running) for pilot in pilots] == [2, 1, 0]


def test_a_gang_is_seated_starts_and_ends_within_batches(pool):
    site = pool.site(Shape(4, 3600, 8 * GB, nodes=2))
    bundle = pool.submit(mpi_ranks=6, command={"executable": "solve"})
    site.provision()
    pilots = [site.start(host=host, joined=False) for host in ("n1", "n2")]
    sync_together(pool, *pilots)
    assert [pilot.running for pilot in pilots] == [[(bundle, 0)]] * 2
    sync_together(pool, *(pilot.end_all() for pilot in pilots))
    assert pool.states(bundle) == {"done": 1}


def test_a_neighbours_success_ends_a_bundles_probation(pool):
    bundle = pool.submit(20, hold_after_failures=2)
    good, bad = pool.pilot(), pool.pilot(cpus=2)
    pool.now += 60
    sync_together(pool, good.end_all(), bad.end_all(exit_code=1))
    assert (len(good.running), len(bad.running), "held" in pool.states(bundle)) == (1, 2, False)


def test_a_repeat_in_the_same_batch_is_overtaken(pool):
    pool.submit(10)
    pilot = pool.pilot(cpus=2, joined=False)
    request = pilot.request()
    (_, repeat), _ = deliver_together(pool, [(pilot, request), (pilot, request)])
    assert (repeat, len(pilot.running)) == ({"send_inventory": True}, 2)


def test_refused_syncs_change_nothing_and_cost_their_neighbour_nothing(pool):
    bundle = pool.submit(10)
    revoked, newer, mimicked, good = pilots = [pool.pilot() for _ in range(4)]
    pool.now += 60
    sent = [(pilot, pilot.end_all().request()) for pilot in pilots]
    pool.do(end_tokens, tokens.c.id == revoked.caller.token_id, "was revoked")
    sent[1][1]["protocol"] = 99
    mimicked.caller = newer.caller
    empty = pool.pilot(cpus=0, joined=False)
    answers, jobs = deliver_together(pool, [*sent, (empty, empty.request())])
    assert ([type(each) for each in answers], jobs) == ([AccessError, InputError, ForbiddenError, dict, InputError], 1)
    assert (pool.states(bundle), good.running) == ({"done": 1, "running": 3, "queued": 6}, [(bundle, 4)])


@pytest.mark.parametrize("error", [ZeroDivisionError(), InputError("unforeseen")])
def test_a_sync_that_fails_half_way_fails_alone(pool, monkeypatch, error):
    def judge(group, task, *rest, real=conclusions.judge_end):
        if task.idx == 2:
            raise error
        return real(group, task, *rest)

    bundle = pool.submit(20)
    pilots = [pool.pilot() for _ in range(5)]
    pool.now += 60
    with monkeypatch.context() as patch:
        patch.setattr(conclusions, "judge_end", judge)
        answers, _ = sync_together(pool, *(pilot.end_all() for pilot in pilots))
    assert [isinstance(answer, dict) for answer in answers] == [True, True, False, True, True]
    assert pool.states(bundle)["done"] == 4
    pilots[2].sync()
    assert (pool.states(bundle)["done"], pool.broker.pool.user_cores.total()) == (5, 5)


def test_tasks_that_are_moved_set_wise_end_up_as_the_ledger_leaves_them(pool, monkeypatch):
    def history():
        bundle, pilot = pool.submit(6), pool.pilot(cpus=2)
        pilot.end(next(iter(pilot.holdings.running.values())), exit_code=1)
        pilot.holdings.phase = "draining"
        pilot.sync()
        counts = [pool.act(cause, bundle) for cause in (Cause.HELD, Cause.RELEASED, Cause.CANCELLED)]
        pilot.leave()
        counts += [pool.act(cause, bundle) for cause in (Cause.RETRIED, Cause.HELD)]
        rows = pool.rows(tasks.select().where(tasks.c.bundle_id == bundle).order_by(tasks.c.idx))
        moves = pool.rows(events.select().where(events.c.bundle_id == bundle).order_by(events.c.idx, events.c.id))
        return counts, [row[3:] for row in rows], [move[2:] for move in moves]

    set_wise = history()
    monkeypatch.setattr(control, "move_unlent", lambda *args: 0)
    assert set_wise == history()
    assert set_wise[0] == [5, 5, 5, 6, 6]
