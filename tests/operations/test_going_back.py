"""A restored store among pilots and clients that remember what came after its backup."""

import asyncio
from pathlib import Path

import pytest
import sqlalchemy as sa

from support.stores import contents
from towline._embedded.broker import run_broker
from towline_broker import accounts
from towline_broker.accounts.callers import end_tokens
from towline_broker.settings import Settings
from towline_broker.sites import allocations
from towline_broker.store import tables
from towline_broker.tasks import submission
from towline_core.errors import AccessError, TowlineError
from towline_core.lifecycle import Cause


def test_a_task_that_ran_at_the_backup_goes_on_and_its_result_counts(served, backup):
    bundle, pilot = served.submit(), served.pilot()
    served.upkeep.back_up(backup)
    pilot.sync()
    served.restore(backup)
    assert pilot.sync().told_to_stop == []
    pilot.end_all().sync()
    assert (served.task(bundle)["state"], served.task(bundle)["attempts"]) == ("done", 1)


@pytest.mark.parametrize("disk_lost", [False, True])
def test_no_grant_bundle_or_template_from_after_the_backup_is_taken_for_a_new_one(served, backup, disk_lost):
    old = served.submit(command={"executable": "old"})
    served.act(Cause.HELD, old)
    pilot = served.pilot(cpus=4)
    served.upkeep.back_up(backup)
    numbers = [old]
    # Twice from the same backup, so that the second must also pass what the first gave out.
    for name in ("lost", "lost again", "new"):
        stale = set(pilot.holdings.running)
        served.act(Cause.RELEASED, old)
        numbers.append(served.submit(command={"executable": name}))
        pilot.sync()
        fresh = {grant: task.command["executable"] for grant, task in pilot.holdings.running.items()}
        assert sorted(word for grant, word in fresh.items() if grant not in stale) == sorted(["old", name])
        for grant in stale:
            pilot.end(pilot.holdings.running[grant], exit_code=1)
        pilot.sync()
        assert served.states(old) == served.states(numbers[-1]) == {"running": 1}
        served.check()
        served.restore(backup, disk_lost=disk_lost)
    assert numbers == ([1, 2, 10_002, 10_002] if disk_lost else [1, 2, 3, 4])


def test_new_events_come_after_all_that_a_client_has_seen(served, backup):
    def latest():
        return served.rows(sa.select(sa.func.max(tables.events.c.id)))[0][0]

    bundle = served.submit(20)
    served.upkeep.back_up(backup)
    served.act(Cause.HELD, bundle)
    seen = latest()
    served.restore(backup, disk_lost=True)
    served.now += 30 * 86400
    for draft in served.do(submission.abandoned_drafts):
        asyncio.run(submission.discard(served.broker, draft))
    served.act(Cause.HELD, bundle, 0)
    assert (latest() > seen, served.submit()) == (True, 10_002)
    assert served.upkeep.check().problems == []


def test_access_that_was_taken_away_stays_so_if_the_replaced_store_can_tell(served, backup):
    tokens = {name: served.do(accounts.add_user, name, admin=False) for name in ("revoked", "disabled", "kept")}
    served.upkeep.back_up(backup)
    served.do(end_tokens, tables.tokens.c.digest == accounts.token_digest(tokens["revoked"]), "was revoked")
    served.tamper("UPDATE user SET disabled = 1 WHERE name = 'disabled'")
    assert served.restore(backup).knows_later
    for name in ("revoked", "disabled"):
        with pytest.raises(AccessError, match=name):
            served.do(accounts.authenticate, tokens[name])
    assert served.do(accounts.authenticate, tokens["kept"]).name == "kept"
    assert not served.restore(backup, disk_lost=True).knows_later


def test_an_allocation_goes_on_and_no_tag_is_submitted_twice(served, backup):
    site = served.site(max_allocations=1)
    served.submit(8)
    site.provision()
    known = served.do(served.broker.sites.all)[site.id]
    wish = served.do(allocations.record_wish, known, known.spec.shapes[0], 3600, None)
    served.upkeep.back_up(backup)
    served.restore(backup)
    site.provision()
    site.poll()
    assert wish.tag not in site.jobs
    assert len(site.start().running) == 4


def test_what_a_restore_replaces_is_kept_and_one_that_is_cut_short_starts_no_broker(served, backup, monkeypatch):
    def fail_at_the_last(path, target, rename=Path.rename):
        if target == served.folder / "towline.db":
            raise KeyboardInterrupt
        return rename(path, target)

    served.upkeep.back_up(backup)
    blob = served.add_input(served.submit(), b"later")
    served.store.close()
    before = contents(served.folder)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", fail_at_the_last)
        served.upkeep.restore(backup)
    monkeypatch.setattr("towline._embedded.broker.log_to_stderr", lambda log_format: None)
    with pytest.raises(TowlineError, match="cut short"):
        run_broker(served.home, Settings(served.folder, port=0))
    (aside,) = served.folder.glob("replaced-*")
    served.upkeep.restore(backup)
    assert (contents(aside), blob.exists()) == (before, False)
    assert served.upkeep.check().problems == []
