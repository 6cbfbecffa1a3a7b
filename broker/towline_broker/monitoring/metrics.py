"""The metrics. Every broker gives the same `towline_pool_*`, and a `towline_broker_*` of its own."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from towline_broker.accounts.callers import Caller, confirm
from towline_broker.broker import Broker
from towline_broker.dashboard.overview import UNFINISHED_STATES, unfinished_tasks
from towline_broker.energy.idle import present_draw
from towline_broker.monitoring import measures
from towline_broker.monitoring.exposition import by_site_and_state, gauge, histogram, labelled
from towline_broker.monitoring.logbook import END_STATES
from towline_broker.scheduling.offers import NO_SITE
from towline_broker.scheduling.pool import Session
from towline_broker.sites.describing import list_sites
from towline_broker.store.room import StoreError
from towline_broker.store.writer import Tx
from towline_broker.team import claims
from towline_broker.team.duties import all_duties
from towline_broker.team.members import BROKER, WORKER

# With the wait for the token's check, this is within the 10 s that Prometheus allows by default.
_PATIENCE_SECONDS = 3.0
_ALLOCATION_STATES = ("submitting", "pending", "running", "ending")


async def scrape(broker: Broker, caller: Caller) -> str:
    """While the store does not answer, the pool's metrics are left out rather than stale."""
    pool, sites = None, [NO_SITE]
    if broker.store.is_up:
        with contextlib.suppress(StoreError, TimeoutError):
            pool, sites = await asyncio.wait_for(broker.store.run(_read_pool, broker, caller), _PATIENCE_SECONDS)
    return "".join(_of_broker(broker, sites, is_answering=pool is not None)) + (pool or "")


def _of_broker(broker: Broker, sites: list[str], *, is_answering: bool) -> Iterator[str]:
    yield gauge("towline_broker_store_up", "Whether the store answered this scrape in time.", is_answering)
    yield gauge("towline_broker_disk_full", "Whether work is refused for want of room.", bool(broker.room.shortage))
    # A counter must be seen at 0, or Prometheus misses its first rise.
    ends = dict.fromkeys(END_STATES.values(), 0) | measures.counters.read(measures.TASK_ENDS)
    yield labelled("towline_broker_task_ends_total", "Tasks that have entered this state.", "state", ends)
    lost = dict.fromkeys(sites, 0) | measures.counters.read(measures.LOST_PILOTS)
    yield labelled("towline_broker_pilots_lost_total", "Pilots that were killed or fell silent.", "site", lost)
    yield histogram("towline_broker_sync_seconds", "From a sync's arrival to its reply.", measures.syncs)
    yield histogram("towline_broker_commit_seconds", "A batch of the store's jobs, with its commit.", measures.commits)


def _read_pool(tx: Tx, broker: Broker, caller: Caller) -> tuple[str, list[str]]:
    """Also gives the sites' names."""
    confirm(tx, caller)
    sites = list_sites(tx, broker, caller)
    names = [NO_SITE, *(site["name"] for site in sites)]
    tasks = dict.fromkeys(UNFINISHED_STATES, 0) | unfinished_tasks(tx, caller)
    metrics = [
        labelled("towline_pool_tasks", "Tasks that have yet to finish.", "state", tasks),
        *_of_pilots(broker.pool.sessions.values(), names),
        *_of_sites(sites),
        *_of_power(present_draw(tx, broker)),
        *(_of_team(tx, broker) if broker.store.is_shared else ()),
    ]
    return "".join(metrics), names


def _of_pilots(sessions: Iterable[Session], sites: list[str]) -> Iterator[str]:
    pilots = Counter(dict.fromkeys(sites, 0))
    cores = Counter({(site, state): 0 for site in sites for state in ("busy", "idle")})
    for session in sessions:
        site, idle = session.offer.site, max(0, session.free.cpus)
        pilots[site] += 1
        cores[site, "busy"] += session.offer.resources.cpus - idle
        cores[site, "idle"] += idle
    yield labelled("towline_pool_pilots", "Pilots in the pool.", "site", pilots)
    yield by_site_and_state("towline_pool_cores", "The cores of those pilots.", cores)


def _of_sites(sites: list[dict[str, Any]]) -> Iterator[str]:
    """Sites of different owners may share a name, and then share their series."""
    allocations = Counter({(site["name"], state): 0 for site in sites for state in _ALLOCATION_STATES})
    for site in sites:
        allocations.update({(site["name"], state): count for state, count in site["allocations"].items()})
    yield by_site_and_state("towline_pool_allocations", "Allocations that have not ended.", allocations)
    states = Counter((site["name"], site["state"]) for site in sites)
    yield by_site_and_state("towline_pool_sites", "Sites, in the state that `towline site list` shows.", states)
    errors = Counter[str]()
    for site in sites:
        errors[site["name"]] += bool(site["last_error"])
    yield labelled("towline_pool_site_errors", "Sites that have an error in `towline site show`.", "site", errors)


def _of_power(draws: list[Any]) -> Iterator[str]:
    """A site of which nothing is known has no series."""
    watts, grams = Counter[str](), Counter[str]()
    for draw in draws:
        watts.update({draw.site: draw.watts})
        grams.update({} if draw.grams_per_hour is None else {draw.site: draw.grams_per_hour})
    yield labelled("towline_pool_watts", "The draw of what is held, measured or estimated.", "site", watts)
    yield labelled("towline_pool_co2_grams_per_hour", "What that draw emits.", "site", grams)


def _of_team(tx: Tx, broker: Broker) -> Iterator[str]:
    held = claims.held(tx)
    alive = {prefix.strip(): sum(name.startswith(prefix) for name in held) for prefix in (BROKER, WORKER)}
    yield labelled("towline_pool_processes", "Brokers and workers that are alive.", "role", alive)
    unattended = len(set(all_duties(tx, broker)) - held)
    yield gauge("towline_pool_unattended_duties", "Sites and housekeeping that no process sees to.", unattended)
