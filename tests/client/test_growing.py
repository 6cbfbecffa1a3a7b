"""Bundles that grow, and the feed of their tasks' ends."""

from pathlib import Path

import pytest

from support.world import inline
from towline import InputError, TowlineError
from towline._submit.commands import describe_command
from towline._submit.growing import GrowingBundle
from towline._submit.items import Items
from towline_broker.store import tables
from towline_broker.tasks import intake


def described(*words, count=1, **settings):
    return describe_command(["echo", *words], Items(None, count), settings, Path(), None, 1)


def reopened(served, number):
    return GrowingBundle.reopen(served.client._api, served.client._home, number)


def test_a_bundle_is_active_from_its_opening_until_it_is_closed_and_its_tasks_have_ended(served):
    with served.client._open("grown") as growing:
        bundle = served.client.bundle(growing.number)
        assert (bundle.status().active, bundle.status().ok, bundle.status().count) == (True, False, 0)
        assert growing.append([described("a$(Process)", count=2), described("b$(Process)")]) == [range(2), range(2, 3)]
        assert growing.append([described("c$(Process)", count=2)]) == [range(3, 5)]
        pilot = served.pilot(cpus=5)
        words = [task.command["args"] for task in pilot.holdings.running.values()]
        assert words == [["a0"], ["a1"], ["b0"], ["c0"], ["c1"]]
        pilot.end_all().sync()
        assert bundle.status().active and len(served.rows(tables.task_groups.select())) == 1
        growing.close()
        assert bundle.wait().ok
        with pytest.raises(TowlineError, match="has been closed"):
            growing.append([described()])


def test_a_later_process_finds_what_was_appended_and_repeats_none_of_it(served):
    with served.client._open(None) as growing:
        growing.append([described(count=10_001), described()], ["a", "b"])
    with reopened(served, growing.number) as again:
        assert again.additions() == {"a": range(10_001), "b": range(10_001, 10_002)}
        spans = again.append([described(), described(), described(count=10_001)], ["b", "c", "a"])
        assert spans == [range(10_001, 10_002), range(10_002, 10_003), range(10_001)]
        with pytest.raises(InputError, match="these are others"):
            again.append([described(count=2)], ["b"])
    assert served.states(growing.number) == {"queued": 10_003}


def test_nobody_waits_for_a_client_that_has_gone(served):
    with served.client._open(None) as growing:
        bundle = served.client.bundle(growing.number)
        growing._leaving.set()  # as if it had been killed
    for seconds, is_active in ((0, True), (29, True), (2, False)):
        served.pass_time(seconds)
        served.do(intake.notice_absences, served.broker)
        assert bundle.status().active == is_active
    assert not bundle.wait().ok
    growing.append([described()])
    served.pilot().end_all().sync()
    assert bundle.status().active


def test_inputs_come_with_their_tasks_and_a_missing_one_stops_only_its_own(served):
    Path("small").write_text("few")
    Path("large").write_bytes(bytes(100_000))
    with served.client._open(None) as growing:
        sound, unsound = described(inputs=["small", "large"]), described(inputs=["absent"])
        with pytest.raises(InputError, match="absent"):
            growing.append([sound, unsound])
        error, span = growing.append_each([unsound, sound], ["a", "b"])
    assert (type(error), span) == (InputError, range(1))
    assert sorted(blob.size for blob in served.rows(tables.blobs.select())) == [3, 100_000]
    assert [use.idx for use in served.rows(tables.blob_uses.select())] == [-1, -1]


def test_the_feed_gives_every_end_in_order_and_goes_on_from_a_cursor(served):
    with served.client._open(None) as growing:
        bundle, feed = served.client.bundle(growing.number), growing.feed()
        growing.append([described(), described(stdout="out"), described()])
        assert (feed.next(wait=0), feed.more) == ([], True)
        pilot = served.pilot()
        pilot.end_all(exit_code=3).sync().end_all(stdout=inline(b"hello"), cpu_time=2.0).sync()
        bundle.cancel(2)
        failed, done, cancelled = endings = feed.next()
        assert [(each.index, each.state) for each in endings] == [(0, "failed"), (1, "done"), (2, "cancelled")]
        assert (failed.exit_code, done.cpu_time, feed.read(done.outputs["stdout"])) == (3, 2.0, b"hello")
        growing.bring_home(endings)
        assert Path("out").read_text() == "hello"
        assert growing.feed(done.cursor).next() == [cancelled]
        served.pass_time(1)
        bundle.retry(0)
        assert [each.current for each in growing.feed().next()] == [False, True, True]
        bundle.cancel()
        growing.close()
        assert (len(feed.next()), feed.next(), feed.more) == (1, [], False)


def test_early_failures_hold_nothing(served):
    with served.client._open(None) as growing:
        growing.append([described(count=60)])
    served.pilot(cpus=25).end_all(exit_code=1).sync()
    assert "held" not in served.states(growing.number) and not served.do(
        lambda tx: tx.db.exec_driver_sql("SELECT * FROM probation").all()
    )
