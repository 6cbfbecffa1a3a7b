"""What brings a flexible group's start forward."""

import pytest

from support.plans import GPU_NODE, HOUR, NOW, flexible, follow, plain, site, starting
from towline_broker.planner.outlook import Running
from towline_broker.scheduling.demand import Queue
from towline_broker.scheduling.pool import Session
from towline_broker.tasks.catalog import Group

CLEAN_AT_SIX = {0: 500, 6 * HOUR: 50, 40 * HOUR: 50}


def safe_start(demand, *others, at=None, **outlook):
    """In hours from now."""
    plan = follow([demand, *others], [at or site("a", CLEAN_AT_SIX)], **outlook)
    return 0.0 if demand.group.id in plan.pressed else (demand.timing.lapses - NOW) / HOUR


def test_a_window_that_comes_too_late_is_not_waited_for():
    runs = flexible(2, HOUR, 6 * HOUR)
    follow([runs], [site("a", CLEAN_AT_SIX)])
    assert runs.timing is None


@pytest.mark.parametrize("within", [-HOUR, 0.0, HOUR])
def test_a_deadline_that_is_past_or_close_lets_all_go(within):
    late = flexible(2, HOUR, within)
    plan = follow([late], [site("a", CLEAN_AT_SIX)])
    assert (late.timing, plan.pressed) == (None, {late.group.id})


def test_a_task_may_run_half_as_long_again_and_each_wave_is_allowed_for():
    assert 15 < safe_start(flexible(4, 2 * HOUR, 20 * HOUR)) < 20 - 3
    assert 6 < safe_start(flexible(16, 2 * HOUR, 20 * HOUR)) < 20 - 4 * 2 - 1


def test_a_million_tasks_start_in_time():
    wide = site("a", CLEAN_AT_SIX, {"cpus": 100}, max_allocations=10)
    assert 6 < safe_start(flexible(1_000_000, 36.0, 24 * HOUR), at=wide) < 24 - 10


def test_others_that_want_the_same_window_bring_the_start_forward():
    alone = safe_start(flexible(8, HOUR, 20 * HOUR))
    assert safe_start(flexible(8, HOUR, 20 * HOUR), flexible(24, HOUR, 19 * HOUR)) < alone - 6


def test_what_does_not_fit_in_the_window_starts_before_it():
    groups = [flexible(12, HOUR, 12 * HOUR) for _ in range(3)]
    follow(groups, [site("a", CLEAN_AT_SIX)])
    assert any(each.may_start_at("a") for each in groups)


def test_plain_work_that_is_to_be_expected_brings_the_start_forward():
    lately = [plain(4, HOUR) for _ in range(4)]
    alone = safe_start(flexible(16, HOUR, 24 * HOUR))
    assert safe_start(flexible(16, HOUR, 24 * HOUR), recent=lately, remembered=24 * HOUR) < alone - 3


def test_a_single_large_bundle_is_not_expected_again():
    alone = safe_start(flexible(16, HOUR, 24 * HOUR))
    assert safe_start(flexible(16, HOUR, 24 * HOUR), recent=[plain(900, HOUR)], remembered=24 * HOUR) == alone


def test_where_a_site_stays_full_any_other_will_do():
    hog = plain(0, 30 * HOUR)
    full = site("a", CLEAN_AT_SIX, running=[Running(hog.group, 4, NOW)])
    behind = flexible(1, HOUR, 20 * HOUR)
    follow([behind, hog], [full, site("cloud", {0: 900}, {"price": 1.0})])
    assert behind.may_start_at("cloud")


def test_a_backlog_starts_at_once_by_deadline_and_leaves_room_for_plain_work():
    older, urgent = flexible(40, HOUR, 16 * HOUR), flexible(20, HOUR, 10 * HOUR)
    follow([older, urgent, plain(3, HOUR)], [site("a", CLEAN_AT_SIX)])
    assert (starting(older), starting(urgent)) == ({}, {"a": 1})


def test_room_is_made_only_for_a_group_that_is_about_to_be_late():
    def lanes_given(within):
        group = flexible(4, HOUR, within)
        follow([group, plain(3, HOUR, sites=["a"])], [site("a", {0: 50, 2 * HOUR: 500}), site("b", {0: 900})])
        return starting(group)["a"]

    assert (lanes_given(20 * HOUR), lanes_given(3 * HOUR)) == (1, 2)  # the lane that is left, and then the next too


@pytest.mark.parametrize(
    ("within", "age", "is_taken"), [(4 * HOUR, 40 * HOUR, False), (20 * HOUR, 40 * HOUR, True), (4 * HOUR, 60, True)]
)
def test_an_old_pilot_that_a_long_run_would_outlast_gets_only_tasks_that_could_start_again(within, age, is_taken):
    group, (offer,) = flexible(1, HOUR, within), site("a", None).offers.values()
    times = {"deadline": NOW + 1.7 * HOUR, "first_time_left": age + 1.7 * HOUR}
    pilot = Session(1, "pilot", 0, 0, "node", offer=offer, allocation_id=1, **times)
    follow([group], [site("a", {0: 50}, pilots=[pilot], max_allocations=2), site("coal", {0: 900})])
    assert (starting(group), pilot.suits(group, NOW)) == ({"a": 1}, is_taken)


def test_a_task_that_spans_nodes_is_given_time_for_them_to_drain():
    busy = {"at": site("a", CLEAN_AT_SIX, {"nodes": 4}), "recent": [plain(16, 2 * HOUR) for _ in range(5)]}
    narrow = safe_start(flexible(1, HOUR, 24 * HOUR), **busy, remembered=24 * HOUR)
    wide = safe_start(flexible(1, HOUR, 24 * HOUR, mpi_ranks=16), **busy, remembered=24 * HOUR)
    assert wide < narrow - 2


def test_a_long_queue_wait_brings_the_start_forward():
    slow = site("a", CLEAN_AT_SIX, queue_wait=3 * HOUR)
    assert safe_start(flexible(1, HOUR, 20 * HOUR), at=slow) < 20 - 1 - 2 * 3


def test_a_queue_whose_wait_is_unknown_is_given_time():
    soon_clean = site("a", {0: 500, 20: 50})
    assert safe_start(flexible(1, 5.0, 2 * HOUR), at=soon_clean) < 1.6
    assert safe_start(flexible(1, 1.0, 60.0), at=soon_clean) * HOUR < 45


def test_caps_make_tasks_take_turns():
    assert safe_start(flexible(4, 2 * HOUR, 20 * HOUR, max_materialize=1)) < 20 - 8
    licence = {"concurrency_limits": {"matlab": 1}}
    assert safe_start(flexible(1, HOUR, 20 * HOUR, **licence), plain(8, HOUR, **licence), limits={"matlab": 1}) < 11


def test_time_is_left_for_dependants_and_for_theirs():
    parent, child, grandchild = flexible(1, HOUR, 30 * HOUR), plain(4, 3 * HOUR), flexible(4, 3 * HOUR, 24 * HOUR)
    waiting = {parent.group.bundle: [child], child.group.bundle: [grandchild]}
    assert 6 < safe_start(parent, dependants=waiting) < 24 - 3 - 3 - 1


def test_an_old_plan_lets_go_at_the_safe_start():
    waits = flexible(2, HOUR, 20 * HOUR)
    plan = follow([waits], [site("a", CLEAN_AT_SIX)])
    lapses, waits.timing = waits.timing.lapses, None
    Queue([waits]).follow(plan, lapses)
    assert waits.timing is None


def test_nothing_waits_or_is_slowed_on_a_pool_that_could_not_work_off_a_backlog():
    def planned_at(utilisation):
        lately = [flexible(4, HOUR, 0.0, gpus=1) for _ in range(round(72 * utilisation))]
        for number, each in enumerate(lately):
            submitted = NOW - (number + 0.5) * HOUR / utilisation
            needs = each.group.needs.model_copy(update={"finish_by": submitted + 16 * HOUR})
            each.group = Group(each.group.id, each.group.bundle, 1, "ann", needs, submitted)
        new = flexible(2, HOUR, 20 * HOUR, gpus=1)
        gpus = site("a", CLEAN_AT_SIX, GPU_NODE, max_allocations=4, gpu_clocks=True)
        follow([new], [gpus], recent=lately, remembered=72 * HOUR)
        return [(start.new_lanes, start.speed) for start in new.timing.starts.values() if start]

    assert (planned_at(0.3), planned_at(0.85)) == ([], [(2, 1.0)])
