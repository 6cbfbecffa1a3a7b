"""What any earlier version stored opens whole in this one."""

import json

import pytest

from support.commands import eventually
from support.frozen_homes import HOMES, json_keys, thaw
from support.sample_home import start_pilot
from towline import AccessError, Client
from towline._embedded.follower import follow
from towline._embedded.upkeep import Upkeep
from towline._login import chosen_login

every_version = pytest.mark.parametrize("version", sorted(path.name for path in HOMES.iterdir()))


def holds(found, expected):
    """Later versions may say more."""
    return [{key: new[key] for key in old} for new, old in zip(found, expected, strict=True)] == expected


@every_version
def test_a_stored_home_opens_whole_and_its_work_goes_on(towline, tmp_path, monkeypatch, version):
    thaw(HOMES / version, tmp_path)
    expected, work = json.loads((tmp_path / "expected.json").read_text()), towline.work
    monkeypatch.setenv("TOWLINE_HOME", str(towline.home))
    saved = chosen_login(towline.home)
    towline.start_broker("--retention", "never")
    url = towline.broker["url"]
    clients = {"alice": Client(url, saved.token), "bob": Client(url, expected["tokens"]["bob"])}
    alice, api = clients["alice"], clients["alice"]._api

    assert Upkeep(towline.home).check().problems == []
    assert holds(api.get("users"), expected["users"])
    assert (api.get("limits"), [site["name"] for site in api.get("sites")]) == (expected["limits"], expected["sites"])
    with pytest.raises(AccessError):
        Client(url, expected["tokens"]["revoked"]).bundle(1)
    bundles = []
    for number, stored in expected["bundles"].items():
        bundles.append(clients[stored["status"]["owner"]].bundle(int(number)))
        assert holds([vars(bundles[-1].status())], [stored["status"]])
        assert holds(bundles[-1].tasks(), stored["tasks"])

    follow(api, towline.home)
    eventually((work / "finished").exists)
    pilot = start_pilot(alice, tmp_path, "--attr=Later=true")
    try:
        (work / "gate").touch()
        for bundle in sorted(bundles, key=lambda bundle: bundle.number):  # parents first
            if bundle.number != expected["purged"]:
                bundle.release()
                bundle.retry()
                assert bundle.wait().ok, bundle.why()
                bundle.fetch()
    finally:
        pilot.terminate()
        pilot.wait()
    assert {path.name: path.read_text() for path in work.iterdir()} == {**expected["files"], "gate": ""}
    assert (tmp_path / "dag/order").read_text() == expected["dag"]["order"]
    assert list(tmp_path.glob("spool/*/*")) == []


@every_version
def test_commands_still_print_every_key_that_they_did(towline, tmp_path, version):
    thaw(HOMES / version, tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())["json_keys"]
    found = json_keys(towline, expected)
    assert {command: gone for command, keys in expected.items() if (gone := set(keys) - set(found[command]))} == {}


@every_version
def test_a_stored_backup_restores(tmp_path, version):
    thaw(HOMES / version, tmp_path)
    bundles = json.loads((tmp_path / "expected.json").read_text())["bundles"].values()
    upkeep = Upkeep(tmp_path / "another home")
    upkeep.restore(tmp_path / "backup")
    report = upkeep.check()
    assert (report.problems, report.tasks) == ([], sum(bundle["status"]["count"] for bundle in bundles))
    assert (tmp_path / "another home/token.json").read_text() == (tmp_path / "home/token.json").read_text()
