"""Store a chunk of new tasks, each in the group of those with the same needs."""

import json
from collections import Counter
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.store.prepared import Prepared
from towline_broker.store.tables import task_groups, tasks
from towline_broker.store.writer import Tx
from towline_broker.tasks.catalog import find_or_add_group
from towline_broker.tasks.needs import Needs, expression_texts, names_read
from towline_broker.tasks.parents import has_parents
from towline_broker.tasks.policy import HELD_AT_SUBMISSION
from towline_broker.tasks.tallies import add_tallies
from towline_core.classad import Expression
from towline_core.description import MAX_GROUPS
from towline_core.errors import InputError
from towline_core.lifecycle import State
from towline_wire.template import INDEX, compile_template, is_hole, text_hole, varies

_HELD = {"state": State.HELD.value, "hold_code": HELD_AT_SUBMISSION, "reason": "submitted with hold = true"}
_QUEUED = {"state": State.QUEUED.value, "hold_code": None, "reason": None}
_WAITING = {**_QUEUED, "state": State.WAITING.value}
_SET_WISE_FROM = 100
_GROUP_COUNT = Prepared(sa.select(sa.func.count()).where(task_groups.c.bundle_id == sa.bindparam("bundle")))


def _insert_series() -> sa.Insert:
    first, last = (sa.bindparam(name, type_=sa.BigInteger) for name in ("first", "last"))
    series = sa.select(first.label("idx")).cte("series", recursive=True, nesting=True)
    series = series.union_all(sa.select(series.c.idx + 1).where(series.c.idx < last))
    shared = ("bundle_id", "group_id", *_QUEUED)
    source = sa.select(series.c.idx, *(sa.bindparam(f"its_{name}", type_=tasks.c[name].type) for name in shared))
    return tasks.insert().from_select(["idx", *shared], source)


_INSERT, _INSERT_SERIES = tasks.insert(), _insert_series()


class Grouper:
    """Adds any number of chunks to one bundle, with few statements."""

    def __init__(self, tx: Tx, broker: Broker, bundle: int) -> None:
        self._tx = tx
        self._bundle = bundle
        self._starts = _start_expressions(tx, broker)
        self._unless_held = _WAITING if has_parents(tx, bundle) else _QUEUED
        self._placings: dict[str, dict[str, Any]] = {}
        self._tasks: list[dict[str, Any]] = []
        self._counts: Counter[tuple[int, int]] = Counter()

    def add(self, needs: dict[str, Any], first: int, size: int, rows: list[Any] | None) -> None:
        try:
            template = _significant(needs, self._starts)
            if varies(template):
                fill = compile_template(template)
                for offset in range(size):
                    self._add_alike(fill(first + offset, rows[offset] if rows else ()), first + offset, 1)
            else:
                self._add_alike(template, first, size)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"the template of this submission is malformed: {error!r}") from None

    def flush(self) -> None:
        if _GROUP_COUNT.rows(self._tx, bundle=self._bundle)[0][0] > MAX_GROUPS:
            cause = f"the tasks of one bundle may have at most {MAX_GROUPS:,} different sets of needs"
            fix = "Let more tasks share their requests, and the attributes that expressions read."
            raise InputError(cause, fix=fix)
        if self._tasks:
            self._tx.db.execute(_INSERT, self._tasks)
        for (group_id, state), count in self._counts.items():
            add_tallies(self._tx, group_id, **{State(state).label: count}, ready=count * (state == State.QUEUED))
        self._tasks, self._counts = [], Counter()

    def _add_alike(self, values: dict[str, Any], first: int, size: int) -> None:
        key = json.dumps(values)
        if key not in self._placings:
            needs = Needs.checked({name: value for name, value in values.items() if name != "hold"})
            where = {"bundle_id": self._bundle, "group_id": find_or_add_group(self._tx, self._bundle, needs, first)}
            self._placings[key] = where | (_HELD if values.get("hold") else self._unless_held)
        shared = self._placings[key]
        self._counts[shared["group_id"], shared["state"]] += size
        if size < _SET_WISE_FROM:
            self._tasks += [{**shared, "idx": index} for index in range(first, first + size)]
        else:
            given = {f"its_{name}": value for name, value in shared.items()}
            self._tx.db.execute(_INSERT_SERIES, {**given, "first": first, "last": first + size - 1})


def _start_expressions(tx: Tx, broker: Broker) -> list[str]:
    offers = [offer for site in broker.sites.all(tx).values() for offer in site.offers.values()]
    starts = (offer.ad.lookup("Start") for offer in (*offers, *(s.offer for s in broker.pool.sessions.values())))
    return [str(start) for start in starts if isinstance(start, Expression)]


def _significant(needs: dict[str, Any], starts: list[str]) -> dict[str, Any]:
    """Without the attributes that differ between tasks but that no expression reads, which would only split groups."""
    attributes = needs.get("attributes") or {}
    if varies([needs.get(key) for key in ("requirements", "rank", "policy")]) or is_hole(attributes):
        return needs  # what is read can only be told task by task
    constant = {name: text for name, text in attributes.items() if not varies(text)}
    read = names_read([*expression_texts(needs), *starts], constant)
    if any(name.lower() in read for name in attributes.keys() - constant.keys()):
        constant = attributes  # one that varies may read any other
    return {**needs, "attributes": constant | ({"ProcId": text_hole([INDEX])} if "procid" in read else {})}
