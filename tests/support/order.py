"""Workers take the longest files first, so that none is left alone with one at the end."""

from collections import Counter

import pytest

_ONE_LONG_RUN = ("/chaos/", "/simulation/", "fuzz")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        seconds = Counter()
        for item in items:
            seconds[item.path] += _guess_seconds(item)
        items.sort(key=lambda item: (-seconds[item.path], item.path))


def _guess_seconds(item):
    if any(word in item.nodeid.partition("::")[0] for word in _ONE_LONG_RUN):
        return 30
    runs_commands = "/e2e/" in item.nodeid or "towline" in item.fixturenames
    return (3 if runs_commands else 0.1) + (2 if item.get_closest_marker("components") else 0)
