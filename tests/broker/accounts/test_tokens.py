"""Tokens expire, rotate and are revoked."""

import asyncio

import pytest

from support.accounts import DAY, Holder
from support.application import Call
from support.pool import LEASE
from towline_broker.accounts import authenticate, owner_token
from towline_broker.accounts.callers import save_uses
from towline_broker.accounts.issuing import create_token
from towline_broker.accounts.retirement import forget_ended_tokens
from towline_broker.store.tables import tokens
from towline_core.errors import AccessError


def sweep(app):
    while app.do(forget_ended_tokens):
        pass


def in_background(app, call, token):
    return asyncio.run_coroutine_threadsafe(app.sending(call, token), app.loop)


def test_a_token_warns_of_its_end_and_then_says_that_it_expired(app):
    def warning():
        return app.send(Call("GET", "/v1/me"), app.bob.token).headers.get("Towline-Token-Expires-In")

    app.now += 334 * DAY
    assert warning() is None
    app.now += 30 * DAY
    assert warning() == str(DAY)
    app.now += DAY
    assert "expired at" in app.bob.refused(401)
    assert "towline token create --user bob" in app.bob.refused(401)
    assert app.alice.create(user="bob")("GET", "me")["user"] == "bob"


def test_a_listing_has_ones_own_tokens_and_no_secret(app):
    made = app.bob("POST", "tokens", {"name": "laptop", "lifetime": 60})
    listing = app.bob("GET", "tokens")
    assert [(each["name"], each["current"]) for each in listing] == [("first", True), ("laptop", False)]
    assert listing[1] == {key: value for key, value in made.items() if key != "token"}
    assert (made["expires"], made["made_with"]) == (app.now + 60, app.bob.id)
    assert {each["user"] for each in app.alice("GET", "tokens")} == {"alice", "bob", "carol"}
    app.now += 60
    assert [each["state"] for each in app.bob("GET", "tokens", ended=True)] == ["active", "expired"]
    assert len(app.bob("GET", "tokens")) == 1
    app.do(save_uses)
    assert app.rows(tokens.select().where(tokens.c.id == app.bob.id))[0].used == app.now
    assert made["token"] not in repr(app.contents())


def test_only_an_admin_reaches_the_tokens_of_others_or_makes_endless_ones(app):
    app.bob.refused(403, "GET", "tokens", user="carol")
    app.bob.refused(403, "POST", "tokens", {"user": "carol"})
    app.bob.refused(403, "POST", "revocations", {"user": "carol"})
    app.bob.refused(404, "POST", "revocations", {"token": app.carol.id})
    app.bob.refused(404, "POST", f"tokens/{app.carol.id}/rotation", {})
    for lifetime in ("never", 366 * DAY):
        app.bob.refused(403, "POST", "tokens", {"lifetime": lifetime})
    app.bob.refused(400, "POST", "tokens", {"name": "\x1b[2J"})
    endless = app.alice.create(user="bob", lifetime="never")
    assert endless("POST", f"tokens/{endless.id}/rotation", {})["expires"] == app.now + 365 * DAY


def test_a_rotation_takes_effect_at_the_new_tokens_first_use(app):
    pilot, lost, new = app.bob.pilot(), app.bob.rotate(), app.bob.rotate()
    assert app.bob("GET", "me")["user"] == "bob"
    assert "overtaken" in lost.refused(401)
    number = new.id
    assert f"was replaced by token {number}" in app.bob.refused(401)
    bundle = new.submit()
    assert pilot.sync().running == [(bundle, 0)]
    assert new.rotate().revoke(token=number)["pilots"] == 1


def test_revoking_an_unused_rotation_spares_the_old_token(app):
    made = app.bob("POST", f"tokens/{app.bob.id}/rotation", {})
    assert app.alice.revoke(token=made["id"])["tokens"] == [made["id"]]


def test_revoking_a_pilots_token_frees_its_tasks_and_its_parked_request(app):
    bundle, pilot = app.bob.submit(), app.alice.pilot(trusted=True)
    session = app.broker.pool.by_name[pilot.name]
    session.wakeup.clear()
    parked = in_background(app, Call("POST", "/v1/pilot/wake", {"pilot": pilot.name}), pilot.holder.token)
    assert app.alice.revoke(token=pilot.caller.token_id)["pilots"] == 1
    assert parked.result().status_code == 401 or parked.result().json() is True
    assert (app.states(bundle), app.task(bundle)["reason"]) == (
        {"queued": 1},
        "its pilot on node had its token revoked",
    )
    assert "was revoked by alice" in pilot.holder.refused(401, "POST", "pilot/sync", {})
    with pytest.raises(AccessError):  # as for a sync that was let in just before
        pilot.end_all().sync()
    assert app.states(bundle) == {"queued": 1}


def test_revoking_an_agents_token_ends_its_allocations(app):
    bundle, site = app.bob.submit(2), app.bob.site()
    site.provision()
    assert site.start().running == [(bundle, 0)]
    (agent,) = (each["id"] for each in app.bob("GET", "tokens") if each["role"] == "site")
    parked = in_background(app, Call("GET", "/v1/agent/call"), site.agent.token)
    done = app.bob.revoke(token=agent)
    assert (done["agents"], done["pilots"], app.states(bundle)) == (1, 1, {"queued": 2})
    assert parked.result().status_code == 401 or parked.result().json() is None
    assert all("revoked" in Holder(app, order.token).refused(401, "POST", "pilot/sync") for order in site.requests)
    assert (site.show()["jobs"], site.provision()) == ([], [])


def test_revoking_an_allocations_token_cancels_its_job(app):
    site = app.alice.site(agent=False)
    app.alice.submit()
    site.provision()
    app.alice.revoke(token=site.start().caller.token_id)
    assert site.to_cancel() == ["1"]


def test_nothing_that_a_thief_made_outlives_the_recovery(app):
    stolen, safe = app.bob.id, app.alice.create(user="bob")
    earlier = app.bob.submit(cpus=64)
    app.now += DAY
    hidden = app.bob.create().rotate()
    hidden("PUT", "consents/carol")
    planted, site = hidden.submit(2), hidden.site()
    site.provision()
    pilots = [site.start(), hidden.pilot()]
    site.agent("DELETE", "agent/token")
    successor = app.bob.rotate()
    assert successor.id != stolen
    done = safe.revoke(token=stolen, stolen_for=3600)
    assert (done["removed_sites"], done["withdrawn"], done["held_bundles"]) == (["cluster"], ["carol"], [planted])
    assert [each["id"] for each in safe("GET", "tokens", ended=True) if each["state"] != "revoked"] == [safe.id]
    assert (app.states(planted), app.states(earlier)) == ({"held": 2}, {"queued": 1})
    assert (done["pilots"], safe("GET", "consents")) == (len(pilots), [])


def test_what_an_admins_token_gave_to_others_goes_only_if_it_was_stolen(app):
    laptop = app.alice.create()
    number, honest = laptop.id, app.add("dave", laptop)
    app.now += DAY
    accomplice = app.add("eve", laptop, admin=True).create(user="bob")
    laptop.site(agent=False)
    assert app.alice.revoke(token=number)["tokens"] == [number]
    assert app.alice.revoke(token=number, stolen_for=3600)["removed_sites"] == ["cluster"]
    accomplice.refused(401)
    assert (honest("GET", "me")["user"], app.bob("GET", "me")["user"]) == ("dave", "bob")


def test_revoking_all_spares_the_token_in_use(app):
    other, pilot = app.bob.create(), app.bob.pilot()
    assert other.revoke(user="bob")["tokens"] == [other.id - 2, pilot.caller.token_id]
    app.bob.refused(401)


def test_a_request_that_was_let_in_before_a_revocation_changes_nothing(app):
    caller = app.do(authenticate, app.bob.token)
    app.alice.revoke(user="bob")
    with pytest.raises(AccessError, match="revoked"):
        app.do(create_token, caller, None, None, None)
    assert app.alice("GET", "tokens", user="bob") == []


def test_the_brokers_own_login_never_locks_its_owner_out(app):
    other = app.add("dave", admin=True)
    app.alice.refused(400, "POST", f"tokens/{app.alice.id}/rotation", {"lifetime": 60})
    other.refused(400, "POST", f"tokens/{app.alice.id}/rotation", {})
    assert "cannot be revoked" in other.refused(400, "POST", "revocations", {"token": app.alice.id})
    other.revoke(user="alice", stolen_for=0)
    app.now += 3650 * DAY
    assert app.do(owner_token, "alice", app.alice.token) == app.alice.token
    thief = app.alice.rotate()
    number = thief.id
    assert "stop the broker" in app.alice.refused(401)
    Holder(app, app.do(owner_token, "alice", app.alice.token)).revoke(token=number)
    thief.refused(401)


def test_pilots_tokens_are_retired_but_not_under_one_that_may_come_back(app):
    present, sleeper, leaver = (app.alice.pilot() for _ in range(3))
    unused = app.do(authenticate, app.alice("POST", "pilot-tokens", {})).token_id
    leaver.leave()
    app.pass_time(LEASE - 1)
    present.sync()
    app.pass_time(2)

    def kept_after(days):
        app.now += days * DAY
        sweep(app)
        return [each["id"] for each in app.alice("GET", "tokens", ended=True) if each["role"] == "pilot"]

    ids = [pilot.caller.token_id for pilot in (present, sleeper, leaver)]
    assert kept_after(29) == [*ids, unused]
    assert kept_after(300) == ids[:2]
    bundle = app.alice.submit()
    assert sleeper.sync().running == [(bundle, 0)]
    sleeper.leave()
    assert kept_after(400) == ids[:1]


def test_an_ended_token_is_forgotten_once_nothing_descends_from_it(app):
    first = app.alice.create(lifetime=60)
    numbers = [first.id, first.create(lifetime=200 * DAY).id]
    for days, kept in ((100, numbers), (200, [])):
        app.now += days * DAY
        sweep(app)
        assert [each["id"] for each in app.alice("GET", "tokens", ended=True, after=numbers[0] - 1)] == kept
