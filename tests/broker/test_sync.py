"""Grants, leases and the sync protocol: nothing is lost, and one result counts."""

import random

import pytest

from support.order import seeds
from support.pool import LEASE
from towline_broker.accounts import ForbiddenError
from towline_broker.pilots.granting import wake_for_work
from towline_broker.pilots.leases import age_leases
from towline_core.errors import InputError
from towline_core.lifecycle import Cause
from towline_pilot.holdings import last_word


def test_a_task_goes_from_queued_through_running_to_done(pool):
    bundle = pool.submit(2)
    assert pool.states(bundle) == {"queued": 2}
    pilot = pool.pilot()
    assert pool.states(bundle) == {"queued": 1, "running": 1}
    pool.pass_time(5)
    pilot.end_all(cpu_time=4.0, peak_memory=1 << 33).sync()
    task = pool.task(bundle)
    assert (task["state"], task["exit_code"], task["attempts"], task["site"]) == ("done", 0, 1, "local")
    assert (task["runtime"], task["cpu_time"], task["peak_memory"]) == (5, 4.0, 1 << 33)


def test_a_granted_task_shows_as_queued_until_it_starts(pool):
    bundle, pilot = pool.submit(), pool.pilot(joined=False)
    assert pilot.deliver(pilot.request())["grants"]
    assert pool.states(bundle) == {"queued": 1}
    assert pool.pilot().running == []


def test_grants_in_a_lost_reply_are_made_again(pool):
    pilot = pool.pilot()
    bundle = pool.submit()
    pilot.deliver(pilot.request())
    assert pilot.sync().running == [(bundle, 0)]
    assert pool.task(bundle)["attempts"] == 1


def test_a_failure_that_is_reported_twice_spends_one_retry(pool):
    bundle = pool.submit(max_retries=1)
    pilot = pool.pilot().end_all(exit_code=1)
    pilot.deliver(pilot.request())
    assert pilot.sync().running == [(bundle, 0)]
    assert pool.task(bundle)["attempts"] == 2


def test_a_sync_that_arrives_after_a_later_one_changes_nothing(pool):
    pilot = pool.pilot(joined=False)
    delayed = pilot.request()
    bundle = pool.submit()
    pilot.sync()
    assert pilot.deliver(delayed) == {"send_inventory": True}
    assert pool.states(bundle) == {"running": 1}


def test_a_lost_pilot_spends_no_retry(pool):
    bundle = pool.submit()
    pool.pilot()
    pool.pass_time(LEASE + 1)
    assert pool.task(bundle)["reason"] == "its pilot on node stopped answering"
    pool.pilot().end_all().sync()
    assert (pool.task(bundle)["state"], pool.task(bundle)["attempts"]) == ("done", 2)


def test_a_late_result_counts_if_nobody_else_has_the_task(pool):
    bundle, pilot = pool.submit(), pool.pilot()
    pool.pass_time(LEASE + 1)
    pilot.end_all().sync()
    assert (pool.task(bundle)["state"], pool.task(bundle)["attempts"]) == ("done", 1)


def test_a_pilot_that_comes_back_keeps_its_running_task(pool):
    bundle, pilot = pool.submit(), pool.pilot()
    pool.pass_time(LEASE + 1)
    assert pilot.sync().told_to_stop == []
    assert (pool.states(bundle), pool.pilot().running) == ({"running": 1}, [])


def test_only_the_current_grant_can_finish_a_task(pool):
    bundle, first = pool.submit(), pool.pilot()
    pool.pass_time(LEASE + 1)
    second = pool.pilot()
    assert len(first.sync().told_to_stop) == 1
    first.end_all(exit_code=9).sync()
    assert pool.states(bundle) == {"running": 1}
    second.end_all().sync()
    assert pool.task(bundle)["exit_code"] == 0


@pytest.mark.parametrize("cause, state", [(Cause.HELD, "held"), (Cause.CANCELLED, "cancelled")])
def test_a_late_result_does_not_undo_a_hold_or_a_cancel(pool, cause, state):
    bundle, pilot = pool.submit(), pool.pilot()
    pool.pass_time(LEASE + 1)
    pool.act(cause, bundle)
    pilot.end_all().sync()
    assert pool.states(bundle) == {state: 1}


def test_a_released_task_waits_until_its_old_attempt_has_stopped(pool):
    bundle, first, second = pool.submit(), pool.pilot(), pool.pilot()
    pool.act(Cause.HELD, bundle)
    pool.act(Cause.RELEASED, bundle)
    assert second.sync().running == []
    assert len(first.sync().told_to_stop) == 1
    first.leave("stopped")
    assert second.sync().running == [(bundle, 0)]


def test_a_restart_expires_no_lease_however_long_it_took(pool):
    bundle, pilot = pool.submit(), pool.pilot()
    pool.now += 100 * LEASE
    pool.restart()
    pool.pass_time(LEASE - 1)
    assert pool.pilot().running == []
    pilot.end_all().sync()
    assert (pool.task(bundle)["state"], pool.task(bundle)["attempts"]) == ("done", 1)


def test_a_new_epoch_makes_the_pilot_say_all_that_it_holds(pool):
    pool.submit()
    pilot = pool.pilot()
    pool.broker.epoch = "restored"
    assert pilot.deliver(pilot.request()) == {"send_inventory": True}
    assert len(pilot.request()["inventory"]["grants"]) == 1


def test_a_guardians_last_word_frees_the_tasks_at_once(pool):
    bundle, pilot = pool.submit(), pool.pilot()
    pilot.deliver(last_word(pilot.name))
    assert (pool.states(bundle), pool.task(bundle)["reason"]) == ({"queued": 1}, "its pilot on node was killed")


def test_a_result_that_cites_a_blob_which_was_never_uploaded_is_not_accepted(pool):
    bundle, pilot = pool.submit(), pool.pilot()
    pilot.end_all(files={"digest": "0" * 64, "size": 1}).sync()
    assert (pool.task(bundle)["state"], pool.task(bundle)["attempts"]) == ("running", 2)


def test_one_token_cannot_speak_for_anothers_pilot(pool):
    first, second = pool.pilot(), pool.pilot()
    with pytest.raises(ForbiddenError):
        second.deliver(first.request())


def test_another_protocol_is_named_in_the_refusal(pool):
    pilot = pool.pilot()
    with pytest.raises(InputError, match="speaks protocol 99"):
        pilot.deliver(pilot.request() | {"protocol": 99})


def test_new_work_wakes_only_as_many_pilots_as_it_fills(pool):
    for _ in range(5):
        pool.pilot(cpus=2)
    pool.submit(3)
    pool.do(wake_for_work, pool.broker)
    assert sum(session.wakeup.is_set() for session in pool.broker.pool.sessions.values()) == 2


@pytest.mark.parametrize("seed", seeds(15, usual=5))
def test_every_task_is_done_once_whatever_happens_to_messages(pool, seed):
    chance = random.Random(seed)
    bundle, pilots, delayed = pool.submit(40), [pool.pilot(cpus=2) for _ in range(3)], []

    def work(pilot):
        for task in pilot.told_to_stop:
            if task.grant in pilot.holdings.running or task.grant in pilot.holdings.waiting:
                pilot.end(task, "stopped")
        pool.now += chance.choice((0.01, 2))
        pilot.end_all().start_what_fits()

    def hold_and_release(pilot):
        index = chance.randrange(40)
        pool.act(Cause.HELD, bundle, index)
        pool.act(Cause.RELEASED, bundle, index)

    mishaps = [
        lambda pilot: pilot.deliver(pilot.request()),
        lambda pilot: delayed.append((pilot, pilot.request())),
        lambda pilot: [sender.deliver(request) for sender, request in delayed[-2:]],
        lambda pilot: pool.pass_time(LEASE / 2),
        lambda pilot: pool.restart(),
        hold_and_release,
    ]
    for _ in range(100):
        chance.choice([work, lambda pilot: pilot.sync(), chance.choice(mishaps)])(chance.choice(pilots))
        pool.check()
    for _ in range(40):
        for pilot in pilots:
            work(pilot.sync())
    assert pool.states(bundle) == {"done": 40}


def test_a_lease_whose_expiry_could_not_be_written_expires_later(pool):
    bundle = pool.submit()
    pool.pilot()

    def expire_and_fail(tx):
        age_leases(tx, pool.broker, LEASE + 1)
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        pool.do(expire_and_fail)
    assert pool.states(bundle) == {"running": 1}
    pool.pass_time(LEASE + 1)
    assert pool.states(bundle) == {"queued": 1}
