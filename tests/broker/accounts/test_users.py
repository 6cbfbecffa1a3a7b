"""Changing and disabling users, and the record of changes."""

import pytest

from support.accounts import DAY
from towline_broker.accounts.standing import change_user
from towline_core.errors import InputError


def actions(holder, **query):
    return [(each["user"], each["action"], each["subject"]) for each in reversed(holder("GET", "audit", **query))]


def test_disabling_a_user_stops_their_work_and_frees_that_of_others(app):
    own, shared = app.bob.submit(3), app.alice.pilot(users=["bob"])
    app.carol("PUT", "consents/bob")
    carols, bobs_pilot, site = app.carol.submit(), app.bob.pilot(users=["carol"]), app.bob.site()
    assert (shared.running, bobs_pilot.running, bool(site.provision())) == ([(own, 0)], [(carols, 0)], True)
    done = app.alice("PATCH", "users/bob", {"disabled": True})
    assert (done["pilots"], done["agents"], done["held_bundles"]) == (1, 1, [own])
    assert (app.states(own), app.states(carols)) == ({"held": 3}, {"queued": 1})
    assert [grant.grant[:2] for grant in shared.sync().told_to_stop] == [(own, 0)]
    assert "the user bob is disabled" in app.bob.refused(401)
    assert (site.show()["state"], site.show()["jobs"]) == ("disabled", [])
    shared.end_all("stopped").sync()

    app.alice("POST", f"bundles/{own}/actions/release")
    assert (shared.sync().running, app.why(own)[0].kind) == ([], "disabled")
    app.alice("PATCH", "users/bob", {"disabled": False})
    assert (app.bob("GET", "me")["user"], shared.sync().running) == ("bob", [(own, 0)])
    assert "revoked" in bobs_pilot.holder.refused(401, "POST", "pilot/sync")


def test_disabling_a_user_cancels_the_jobs_under_their_account(app):
    site = app.alice.site(agent=False, run_as="user")
    app.bob.submit()
    app.carol.submit()
    site.provision()
    app.alice("PATCH", "users/bob", {"disabled": True})
    assert [site.requests[int(job) - 1].user for job in site.to_cancel()] == ["bob"]


def test_no_admin_is_locked_out(app):
    dave = app.add("dave", admin=True)
    for change in ({"disabled": True}, {"admin": False}):
        assert "broker's own admin" in dave.refused(400, "PATCH", "users/alice", change)
    assert "yourself" in dave.refused(400, "PATCH", "users/dave", {"disabled": True})


def test_the_last_admin_stays_one(pool):
    with pytest.raises(InputError, match="last admin"):
        pool.do(change_user, pool.broker, pool.user("alice"), "alice", {"admin": False})


def test_a_former_admins_sites_and_pilots_lose_their_privileges(app):
    dave = app.add("dave", admin=True)
    site, bundle = dave.site(agent=False, share="trusted"), app.bob.submit(2)
    pilot = dave.pilot(trusted=True)
    assert (pilot.running, len(site.provision())) == ([(bundle, 0)], 1)
    app.alice("PATCH", "users/dave", {"admin": False})
    dave.submit(2)
    assert (app.states(bundle), site.to_cancel(), site.provision()) == ({"queued": 2}, ["1"], [])
    assert "no longer one" in dave.refused(409, "POST", "site-tests", {"site": "cluster"})


def test_a_change_leaves_the_rest_alone(app):
    app.alice("PATCH", "users/bob", {"group": "physics"})
    app.alice("PATCH", "users/bob", {"max_queued": 5})
    for bad in ({}, {"group": "a b", "max_queued": 1}, {"max_queued": -1}, {"quota": 1}, {"disabled": None}):
        app.alice.refused(400, "PATCH", "users/bob", bad)
    app.alice.refused(404, "PATCH", "users/nobody", {"admin": True})
    assert [(each["user"], each["group"], each["max_queued"]) for each in app.bob("GET", "users")] == [
        ("bob", "physics", 5)
    ]


def test_every_kind_of_change_is_recorded_without_secrets(app):
    app.now += DAY
    bundle = app.bob.submit(2)
    for action in ("hold", "release", "retry"):
        app.bob("POST", f"bundles/{bundle}/actions/{action}", index=1)
    app.bob("PATCH", f"bundles/{bundle}/needs", {"attributes": {"Key": '"hunter2"'}})
    app.alice("POST", f"bundles/{bundle}/actions/cancel")
    app.bob("POST", "purges", {})
    app.bob.site(setup="export KEY=hunter2")
    app.bob("PATCH", "sites/cluster", {"mode": "paused"})
    app.bob("DELETE", "sites/cluster")
    app.bob("PUT", "consents/carol")
    app.bob("DELETE", "consents/carol")
    app.alice("PUT", "groups/physics", {"weight": 2})
    app.alice("PUT", "limits/matlab", {"amount": 2})
    app.alice("PATCH", "quotas", {"max_queued": 9})
    app.alice("PATCH", "users/bob", {"group": "physics"})
    app.bob.rotate()
    app.alice.revoke(user="carol")
    assert [action for _, action, _ in actions(app.alice, since=-3600)] == [
        *("submit", "hold", "release", "retry", "edit", "cancel", "purge"),
        *("site add", "token create", "site pause", "site remove", "consent accept", "consent withdraw"),
        *("group set", "limit set", "quota set", "user set", "token rotate", "token revoke"),
    ]
    assert not any(secret in repr(app.alice("GET", "audit")) for secret in ("hunter2", "tl_"))


def test_a_refused_change_leaves_no_record(app):
    bundle = app.bob.submit()
    before = actions(app.alice)
    app.bob.refused(400, "PATCH", f"bundles/{bundle}/needs", {"cpus": "many"})
    app.alice.refused(400, "PATCH", "users/bob", {"group": "a b"})
    assert (app.bob("POST", "purges", {})[0]["kept_for"], actions(app.alice)) == ("unfinished", before)


def test_users_read_what_concerns_them_in_pages(app):
    app.now += DAY
    start = app.now
    for holder in (app.bob, app.carol, app.bob):
        holder.submit()
        app.now += 10
    app.alice("POST", "bundles/1/actions/hold", index=0)
    bobs = [("bob", "submit", "1"), ("bob", "submit", "3"), ("alice", "hold", "1.0")]
    assert actions(app.bob, since=start) == actions(app.alice, user="bob", since=start) == bobs
    assert actions(app.alice, since=start + 5, until=-15) == [("carol", "submit", "2")]
    assert actions(app.alice, since=app.now + 1) == []
    last = app.bob("GET", "audit", limit=2)[-1]
    assert actions(app.bob, before=last["id"], limit=1) == bobs[:1]
    app.bob.refused(403, "GET", "audit", user="carol")
