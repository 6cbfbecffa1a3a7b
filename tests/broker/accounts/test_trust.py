"""Who runs whose tasks, and who reads whose files."""

import pytest

from support.accounts import digest
from support.pool import LEASE
from towline_broker.duplicates.starting import attend_to_duplicates

SECRET = b"s" * 40_000


@pytest.mark.parametrize("terms", [{"users": ["bob"]}, {"trusted": True}])
def test_a_task_runs_on_anothers_pilot_only_if_both_agree(app, terms):
    bundle, willing, unwilling = app.bob.submit(2), app.carol.pilot(**terms), app.carol.pilot()
    assert (willing.running, app.bob("GET", "pilots")) == ([], [])
    assert app.bob("GET", "consents") == [{"provider": "carol", "state": "offered", "sites": [], "pilots": 1}]
    app.bob("PUT", "consents/carol")
    assert (willing.sync().running, unwilling.sync().running) == ([(bundle, 0)], [])
    assert [each["owner"] for each in app.bob("GET", "pilots")] == ["carol"]


def test_an_admins_tasks_need_consent_too_but_an_admins_pilots_do_not(app):
    app.alice.submit()
    bundle = app.bob.submit()
    assert (app.carol.pilot(users=["alice"]).running, app.alice.pilot(users=["bob"]).running) == ([], [(bundle, 0)])
    assert app.bob("GET", "consents")[0]["state"] == "admin"
    assert "need no consent" in app.bob.refused(400, "DELETE", "consents/alice")
    app.bob.refused(404, "PUT", "consents/nobody")


def test_an_unaccepted_site_is_asked_for_nothing_and_why_says_so(app):
    site, bundle = app.carol.site(users=["bob", "alice"], shared_paths=["/home"]), app.bob.submit()
    (reason,) = app.why(bundle)
    assert reason.message == "carol offers 1 site (cluster), but you have not accepted carol"
    assert "towline consent accept carol" in reason.fix
    assert (site.provision(), app.bob("GET", "sites"), app.alice("GET", "sites")[0]["shared_paths"]) == ([], [], [])
    app.bob("PUT", "consents/carol")
    assert (len(site.provision()), app.bob("GET", "sites")[0]["shared_paths"]) == (1, ["/home"])
    app.bob("DELETE", "consents/carol")
    assert site.to_cancel() == ["1"]


def test_withdrawing_takes_tasks_and_their_inputs_away_at_once(app):
    app.bob("PUT", "consents/carol")
    bundle, pilot = app.bob.submit(inputs=[SECRET]), app.carol.pilot(users=["bob"])
    app.bob("DELETE", "consents/carol")
    pilot.holder.refused(403, "GET", f"pilot/{pilot.name}/tasks/{bundle}/0/blobs/{digest(SECRET)}")
    pilot.end_all().sync()
    assert (app.states(bundle), pilot.running) == ({"queued": 1}, [])
    assert app.bob.pilot().running == [(bundle, 0)]


def test_withdrawing_spares_the_other_tasks_of_a_shared_pilot(app):
    app.bob("PUT", "consents/carol")
    bobs, carols, pilot = app.bob.submit(), app.carol.submit(), app.carol.pilot(cpus=2, trusted=True)
    app.bob("DELETE", "consents/carol")
    assert [task.grant[:2] for task in pilot.sync().told_to_stop] == [(bobs, 0)]
    pilot.end_all().sync()
    assert (app.states(bobs), app.states(carols), app.task(carols)["attempts"]) == ({"queued": 1}, {"done": 1}, 1)


def test_a_pilot_that_was_away_during_the_withdrawal_must_stop_too(app):
    app.bob("PUT", "consents/carol")
    bundle, pilot = app.bob.submit(), app.carol.pilot(users=["bob"])
    app.pass_time(LEASE + 1)
    app.bob("DELETE", "consents/carol")
    assert [task.grant[:2] for task in pilot.sync().told_to_stop] == [(bundle, 0)]
    pilot.end_all().sync()
    assert app.states(bundle) == {"queued": 1}


def test_a_pilot_cannot_claim_a_site(app):
    app.bob.submit(requirements='GLIDEIN_Site == "secure"')
    claims = {"expressions": {"glidein_site": '"secure"'}, "attributes": {"GLIDEIN_SITE": "secure"}}
    assert app.pilot(token=app.bob("POST", "pilot-tokens", {}), **claims).running == []


def test_the_broker_drives_no_site_of_an_ordinary_user(app):
    spec = {"name": "mine", "kind": "slurm", "shapes": [{"cpus": 1, "walltime": 60}]}
    for route, body in (("sites", spec), ("site-tests", {"site": spec})):
        assert "only an admin" in app.bob.refused(403, "POST", route, body)
    admins, bobs = app.alice.site(agent=False), app.bob.site()
    known = app.do(app.broker.sites.all)
    assert [(known[site.id].owner, known[site.id].has_agent) for site in (admins, bobs)] == [
        ("alice", False),
        ("bob", True),
    ]


def test_knowing_a_digest_grants_nothing(app):
    bobs, draft = app.bob.submit(inputs=[SECRET]), app.carol.draft()
    assert app.carol("POST", f"{draft}/inputs", [digest(SECRET)]) == [digest(SECRET)]
    app.carol.refused(400, "POST", f"{draft}/publication", {"size": 1})
    carols, pilot = app.carol.submit(), app.carol.pilot()
    for bundle, status in ((bobs, 403), (carols, 404)):
        pilot.holder.refused(status, "GET", f"pilot/{pilot.name}/tasks/{bundle}/0/blobs/{digest(SECRET)}")
        app.carol.refused(404, "GET", f"bundles/{bundle}/blobs/{digest(SECRET)}")
    pilot.end_all(stdout={"digest": digest(SECRET), "size": len(SECRET)}).sync()
    assert "done" not in app.states(carols)


def test_nobody_reads_an_input_back(app):
    bundle = app.bob.submit(inputs=[SECRET])
    for holder in (app.bob, app.alice):
        holder.refused(404, "GET", f"bundles/{bundle}/blobs/{digest(SECRET)}")


def test_a_duplicates_result_does_not_count_once_its_pilot_is_no_longer_accepted(app):
    app.bob("PUT", "consents/carol")
    bundle, own = app.bob.submit(2, duplicate_stragglers=True), app.bob.pilot()
    app.carol.submit()  # which keeps her pilot in the pool
    hers = app.carol.pilot(cpus=2, trusted=True)
    hers.end(hers.holdings.running[bundle, 1, 1])
    app.now += 60
    hers.sync()
    app.do(attend_to_duplicates, app.broker)
    assert (bundle, 0) in hers.sync().running
    app.bob("DELETE", "consents/carol")
    hers.end_all().sync()
    assert (app.task(bundle)["state"], own.sync().told_to_stop) == ("running", [])
