"""A bundle's graph, as boxes that each come after earlier ones: the bundles around it, or its DAG's sketch."""

from collections import Counter
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from towline_broker.store.tables import bundles
from towline_broker.store.workflow_tables import dependencies
from towline_broker.store.writer import Tx
from towline_broker.tasks.counts import state_counts
from towline_core.dag.sketch import LONGEST_TEXT, MOST_BOXES

_d = dependencies.c
_Text = Annotated[str, Field(max_length=LONGEST_TEXT)]
_Count = Annotated[int, Field(ge=0, lt=2**53)]


class Box(BaseModel):
    """One node of a DAG, or several alike."""

    model_config = ConfigDict(extra="forbid")
    title: _Text
    states: dict[Literal["waiting", "active", "done", "failed", "cancelled"], _Count]
    after: list[Annotated[int, Field(ge=0, lt=MOST_BOXES)]] = Field(max_length=MOST_BOXES)
    trouble: _Text | None = None  # why one of them failed
    task: _Count | None = None  # that failed it


def keep_sketch(tx: Tx, bundle: sa.Row[Any], boxes: list[Box]) -> None:
    sketch = [box.model_dump() for box in boxes]
    tx.update(bundles, bundle.id, notes={**bundle.notes, "graph": sketch})


def graph_of(tx: Tx, bundle: sa.Row[Any]) -> dict[str, Any] | None:
    return _sketch(bundle) if "graph" in bundle.notes else _neighbourhood(tx, bundle.id)


def with_nodes(tx: Tx, page: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each DAG gets the counts of its nodes, since its tasks leave out what is to come, and count every try."""
    listed = bundles.c.id.in_([status["bundle"] for status in page])
    nodes: dict[int, Counter[str]] = {}
    for bundle in tx.db.execute(sa.select(*bundles.c["id", "notes", "intake"]).where(listed)):
        if (sketch := _sketch(bundle)) and sketch["boxes"]:
            nodes[bundle.id] = sum((Counter(box["states"]) for box in sketch["boxes"]), Counter())
    return [each | {"nodes": dict(nodes[each["bundle"]])} if each["bundle"] in nodes else each for each in page]


def _sketch(bundle: sa.Row[Any]) -> dict[str, Any] | None:
    try:
        boxes = [Box.model_validate(box) for box in bundle.notes["graph"][:MOST_BOXES]]
    except (LookupError, TypeError, ValueError):
        return None  # a client may have put anything in its notes
    for box in boxes:
        # A DAG that is cancelled while it has no driver is closed without a last sketch.
        if bundle.intake == "closed" and "active" in box.states:
            box.states["cancelled"] = box.states.get("cancelled", 0) + box.states.pop("active")
    return {"of": "nodes", "boxes": [box.model_dump() for box in boxes], "is_cut": False}


def _neighbourhood(tx: Tx, number: int) -> dict[str, Any] | None:
    """The nearest first. Bundles wait only for their owner's, so all are the same user's."""
    found = {number: None}
    latest = [number]
    while latest and len(found) <= MOST_BOXES:
        parents = sa.select(_d.parent_id).where(_d.bundle_id.in_(latest))
        children = sa.select(_d.bundle_id).join(bundles, bundles.c.id == _d.bundle_id)
        queries = (parents, children.where(_d.parent_id.in_(latest), bundles.c.published))
        near = {each for query in queries for each in tx.db.scalars(query.distinct().limit(2 * MOST_BOXES))}
        latest = sorted(near - found.keys())
        found |= dict.fromkeys(latest)
    if len(found) == 1:
        return None
    shown = sorted(list(found)[:MOST_BOXES])  # parents are older than their children
    edges = tx.db.execute(sa.select(_d.bundle_id, _d.parent_id).where(_d.bundle_id.in_(shown), _d.parent_id.in_(shown)))
    after: dict[int, list[int]] = {each: [] for each in shown}
    for child, parent in edges:
        after[child].append(shown.index(parent))
    named = tx.db.execute(sa.select(*bundles.c["id", "name"]).where(bundles.c.id.in_(shown)).order_by(bundles.c.id))
    boxes = [
        {"bundle": each, "title": name, "states": state_counts(tx, each), "after": sorted(after[each])}
        for each, name in named.all()
    ]
    return {"of": "bundles", "boxes": boxes, "is_cut": len(found) > MOST_BOXES}
