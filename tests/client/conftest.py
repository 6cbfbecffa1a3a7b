"""The real client and the real web application in one process, with pilots that tests play."""

import pytest

import towline
from support.application import Application
from towline_broker.accounts import issue_token


@pytest.fixture
def served(tmp_path, monkeypatch):
    """An `Application`, with alice's `client`. Tests run in a folder of their own."""
    for name in ("broker", "work"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TOWLINE_HOME", str(tmp_path / "home"))
    served = Application(tmp_path / "broker")
    served.token = served.do(issue_token, "user", served.user("alice").user_id)
    with towline.Client(served.url, served.token) as served.client:
        yield served
    try:
        served.check()
    finally:
        served.close()
