"""Rotating and revoking, with a real personal broker and a real pilot."""

from support.commands import eventually, is_alive, lines_of


def test_a_pilot_outlives_a_rotation_and_is_turned_away_with_the_old_token(towline):
    pilot, pids = towline.start_pilot("--cpus", 1), towline.work / "pids"
    new = towline.json("token", "rotate")
    towline("submit", towline.job(f"echo $$ >>{pids}; exec sleep 600"))
    (pid,) = eventually(lambda: lines_of(pids))
    assert towline.json("token", "revoke", new["made_with"])["pilots"] == 1
    assert pilot.wait(90) == 1
    assert "was revoked by" in pilot.log.read_text()
    eventually(lambda: not is_alive(pid))
    assert towline.json("status", 1)["states"] == {"queued": 1}
