"""The commands, run in this process against the shared broker."""

import json
import sys
import warnings

import pytest

from support.accounts import DAY, Holder
from towline import Client, _login
from towline._home import read_json, write_json
from towline._login import Login, save_login
from towline.cli import main


@pytest.fixture
def home(app, tmp_path, monkeypatch):
    for name in ("TOWLINE_URL", "TOWLINE_TOKEN", "TOWLINE_ON"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TOWLINE_HOME", str(tmp_path))
    save_login(tmp_path, Login(app.url, app.alice.token, None, "login"))
    return tmp_path


@pytest.fixture
def run(home, monkeypatch, capsys):
    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["towline", *line.split()])
        with pytest.raises(SystemExit) as ending, warnings.catch_warnings():
            main()
        said = capsys.readouterr()
        assert ending.value.code == status, said
        return json.loads(said.out) if "--json" in line else said.out + said.err

    return run


def test_rotating_updates_the_saved_login_even_for_a_client_that_is_open(app, home, run, monkeypatch):
    monkeypatch.setattr(_login, "_has_warned", False)
    save_login(home, Login(app.url, app.bob.token, None, "login"))
    bundle = app.bob.submit()
    app.now += 360 * DAY
    assert "your token expires in 5d; `towline token rotate` renews it" in run("token list")
    with Client() as client:
        assert "saved login" in run("token rotate")
        assert run("token rotate --lifetime 30d --json")["expires"] == app.now + 30 * DAY
        app.bob.refused(401)
        assert client.bundle(bundle).number == bundle
    assert _login.renewed(Login(app.url, app.carol.token)) is None


def test_the_brokers_login_is_rotated_only_in_its_own_home(app, home, run):
    assert "broker's own login" in run("token rotate", 2)
    write_json(home / "token.json", app.alice.token)
    new = run("token rotate --json")
    assert (read_json(home / "token.json"), read_json(home / "login.json")["token"]) == (new["token"],) * 2
    assert (new["expires"], new["brokers_own"]) == (None, True)


def test_an_admin_replaces_a_lost_token(app, run):
    app.bob.submit()
    said = run("token revoke --all --user bob --stolen-since 2h")
    assert "Revoked 1 token" in said
    assert "held the tasks of bundles 1" in said
    assert Holder(app, run("token create laptop --user bob").split()[0])("GET", "me")["user"] == "bob"
    assert [line.split()[3:5] for line in run("token list --all --user bob").splitlines()[1:]] == [
        ["first", "revoked"],
        ["laptop", "active"],
    ]


def test_users_quotas_consent_and_audit(app, run):
    assert run("quota --max-queued 1,000 --json")["default"] == {"max_queued": 1000, "max_stored": None}
    run("user set bob --max-stored 2GB --group physics")
    assert "Disabled bob" in run("user disable bob")
    assert " ".join(run("user list").splitlines()[2].split()) == "bob user disabled physics 0 1,000 0 B 2 GB"
    assert run("user enable bob --json")["disabled"] is False
    app.carol.site(users=["alice"])
    assert run("consent list").splitlines()[1].split() == ["carol", "offered", "0", "cluster"]
    assert "can read their inputs" in run("consent accept carol")
    assert run("consent withdraw carol --json") == {"provider": "carol", "accepted": False}
    _, latest, _, more = run("audit --user bob --since 1h --limit 2").splitlines()
    assert latest.split()[2:] == ["alice", str(app.alice.id), "user", "enable", "bob", "-"]
    assert "--before" in more


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("user set bob", "nothing to set"),
        ("user set bob --max-queued 1,5", "a number such as 100000"),
        ("quota --max-stored default", "a size such as 50GB or none"),
        ("user disable ../quotas", "cannot be a user's name"),
        ("token revoke", "either a token's ID, or --all"),
        ("token create --lifetime soon", "not a duration"),
        ("audit --since yesterday", "neither a duration nor a date"),
    ],
)
def test_a_mistake_gets_a_clear_error(run, line, said):
    assert said in run(line, 2)
