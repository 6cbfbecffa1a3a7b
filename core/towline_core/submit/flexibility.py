"""The keys `finish_by` and `optimize`."""

from typing import Any

from towline_core.deadlines import lacking_deadline, lateness, parse_deadline, parse_goal
from towline_core.submit.settings import Settings
from towline_core.submit.syntaxes import Syntax

_GOAL = Syntax(parse_goal)


def flexibility(settings: Settings) -> dict[str, Any]:
    state, values = settings.state, {}
    deadline = Syntax(lambda text: parse_deadline(text, state.now))
    deadlines = settings.each("finish_by", deadline)
    if any(deadlines):
        values["finish_by"] = settings.value("finish_by", deadline)
        if late := next(filter(None, (lateness(each, state.now) for each in deadlines if each)), None):
            late.place = settings.place("finish_by")
            state.bundle.lateness = state.bundle.lateness or late
    if settings.is_key("optimize"):
        values["optimize"], goals = settings.value("optimize", _GOAL), settings.each("optimize", _GOAL)
        tasks = range(max(len(goals), len(deadlines)))
        if any(goals[task % len(goals)] and not deadlines[task % len(deadlines)] for task in tasks):
            error = lacking_deadline()
            error.place = settings.place("optimize")
            state.refuse(error)
    return values
