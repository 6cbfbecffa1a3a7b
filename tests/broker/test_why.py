"""What `why` says, for every way of waiting."""

import asyncio
import hashlib

import pytest

from towline_broker.accounts import set_group_weight
from towline_broker.scheduling.demand import set_limit
from towline_broker.sites import allocations, management
from towline_broker.store.room import StoreError
from towline_core.lifecycle import Cause
from towline_core.site import Shape
from towline_sites import SiteError
from towline_wire.units import GB


def said(pool, bundle, index=None):
    return [(reason.kind, reason.count, reason.message) for reason in pool.why(bundle, index)]


def test_nothing_is_connected(pool):
    (reason,) = pool.why(pool.submit(3))
    assert (reason.count, reason.message, reason.stuck) == (3, "no pilot is connected and no site is registered", True)
    assert "towline pilot" in reason.fix


@pytest.mark.parametrize(
    "needs, message",
    [
        ({"memory": 64 * GB}, "asks 64 GB of memory; the largest shape has 32 GB"),
        ({"cpus": 12}, "asks 12 CPUs; the largest shape has 8 CPUs"),
        ({"mpi_ranks": 16}, "asks 16 CPUs for its 16 ranks; the largest shape has 8 CPUs"),
        ({"gpus": 1}, "asks 1 GPU; the largest pilot has 0 GPUs"),
        ({"expected_runtime": 9000}, "needs 2h30m to run; the longest shape has 2h"),
    ],
)
def test_the_nearest_fit(pool, needs, message):
    pool.site(Shape(4, 600, 16 * GB), Shape(8, 7200, 32 * GB))
    pool.pilot(walltime=60)
    assert said(pool, pool.submit(**needs)) == [
        ("no_match", 1, f"{message}, which rules out 1 pilot and 1 site (cluster)")
    ]


@pytest.mark.parametrize(
    "needs, pilot, message",
    [
        ({"disk": 200 * GB}, {}, "asks 200 GB of disk; the largest pilot has 100 GB, which rules out 1 pilot"),
        (
            {"container": True},
            {"containers": False},
            "needs a container runtime for its image, which rules out 1 pilot",
        ),
        ({"mpi_ranks": 1}, {"mpi": False}, "needs an MPI launcher (mpiexec), which rules out 1 pilot"),
        ({"sites": ["mlp"]}, {}, "sites = mlp rules out 1 pilot"),
        ({"user": "bob"}, {}, "serving only other users rules out 1 pilot"),
        (
            {},
            {"expressions": {"Start": 'true && Project == "x"'}},
            'it is declined by 1 pilot, whose start expression needs Project == "x"',
        ),
    ],
)
def test_what_rules_a_pilot_out(pool, needs, pilot, message):
    pool.pilot(**pilot)
    assert said(pool, pool.submit(**needs)) == [("no_match", 1, message)]


def test_each_clause_with_how_many_it_rules_out(pool):
    pool.site()
    for system in ("LINUX", "macOS", "macOS", "macOS"):
        pool.pilot(attributes={"OpSys": system})
    (reason,) = pool.why(pool.submit(requirements='OpSys == "LINUX" && HasStaging'))
    assert [reason.message, *reason.details] == [
        "the requirement HasStaging rules out 4 pilots and 1 site (cluster): none advertises HasStaging",
        'the requirement OpSys == "LINUX" rules out 3 pilots: OpSys is "macOS"',
    ]


def test_busy_pilots(pool):
    first, second = pool.submit(2), pool.submit()
    pool.pilot()
    assert said(pool, first) == [("busy", 1, "every pilot that fits (1) is busy with this bundle")]
    assert said(pool, second) == [("busy", 1, "every pilot that fits (1) is busy, with your bundle 1")]


def test_a_higher_priority(pool):
    low, _ = pool.submit(), pool.submit(2, priority=5)
    pool.pilot()
    assert said(pool, low) == [
        ("priority", 1, "every pilot that fits (1) is busy; tasks of bundle 2 have a higher priority")
    ]


def test_a_share(pool):
    pool.do(set_group_weight, "physics", 3)
    pool.user("bob", group="physics")
    bundle, _ = pool.submit(10, user="bob"), pool.submit(10, user="carol")
    pool.pilot(cpus=8, trusted=True)
    ((kind, count, message),) = said(pool, bundle)
    assert (kind, count) == ("share", 4)
    assert "you have 6 of the 8 cores in use" in message
    assert "your group physics has weight 3" in message


def test_a_pilot_that_is_bound_to_another_user(pool):
    pool.submit(user="bob")
    pool.pilot(cpus=2, users=["bob", "carol"])
    assert "other users' bare tasks" in said(pool, pool.submit(user="carol"))[0][2]


def test_a_pilot_that_drains_for_it(pool):
    pool.submit()
    pilot, wide = pool.pilot(cpus=2), pool.submit(cpus=2)
    pilot.sync()
    assert said(pool, wide) == [("draining", 1, "room is being kept for it on 1 pilot, as other tasks end")]


def test_too_little_time_left(pool):
    pool.pilot(walltime=50)
    pool.pass_time(30)
    assert said(pool, pool.submit(expected_runtime=40)) == [("time", 1, "needs 40s; no pilot has more than 20s left")]


def test_a_pilot_that_is_about_to_take_it_or_has(pool):
    pilot, bundle = pool.pilot(), pool.submit()
    assert said(pool, bundle) == [("starting", 1, "a pilot has room, and is being called")]
    pilot.deliver(pilot.request())
    assert (
        said(pool, bundle)
        == said(pool, bundle, 0)
        == [("starting", 1, "with a pilot, which is fetching inputs or about to start")]
    )


def test_its_last_attempt_is_being_stopped(pool):
    bundle = pool.submit()
    pool.pilot()
    pool.act(Cause.HELD, bundle)
    pool.act(Cause.RELEASED, bundle)
    assert said(pool, bundle, 0) == [("starting", 1, "its last attempt is being stopped")]


def test_caps(pool):
    pool.do(set_limit, "matlab", 2)
    limited, throttled = pool.submit(5, concurrency_limits={"matlab": 1}), pool.submit(5, max_materialize=1)
    pool.pilot(cpus=8)
    assert said(pool, limited) == [("cap", 3, "needs 1 of the concurrency limit matlab, which is 2, with 2 in use")]
    assert said(pool, throttled) == [("cap", 4, "max_materialize lets 1 run at a time")]


def test_the_batch_queues_own_reason_and_then_the_sites_cap(pool):
    site, bundle = pool.site(max_allocations=1), pool.submit(6)
    assert said(pool, bundle)[0][0] == "provisioning"
    site.provision("QOSMaxJobsPerUserLimit")
    site.poll()
    message = "1 allocation waiting in the queue of site cluster, which says: QOSMaxJobsPerUserLimit"
    assert said(pool, bundle) == [("batch_queue", 6, message)]
    site.start()
    assert said(pool, bundle) == [("cap", 2, "site cluster is at its cap, max_allocations = 1")]
    assert pool.why(bundle)[0].details == ["Also: every pilot that fits (1) is busy with this bundle"]


def test_a_failing_site_is_quoted(pool):
    site, bundle = pool.site(), pool.submit(100)
    site.provision()
    site.lose_all_jobs("module: command not found\n")
    (reason,) = pool.why(bundle)
    assert reason.message.endswith("job 3 ended before a pilot joined. It printed:\nmodule: command not found")
    assert (reason.details, reason.stuck) == (["The next try is in 20s."], True)


def test_a_scheduler_that_does_not_answer_is_no_reason_to_give_up(pool):
    site, bundle = pool.site(), pool.submit()
    for _ in range(5):
        pool.pass_time(600)
        site.lose_all_jobs()
        request = site.step().order
        pool.do(allocations.record_refusal, pool.broker, request.tag, SiteError("it is down", uncertain=True))
    (reason,) = pool.why(bundle)
    assert (reason.message, reason.stuck) == ("site cluster does not answer: it is down", False)


def test_holds(pool):
    bundle = pool.submit(3, hold=True)
    pool.act(Cause.RELEASED, bundle, 0)
    pool.act(Cause.HELD, bundle, 0)
    assert said(pool, bundle) == [("held", 2, "submitted with hold = true"), ("held", 1, "held by alice")]
    assert pool.why(bundle, 0)[0].fix == "`towline release 1` lets them run."


def test_failures_are_grouped_by_cause(pool):
    bundle, pilot = pool.submit(4), pool.pilot()
    for result in ({}, {"signal": 9}, {"exit_code": 2}, {"exit_code": 2}):
        pool.now += 2
        pilot.end_all(**result).sync()
    assert [(reason.count, reason.message, reason.task) for reason in pool.why(bundle)] == [
        (2, "exit code 2", 2),
        (1, "killed by signal 9 (SIGKILL)", 1),
    ]


def test_a_task_that_was_interrupted_says_so(pool):
    bundle = pool.submit()
    pool.pilot().leave()
    assert pool.why(bundle, 0)[0].details == ["It is queued again: its pilot on node was evicted."]


def test_a_size_is_not_called_the_largest_when_a_larger_pilot_fails_otherwise(pool):
    pool.pilot(cpus=4, attributes={"Speed": 1})
    pool.pilot(cpus=2, attributes={"Speed": 9})
    (reason,) = pool.why(pool.submit(cpus=4, requirements="Speed > 5"))
    assert reason.details == ["asks 4 CPUs, which rules out 1 pilot; the largest pilot of those has 2 CPUs"]


@pytest.mark.parametrize("requirements, hint", [("Memroy > 1", "Did you mean Memory?"), ("OpSys == LINUX", '"LINUX"')])
def test_a_slip_in_a_requirement_gets_a_hint(pool, requirements, hint):
    pool.pilot(attributes={"OpSys": "LINUX"})
    assert f"{hint})" in pool.why(pool.submit(requirements=requirements))[0].message


def test_a_requirement_that_waits_for_the_clock_is_not_hopeless(pool):
    pool.pilot()
    (reason,) = pool.why(pool.submit(requirements="time() > QDate + 60"))
    assert (reason.kind, reason.stuck) == ("not_yet", False)


def test_a_limit_that_is_too_small_for_one_task(pool):
    pool.do(set_limit, "db", 2)
    pool.pilot()
    (reason,) = pool.why(pool.submit(concurrency_limits={"db": 3}))
    assert (reason.message, reason.stuck) == ("needs 3 of the concurrency limit db, which is 2", True)


def test_a_newcomer_is_told_that_they_are_next_and_a_low_priority_is_not_blamed_on_others(pool):
    pool.submit(10, user="bob")
    pool.submit(10, user="carol")
    pool.pilot(cpus=4, trusted=True)
    assert "you are next" in pool.why(pool.submit(user="dave"))[0].message
    assert pool.why(pool.submit(user="bob", priority=-1))[0].kind == "priority"


def test_a_hold_that_a_rule_will_release(pool):
    release = "NumJobStarts < 2 && time() - EnteredCurrentStatus > 300"
    bundle, pilot = pool.submit(policy={"on_exit_hold": "true", "periodic_release": release}), pool.pilot()
    pilot.end_all().sync()
    assert [reason.kind for reason in pool.why(bundle)] == ["releasing", "held"]
    pool.act(Cause.RELEASED, bundle)
    pilot.sync().end_all().sync()
    assert [reason.kind for reason in pool.why(bundle)] == ["held"]


def test_an_interrupted_run_is_paused_and_causes_no_allocation(pool):
    site, bundle = pool.site(), pool.submit(8)
    site.provision()
    pilot = site.start()
    pool.do(management.end_run, pool.broker, pool.user("alice"), bundle)
    assert site.to_cancel() == ["2"]
    assert pilot.deliver(pilot.request())["leave"]
    pilot.leave()
    assert site.to_cancel() == ["1", "2"]
    assert (site.provision(), pool.pilot().running) == ([], [])
    assert said(pool, bundle) == [("paused", 8, "its run ended early, so the bundle is paused")]


def test_a_broker_that_cannot_store_outputs(pool, tmp_path):
    async def body():
        yield b""

    bundle, _ = pool.submit(), pool.pilot()
    (tmp_path / "blobs" / "1").write_text("in the way")
    with pytest.raises(StoreError):
        asyncio.run(pool.broker.blobs.receive(1, hashlib.sha256().hexdigest(), body()))
    assert said(pool, bundle) == [
        ("storage", 1, f"the broker cannot store a file in {tmp_path}/blobs: Not a directory")
    ]


@pytest.mark.parametrize(
    "needs, key",
    [({"requirements": "TARGET.GPUs_GlobalMemoryMb >= 81920"}, "gpus_*"), ({"mpi_ranks": 64}, "Lower mpi_ranks")],
)
def test_the_fix_names_the_key_that_the_user_wrote(pool, needs, key):
    pool.pilot()
    assert key in pool.why(pool.submit(**needs))[0].fix


def test_a_task_that_is_being_fetched_for_again_shows_what_went_wrong_before(pool):
    bundle, pilot = pool.submit(), pool.pilot()
    pilot.end_all("error", error="Connection refused", blames_node=True).deliver(pilot.request())
    (reason,) = pool.why(bundle)
    assert (reason.kind, "Connection refused" in reason.details[0]) == ("starting", True)
