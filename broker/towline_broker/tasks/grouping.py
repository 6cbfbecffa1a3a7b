"""Store a chunk of new tasks, each in the group of those with the same needs."""

import json
from collections import Counter
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.store.tables import (
    chunks,
    parts,
    task_groups,
    tasks,
)
from towline_broker.store.writer import Tx
from towline_broker.tasks.catalog import find_or_add_group
from towline_broker.tasks.ledger import add_tallies
from towline_broker.tasks.needs import Needs, expression_texts, names_read
from towline_broker.tasks.parents import has_parents
from towline_broker.tasks.policy import HELD_AT_SUBMISSION
from towline_core.classad import Expression
from towline_core.description import MAX_GROUPS
from towline_core.errors import InputError
from towline_core.lifecycle import State
from towline_wire.template import INDEX, compile_template, is_hole, text_hole, varies

_HELD = {"state": State.HELD.value, "hold_code": HELD_AT_SUBMISSION, "reason": "submitted with hold = true"}
_QUEUED = {"state": State.QUEUED.value, "hold_code": None, "reason": None}
_WAITING = {**_QUEUED, "state": State.WAITING.value}
_SET_WISE_FROM = 100
_GROUP_COUNT = sa.select(sa.func.count()).where(task_groups.c.bundle_id == sa.bindparam("bundle"))


def add_chunk(tx: Tx, broker: Broker, bundle: int, first: int, size: int, rows: list[Any] | None) -> None:
    part = tx.db.execute(
        parts.select().where(parts.c.bundle_id == bundle).order_by(parts.c.first.desc()).limit(1)
    ).first()
    if part is None:
        raise InputError("the first tasks of a submission must bring a template")
    tx.update(parts, part.id, size=part.size + size)
    tx.insert(chunks, bundle_id=bundle, part_id=part.id, first=first, size=size, rows=rows)
    grouper = Grouper(tx, broker, bundle)
    grouper.add(part.template["needs"], first, size, rows)
    grouper.flush()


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
        if self._tx.db.execute(_GROUP_COUNT, {"bundle": self._bundle}).scalar_one() > MAX_GROUPS:
            cause = f"the tasks of one bundle may have at most {MAX_GROUPS:,} different sets of needs"
            fix = "Let more tasks share their requests, and the attributes that expressions read."
            raise InputError(cause, fix=fix)
        if self._tasks:
            self._tx.db.execute(tasks.insert(), self._tasks)
        for (group_id, state), count in self._counts.items():
            add_tallies(self._tx, group_id, **{State(state).label: count}, ready=count * (state == State.QUEUED))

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
            return
        series = sa.select(sa.literal(first).label("idx")).cte("series", recursive=True, nesting=True)
        series = series.union_all(sa.select(series.c.idx + 1).where(series.c.idx < first + size - 1))
        source = sa.select(series.c.idx, *map(sa.literal, shared.values()))
        self._tx.db.execute(tasks.insert().from_select(["idx", *shared], source))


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
