"""Say when a finished bundle asked for far more than it used, and what to write instead."""

import math
from dataclasses import dataclass

import sqlalchemy as sa

from towline_broker.broker import Broker
from towline_broker.store.tables import attempts, task_groups
from towline_broker.store.writer import Tx
from towline_broker.tasks.counts import state_counts
from towline_broker.tasks.requests import round_size, size_text
from towline_wire.units import GB, MB, format_size

_PAGE = 20_000
_FAR_ABOVE = 4
_MARGIN = 1.5
_SMALLEST_ADVICE = 128 * MB
_LEAST_WASTE = {"memory": GB, "disk": 4 * GB}  # for each task or rank
_LEAST_SECONDS = 30  # a shorter task says little about the cores that it can use
# Some runtimes and launchers run the task outside the pilot's sight, and then only their own small client is measured.
_CLIENT_MEMORY = 64 * MB
_a = attempts.c
_PEAKS = sa.select(
    sa.func.max(_a.peak_memory),
    sa.func.max(_a.peak_disk),
    sa.func.max(_a.runtime),
    sa.func.max(_a.cpu_time / sa.func.nullif(_a.runtime, 0)),
)


@dataclass(frozen=True)
class Advice:
    message: str
    line: str  # for the submit file


@dataclass(frozen=True)
class _Asked:
    """The least that any task asked for, so that one line suits them all. Cores and memory are per rank."""

    cpus: int
    memory: int
    disk: int
    ranks: int
    may_be_unseen: bool


async def advise(broker: Broker, bundle: int, size: int) -> list[Advice]:
    asked = await broker.store.run(_asked, broker, bundle)
    if asked is None or (asked.cpus < 2 and all(getattr(asked, key) <= least for key, least in _LEAST_WASTE.items())):
        return []
    pages = [await broker.store.run(_peaks, bundle, first) for first in range(0, size, _PAGE)]
    memory, disk, runtime, cores = map(max, zip(*pages, strict=True))
    found = [_about_size("disk", asked.disk, disk)] if disk else []
    if memory > _CLIENT_MEMORY or not asked.may_be_unseen:
        found.insert(0, _about_size("memory", asked.memory, memory / asked.ranks, per_rank=asked.ranks > 1))
        found += [_about_cores(asked.cpus, cores / asked.ranks)] if runtime >= _LEAST_SECONDS else []
    return [advice for advice in found if advice]


def _asked(tx: Tx, broker: Broker, bundle: int) -> _Asked | None:
    if state_counts(tx, bundle).keys() != {"done"}:
        return None  # the others may be the ones that need it
    used = sa.select(task_groups.c.id).where(task_groups.c.bundle_id == bundle, task_groups.c.done > 0)
    needs = [broker.catalog.group(tx, group_id).needs for group_id in tx.db.scalars(used).all()]
    requests = [each.resources(ranks=1) for each in needs]
    return _Asked(
        cpus=min(request.cpus for request in requests),
        memory=min(request.memory for request in requests),
        disk=min(request.disk for request in requests),
        ranks=min(each.mpi_ranks or 1 for each in needs),
        may_be_unseen=any(each.container or each.mpi_ranks for each in needs),
    )


def _peaks(tx: Tx, bundle: int, first: int) -> list[float]:
    in_page = (_a.bundle_id == bundle, _a.idx >= first, _a.idx < first + _PAGE)
    return [peak or 0 for peak in tx.db.execute(_PEAKS.where(*in_page)).one()]


def _about_size(key: str, request: int, peak: float, *, per_rank: bool = False) -> Advice | None:
    enough = max(round_size(_MARGIN * peak), _SMALLEST_ADVICE)
    if request < _FAR_ABOVE * peak or request - enough < _LEAST_WASTE[key]:
        return None
    used = f"at most {format_size(peak)}" if peak else "too little to measure"
    message = f"asked for {format_size(request)} of {key}{' per rank' if per_rank else ''} and used {used}"
    return Advice(message, f"request_{key} = {size_text(enough)}")


def _about_cores(request: int, peak: float) -> Advice | None:
    enough = max(1, math.ceil(peak - 0.1))
    if request < 2 * enough:
        return None
    return Advice(f"asked for {request} cores and kept at most {peak:.1f} busy", f"request_cpus = {enough}")
