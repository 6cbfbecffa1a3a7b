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
from towline_broker.tasks.policy import HELD_AT_SUBMISSION
from towline_core.classad import Expression
from towline_core.description import MAX_GROUPS
from towline_core.errors import InputError
from towline_core.lifecycle import State
from towline_wire.template import INDEX, compile_template, is_hole, text_hole, varies

_HELD = {"state": State.HELD.value, "hold_code": HELD_AT_SUBMISSION, "reason": "submitted with hold = true"}
_QUEUED = {"state": State.QUEUED.value, "hold_code": None, "reason": None}


def add_chunk(tx: Tx, broker: Broker, bundle: int, first: int, size: int, rows: list[Any] | None) -> None:
    part = tx.db.execute(
        parts.select().where(parts.c.bundle_id == bundle).order_by(parts.c.first.desc()).limit(1)
    ).first()
    if part is None:
        raise InputError("the first tasks of a submission must bring a template")
    tx.update(parts, part.id, size=part.size + size)
    tx.insert(chunks, bundle_id=bundle, part_id=part.id, first=first, size=size, rows=rows)
    try:
        template = _significant(part.template["needs"], _start_expressions(tx, broker))
        fill = compile_template(template)
        if varies(template):
            _insert_one_by_one(tx, bundle, {first + n: fill(first + n, rows[n] if rows else ()) for n in range(size)})
        else:
            _insert_alike(tx, bundle, first, size, template)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"the template of this submission is malformed: {error!r}") from None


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


def _group_and_state(tx: Tx, bundle: int, index: int, values: dict[str, Any]) -> dict[str, Any]:
    needs = Needs.checked({key: value for key, value in values.items() if key != "hold"})
    return {"group_id": find_or_add_group(tx, bundle, needs, index), **(_HELD if values.get("hold") else _QUEUED)}


def _count(tx: Tx, group_id: int, state: int, count: int) -> None:
    add_tallies(tx, group_id, **({"held": count} if state == State.HELD else {"queued": count, "ready": count}))


def _insert_alike(tx: Tx, bundle: int, first: int, size: int, needs: dict[str, Any]) -> None:
    shared = {"bundle_id": bundle, **_group_and_state(tx, bundle, first, needs)}
    series = sa.select(sa.literal(first).label("idx")).cte("series", recursive=True, nesting=True)
    series = series.union_all(sa.select(series.c.idx + 1).where(series.c.idx < first + size - 1))
    source = sa.select(series.c.idx, *map(sa.literal, shared.values()))
    tx.db.execute(tasks.insert().from_select(["idx", *shared], source))
    _count(tx, shared["group_id"], shared["state"], size)


def _insert_one_by_one(tx: Tx, bundle: int, needs_by_index: dict[int, dict[str, Any]]) -> None:
    known: dict[str, dict[str, Any]] = {}
    new_tasks = []
    for index, needs in needs_by_index.items():
        key = json.dumps(needs)
        if key not in known:
            known[key] = _group_and_state(tx, bundle, index, needs)
        new_tasks.append({"bundle_id": bundle, "idx": index, **known[key]})
    if tx.db.execute(sa.select(sa.func.count()).where(task_groups.c.bundle_id == bundle)).scalar_one() > MAX_GROUPS:
        cause = f"the tasks of one bundle may have at most {MAX_GROUPS:,} different sets of needs"
        raise InputError(cause, fix="Let more tasks share their requests, and the attributes that expressions read.")
    tx.db.execute(tasks.insert(), new_tasks)
    for (group_id, state), count in Counter((task["group_id"], task["state"]) for task in new_tasks).items():
        _count(tx, group_id, state, count)
