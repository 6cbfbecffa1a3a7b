"""Quotas on queued tasks and on stored bytes. The `app` fixture recounts the bytes after every test."""

import pytest

from support.accounts import digest, inline, tasks
from towline_broker.accounts import quotas

A, B = b"a" * 40_000, b"b" * 40_000


def use_of(holder):
    (user,) = holder("GET", "users")
    return user["queued"], user["stored"]


def test_the_default_holds_for_all_who_have_no_quota_of_their_own(app):
    def limits():
        return [each["max_queued"] for each in app.alice("GET", "users")]

    app.alice("PATCH", "users/bob", {"max_queued": None})
    app.alice("PATCH", "users/carol", {"max_queued": 7})
    app.alice("PATCH", "quotas", {"max_queued": 3})
    app.add("dave")
    assert (limits(), app.bob("GET", "quotas")) == ([3, None, 7, 3], {"max_queued": 3, "max_stored": None})
    app.alice("PATCH", "users/bob", {"max_queued": "default"})
    assert limits() == [3, 3, 7, 3]
    app.alice("PATCH", "quotas", {"max_queued": None})
    assert limits() == [None, None, 7, None]


def test_every_unfinished_task_counts_as_queued(app):
    app.alice("PATCH", "quotas", {"max_queued": 5})
    first, _ = app.bob.submit(2), app.bob.submit(2, hold=True)
    pilot = app.bob.pilot()
    said = app.bob.refused(409, "POST", f"{app.bob.draft(0)}/tasks", tasks(2))
    assert "bob has 4 unfinished tasks, and 2 more would exceed the quota of 5" in said
    assert "towline user set bob --max-queued" in said
    app.carol.submit(5)
    pilot.end_all(exit_code=1).sync()
    app.bob.submit(2)
    app.bob.refused(409, "POST", f"bundles/{first}/actions/retry")
    assert app.bob("POST", "bundles/2/actions/release") == 2
    app.bob("POST", "bundles/2/actions/cancel", index=0)
    assert (app.bob("POST", f"bundles/{first}/actions/retry"), use_of(app.bob)[0]) == (1, 5)


def test_two_drafts_cannot_both_take_the_same_room(app):
    app.alice("PATCH", "quotas", {"max_queued": 5})
    first, second = app.bob.draft(3), app.bob.draft(3)
    bundle = app.bob("POST", f"{first}/publication", {"size": 3})
    app.bob.refused(409, "POST", f"{second}/publication", {"size": 3})
    assert app.bob("POST", f"{first}/publication", {"size": 3}) == bundle


def test_a_run_at_its_quota_can_be_revised(app):
    app.alice("PATCH", "quotas", {"max_queued": 3})
    bundle = app.bob.submit(3, run_key="a" * 64)
    app.bob("POST", f"{app.bob.draft(3, 'a' * 64)}/publication", {"size": 3, "revises": bundle})
    assert use_of(app.bob)[0] == 3


def test_counting_queued_tasks_reads_only_unfinished_groups(app):
    if app.store.is_shared:
        pytest.skip("it reads SQLite's plan")
    query = quotas._QUEUED.compile(compile_kwargs={"literal_binds": True})
    plan = app.do(lambda tx: tx.db.exec_driver_sql(f"EXPLAIN QUERY PLAN {query}").all())
    assert [row[3] for row in plan if "SCAN" in row[3]] == ["SCAN task_group USING INDEX task_group_unfinished"]


def test_bytes_count_once_and_are_freed_by_discard_and_purge(app):
    first, second = app.bob.submit(inputs=[A]), app.bob.submit(inputs=[A])
    draft = app.bob.draft()
    assert app.bob("POST", f"{draft}/inputs", [digest(A), digest(B)]) == [digest(B)]
    app.bob("PUT", f"blobs/{digest(B)}", B)
    assert (use_of(app.bob), use_of(app.carol)) == ((2, 80_000), (0, 0))
    app.bob("DELETE", draft)
    assert use_of(app.bob) == (2, 40_000)
    app.bob.pilot(cpus=2).end_all(stdout=inline(b"x" * 3000)).sync()
    assert 48_000 < use_of(app.bob)[1] < 48_100
    app.bob("POST", "purges", {"bundles": [first], "force": True})
    assert 44_000 < use_of(app.bob)[1] < 44_100
    app.bob("POST", "purges", {"bundles": [second], "force": True})
    assert use_of(app.bob) == (0, 0)


def test_inputs_that_do_not_fit_are_refused_before_their_upload(app):
    app.alice("PATCH", "users/bob", {"max_stored": 50 * 1024})
    app.bob.submit(inputs=[A])
    app.bob.submit(inputs=[A])
    said = app.bob.refused(409, "POST", f"{app.bob.draft()}/inputs", {digest(B): len(B)})
    assert "bob has 39.1 KB stored, and 39.1 KB more would exceed the quota of 50 KB" in said
    assert "towline purge" in said


def test_an_upload_of_undeclared_size_is_cut_off(app):
    sent = []

    async def endless():
        while True:
            sent.append(A)
            yield A

    app.alice("PATCH", "users/bob", {"max_stored": 100_000})
    small = b"c" * 30_000
    app.bob("POST", f"{app.bob.draft()}/inputs", [digest(A), digest(B), digest(small), digest(b"endless")])
    app.bob.refused(409, "PUT", f"blobs/{digest(b'endless')}", endless())
    assert len(sent) == 3
    for content in (A, B, B):
        app.bob("PUT", f"blobs/{digest(content)}", content)
    app.bob.refused(409, "POST", "blobs", {digest(small): inline(small)["data"]})


@pytest.mark.parametrize("call", [("PUT", f"blobs/{digest(b'x')}", b"x"), ("POST", "blobs", {digest(b"x"): "eA=="})])
def test_a_file_that_no_submission_uses_is_refused(app, call):
    app.carol.submit(inputs=[b"x"])
    assert "no input of any submission" in app.bob.refused(400, *call)


def test_outputs_are_kept_over_the_quota_but_nothing_more_starts(app):
    app.alice("PATCH", "users/bob", {"max_stored": 1024})
    bundle, pilot = app.bob.submit(3), app.bob.pilot()
    pilot.holder("PUT", f"pilot/{pilot.name}/tasks/{bundle}/0/blobs/{digest(A)}", A)
    pilot.end_all(stdout={"digest": digest(A), "size": len(A)}).sync()
    assert (app.states(bundle), pilot.running, app.bob.site().provision()) == ({"done": 1, "queued": 2}, [], [])
    for reasons in (app.why(bundle), app.why(bundle, 1)):
        assert [(each.kind, "over the quota of 1 KB" in each.message) for each in reasons] == [("quota", True)]
    assert "over the quota" in app.bob.refused(409, "PUT", "drafts/next", {})
    app.alice("PATCH", "users/bob", {"max_stored": None})
    assert pilot.sync().running == [(bundle, 1)]
