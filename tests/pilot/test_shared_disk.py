"""What a task leaves in a declared folder, on a disk that the submitter shares."""

from towline_pilot.outbound import Outbound
from towline_wire.guards import Protected


def test_it_replaces_no_script_and_follows_no_link(tmp_path):
    home, outside, source = tmp_path / "home", tmp_path / "outside", tmp_path / "new"
    home.mkdir()
    outside.mkdir()
    source.write_text("new")
    (home / "door").symlink_to(outside)
    scripts = {"job.sh": "old", "same.sh": "new"}
    for name, text in scripts.items():
        (home / name).write_text(text)
    destination = {"folder": str(home), "outputs": ["out/"], "shared": [str(tmp_path)], "since": 2**62}
    destination["protected"] = [str(home / name) for name in scripts]
    route = {"destination": destination, "means": {"plugins": {}, "s3": {}}, "task": (7, 3, 1)}
    outbound = Outbound(route, str(tmp_path / "spill"), lambda: True)
    taken = [outbound.take(str(source), f"out/{name}") for name in (*scripts, "door/x", ".profile")]
    outbound.send(succeeded=True)
    assert taken == [True, True, True, False]
    written = {str(path.relative_to(home)): path.read_text() for path in home.rglob("*") if path.is_file()}
    assert written == {**scripts, "job.7.3.sh": "new", "door.7.3/x": "new"}
    assert list(outside.iterdir()) == []


def test_a_script_is_known_under_another_name(tmp_path):
    for name in ("job.sh", "other"):
        (tmp_path / name).touch()
    (tmp_path / "here").symlink_to(tmp_path)
    protected = Protected([str(tmp_path / "here/job.sh")])
    assert [protected.covers(str(tmp_path / name)) for name in ("job.sh", "other", "absent")] == [True, False, False]
