"""What never changes once stored (groups, templates, item rows), cached for the store's thread."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from towline_broker.news import News
from towline_broker.store.prepared import Prepared
from towline_broker.store.tables import bundles, chunks, parts, task_groups, users
from towline_broker.store.workflow_tables import dependencies
from towline_broker.store.writer import Tx
from towline_broker.tasks.needs import Needs
from towline_core.classad import Ad, Expression, parse
from towline_core.deadlines import deadline_of
from towline_wire.resources import Resources
from towline_wire.template import Filler, Row, compile_template

V = TypeVar("V")
# An owner, and what each task asks for. Among one user's tasks of equal priority, sizes take turns.
Size = tuple[int, Resources]

_CHUNK_AT = Prepared(
    sa.select(chunks.c.id, chunks.c.part_id, chunks.c.first, chunks.c.size)
    .where(chunks.c.bundle_id == sa.bindparam("bundle"), chunks.c.first <= sa.bindparam("index"))
    .order_by(chunks.c.first.desc())
    .limit(1)
)
_GROUP_BY_KEY = sa.select(sa.func.max(task_groups.c.id)).where(
    task_groups.c.bundle_id == sa.bindparam("bundle"), task_groups.c.key == sa.bindparam("key")
)
_GROUP = (
    sa.select(*task_groups.c["bundle_id", "needs", "example"], users.c.name)
    .add_columns(*bundles.c["owner_id", "touched", "has_streams", "has_log"])
    .add_columns(sa.exists().where(dependencies.c.bundle_id == bundles.c.id).label("has_parents"))
    .join(bundles, bundles.c.id == task_groups.c.bundle_id)
    .join(users, users.c.id == bundles.c.owner_id)
    .where(task_groups.c.id == sa.bindparam("group"))
)
_ROWS = sa.select(chunks.c.rows).where(chunks.c.id == sa.bindparam("chunk"))


@dataclass(frozen=True, eq=False)
class Group:
    id: int
    bundle: int
    owner_id: int
    owner: str
    needs: Needs
    submitted: float = 0.0
    example: int = 0
    has_streams: bool = False
    has_log: bool = False
    has_parents: bool = False

    def __hash__(self) -> int:
        return self.id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Group) and other.id == self.id

    @cached_property
    def resources(self) -> Resources:
        return self.needs.resources()

    @cached_property
    def size(self) -> Size:
        return self.owner_id, self.resources

    @cached_property
    def kind(self) -> str:
        """The same for groups that differ only in run time."""
        return self.needs.model_copy(update={"expected_runtime": None, "outlasted": None}).key()

    @cached_property
    def is_capped(self) -> bool:
        return bool(self.needs.concurrency_limits or self.needs.max_materialize)

    @cached_property
    def ad(self) -> Ad:
        return self.needs.ad(Owner=self.owner, ClusterId=self.bundle, QDate=int(self.submitted))

    @cached_property
    def clauses(self) -> list[Expression]:
        return parse(self.needs.requirements).clauses() if self.needs.requirements else []

    @cached_property
    def volatile(self) -> bool:
        return any(expression.volatile for expression in self.needs.expressions())


@dataclass(frozen=True, eq=False)
class Template:
    """A part's template, in its sections for the pilot (`command`), the broker (`needs`) and the client."""

    part_id: int
    sections: dict[str, Any]

    @property
    def has_late_values(self) -> bool:
        return bool(self.sections.get("late_values"))

    @cached_property
    def fill_command(self) -> Filler:
        return compile_template(self.sections["command"])

    @cached_property
    def fill_attributes(self) -> Filler:
        return compile_template(self.sections["needs"].get("attributes") or {})

    @cached_property
    def fill_delivery(self) -> Filler:
        return compile_template(self.sections["delivery"])


class _Cache(Generic[V]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[Hashable, V] = OrderedDict()

    def get(self, key: Hashable, load: Callable[[], V]) -> V:
        if key in self._values:
            self._values.move_to_end(key)
        else:
            self._values[key] = load()
            if len(self._values) > self._size:
                self._values.popitem(last=False)
        return self._values[key]

    def found(self, key: Hashable) -> V | None:
        if (value := self._values.get(key)) is not None:
            self._values.move_to_end(key)
        return value

    def forget(self, key: Hashable) -> None:
        self._values.pop(key, None)


class Catalog:
    def __init__(self, news: News | None = None) -> None:
        self._news = news or News()
        self.clear()

    def clear(self) -> None:
        self._news.tell("catalog")
        self._groups: _Cache[Group] = _Cache(50_000)
        self._templates: _Cache[Template] = _Cache(1000)
        self._rows: _Cache[list[Row] | None] = _Cache(32)

    def forget_groups(self, group_ids: Iterable[int]) -> None:
        """A draft's groups change once, when it is published."""
        for group_id in group_ids:
            self._groups.forget(group_id)
            self._news.tell("group", group_id)

    def group(self, tx: Tx, group_id: int) -> Group:
        return self._groups.found(group_id) or self._groups.get(group_id, lambda: _load_group(tx, group_id))

    def template(self, tx: Tx, part_id: int) -> Template:
        def load() -> Template:
            return Template(
                part_id, tx.db.execute(sa.select(parts.c.template).where(parts.c.id == part_id)).scalar_one()
            )

        return self._templates.get(part_id, load)

    def items(self, tx: Tx, bundle: int, indexes: Iterable[int]) -> Iterator[tuple[int, Template, Row]]:
        """Each task's index, template and item row. Neighbouring indexes share their look-ups."""
        span = range(0)
        for index in indexes:
            if index not in span:
                ((chunk_id, part_id, first, size),) = _CHUNK_AT.rows(tx, bundle=bundle, index=index)
                span = range(first, first + size)
                template, rows = self.template(tx, part_id), self._chunk_rows(tx, chunk_id)
            yield index, template, rows[index - span.start] if rows else ()

    def _chunk_rows(self, tx: Tx, chunk_id: int) -> list[Row] | None:
        return self._rows.get(chunk_id, lambda: tx.db.scalar(_ROWS, {"chunk": chunk_id}))


def find_or_add_group(tx: Tx, bundle: int, needs: Needs, example: int) -> int:
    key = needs.key()
    periodic = any(name.startswith("periodic_") for name in needs.policy)
    found: int | None = tx.db.scalar(_GROUP_BY_KEY, {"bundle": bundle, "key": key})
    return found or tx.insert(
        task_groups, bundle_id=bundle, key=key, needs=needs.stored(), example=example, periodic=periodic
    )


def _load_group(tx: Tx, group_id: int) -> Group:
    row = tx.db.execute(_GROUP, {"group": group_id}).one()
    needs = Needs.model_validate(row.needs)
    if needs.finish_by is not None:
        needs = needs.model_copy(update={"finish_by": deadline_of(needs.finish_by, row.touched)})
    flags = (row.has_streams, row.has_log, bool(row.has_parents))
    return Group(group_id, row.bundle_id, row.owner_id, row.name, needs, row.touched, row.example, *flags)
