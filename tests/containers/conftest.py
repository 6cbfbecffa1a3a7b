from contextlib import closing

import pytest

from support.containers import Harbour


@pytest.fixture
def harbour():
    with closing(Harbour()) as server:
        yield server
