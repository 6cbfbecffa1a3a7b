"""Append tasks to an open bundle. The cost is that of the new tasks, however many the bundle has."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from towline_broker.accounts import quotas
from towline_broker.broker import Broker
from towline_broker.store import blobs as blob_store
from towline_broker.store.tables import blob_uses, bundles, chunks, parts, task_groups
from towline_broker.store.workflow_tables import additions
from towline_broker.store.writer import Tx, slices
from towline_broker.tasks.grouping import Grouper
from towline_broker.tasks.holes import check_template
from towline_broker.tasks.submission import LATEST_PART
from towline_core.description import MAX_TASKS, MOST_PROTECTED_IN_OPEN
from towline_core.errors import InputError

_PAGE = 5000
_KNOWN = sa.select(*additions.c["label", "first", "size"]).where(additions.c.bundle_id == sa.bindparam("bundle"))
_BY_LABEL = _KNOWN.where(additions.c.label.in_(sa.bindparam("labels")))
_RECORD = sa.text(
    "INSERT INTO addition (bundle_id, label, first, size) VALUES (:bundle_id, :label, :first, :size) "
    "ON CONFLICT (bundle_id, label) DO UPDATE SET size = excluded.size"
)


class Piece(NamedTuple):
    """Some tasks of the addition `label`, from its task `offset` on."""

    label: str
    offset: int
    size: int
    rows: list[Any] | None
    template: dict[str, Any]


def take_inputs(
    tx: Tx, broker: Broker, bundle: sa.Row[Any], sizes: Mapping[str, int], contents: Mapping[str, bytes]
) -> list[str]:
    """Gives the digests that have yet to be uploaded. The tasks can be appended once there are none."""
    broker.room.admit_work()
    absent = sizes.keys() - broker.blobs.present(tx, bundle.owner_id, sizes)
    if absent:
        quotas.check_stored(tx, bundle.owner_id, sum(len(contents.get(each, b"")) or sizes[each] for each in absent))
    for digest in absent & contents.keys():
        broker.blobs.record(tx, bundle.owner_id, digest, len(contents[digest]), contents[digest])
    lacking = sorted(absent - contents.keys())
    blob_store.use(tx, bundle.id, blob_store.PROMISED if lacking else blob_store.INPUT, sizes)
    for some in slices(() if lacking else sizes):
        promised = (blob_uses.c.bundle_id == bundle.id, blob_uses.c.idx == blob_store.PROMISED)
        tx.db.execute(blob_uses.delete().where(*promised, blob_uses.c.digest.in_(some)))
    return lacking


def append(tx: Tx, broker: Broker, bundle: sa.Row[Any], pieces: list[Piece]) -> list[tuple[int, bool]]:
    """Gives for each piece the index of its addition's first task, and whether the piece was new."""
    spans = _spans(tx, bundle.id, {piece.label for piece in pieces})
    size, placed, answers = bundle.size, [], []
    for piece in pieces:
        span = spans.setdefault(piece.label, range(size, size))
        answers.append((span.start, piece.offset >= len(span)))
        if piece.offset + piece.size <= len(span):
            continue
        if (piece.offset, size) != (len(span), span.stop):
            cause = f"bundle {bundle.id} has {len(span):,} tasks under the label {piece.label}, and these are others"
            raise InputError(cause, fix="Append them under a new label.")
        placed.append((size, piece))
        size += piece.size
        spans[piece.label] = range(span.start, size)
    if size > MAX_TASKS:
        raise InputError(f"a bundle may have at most {MAX_TASKS:,} tasks", fix="Go on in another.")
    if placed:
        quotas.check_queued(tx, bundle.owner_id, size - bundle.size)
        _store(tx, broker, bundle, placed)
        grown = {piece.label: spans[piece.label] for _, piece in placed}
        records = [
            {"bundle_id": bundle.id, "label": label, "first": span.start, "size": len(span)}
            for label, span in grown.items()
        ]
        tx.db.execute(_RECORD, records)
        tx.update(bundles, bundle.id, size=size)
        broker.signal(tx, broker.work_appeared, broker.sites_changed)
    return answers


def protect(tx: Tx, bundle: sa.Row[Any], paths: list[str]) -> None:
    """Add to the files that no undeclared output may replace."""
    known = bundle.notes.get("protected")
    if paths and isinstance(known, list) and len(known) < MOST_PROTECTED_IN_OPEN:
        protected = list(dict.fromkeys([*map(str, known), *paths]))[:MOST_PROTECTED_IN_OPEN]
        tx.update(bundles, bundle.id, notes={**bundle.notes, "protected": protected})


def list_additions(tx: Tx, bundle: int, first: int) -> list[tuple[str, int, int]]:
    page = _KNOWN.where(additions.c.first >= first).order_by(additions.c.first).limit(_PAGE)
    return [(row.label, row.first, row.size) for row in tx.db.execute(page, {"bundle": bundle})]


def _spans(tx: Tx, bundle: int, labels: Collection[str]) -> dict[str, range]:
    found = (row for some in slices(labels) for row in tx.db.execute(_BY_LABEL, {"bundle": bundle, "labels": some}))
    return {row.label: range(row.first, row.first + row.size) for row in found}


def _store(tx: Tx, broker: Broker, bundle: sa.Row[Any], placed: list[tuple[int, Piece]]) -> None:
    """Tasks with the template of those before them join their part, so that a pilot is sent it once."""
    part_id, start, template = tx.db.execute(LATEST_PART, {"bundle": bundle.id}).first() or (0, 0, None)
    grouper, new_chunks = Grouper(tx, broker, bundle.id), []
    for first, piece in placed:
        if piece.rows is not None and len(piece.rows) != piece.size:
            raise InputError("the tasks of a submission must have one item row each")
        check_template(piece.template, piece.rows)
        if piece.template == template:
            tx.update(parts, part_id, size=first + piece.size - start)
        else:
            start, template = first, piece.template
            part_id = tx.insert(parts, bundle_id=bundle.id, first=first, size=piece.size, template=template)
        where = {"bundle_id": bundle.id, "part_id": part_id, "first": first}
        new_chunks.append({**where, "size": piece.size, "rows": piece.rows})
        grouper.add(piece.template["needs"], first, piece.size, piece.rows)
    tx.db.execute(chunks.insert(), new_chunks)
    grouper.flush()
    _note_deliveries(tx, broker, bundle, [piece.template["delivery"] for _, piece in placed])


def _note_deliveries(tx: Tx, broker: Broker, bundle: sa.Row[Any], deliveries: list[dict[str, Any]]) -> None:
    has_streams = bundle.has_streams or any(each.get("stdout") or each.get("stderr") for each in deliveries)
    has_log = bundle.has_log or any(each.get("log") for each in deliveries)
    if (has_streams, has_log) != (bundle.has_streams, bundle.has_log):
        tx.update(bundles, bundle.id, has_streams=has_streams, has_log=has_log)
        its_groups = sa.select(task_groups.c.id).where(task_groups.c.bundle_id == bundle.id)
        broker.catalog.forget_groups(tx.db.scalars(its_groups))
