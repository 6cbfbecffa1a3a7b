"""Which tasks get a duplicate and where, from plain values."""

import math

import pytest

from towline_broker.duplicates.choice import Running, choose_duplicates
from towline_broker.lifetimes.estimates import Estimate, Staging
from towline_broker.lifetimes.survival import Survival
from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.offers import Offer, Terms
from towline_broker.scheduling.pool import Pool, Session
from towline_broker.tasks.catalog import Group
from towline_broker.tasks.needs import Needs
from towline_core.classad import Ad
from towline_wire.resources import Resources

NOW, HOUR = 1e9, 3600.0
MORTAL = {"estimate": Estimate(Survival((0.0,), (1 / 1800,)))}
SLOW_TO_STAGE = {"estimate": Estimate(staging=Staging({"data": HOUR}, 5))}


def chosen(elapsed, home, spares, *, samples=9, others=()):
    """Hour-long tasks have run so long on pilot 0. Gives each duplicate's task and pilot."""
    group, pool = Group(1, 1, 1, "alice", Needs(duplicate_stragglers=True, bulky=["data"])), Pool()
    for number, traits in enumerate([home, *spares]):
        room = Resources(traits.get("cpus", 1), 0)
        offer = Offer("site", Terms(None), room, Ad({}), estimate=traits.get("estimate"))
        session = Session(
            number, str(number), 1, 1, traits.get("host", f"n{number}"), site_id=1, working=True, offer=offer
        )
        session.deadline, session.cached = NOW + traits.get("left", math.inf), frozenset(traits.get("cached", ()))
        pool.add(session)
    pool.book(pool.sessions[0], {group: len(elapsed)}, None)
    queue = Queue([Demand(group, 0, len(elapsed), samples, HOUR, HOUR), *others])
    running = [Running(1, index, 0, NOW - seconds) for index, seconds in enumerate(elapsed)]
    return [(each.task.idx, each.session.id) for each in choose_duplicates(running, queue, pool, NOW)]


@pytest.mark.parametrize(
    ("elapsed", "home", "spares", "expected"),
    [
        ([1.9 * HOUR], {}, [{}], []),
        ([2.1 * HOUR, 3 * HOUR], {}, [{}], [(1, 1)]),
        ([2.1 * HOUR], {}, [MORTAL, {}], [(0, 2)]),
        ([2.1 * HOUR], {}, [SLOW_TO_STAGE], []),
        ([2.1 * HOUR], {}, [SLOW_TO_STAGE, {**SLOW_TO_STAGE, "cached": ["data"]}], [(0, 2)]),
        ([2.1 * HOUR], {}, [{"host": "n0"}, {"left": 600}], []),
        ([600], MORTAL, [{}], [(0, 1)]),
        ([3000], MORTAL, [{}], []),
        ([600], MORTAL, [MORTAL], []),
        ([600], {"left": 2000}, [{}], [(0, 1)]),
    ],
    ids=[
        *("not slow yet", "the oldest first", "the steadier pilot", "staging eats the gain", "where its data is"),
        *("neither its own node nor one about to end", "unlikely to finish", "nearly there", "no better elsewhere"),
        "the wall time comes first",
    ],
)
def test_the_choice(elapsed, home, spares, expected):
    assert chosen(elapsed, home, spares) == expected


def test_another_pilot_on_its_own_node_is_the_last_resort():
    beside = {"host": "n0"}
    assert chosen([3.9 * HOUR], {}, [beside]) == []
    assert chosen([4.1 * HOUR], {}, [beside]) == [(0, 1)]
    assert chosen([4.1 * HOUR], {}, [beside, {}]) == [(0, 2)]
    assert chosen([600], {"left": 2000}, [beside]) == [(0, 1)]


def test_its_own_pilot_gets_no_duplicate_though_it_has_room():
    assert chosen([9 * HOUR], {"cpus": 2}, []) == []


def test_the_quickest_few_of_a_group_make_no_stragglers_of_the_rest():
    assert chosen([3 * HOUR] * 3, {}, [{}], samples=2) == []


@pytest.mark.parametrize(("bundle", "cpus", "expected"), [(1, 8, []), (2, 1, []), (2, 8, [(0, 1)])])
def test_queued_tasks_of_its_own_bundle_or_that_could_use_the_room_come_first(bundle, cpus, expected):
    other = Demand(Group(2, bundle, 1, "alice", Needs(cpus=cpus)), 1)
    assert chosen([3 * HOUR], {}, [{}], others=[other]) == expected
