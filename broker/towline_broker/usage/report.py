"""Usage within a span of time, by user, group, site or bundle."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping
from operator import add
from typing import Any, Literal

import sqlalchemy as sa

from towline_broker.accounts import Caller
from towline_broker.broker import Broker
from towline_broker.energy import idle
from towline_broker.energy.amounts import energy_in, figures, significant
from towline_broker.store.tables import bundles, users
from towline_broker.store.writer import Tx, slices
from towline_broker.usage import sums
from towline_broker.usage.sums import Span, Use
from towline_broker.usage.tallying import NO_BUNDLE, TIMES
from towline_core.errors import InputError

By = Literal["user", "group", "site", "bundle"]

_REPORTED = (*TIMES, "idle_core_seconds", "idle_gpu_seconds")


async def report(
    broker: Broker, caller: Caller, by: By, since: float = 0.0, until: float | None = None
) -> list[dict[str, Any]]:
    """Times are Unix seconds. A negative one counts back from now, so that only the broker's clock matters."""
    span = await broker.store.run(_span, since, until)
    uses = await broker.store.run(sums.running, broker, span)
    for period, numbers in reversed(list(sums.periods(span))):
        while numbers:
            page, numbers = await broker.store.run(sums.ended, period, numbers, span)
            uses += page
    ids, held = await broker.store.run(sums.holding_ids), []
    for first in ids[:: sums.PAGE]:
        held += await broker.store.run(sums.held, range(first, first + sums.PAGE), span)
    uses += await asyncio.to_thread(_idle, held, uses)
    for some in slices(await broker.store.run(idle.open_meterings)):
        uses += await broker.store.run(idle.unsettled, broker, some, span)
    visible = [use for use in uses if caller.admin or use.owner_id == caller.user_id]
    names: dict[int, str | None] = {}
    for some in slices({use.bundle_id for use in visible} if by == "bundle" else ()):
        names |= await broker.store.run(_bundle_names, some)
    return await asyncio.to_thread(_rows, visible, by, await broker.store.run(_users), names)


def _span(tx: Tx, since: float, until: float | None) -> Span:
    start, end = (max(0.0, tx.now + at) if at < 0 else at for at in (since, tx.now if until is None else until))
    if until is not None and end <= start:
        raise InputError("--until must be later than --since", fix="A date alone means the start of that day.")
    return Span(start, end)


def _idle(held: list[Any], uses: list[Use]) -> list[Use]:
    left: defaultdict[tuple[str, int], list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    spent = ((use.site, use.holder_id, -use.amounts["core_seconds"], -use.amounts["gpu_seconds"], 0) for use in uses)
    had = ((site, holder, cores, gpus, 0 if is_metered else cores) for site, holder, is_metered, cores, gpus in held)
    for site, holder_id, *amounts in (*had, *spent):
        left[site, holder_id][:] = map(add, left[site, holder_id], amounts)
    found = []
    for (site, holder), (cores, gpus, unmetered) in left.items():
        unused = {"idle_core_seconds": max(0, cores), "idle_gpu_seconds": max(0, gpus)}
        unused["unmetered_seconds"] = min(unmetered, sum(unused.values()))
        found.append(Use(NO_BUNDLE, holder, site, holder, unused))
    return found


def _rows(uses: list[Use], by: By, people: dict[int, Any], names: dict[int, str | None]) -> list[dict[str, Any]]:
    totals: defaultdict[tuple[tuple[str, Any], ...], Counter[str]] = defaultdict(Counter)
    for use in uses:
        total = totals[tuple(_label(use, by, people[use.owner_id], names).items())]
        total.update(use.amounts)
        if use.bundle_id == NO_BUNDLE:
            total.update({"idle_wh": use.amounts.get("wh", 0.0)})
    rows = [
        {**dict(label), **{name: max(0.0, round(total[name], 3)) for name in _REPORTED}}
        | {"attempts": round(total["attempts"]), **_energy(total)}
        for label, total in totals.items()
    ]
    used = (row for row in rows if any(row[name] for name in _REPORTED))
    return sorted(used, key=lambda row: (row[by] is None, row[by] or "", row.get("user")))


def _energy(total: Mapping[str, float]) -> dict[str, Any]:
    shown = figures(energy_in(total))
    is_known = shown["wh"] is not None and (total["idle_wh"] > 0 or "watts" not in shown["lacks"])
    return shown | {"idle_wh": significant(max(0.0, total["idle_wh"])) if is_known else None}


def _label(use: Use, by: By, owner: sa.Row[Any], names: dict[int, str | None]) -> dict[str, Any]:
    match by:
        case "user":
            return {"user": owner.name, "group": owner.group_name}
        case "group":
            return {"group": owner.group_name}
        case "site":
            return {"site": use.site}
        case "bundle":
            return {"bundle": use.bundle_id or None, "name": names.get(use.bundle_id), "user": owner.name}


def _users(tx: Tx) -> dict[int, Any]:
    return {row.id: row for row in tx.db.execute(sa.select(*users.c["id", "name", "group_name"]))}


def _bundle_names(tx: Tx, ids: list[int]) -> dict[int, str | None]:
    return {row.id: row.name for row in tx.db.execute(sa.select(*bundles.c["id", "name"]).where(bundles.c.id.in_(ids)))}
