import os
import signal
import threading
from pathlib import Path

import pytest

from support.commands import eventually
from towline_pilot import claims, homecoming, spool
from towline_pilot.claims import Claim
from towline_pilot.options import parse_unspool_options
from towline_pilot.spool import FORMAT, Spool
from towline_pilot.ways import Ways
from towline_wire.sync import LAST_SYNC


@pytest.fixture
def ours(tmp_path):
    return Spool(str(tmp_path / "spool"), "b1")


@pytest.fixture
def bring_home(ours, recorder):
    ways = Ways(parse_unspool_options([f"--url={recorder.url}", "--spool=unused", "--broker-id=b1"]))
    return lambda: homecoming.bring_home(ours, ways)


@pytest.fixture
def deposit(ours, tmp_path):
    """Each of `outputs` is one task's: the name of a blob, or else bytes to inline. Gives the entry."""

    def entry(*outputs, pilot="dead", **changes):
        blobs = {name: tmp_path / name for name in outputs if isinstance(name, str)}
        for name, path in blobs.items():
            path.write_text(name)
        files = [{"digest": each} if each in blobs else {"data": each.decode()} for each in outputs]
        results = [{"grant": [1, n, 1], "outcome": "exited", "age": 5, "files": each} for n, each in enumerate(files)]
        record = {"format": FORMAT, "pilot": pilot, "token": "t", "number": 7, "results": results}
        ours.deposit({**record, "description": {"resources": [1, 1, 1, 0]}, **changes}, blobs)
        return Path(ours.folder, pilot)

    return entry


def reported(recorder):
    return sorted(result["grant"][1] for request in recorder.syncs for result in request["ended"])


def test_many_results_go_in_batches_after_an_inventory_and_none_asks_for_work(deposit, bring_home, recorder):
    deposit(*[b"x" * 40_000] * 150)
    assert bring_home() == []
    first, last = recorder.syncs
    assert (first["phase"], last["phase"], first["number"]) == ("draining", "leaving", 8)
    assert first["inventory"]["grants"] == [result["grant"] for result in last["ended"]]
    assert reported(recorder) == list(range(150))


def test_a_refused_output_drops_only_its_result(deposit, bring_home, recorder, ours):
    deposit("wanted", "unwanted", b"small")
    recorder.statuses["/unwanted"] = 403
    assert bring_home() == os.listdir(ours.folder) == []
    assert recorder.requests[0] == ("/v1/pilot/dead/tasks/1/0/blobs/wanted", b"wanted")
    assert reported(recorder) == [0, 2]


def test_large_outputs_get_an_entry_of_their_own(deposit, bring_home, recorder, ours, monkeypatch):
    monkeypatch.setattr(spool, "_QUICKLY_COPIED_BYTES", 1)
    deposit("large", b"small")
    assert sorted(os.listdir(ours.folder)) == ["dead", "dead-large"]
    assert (bring_home(), reported(recorder)) == ([], [0, 1])


@pytest.mark.parametrize(("waited", "age"), [(3600, 3605), (-3600, 5)])
def test_the_time_in_the_spool_adds_to_a_results_age_and_never_takes_from_it(
    deposit, bring_home, recorder, waited, age
):
    record = deposit(b"small") / "entry.json"
    os.utime(record, (0, record.stat().st_mtime - waited))
    bring_home()
    assert age - 0.01 <= recorder.syncs[0]["ended"][0]["age"] < age + 300


def test_the_work_of_a_process_that_died_midway_is_taken_over(deposit, bring_home, recorder, monkeypatch):
    monkeypatch.setattr(claims, "_STALE_SECONDS", 0.1)
    assert Claim(str(deposit(b"small"))).take()
    recorder.last_sync["dead"] = 5000
    assert (bring_home(), reported(recorder)) == ([], [0])


def test_a_live_claim_is_waited_for_within_a_bound(deposit, bring_home, recorder, monkeypatch):
    monkeypatch.setattr(homecoming, "_WAIT_FOR_OTHERS_SECONDS", 0.3)
    monkeypatch.setattr(claims, "_STALE_SECONDS", threading.TIMEOUT_MAX)
    claim = Claim(str(deposit(b"small")))
    assert claim.take()
    with claim.held():
        [problem] = bring_home()
    assert "another process" in problem and not recorder.requests
    assert (bring_home(), reported(recorder)) == ([], [0])


def test_what_can_never_arrive_is_deleted(deposit, bring_home, recorder, ours):
    (deposit(b"small", pilot="damaged") / "entry.json").write_text("{")
    deposit("unwanted", pilot="silenced")
    recorder.last_sync["silenced"] = LAST_SYNC
    assert bring_home() == []
    deposit(b"small")
    recorder.statuses["/sync"] = 401
    assert bring_home() == os.listdir(ours.folder) == recorder.syncs == []


def test_what_may_yet_arrive_stays_and_keeps_no_pilot_from_working(deposit, zipapp, recorder, ours, tmp_path):
    deposit("troubled")
    deposit(b"small", pilot="newer", format=FORMAT + 1)
    Path(ours.folder, ".unfinished").mkdir()
    recorder.statuses["/troubled"] = 507
    args = f"--url={recorder.url}", f"--spool={tmp_path}/spool", "--broker-id=b1"
    said = zipapp("unspool", *args, status=1)
    assert "dead stays in the spool: it will not have that" in said and "another version of Towline" in said
    assert "joined" in zipapp(*args, "--token-file=-", "--cpus=1", "--idle-timeout=0")
    assert sorted(os.listdir(ours.folder)) == [".unfinished", "dead", "newer"]


def test_a_folder_that_is_not_our_own_is_neither_read_nor_written(deposit, ours, tmp_path):
    deposit(b"small")
    os.rename(ours.folder, tmp_path / "elsewhere")
    os.symlink(tmp_path / "elsewhere", ours.folder)
    assert ours.entries() == []
    with pytest.raises(PermissionError, match="is a link, or belongs to another user"):
        deposit(b"small", pilot="next")


@pytest.mark.parametrize("has_spooled", [False, True])
def test_a_guardian_has_no_last_word_for_a_pilot_that_has_spooled(deposit, zipapp, recorder, tmp_path, has_spooled):
    args = f"--url={recorder.url}", f"--spool={tmp_path}/spool", "--broker-id=b1", "--token-file=-", "--cpus=1"
    guardian = zipapp.start(*args)
    name = eventually(lambda: recorder.syncs)[0]["pilot"]
    deposit(b"small", pilot=name if has_spooled else "other")
    os.kill(int(Path(f"/proc/{guardian.pid}/task/{guardian.pid}/children").read_text()), signal.SIGKILL)
    assert guardian.wait() == 137
    # The guardian does not wait long for an answer.
    eventually(lambda: (recorder.last_sync[name] == LAST_SYNC) != has_spooled)
