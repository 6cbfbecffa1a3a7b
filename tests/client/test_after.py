"""Bundles that wait for others, as the broker keeps them."""

import asyncio
import random

import pytest

from support.application import Call
from support.world import OUTPUT, digest
from towline import InputError
from towline_broker.operations.invariants import INVARIANTS
from towline_broker.store.workflow_tables import dependencies
from towline_broker.tasks import dependants, listing, retention
from towline_core.lifecycle import Cause

pytestmark = pytest.mark.filterwarnings("ignore:nothing can run")


def settle(served):
    """Do the broker's chore until nothing is due. Gives how many pages that took."""
    pages = 0
    while due := served.do(dependants.due_bundles):
        for bundle in due:
            served.do(dependants.advance, served.broker, bundle)
            pages += 1
    portable = [each for each in INVARIANTS if each.kind != "checkpoints"]  # that one uses SQLite's JSON
    assert not served.do(lambda tx: [each.kind for each in portable if tx.db.exec_driver_sql(each.query).all()])
    return pages


def end(pilot, bundle, index, **result):
    (task,) = (task for task in pilot.sync().holdings.running.values() if task.grant[:2] == (bundle.number, index))
    pilot.end(task, **result)
    pilot.sync()
    settle(pilot._pool)


def send_output(served, pilot, bundle, index, content):
    route = f"/v1/pilot/{pilot.name}/tasks/{bundle.number}/{index}/blobs/{digest(content)}"
    served.ask(pilot.token, "PUT", route, content)
    end(pilot, bundle, index, files={"digest": digest(content), "size": len(content)})


def joined(served, cpus):
    token = served.ask(served.token, "POST", "/v1/pilot-tokens", {})
    pilot = served.pilot(token=token, cpus=cpus)
    pilot.token = token
    return pilot


def test_tasks_wait_for_all_of_every_parent_and_cause_no_allocation(served):
    submit = served.client.submit
    first, second = submit(["a"], count=2, sites="desk"), submit(["b"], sites="desk")
    last = submit(["c"], count=3, after=[first, second])
    settle(served)
    site = served.site()
    assert (last.status().states, last.status().active, site.provision()) == ({"waiting": 3}, True, [])
    assert last.why()[0]["message"] == "all of bundle 1 (2 queued) and all of bundle 2 (1 queued) must be done first"
    for bundle in (first, second):
        served.edit(bundle.number, sites=None)
    pilot = served.pilot(cpus=3)
    end(pilot, first, 0)
    end(pilot, second, 0)
    assert last.status().states == {"waiting": 3}
    end(pilot, first, 1)
    assert last.status().states == {"queued": 3}


def test_task_by_task_a_failure_stops_only_its_own_line_until_it_is_retried(served):
    submit = served.client.submit
    first = submit(["a"], count=2)
    second = submit(["b"], after=first.each())
    third = submit(["c"], after=second.each())
    pilot = served.pilot(cpus=2)
    end(pilot, first, 0, exit_code=1)
    for bundle in (first, second, third):
        assert third.status().active
        end(pilot, bundle, 1)
    status = third.wait()
    assert (status.states, status.active, status.ended) == ({"waiting": 1, "done": 1}, False, False)
    (reason,) = second.why(0)
    assert (reason["message"], reason["stuck"]) == ("task 1.0 (failed) must be done first", True)
    assert "`towline retry 1.0`" in reason["fix"]
    assert [(each.index, each.state) for each in third.results()] == [(1, "done"), (0, "waiting")]
    first.retry()
    for bundle in (first, second, third):
        assert third.status().active
        end(pilot, bundle, 0)
    assert third.wait().ok


@pytest.mark.parametrize(("stop", "undo"), [("cancel", "retry"), ("hold", "release")])
@pytest.mark.parametrize("is_paired", [False, True])
def test_stopping_a_parent_or_a_child_and_undoing_that_keeps_their_order(served, stop, undo, is_paired):
    parent, slow = served.client.submit(["a"], count=2), served.client.submit(["b"], cpus=99)
    child = served.client.submit(["c"], count=2, after=parent.each() if is_paired else parent)
    doomed = served.client.submit(["d"], after=[parent, slow])
    getattr(parent, stop)()
    settle(served)
    assert child.wait().states == {"waiting": 2} and not doomed.status().active
    getattr(child, stop)()
    getattr(child, undo)(0)
    getattr(parent, undo)()
    assert next(child.tasks())["state"] == "waiting"
    served.pilot(cpus=2).end_all().leave()
    settle(served)
    getattr(child, undo)(1)
    assert child.status().states == {"queued": 2}


def test_many_dependants_are_queued_in_pages_even_if_the_parent_was_done_before(served):
    parent = served.client.submit(["a"])
    served.pilot().end_all().sync().leave()
    child = served.client.submit(["b"], count=6000, after=parent)
    assert child.status().active
    assert (settle(served), child.status().states) == (3, {"queued": 6000})


@pytest.mark.parametrize("seed", range(2))
def test_whatever_happens_no_task_starts_early_and_a_bundle_that_is_not_active_stays_so(served, seed):
    chance, bundles = random.Random(seed), []
    for _ in range(5):
        parents = chance.sample(bundles, min(len(bundles), 2))
        bundles.append(served.client.submit(["a"], count=3, after=[chance.choice([b, b.each()]) for b in parents]))
    pilot, actions = served.pilot(cpus=2), [Cause.HELD, Cause.CANCELLED, *2 * [Cause.RELEASED, Cause.RETRIED]]

    def standing():
        found = served.do(listing.list_bundles, served.broker, served.user("alice"), None, 5, None)
        return {each["bundle"]: each["states"] for each in found if not each["active"]}

    def play(exit_code):
        before = standing()
        for task in list(pilot.holdings.running.values()):
            pilot.end(task, exit_code=exit_code)
        pilot.sync()
        if chance.random() < 0.6:
            settle(served)
        after = standing()
        assert all(after.get(number) == states for number, states in before.items())

    for _ in range(30):
        served.act(chance.choice(actions), chance.choice(bundles).number, chance.choice([None, 0, 1, 2]))
        play(chance.choice([0, 0, 1]))
    while len(standing()) < len(bundles):
        play(0)
    for bundle in bundles:
        bundle.release(), bundle.retry()
    while len(standing()) < len(bundles):
        play(0)
    assert list(standing().values()) == 5 * [{"done": 3}]


def test_a_parent_that_grows_is_done_only_once_it_is_closed(served):
    with served.client._open(None) as growing:
        parent = served.client.bundle(growing.number)
        child = served.client.submit(["b"], after=parent)
        settle(served)
        assert (child.status().states, child.status().active) == ({"waiting": 1}, True)
        growing.close()
    settle(served)
    assert child.status().states == {"queued": 1}


def test_a_pilot_reads_only_the_outputs_that_its_task_takes(served):
    parent, pilot, contents = served.client.submit(["a"], count=2), joined(served, 2), [OUTPUT, OUTPUT + b"2"]
    for index, content in enumerate(contents):
        send_output(served, pilot, parent, index, content)
    paired = served.client.submit(["b"], inputs=parent.each().outputs())
    merely_after = served.client.submit(["c"], after=parent)
    settle(served)
    pilot, stranger = joined(served, 3), joined(served, 1)

    def get(who, bundle, rest, **query):
        return served.send(Call("GET", f"/v1/pilot/{who.name}/tasks/{bundle.number}/0/{rest}", None, query), who.token)

    asked = [(pilot, paired, 0), (pilot, paired, 1), (pilot, merely_after, 0), (stranger, paired, 0)]
    codes = [get(who, bundle, f"blobs/{digest(contents[index])}").status_code for who, bundle, index in asked]
    assert codes == [200, 404, 404, 403]
    assert [each["task"] for each in get(pilot, paired, "upstream/1").json()["outputs"]] == [0]
    assert get(pilot, paired, "upstream/1", first=1).json()["outputs"] == []
    assert get(pilot, merely_after, "upstream/1", first=0).json()["outputs"] == []
    assert get(stranger, paired, "upstream/1").status_code == 403


def test_outputs_are_kept_for_as_long_as_a_task_that_takes_them_may_run(served):
    parent, pilot, large = served.client.submit(["a"]), joined(served, 1), bytes(300_000)
    served.do(lambda tx: tx.db.exec_driver_sql("UPDATE bundle SET run_key = 'of a run'"))
    send_output(served, pilot, parent, 0, large)
    child = served.client.submit(["b"], inputs=[parent.outputs()])
    served.ask(served.token, "POST", "/v1/bundles/1/deliveries", {"events": [2], "blobs": [[0, 1, digest(large)]]})
    settle(served)
    end(pilot, child, 0, exit_code=1)
    assert asyncio.run(retention.purge(served.broker, 1, force=True)).kept_for == "needed"
    assert served.do(served.broker.blobs.present, 1, [digest(large)])
    assert [each["kept_for"] for each in served.ask(served.token, "POST", "/v1/purges", {})] == [None, None]
    with pytest.raises(InputError, match="has dropped outputs of bundle 1"):
        served.client.submit(["b"], inputs=[parent.outputs()])


def test_on_a_shared_disk_a_task_names_the_file_that_its_parent_will_write(served, tmp_path):
    served.site(shared_paths=(str(tmp_path),))
    parent = served.client.submit(["a"], outputs=["made"])
    for arguments, words in (({"inputs": parent.outputs()}, "go straight to"), ({"inputs": "made"}, "does not exist")):
        with pytest.raises(InputError, match=words):
            served.client.submit(["b"], **arguments)
    assert served.client.submit(["b"], inputs="made", after=parent).status().states == {"waiting": 1}


def test_mistakes_are_refused_and_leave_nothing_behind(served):
    submit = served.client.submit
    parent, elsewhere = submit(["a"], count=2), submit(["a"], output_destination="file:///results")
    for words, arguments in {
        "has 3 and not 2": {"count": 3, "after": parent.each()},
        "takes bundles": {"after": [1]},
        "belongs in `inputs`": {"after": parent.outputs()},
        "belongs in `after`": {"inputs": [parent.each()]},
        "no input": {"inputs": [parent]},
        "go straight to": {"inputs": [elsewhere.outputs()]},
        "request_cpus": {"after": parent, "cpus": "many"},
    }.items():
        with pytest.raises(InputError, match=words):
            submit(["b"], **arguments)
    with pytest.raises(InputError, match="outside"):
        parent.outputs(into="../up")
    assert served.rows(dependencies.select()) == []
    assert submit(["b"]).status().states == {"queued": 1}
