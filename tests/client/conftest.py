"""Two pools for the Python API: the web application in this process with pilots that tests play, and a real one."""

import pytest

import towline
from support.application import Application
from towline_broker.accounts import issue_token


@pytest.fixture(scope="module")
def application(tmp_path_factory, module_store_url):
    application = Application(tmp_path_factory.mktemp("broker"), url=module_store_url)
    application.token = application.do(issue_token, "user", application.user("alice").user_id)
    application.save()
    yield application
    application.close()


@pytest.fixture
def served(application, tmp_path, monkeypatch):
    """An empty `Application`, with alice's `client`. Tests run in a folder of their own."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TOWLINE_HOME", str(tmp_path / "home"))
    application.put_back()
    with towline.Client(application.url, application.token) as application.client:
        yield application
    application.check()


@pytest.fixture(scope="module")
def local_pool():
    with towline.local(cpus=2) as pool:
        yield pool


@pytest.fixture
def here(local_pool, tmp_path, monkeypatch):
    """A real local pool, used from a folder of the test's own."""
    monkeypatch.chdir(tmp_path)
    return local_pool
