import pytest

from support.stores import HomePool


@pytest.fixture
def served(tmp_path):
    pool = HomePool(tmp_path / "home")
    yield pool
    pool.store.close()


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "backup"
