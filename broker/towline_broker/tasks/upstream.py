"""Tasks' outputs as the inputs of later ones. They stay where they are, and pilots read them from there."""

import json
import posixpath
from typing import Any

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.store.tables import attempts, blob_uses, bundles, parts, task_groups, tasks
from towline_broker.store.workflow_tables import dependencies
from towline_broker.store.writer import Tx
from towline_core.errors import InputError, NotFoundError
from towline_core.lifecycle import State
from towline_wire.sync import Payload, UpstreamOutput, UpstreamPage

_PAGE = 500
_PAGE_BYTES = 4 << 20
_PARTS_CHECKED = 100
_NAME_THEM = "Name those files in `inputs`, and the bundle in `after`."

_d, _g = dependencies.c, task_groups.c
_TAKEN = sa.select(_d.parent_id, _d.each).where(_d.bundle_id == sa.bindparam("bundle"), _d.takes_outputs)
_NOT_DONE = _g.waiting + _g.queued + _g.running + _g.held + _g.failed + _g.cancelled > 0
_TAKER = (
    sa.select(_d.bundle_id)
    .join(bundles, bundles.c.id == _d.bundle_id)
    .where(_d.parent_id == sa.bindparam("bundle"), _d.takes_outputs, bundles.c.purged.is_(None))
    .where(~bundles.c.published | sa.exists().where(_g.bundle_id == _d.bundle_id, _NOT_DONE))
    .limit(1)
)
_IS_LAST_ATTEMPT = (
    (attempts.c.bundle_id == tasks.c.bundle_id)
    & (attempts.c.idx == tasks.c.idx)
    & (attempts.c.number == tasks.c.attempts)
)
_OUTPUTS = (
    sa.select(tasks.c.idx, attempts.c.outputs)
    .join(attempts, _IS_LAST_ATTEMPT)
    .where(tasks.c.bundle_id == sa.bindparam("bundle"), tasks.c.state == State.DONE.value)
    .where(tasks.c.idx >= sa.bindparam("first"), tasks.c.idx < sa.bindparam("stop"))
    .order_by(tasks.c.idx)
)


def check_kept(tx: Tx, parent: sa.Row[Any]) -> None:
    """Refuse a parent some of whose outputs the broker no longer has, or never gets."""
    if parent.thinned:
        cause = f"the broker has dropped outputs of bundle {parent.id}, by a purge or once its run had them home"
        raise InputError(cause, fix="Name your own copies in `inputs`.")
    templates = sa.select(parts.c.template).where(parts.c.bundle_id == parent.id).order_by(parts.c.first)
    for template in tx.db.scalars(templates.limit(_PARTS_CHECKED)).all():
        if _bypasses_broker(template["command"]):
            raise InputError(_bypass_words(parent.id), fix=_NAME_THEM)


def is_needed(tx: Tx, bundle: int) -> bool:
    """Whether a task that takes its outputs may yet run, if only by a retry."""
    return tx.db.scalar(_TAKER, {"bundle": bundle}) is not None


def cites(tx: Tx, bundle: int, index: int, digest: str) -> bool:
    """Whether the blob is an output that this task takes."""
    for parent, each in tx.db.execute(_TAKEN, {"bundle": bundle}).all():
        # Adding 0 steers SQLite to the index of digests.
        of_task = blob_uses.c.idx == index if each else blob_uses.c.idx + 0 >= 0
        uses = sa.select(1).where(blob_uses.c.digest == digest, blob_uses.c.bundle_id == parent, of_task)
        if tx.db.scalar(uses.limit(1)):
            return True
    return False


def next_page(
    tx: Tx, broker: Broker, owner_id: int, task: tuple[int, int], parent: int, first: int | None
) -> UpstreamPage:
    """The outputs of the parent's tasks from `first` on, or with None, of the one that has the task's own index."""
    is_paired = {row.parent_id: row.each for row in tx.db.execute(_TAKEN, {"bundle": task[0]})}.get(parent)
    if is_paired is None or (is_paired and first is not None):
        return {"outputs": [], "next": None, "error": f"its bundle does not take these outputs of bundle {parent}"}
    page = range(task[1], task[1] + 1) if first is None else range(first, first + _PAGE)
    found, size = {}, 0
    with tx.db.execute(_OUTPUTS, {"bundle": parent, "first": page.start, "stop": page.stop}) as rows:
        for index, outputs in rows:
            found[index] = json.loads(outputs or "{}")
            if (size := size + len(outputs or "")) > _PAGE_BYTES:
                page = range(page.start, index + 1)
                break
    try:
        listed = _listed(tx, broker, owner_id, parent, found)
    except NotFoundError as error:
        return {"outputs": [], "next": None, "error": error.cause}
    count = tx.db.execute(sa.select(bundles.c.size).where(bundles.c.id == parent)).scalar_one()
    return {"outputs": listed, "next": page.stop if first is not None and page.stop < count else None, "error": None}


def _listed(tx: Tx, broker: Broker, owner_id: int, parent: int, found: dict[int, Any]) -> list[UpstreamOutput]:
    listed: list[UpstreamOutput] = []
    for index, template, row in broker.catalog.items(tx, parent, found):
        if _bypasses_broker(template.sections["command"]):
            raise NotFoundError(_bypass_words(parent))
        outputs, delivery = found[index], template.fill_delivery(index, row)
        archives = filter(None, (outputs.get("files"), *outputs.get("more_files", ())))
        listed += [{"task": index, "name": None, "payload": payload} for payload in archives]
        # Streams that share a file are merged into the first.
        streams = {str(delivery[key]): key for key in ("stderr", "stdout") if delivery.get(key)}
        for path, key in streams.items():
            if not path.startswith("/dev/") and "://" not in path:
                name = posixpath.basename(path.replace("\\", "/"))
                listed.append({"task": index, "name": name, "payload": outputs.get(key) or Payload(data="")})
    digests = {each["payload"]["digest"] for each in listed if "digest" in each["payload"]}
    if digests != broker.blobs.present(tx, owner_id, digests):
        raise NotFoundError(f"the broker has lost outputs of bundle {parent}")
    return listed


def _bypasses_broker(command: dict[str, Any]) -> bool:
    destination = command.get("destination") or {}
    has_urls = destination.get("output_destination") or "://" in str(destination.get("remaps"))
    return bool(command.get("folder") or destination.get("shared") or has_urls)


def _bypass_words(parent: int) -> str:
    return f"the outputs of bundle {parent} go straight to a shared folder or a URL, so the broker does not have them"
