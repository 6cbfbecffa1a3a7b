"""A commit that fails leaves nothing behind in the broker's memory."""

import sqlite3

import pytest
import sqlalchemy as sa

from support.pool import LEASE
from towline_broker.pilots.sync import Call, sync_together
from towline_broker.store.room import StoreError
from towline_core.site import Shape
from towline_wire.units import GB


def sync_in_vain(pool, pilot):
    def job(tx):
        sync_together(tx, pool.broker, [Call(pilot.caller, pilot.request())])
        raise sa.exc.OperationalError("COMMIT", None, sqlite3.OperationalError("disk I/O error"))

    with pytest.raises(StoreError):
        pool.do(job)


@pytest.fixture
def site(pool):
    """With one allocation of two nodes, and a task that needs both."""
    site = pool.site(Shape(4, 3600, 8 * GB, nodes=2))
    pool.submit(mpi_ranks=6, command={"executable": "solve"})
    site.provision()
    return site


def test_a_pilot_whose_arrival_was_undone_is_not_its_own_peer(pool, site):
    first = site.start(host="n1", joined=False)
    sync_in_vain(pool, first)
    assert first.sync().running == []
    second = site.start(host="n2")
    assert first.sync().running == second.running == [(1, 0)]


def test_a_lost_pilot_whose_return_was_undone_gets_no_seat(pool, site):
    lost = site.start(host="n1")
    pool.pass_time(LEASE + 1)
    sync_in_vain(pool, lost)
    sync_in_vain(pool, lost)
    assert site.start(host="n2").running == []


def test_cores_that_were_granted_in_vain_do_not_count_against_their_user(pool):
    pool.submit(4)
    pilot = pool.pilot(cpus=4, joined=False)
    sync_in_vain(pool, pilot)
    assert len(pilot.sync().running) == pool.broker.pool.user_cores.total() == 4
