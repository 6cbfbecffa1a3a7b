"""Words for tasks that wait for other tasks."""

from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.store.writer import Tx
from towline_broker.tasks import parents
from towline_broker.tasks.activity import Activity
from towline_broker.tasks.counts import state_counts
from towline_broker.why.reason import Reason
from towline_core.lifecycle import State

_MOST_NAMED = 10
_COMMANDS = {"failed": "retry", "cancelled": "retry", "held": "release"}


def awaited(tx: Tx, broker: Broker, bundle: int, count: int, index: int | None = None) -> list[Reason]:
    """For `count` waiting tasks of the bundle, or for the one with this index."""
    if not count:
        return []
    activity = Activity(tx, broker)
    found = [found for each in parents.unmet(tx, bundle) if (found := _describe(tx, each, index))]
    if not found:
        return [Reason("after", count, "what they waited for is done, and they are being queued", task=index)]
    message = " and ".join(words for words, _, _ in found[:_MOST_NAMED]) + " must be done first"
    fixes = [f"`towline {command} {name}`" for _, name, states in found for command in _commands(states)]
    is_stuck = not activity.of(bundle)
    if fixes:
        fix = f"Use {' and '.join(fixes[:_MOST_NAMED])}, and they go on by themselves; or `towline cancel {bundle}`."
    else:
        fix = f"`towline why {found[0][1]}` says more."
    return [Reason("after", count, message, fix, task=index, stuck=is_stuck)]


def _describe(tx: Tx, dependency: sa.Row[Any], index: int | None) -> tuple[str, str, list[str]] | None:
    """Words for it, its name in commands, and the states of what is not done."""
    parent = dependency.parent_id
    if dependency.each and index is not None:
        state = parents.state_of(tx, parent, index)
        if state is None or state == State.DONE:
            return None
        return f"task {parent}.{index} ({state.label})", f"{parent}.{index}", [state.label]
    left = {state: count for state, count in state_counts(tx, parent).items() if state != "done"}
    counts = ", ".join(f"{count:,} {state}" for state, count in left.items()) or "not yet seen to end"
    return f"{'the paired tasks' if dependency.each else 'all'} of bundle {parent} ({counts})", str(parent), list(left)


def _commands(states: list[str]) -> list[str]:
    return list(dict.fromkeys(_COMMANDS[state] for state in states if state in _COMMANDS))
