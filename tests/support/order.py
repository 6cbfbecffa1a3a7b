"""Workers take the longest files first, so that none is left alone with one at the end. They skip needless imports."""

from collections import Counter

import pytest

from support.postgres import IN_CI

_ONE_LONG_RUN = ("/chaos/", "/simulation/", "fuzz")


def seeds(count, *, usual):
    """All but the first few are left to `make test-all`."""
    return [pytest.param(seed, marks=[pytest.mark.thorough] * (seed >= usual)) for seed in range(count)]


def pytest_ignore_collect(collection_path, config):
    if collection_path.match("test_*.py"):
        text, chosen = collection_path.read_text(), config.getoption("markexpr")
        # These two give out parameters that carry the mark.
        may_need_components = any(word in text for word in ("components", "support.batch", "support.benches"))
        may_need_components |= collection_path.name in IN_CI
        if chosen == "components and not thorough" and not may_need_components:
            return True
        if chosen.startswith("not components") and "\npytestmark = pytest.mark.components\n" in text:
            return True
    return None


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
