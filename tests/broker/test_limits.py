"""What becomes of a task that its pilot stopped for going over a limit, and the advice after a bundle."""

import asyncio

import pytest
import sqlalchemy as sa

from towline_broker.store import tables
from towline_broker.tasks.advice import advise
from towline_broker.tasks.periodic import PeriodicJudge
from towline_core.errors import InputError
from towline_core.lifecycle import Cause
from towline_wire.units import GB, MB

DOUBLING = "ifThenElse(MemoryUsage =!= undefined, 2*MemoryUsage, 1024)"


def over(limit="memory", **measures):
    return {"outcome": "error", "exceeded": limit, "error": f"over its {limit}", "signal": 9, **measures}


def granted(pilot):
    (task,) = pilot.holdings.running.values()
    return task


def hold_codes(pool):
    return tuple(pool.rows(sa.select(*tables.tasks.c["hold_code", "hold_subcode"]))[0])


def advice(pool, bundle, count=1):
    return [each.line for each in asyncio.run(advise(pool.broker, bundle, count))]


def test_larger_requests_are_tried_in_order_and_spend_no_retry(pool):
    bundle = pool.submit(memory=GB, retry_memory=[2 * GB, 4 * GB], max_retries=1)
    pilot, requests = pool.pilot(), []
    for result in (over(), over(), {"exit_code": 1}, over()):
        requests.append(granted(pilot).resources.memory // GB)
        pilot.end_all(**result).sync()
    assert (requests, pool.states(bundle), hold_codes(pool)) == ([1, 2, 4, 4], {"held": 1}, (34, 102))


@pytest.mark.parametrize(
    "result, codes, edit",
    [
        (over(peak_memory=1200 * MB), (34, 102), "1.0 request_memory=3GB"),
        (over(peak_memory=5 * GB), (34, 102), "1.0 request_memory=8GB"),
        (over("disk", peak_disk=3 * GB), (34, 104), "1.0 request_disk=6GB"),
        (over("runtime", runtime=600.0), (47, 0), "1 allowed_execute_duration=20m"),
    ],
)
def test_a_task_is_held_with_the_edit_that_gives_it_more(pool, result, codes, edit):
    bundle = pool.submit(memory=GB, disk=GB, max_retries=5, policy={"on_exit_remove": "false"})
    pool.pilot().end_all(**result).sync()
    (reason,) = pool.why(bundle)
    assert (hold_codes(pool), reason.kind, reason.message) == (codes, "held", result["error"])
    assert f"`towline edit {edit}`, then `towline release {edit.split()[0]}`" in reason.fix


def test_many_held_tasks_are_one_reason_whose_edit_suits_the_largest(pool):
    bundle, pilot = pool.submit(30, memory=100 * MB), pool.pilot()
    for index in range(30):
        pilot.end_all(**over(peak_memory=(900 if index == 7 else 130 + index) * MB, error=f"used {index}")).sync()
    (reason,) = pool.why(bundle)
    assert (reason.count, reason.task) == (30, 7)
    assert "`towline edit 1 request_memory=2GB`" in reason.fix


def test_why_says_when_a_larger_request_fits_nowhere(pool):
    retried, pilot = pool.submit(memory=GB, retry_memory=[64 * GB]), pool.pilot()
    pilot.end_all(**over(peak_memory=2 * GB)).sync()
    held = pool.submit(memory=8 * GB)
    pilot.sync().end_all(**over(peak_memory=9 * GB)).sync()
    (reason,) = pool.why(retried)
    assert reason.stuck
    assert reason.message.startswith("its larger request fits nowhere: it asks 64 GB of memory")
    assert reason.details == ["It is queued again: over its memory; retry_request_memory gives it 64 GB."]
    assert "fits nowhere: the largest pilot or shape has 8 GB" in pool.why(held)[0].details[0]


def test_htcondors_idiom_doubles_the_request_after_each_hold(pool):
    pool.submit(memory=DOUBLING, policy={"periodic_release": "HoldReasonCode == 34"})
    pilot, requests = pool.pilot(), []
    for peak in (1280, 3072, 7000):
        requests.append(granted(pilot).resources.memory // MB)
        pilot.end_all(**over(peak_memory=peak * MB)).sync()
        asyncio.run(PeriodicJudge(pool.broker).round())
        pilot.sync()
    assert requests == [1024, 2560, 6144]
    assert "its larger request fits nowhere" in pool.why(1)[0].message


def test_a_usage_that_the_file_gave_as_a_first_guess_is_replaced(pool):
    bundle, pilot = pool.submit(memory="MemoryUsage * 3 / 2", attributes={"memoryusage": "800"}), pool.pilot()
    pilot.end_all(**over(peak_memory=2 * GB)).sync()
    pool.act(Cause.RELEASED, bundle)
    assert granted(pilot.sync()).resources.memory == 3 * GB


def test_an_edited_run_time_reaches_a_pilot_that_has_the_old_template(pool):
    bundle, pilot = pool.submit(2, command={"max_runtime": 60}), pool.pilot()
    pilot.end_all(**over("runtime")).sync().end_all().sync()
    with pytest.raises(InputError, match="for one task"):
        pool.edit(bundle, 0, max_runtime=120)
    with pytest.raises(InputError, match="cannot be 'long'"):
        pool.edit(bundle, max_runtime="long")
    assert (pool.edit(bundle, max_runtime=120), pool.act(Cause.RELEASED, bundle)) == (1, 1)
    assert granted(pilot.sync()).command["max_runtime"] == 120


@pytest.mark.parametrize(
    "peaks, said",
    [
        ([300, 310, 120, 290], "each held about 300 MB (120 MB to 310 MB), so every rank seems to read or hold"),
        ([40, 30, 900, 40], "rank 2 stands out: it held 900 MB, and no other rank more than 40 MB"),
        ([10, 10, 10, 10, 400, 500], "its ranks held from 10 MB to 500 MB"),
        ([10, 10], None),
    ],
)
def test_the_ranks_peaks_explain_an_mpi_tasks_hold(pool, peaks, said):
    bundle, ranks = pool.submit(memory=100 * MB, mpi_ranks=len(peaks)), [peak * MB for peak in peaks]
    pool.pilot(cpus=8).end_all(**over(peak_memory=GB, rank_memory=ranks)).sync()
    task = pool.task(bundle)
    assert task["rank_memory"] == ranks
    assert said in task["reason"] if said else task["reason"] == "over its memory"


def test_ranks_are_compared_with_their_slices_of_the_inputs(pool):
    blob = {"owner_id": pool.user("alice").user_id, "digest": "d" * 64, "size": 400 * MB}
    pool.do(lambda tx: tx.db.execute(tables.blobs.insert(), blob))
    inputs = [{"name": "data.h5", "digest": blob["digest"], "kind": "file"}]
    bundle = pool.submit(memory=200 * MB, mpi_ranks=4, command={"inputs": inputs})
    pool.pilot(cpus=4).end_all(**over(peak_memory=1600 * MB, rank_memory=[400 * MB] * 4)).sync()
    (reason,) = pool.why(bundle)
    assert reason.details == ["Its inputs are 400 MB, so one rank's slice is 100 MB; a rank held 4.0 times that."]
    assert "request_memory=800MB" in reason.fix


@pytest.mark.parametrize(
    "needs, used, lines",
    [
        ({"memory": 8 * GB}, {"peak_memory": 300 * MB}, ["request_memory = 500MB"]),
        ({"memory": 2 * GB}, {}, ["request_memory = 128MB"]),
        ({"memory": 2 * GB, "mpi_ranks": 4}, {"peak_memory": GB}, ["request_memory = 400MB"]),
        ({"disk": 50 * GB}, {"peak_disk": GB}, ["request_disk = 1536MB"]),
        ({"cpus": 4}, {"runtime": 100.0, "cpu_time": 101.0}, ["request_cpus = 1"]),
        ({"memory": 8 * GB}, {"peak_memory": 3 * GB}, []),
        ({"memory": GB, "disk": GB}, {"peak_memory": 20 * MB, "peak_disk": MB}, []),
        ({"cpus": 4}, {"runtime": 2.0, "cpu_time": 0.1}, []),
        ({"memory": 8 * GB, "container": True}, {"peak_memory": 20 * MB}, []),
        ({"memory": 8 * GB}, {"exit_code": 1}, []),
    ],
)
def test_advice_is_only_for_requests_far_above_use(pool, needs, used, lines):
    bundle = pool.submit(**needs)
    pool.pilot(cpus=4).end_all(**used).sync()
    assert advice(pool, bundle) == lines


def test_one_task_that_needs_its_request_silences_the_advice(pool):
    bundle, pilot = pool.submit(3, memory=8 * GB), pool.pilot()
    for peak in (MB, 6 * GB, MB):
        pilot.end_all(peak_memory=peak).sync()
    assert (pool.states(bundle), advice(pool, bundle, 3)) == ({"done": 3}, [])
