"""How a forecast reaches the broker, and who may make it read what."""

import asyncio
import contextlib
import os
from datetime import UTC, datetime

import pytest

from support.application import Application, Call
from support.web import web  # noqa: F401
from support.world import site_file
from towline_broker.accounts import issue_token
from towline_broker.forecasts import sources
from towline_broker.forecasts.following import ForecastFollower
from towline_core import forecast_reading
from towline_core.forecast_file import MAX_FORECAST_SIZE

# ruff: noqa: F811


class Keepers(Application):
    def __init__(self, folder):
        super().__init__(folder)
        self.now = datetime.now(UTC).timestamp()
        self.admin, self.bob = (self.do(issue_token, "user", self.user(name).user_id) for name in ("alice", "bob"))
        self.follower = ForecastFollower(self.broker)

    def table(self, carbon):
        return f"time,carbon\n{datetime.fromtimestamp(self.now - 60, UTC).isoformat()},{carbon}\n"

    def reading(self, carbon):
        return {"forecast": {"times": [self.now - 60], "carbon": [carbon]}}

    def add(self, forecast, **more):
        return self.ask(self.admin, "POST", "/v1/sites", site_file("grid", forecast=str(forecast), **more))

    def shown(self, token=None):
        async def look():
            await self.follower.round()
            await asyncio.gather(*self.follower._fetches)

        self.wait(look())
        return self.ask(token or self.admin, "GET", "/v1/sites/grid")["forecast"]


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.setattr(forecast_reading, "_SETTLING_SECONDS", 0.0)
    monkeypatch.setattr(forecast_reading, "_BROKEN_SECONDS", 0.0)
    with contextlib.closing(Keepers(tmp_path)) as application:
        yield application


def test_the_broker_follows_a_file_as_it_comes_changes_breaks_and_goes(app, tmp_path):
    path = tmp_path / "grid.csv"
    app.add(path, users=["alice", "bob"])
    assert app.shown()["state"] == "missing"
    for carbon in (480, 60):
        path.write_text(app.table(carbon))
        assert app.shown()["carbon"] == carbon
    path.write_text(app.table("secret"))
    assert f"{path}:2: 'secret' is not a number" in app.shown()["problem"]
    assert app.shown(app.bob) == {"state": "missing", "trouble": "is missing or unreadable"}
    path.unlink()
    os.mkfifo(path)
    assert "there is no file" in app.shown()["problem"]


def test_a_copy_counts_where_the_broker_has_no_such_file_or_another(app, tmp_path):
    path = tmp_path / "grid.csv"
    site_id = app.add(path, reading=app.reading(480))
    assert (app.shown()["carbon"], app.shown()["reader"]) == (480, None)
    app.ask(app.admin, "PUT", f"/v1/forecasts/{site_id}", app.reading(60))
    assert app.shown()["carbon"] == 60
    path.write_text(app.table(999))
    app.now += 1
    app.add(path, reading=app.reading(70))
    assert app.shown()["carbon"] == 70


def test_a_url_is_fetched_again_and_its_rows_outlast_a_failure(app, web):
    web.files["/grid"] = app.table(480).encode("utf-16")
    app.add(f"{web.url}/grid?key=hush")
    assert (app.shown()["carbon"], len(web.requests)) == (480, 1)
    web.files["/grid"] = app.table(60).encode()
    web.faults.append({"status": 503})
    app.now += 301
    shown = app.shown()
    assert (shown["carbon"], "answered 503" in shown["problem"], "hush" in str(shown)) == (480, True, False)
    app.now += 61
    assert (app.shown()["carbon"], app.shown()["problem"]) == (60, None)


def test_a_fetch_is_bounded_in_size_and_time(web, monkeypatch):
    async def from_a_silent_server():
        lines = []
        async with await asyncio.start_server(lambda _, writer: lines.append(writer), "127.0.0.1", 0) as server:
            reading = await sources.fetch(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/")
            for line in lines:
                line.close()
        return reading

    web.files["/grid"] = b"x" * (MAX_FORECAST_SIZE + 1)
    assert "larger than the limit" in asyncio.run(sources.fetch(f"{web.url}/grid")).problem
    monkeypatch.setattr(sources, "FETCH_SECONDS", 0.2)
    assert "did not answer within" in asyncio.run(from_a_silent_server()).problem


def test_a_user_makes_the_broker_open_neither_a_url_nor_a_file(app, web, tmp_path):
    def enrol(forecast):
        return app.send(Call("POST", "/v1/site-agents", {"site": site_file("grid", forecast=str(forecast))}), app.bob)

    assert enrol(f"{web.url}/grid").status_code == 403
    path = tmp_path / "grid.csv"
    agent = enrol(path).json()
    app.add(tmp_path / "other.csv")
    path.write_text(app.table(480))
    assert (app.shown(app.bob)["state"], web.requests) == ("missing", [])
    app.ask(agent, "PUT", "/v1/agent/forecast", app.reading(60))
    assert app.shown(app.bob)["carbon"] == 60
