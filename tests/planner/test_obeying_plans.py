"""Granting and provisioning keep to a plan."""

from types import SimpleNamespace

from support.plans import HOUR, NOW, flexible, follow, plain, site
from towline_broker.scheduling.allot import allot
from towline_broker.scheduling.demand import Queue
from towline_broker.scheduling.plan import Start, Timing
from towline_broker.scheduling.pool import Pool, Session
from towline_broker.scheduling.shares import Share, Shares
from towline_broker.sites.provisioner import Room, needed_allocations, wishes
from towline_broker.sites.registry import KnownSite
from towline_broker.sites.situation import Situation

SITES = {name: site(name, None, max_allocations=5) for name in "abc"}


def timed(tasks, kept, **starts):
    demand = flexible(tasks, HOUR, 24 * HOUR)
    demand.timing = Timing(kept, starts, NOW + HOUR)
    return demand


def offer_at(name):
    return next(iter(SITES[name].offers.values()))


def deal(demands, *names):
    """What a new pilot at each of these sites is granted, from a queue that is read afresh for each."""
    pool, granted = Pool(), []
    for number, name in enumerate(names):
        session = Session(number, str(number), 0, 0, "node", offer=offer_at(name), working=True)
        pool.add(session)
        allotment = allot(session, Queue(demands), Shares({1: Share("ann")}), pool, NOW)
        pool.book(session, allotment.lanes, None)
        granted.append([allotment.grants.get(demand.group, 0) for demand in demands])
    return granted


def is_wished_for(name, demand, rooms=()):
    spec, offers = SITES[name].spec, SITES[name].offers
    known = KnownSite(1, 1, "ann", True, False, "active", None, 0.0, spec, offer_at(name).terms, offers, True, None)
    here = Situation(known, SimpleNamespace(setbacks={}, outage=None), [], 0.0, NOW)
    return bool(wishes(here, [], Queue([demand]), list(rooms), {}))


def room_at(name, allocation_id):
    return Room(offer_at(name).resources, offer=offer_at(name), allocation_id=allocation_id)


def test_a_site_gets_no_more_lanes_than_planned_however_many_pilots_ask():
    demand = timed(20, 13, a=Start(6, 6), b=Start(1, 1), c=None)
    assert deal([demand], *"caaabb") == [[0], [4], [2], [0], [1], [0]]


def test_the_tasks_that_are_kept_stay_and_plain_work_takes_the_room():
    assert deal([timed(5, 4, a=Start(4, 4)), plain(9, HOUR)], "a") == [[1, 3]]


def test_a_site_that_the_plan_does_not_name_takes_what_it_can():
    assert deal([timed(5, 5, a=None)], "a", "b") == [[0], [4]]


def test_a_pilot_that_comes_before_the_window_is_kept_but_gets_nothing():
    early = timed(4, 0, a=Start(4, 4, not_before=NOW + 60))
    assert deal([early], "a") == [[0]]
    assert needed_allocations(Queue([early]), [room_at("a", 7)], NOW) == {7}


def test_planned_tasks_go_to_the_fullest_allocation_so_that_another_can_end():
    busy, moves, pilots = plain(0, HOUR), flexible(2, HOUR, 9 * HOUR), []
    for number, lanes in enumerate((1, 2)):
        pilots.append(Session(number, "pilot", 0, 0, "node", offer=offer_at("a"), allocation_id=number))
        pilots[-1].lanes = {busy.group: lanes}
    follow([moves], [site("a", {0: 50}, pilots=pilots, max_allocations=5), site("coal", {0: 700})])
    assert [pilot.suits(moves, NOW) for pilot in pilots] == [False, True]


def test_allocations_are_asked_for_only_where_and_as_far_as_planned():
    demand = timed(20, 14, a=Start(4, 4), b=Start(2, 2), c=None)
    assert [is_wished_for(name, demand) for name in "abc"] == [True, True, False]
    rooms = [room_at("a", 1), room_at("a", 2), room_at("c", 3)]
    assert [is_wished_for(name, demand, rooms) for name in "abc"] == [False, True, False]
    assert needed_allocations(Queue([demand]), rooms, NOW) == {1}
