import contextlib

import pytest

from towline._api import Api
from towline._embedded.follower import _Follower
from towline._failures import NoRoomError
from towline._login import Login
from towline_core.errors import AccessError, NotFoundError


@pytest.mark.parametrize("error, is_kept", [(NoRoomError, True), (AccessError, True), (NotFoundError, False)])
def test_a_bundle_stays_followed_through_trouble_that_passes(tmp_path, monkeypatch, error, is_kept):
    def refuse(*arguments, **query):
        raise error("refused")

    monkeypatch.setattr(Api, "call", refuse)
    (tmp_path / "7").touch()
    with contextlib.suppress(AccessError):
        _Follower(tmp_path, tmp_path, Login("http://127.0.0.1:9", "token"))._follow(7)
    assert (tmp_path / "7").exists() == is_kept
