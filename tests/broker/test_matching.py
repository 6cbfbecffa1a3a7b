"""Which tasks a pilot gets."""

import pytest

from support.pool import simulate
from towline_broker.scheduling.demand import set_limit
from towline_broker.store import tables
from towline_core.errors import InputError
from towline_wire.template import INDEX, text_hole, value_hole
from towline_wire.units import GB


@pytest.mark.parametrize(
    "needs, at_once",
    [
        ({}, 8),
        ({"cpus": 3}, 2),
        ({"memory": 5 * GB}, 3),
        ({"disk": 25 * GB}, 4),
        ({"gpus": 1}, 2),
        ({"mpi_ranks": 4}, 2),
        ({"mpi_ranks": 2, "memory": 8 * GB}, 1),
        ({"memory": "ifThenElse(MemoryUsage =!= undefined, MemoryUsage * 2, RequestCpus * 4096)"}, 4),
        ({"cpus": 9}, 0),
        ({"gpus": 3}, 0),
    ],
)
def test_tasks_are_packed_by_their_requests(pool, needs, at_once):
    pool.submit(20, **needs)
    pilot = pool.pilot(cpus=8, memory=16 * GB, gpus=2)
    assert (len(pilot.running), len(pilot.holdings.waiting)) == (at_once, 0)


def test_busy_gpus_leave_the_other_cores_to_others(pool):
    pool.submit(10, gpus=1)
    pool.submit(10)
    pilot = pool.pilot(cpus=8, gpus=2).sync()
    assert [bundle for bundle, _ in pilot.running] == [1] * 2 + [2] * 6
    assert sorted(gpu for task in pilot.holdings.running.values() for gpu in task.gpus) == ["0", "1"]


def test_requests_may_differ_from_task_to_task(pool):
    bundle = pool.submit(4, rows=[[1], [8], [1], [8]], cpus=value_hole(0))
    assert pool.pilot(cpus=4).running == [(bundle, 0), (bundle, 2)]
    assert len(pool.rows(tables.task_groups.select())) == 2


def test_a_request_that_is_no_number_is_refused(pool):
    with pytest.raises(InputError, match=r"request_cpus = TARGET\.Cpus comes to undefined"):
        pool.submit(cpus="TARGET.Cpus")


def test_no_task_starts_without_enough_time_left(pool):
    pilot = pool.pilot(walltime=50)
    pool.pass_time(30)
    pool.submit(expected_runtime=25)
    short = pool.submit(expected_runtime=15)
    assert pilot.sync().running == [(short, 0)]


def test_a_new_pilot_takes_a_task_that_needs_its_whole_wall_time(pool):
    pilot = pool.pilot(walltime=100)
    pool.pass_time(2)
    pool.submit(expected_runtime=101)
    whole = pool.submit(expected_runtime=100)
    assert pilot.sync().running == [(whole, 0)]


def test_run_time_is_learned_from_finished_tasks(pool):
    pool.submit(2)
    pilot = pool.pilot(walltime=50)
    pool.pass_time(30)
    assert pilot.end_all().sync().running == []


def test_short_tasks_are_stocked_ahead_and_long_ones_are_not(pool):
    for runtime, stocked in ((0.01, range(90, 101)), (5, [0])):
        bundle, pilot = (
            pool.submit(2000, sites=["local"], requirements=f"Speed == {runtime}"),
            pool.pilot(attributes={"Speed": runtime}),
        )
        for _ in range(40):
            pool.now += runtime
            pilot.end_all().sync()
        assert pilot.running[0][0] == bundle
        assert len(pilot.holdings.waiting) in stocked


def test_tasks_behind_one_that_turns_out_long_go_to_another_pilot(pool):
    bundle, pilot = pool.submit(10), pool.pilot()
    for _ in range(3):
        pool.now += 0.01
        pilot.end_all().sync()
    pool.pass_time(4)
    for task in pilot.holdings.surplus(pool.now):
        pilot.end(task)
    assert not pilot.sync().holdings.waiting
    assert pool.pilot().running == [(bundle, 4)]


@pytest.mark.parametrize(
    "requirements, matches",
    [
        ('OpSys == "LINUX" && Memory >= 8192 && Cpus == 1', True),
        ("TARGET.Memory > 8192", False),
        ("HasSingularity && HasMPI", True),
        ('GLIDEIN_Site == "local" && Machine == "node"', True),
        ("Licensed && Speed == MY.Wanted", True),
        ("HasStaging", False),
        ("HasStaging =!= true", True),
        ("1 / 0", False),
    ],
)
def test_requirements_read_the_pilots_attributes(pool, requirements, matches):
    pool.submit(requirements=requirements, attributes={"Wanted": "6"})
    pilot = pool.pilot(attributes={"OpSys": "LINUX"}, expressions={"Licensed": "true", "Speed": "2 * 3"})
    assert bool(pilot.running) == matches


def test_a_pilots_start_expression_reads_the_task(pool):
    pool.submit(attributes={"Project": '"other"'})
    ours = pool.submit(attributes={"Project": '"ours"'})
    assert pool.pilot(cpus=2, expressions={"Start": 'TARGET.Project == "ours" && Owner == "alice"'}).running == [
        (ours, 0)
    ]


def test_a_match_that_read_the_clock_expires(pool):
    bundle = pool.submit(requirements=f"time() > {pool.now + 20}")
    pilot = pool.pilot()
    assert pilot.running == []
    pool.pass_time(21)
    assert pilot.sync().running == [(bundle, 0)]


def test_attributes_split_groups_only_if_something_reads_them(pool):
    attributes = {"Sample": text_hole([INDEX])}
    pool.submit(50, attributes=attributes, cpus=64)
    assert len(pool.rows(tables.task_groups.select())) == 1
    by_attribute = pool.submit(3, attributes=attributes, requirements="Sample == 1")
    by_index = pool.submit(3, requirements="ProcId == 2")
    assert pool.pilot(cpus=8).running == [(by_attribute, 1), (by_index, 2)]


def test_rank_leaves_tasks_to_better_pilots_that_have_room(pool):
    small, large = pool.pilot(cpus=2, memory=GB), pool.pilot(cpus=2, memory=64 * GB)
    pool.submit(3, rank="Memory")
    assert (len(small.sync().running), len(large.sync().running)) == (1, 2)


def test_rank_does_not_wait_for_a_pilot_that_has_gone_quiet(pool):
    small, _ = pool.pilot(memory=GB), pool.pilot(memory=64 * GB)
    pool.submit(rank="Memory")
    pool.pass_time(3)
    assert small.sync().running


def test_late_values_come_from_the_matched_pilot(pool):
    args = ["$$(Cpus)", "$$(Missing:none)", text_hole(["$$([", INDEX, " + Cpus * 10])"]), "$$([MY.Tag])"]
    pool.submit(2, command={"args": args}, attributes={"Tag": '"x y"'}, late_values=True)
    running = pool.pilot(cpus=2).holdings.running.values()
    assert [task.command["args"] for task in running] == [["2", "none", "20", "x y"], ["2", "none", "21", "x y"]]


def test_a_late_value_that_the_pilot_lacks_holds_the_task(pool):
    bundle = pool.submit(command={"args": ["$$(Missing)"]}, late_values=True)
    assert pool.pilot().running == []
    assert (pool.task(bundle)["state"], "$$(Missing) has no value" in pool.task(bundle)["reason"]) == ("held", True)


def test_a_concurrency_limit_holds_across_bundles_and_pilots(pool):
    pool.do(set_limit, "MATLAB", 5)
    pool.submit(1, concurrency_limits={"matlab": 2})
    pool.submit(10, concurrency_limits={"matlab": 1})
    pilots = [pool.pilot(cpus=3), pool.pilot(cpus=3)]
    assert [len(pilot.running) for pilot in pilots] == [3, 1]


def test_max_materialize_caps_even_short_tasks(pool):
    bundle = pool.submit(30, max_materialize=2)
    pilot = pool.pilot(cpus=8)
    assert max(map(len, simulate(pool, [pilot], 1, lambda bundle: 0.01))) == 2
    assert pool.states(bundle) == {"done": 30}


def test_an_edit_lets_a_task_fit(pool):
    bundle, pilot = pool.submit(2, cpus=8), pool.pilot(cpus=4)
    assert pool.edit(bundle, 1, cpus=2) == 1
    assert pilot.sync().running == [(bundle, 1)]


def test_a_pilot_serves_only_its_owner_unless_it_names_others(pool):
    bundle = pool.submit(user="bob")
    assert pool.pilot().running == pool.pilot(users=["carol"]).running == []
    assert pool.pilot(users=["bob"]).running == [(bundle, 0)]


def test_a_bare_task_binds_its_pilot_to_that_user_for_good(pool):
    pool.submit(user="bob")
    pilot = pool.pilot(cpus=4, users=["bob", "carol"]).end_all().sync()
    pool.submit(user="carol", container=True)
    pool.restart()
    assert pilot.sync().running == []


def test_containers_share_a_pilot_but_no_bare_task_joins_them(pool):
    pool.submit(user="bob", container=True)
    pool.submit(user="carol", container=True)
    pilot = pool.pilot(cpus=4, users=["bob", "carol"])
    pool.submit(user="carol")
    assert pilot.sync().running == [(1, 0), (2, 0)]


def test_trusted_users_share_a_pilot(pool):
    pool.submit(user="bob")
    pool.submit(user="carol")
    assert pool.pilot(cpus=2, trusted=True).running == [(1, 0), (2, 0)]


@pytest.mark.parametrize(
    ("needs", "pilot", "is_run"),
    [
        ({"shared_paths": ["/data/x"]}, {"shared_paths": ["/data"]}, True),
        ({"shared_paths": ["/database"]}, {"shared_paths": ["/data"]}, False),
        ({"shared_paths": ["/data"]}, {}, False),
        ({"shared_paths": ["/data"], "assumes_shared": True}, {}, True),
        ({"schemes": ["osdf"]}, {"attributes": {"HasFileTransferPluginMethods": "http,osdf"}}, True),
        ({"schemes": ["osdf"]}, {}, False),
        ({"container": True, "image_kind": "sif"}, {"images": ["registry", "folder"]}, False),
        ({"container": True, "image_kind": "folder"}, {"images": ["registry", "folder"]}, True),
    ],
)
def test_a_task_goes_only_where_its_files_and_its_image_can_be_had(pool, needs, pilot, is_run):
    bundle = pool.submit(**needs)
    assert bool(pool.pilot(**pilot).running) == is_run
    assert is_run or pool.why(bundle)[0].kind == "no_match"


def test_a_task_with_inputs_of_its_own_is_granted_shortly_before_its_lane_is_free(pool):
    bundle = pool.submit(3, own_inputs=True, expected_runtime=600)
    pilot = pool.pilot()
    pool.now += 500
    assert not pilot.sync().holdings.waiting
    pool.now += 50
    assert [grant[1] for grant in pilot.sync().sync().holdings.waiting] == [1]
    pool.now += 50
    assert pilot.holdings.surplus(pool.now) == []
    pilot.end_all().start_what_fits()
    assert (pilot.sync().running, pilot.holdings.waiting) == ([(bundle, 1)], {})


def test_none_is_granted_ahead_of_another_users_turn(pool):
    pool.submit(3, own_inputs=True, expected_runtime=30)
    pool.submit(3, user="bob")
    pilot = pool.pilot(trusted=True)
    assert (pilot.running, pilot.sync().holdings.waiting) == ([(1, 0)], {})


def test_a_pilot_that_has_the_inputs_is_preferred_but_not_waited_for(pool):
    cold, warm = pool.pilot(), pool.pilot()
    request = warm.request() | {"cached": ["genome"]}
    warm.holdings.apply(request, warm.deliver(request), pool.now)
    bundle = pool.submit(bulky=["genome"])
    assert (cold.sync().running, warm.sync().running) == ([], [(bundle, 0)])
    second = pool.submit(bulky=["genome"])
    assert cold.sync().running == [(second, 0)]
