"""What is asked of sites, and what is given back."""

import pytest

from support.pool import LEASE
from towline_broker.sites import allocations, management
from towline_core.lifecycle import Cause
from towline_core.site import Shape, SiteSpec
from towline_sites import Job, SiteError
from towline_wire.units import GB

SHORT, LONG = Shape(4, 600), Shape(4, 7200)


def test_demand_becomes_just_enough_allocations(pool):
    site = pool.site()
    assert site.provision() == []
    pool.submit(7)
    assert len(site.provision()) == 2
    assert site.provision() == []


def test_s2_the_cap_holds_whatever_state_the_jobs_are_in(pool):
    site = pool.site(max_allocations=2)
    pool.submit(100)
    site.provision()
    for state in ("pending", "unknown", "ending"):
        site.jobs = {tag: Job(job.id, state) for tag, job in site.jobs.items()}
        site.poll()
        assert site.provision() == []


def test_a_new_site_is_tried_before_it_is_filled(pool):
    site = pool.site()
    pool.submit(100)
    assert len(site.provision()) == 3
    site.start()
    assert len(site.provision()) == 7


def test_s1_tasks_that_are_held_or_fit_no_shape_cause_no_allocation(pool):
    site = pool.site(Shape(4, 3600, 8 * GB))
    for needs in ({"hold": True}, {"cpus": 5}, {"memory": 9 * GB}, {"gpus": 1}, {"expected_runtime": 4000}):
        pool.submit(**needs)
    pool.submit(requirements="HasStaging")
    pool.submit(sites=["elsewhere"])
    pool.submit(user="bob")
    assert site.provision() == []
    assert [pool.why(bundle)[0].kind for bundle in range(1, 9)] == ["held", *["no_match"] * 7]


@pytest.mark.parametrize("needs", [{"memory": 2 * GB}, {"gpus": 1}, {"expected_runtime": 300}])
def test_s3_spare_capacity_counts_only_if_the_task_fits_it(pool, needs):
    site = pool.site(Shape(4, 3600, 32 * GB, gpus=1))
    pilot = pool.pilot(cpus=4, memory=GB, walltime=600)
    pool.now += 400
    pilot.sync()
    pool.submit(3)
    assert site.provision() == []
    pool.submit(**needs)
    assert len(site.provision()) == 1


def test_an_unknown_run_time_asks_for_the_longest_shape_and_a_known_one_for_what_it_needs(pool):
    site = pool.site(SHORT, LONG)
    pool.submit(4)
    assert site.provision() == [LONG]
    pool.submit(4, expected_runtime=60)
    assert site.provision() == [SHORT]


def test_the_smallest_shape_that_takes_the_tasks_is_chosen_and_gpus_only_when_needed(pool):
    small, large, gpu = Shape(2, 600), Shape(16, 600), Shape(32, 7200, gpus=1)
    site = pool.site(gpu, large, small)
    pool.submit(17)
    assert site.provision() == [large, small]
    pool.submit(gpus=1)
    assert site.provision() == [gpu]


def test_each_node_of_a_shape_counts(pool):
    site = pool.site(Shape(4, 600, nodes=2))
    pool.submit(8)
    assert len(site.provision()) == 1
    site.start()
    assert site.provision() == []


def test_work_that_is_nearly_done_brings_no_allocation(pool):
    pool.submit(100)
    pilot = pool.pilot()
    pool.now += 0.01
    pilot.end_all().sync()
    assert pool.site().provision() == []


def test_queued_allocations_that_are_no_longer_needed_are_cancelled(pool):
    site, bundle = pool.site(), pool.submit(12)
    site.provision()
    for index in range(5):
        pool.act(Cause.CANCELLED, bundle, index)
    assert site.to_cancel() == ["3"]
    pool.act(Cause.CANCELLED, bundle)
    assert site.to_cancel() == ["1", "2", "3"]


def test_s4_a_submission_that_timed_out_is_adopted_and_not_repeated(pool):
    site = pool.site()
    pool.submit()
    request = site.step().order
    pool.do(allocations.record_refusal, pool.broker, request.tag, SiteError("timed out", uncertain=True))
    pool.restart()
    pool.now += 600
    site.jobs = {request.tag: Job("77", "pending")}
    site.poll()
    assert site.provision() == []
    pool.act(Cause.CANCELLED, 1)
    assert site.to_cancel() == ["77"]


def test_s6_one_listing_without_a_job_proves_nothing_but_two_free_its_tasks(pool):
    site, bundle = pool.site(), pool.submit()
    site.provision()
    site.start()
    site.jobs.clear()
    site.poll()
    assert pool.states(bundle) == {"running": 1}
    site.poll()
    assert pool.task(bundle)["reason"] == "its pilot on node ended with its allocation"
    assert len(site.provision()) == 1


def test_s6_a_requeued_job_is_a_new_pilot_in_the_same_place(pool):
    site, bundle = pool.site(max_allocations=1), pool.submit()
    site.provision()
    first = site.start()
    first.leave()
    site.jobs = {tag: Job(job.id, "pending", "BeginTime") for tag, job in site.jobs.items()}
    site.poll()
    assert (site.provision(), site.to_cancel()) == ([], [])
    assert site.start().running == [(bundle, 0)]
    assert pool.task(bundle)["attempts"] == 2


def test_s8_reaching_the_wall_time_is_no_failure_of_the_site(pool):
    site = pool.site(SHORT, max_allocations=1)
    pool.submit(100, expected_runtime=10)
    for _ in range(5):
        assert site.provision() == [SHORT]
        site.start(-1).end_all().sync().leave("walltime")
        site.lose_all_jobs("CANCELLED DUE TO TIME LIMIT")
    assert site.show()["last_error"] is None


def test_s8_a_site_whose_pilots_fail_at_start_is_backed_off_until_one_joins(pool):
    site = pool.site()
    pool.submit(100)
    for _ in range(40):
        site.provision()
        site.lose_all_jobs("module: command not found")
        pool.pass_time(1)
    assert len(site.requests) == 4
    assert "module: command not found" in site.show()["last_error"]
    assert "module: command not found" in pool.why(1)[0].message
    pool.pass_time(LEASE)
    assert len(site.provision()) == 1
    site.start(-1)
    assert len(site.provision()) == 9


def test_s8_a_site_that_worked_before_is_tried_as_carefully_and_one_wave_of_failures_is_no_long_pause(pool):
    site = pool.site(max_allocations=20)
    pool.submit()
    site.provision()
    site.start().end_all().leave()
    site.lose_all_jobs()
    pool.submit(500)
    assert len(site.provision()) == 3
    pool.pass_time(61)
    assert len(site.provision()) == 17
    site.lose_all_jobs("module: command not found")
    assert site.show()["next_try_in"] == 20


def test_a_site_is_not_asked_again_for_what_its_first_pilot_could_not_do(pool):
    site = pool.site()
    pool.submit(container=True)
    pool.submit(requirements='OpSys == "WINDOWS"')
    assert len(site.provision()) == 1
    site.start(containers=False, attributes={"OpSys": "LINUX"}).leave()
    site.lose_all_jobs()
    pool.pass_time(3600)
    assert site.provision() == []


def test_a_wall_time_kill_raises_the_estimate_and_the_longest_shape_is_the_last_try(pool):
    site, bundle = pool.site(SHORT, LONG), pool.submit(expected_runtime=60)
    for shape in (SHORT, LONG):
        assert site.provision() == [shape]
        pilot = site.start(-1)
        pool.now += shape.walltime * 0.95
        pilot.leave("walltime")
        site.lose_all_jobs()
    task = pool.task(bundle)
    assert (task["state"], task["attempts"]) == ("held", 2)
    assert task["reason"] == "outgrew every shape: it was stopped by the longest wall time, 2h"
    assert site.provision() == []


def test_a_task_that_started_late_in_a_pilots_life_gets_a_whole_one(pool):
    old = pool.pilot(walltime=50)
    pool.pass_time(40)
    bundle = pool.submit()
    old.sync()
    pool.pass_time(9)
    old.leave("walltime")
    assert pool.states(bundle) == {"queued": 1}
    assert pool.pilot(walltime=50).running == [(bundle, 0)]


def test_a_runs_site_changes_no_other_of_the_same_name(pool):
    def save(shape, standing):
        spec = SiteSpec("cluster", "slurm", (shape,))
        return pool.do(management.save_site, pool.broker, pool.user("alice"), spec, standing=standing)

    assert [save(SHORT, True), save(LONG, False), save(SHORT, False), save(LONG, False), save(LONG, True)] == [
        1,
        2,
        1,
        2,
        1,
    ]


def test_nothing_is_asked_for_while_the_brokers_disk_is_full(pool):
    site = pool.site()
    pool.submit()
    pool.broker.room.shortage = "the disk is full"
    assert site.provision() == []
    pool.broker.room.shortage = None
    assert len(site.provision()) == 1
