"""Words for tasks that no pilot and no site's shape could run."""

from collections import defaultdict
from dataclasses import dataclass

from towline_broker.scheduling.demand import Demand
from towline_broker.scheduling.matching import Mismatch, layout, obstacle, room_needed, unmet_requirements
from towline_broker.scheduling.offers import Offer
from towline_broker.why.reason import Reason
from towline_core.classad import UNDEFINED, format_value, parse
from towline_core.errors import did_you_mean
from towline_core.wording import counted, listed
from towline_wire.resources import Resources
from towline_wire.units import format_duration, format_size

# In the matcher's order, so a later obstacle means that the offer came nearer.
_NEARNESS = (
    "users",
    "consent",
    "sites",
    "mpi_ranks_per_node",
    *Resources._fields,
    "in_place",
    "inputs",
    "container",
    "mpi_ranks",
    "requirements",
    "start",
    "expected_runtime",
)
_MORE_ROOM = "or add a larger shape or pilot"
_FIXES = {
    "users": "Start a pilot with `towline pilot`, or ask a site's owner to add you to its `users`.",
    "sites": "Correct `sites`; `towline site list` shows the names.",
    "cpus": f"Lower request_cpus, {_MORE_ROOM} (--cpus).",
    "memory": f"Lower request_memory, {_MORE_ROOM}. A shape without `memory` gets the cluster's default.",
    "disk": "Lower request_disk, or give pilots more scratch space (`scratch` in a site file, or TMPDIR).",
    "gpus": "Lower request_gpus, or add a shape or pilot with GPUs.",
    "mpi_ranks_per_node": "Lower machine_count or raise mpi_ranks_per_node, or add a shape with more `nodes`.",
    "in_place": "Let the files be transferred, or add that folder to `shared_paths` in the site file.",
    "inputs": "Name a transfer plugin for it in TOWLINE_PLUGINS, which a site's `setup` can export.",
    "container": "Put apptainer, which runs every image, on the pilots' PATH; a site's `setup` can load its module.",
    "mpi_ranks": "Put mpiexec on the pilots' PATH; in a site file, `setup` can load its module.",
    "requirements": "Change `requirements`, or advertise the attribute in a site file or with `pilot --attr`.",
    "start": "Ask its owner, or add another site or pilot.",
    "expected_runtime": "Add a shape with a longer walltime, or set a lower expected_runtime.",
}
_GPU_FIX = (
    "Change the gpus_* or require_gpus line, or add a shape or pilot with such GPUs. "
    "Those lines are part of `requirements`, which `towline edit` can replace."
)


@dataclass(frozen=True)
class Candidate:
    offer: Offer
    is_pilot: bool  # if not, a site's shape


def misfit(demand: Demand, candidates: list[Candidate], now: float) -> Reason | None:
    """None if something could run the tasks."""
    ruled_out: defaultdict[Mismatch, list[Candidate]] = defaultdict(list)
    may_pass = False  # only the clock or chance is in the way
    for candidate in candidates:
        if demand.group.bundle not in (candidate.offer.terms.bundles or [demand.group.bundle]):
            continue  # it is another run's, and no part of the pool
        found = obstacle(demand, candidate.offer, now)
        if found is None:
            return None
        faults = (
            list(unmet_requirements(demand.group, candidate.offer, now)) if found.key == "requirements" else [found]
        )
        may_pass |= all(fault.key in ("requirements", "start") and parse(fault.clause).volatile for fault in faults)
        for fault in faults:
            ruled_out[fault].append(candidate)
    count, example = demand.ready, demand.group.example
    if not ruled_out:
        fix = "Start a pilot with `towline pilot`, or add a cluster with `towline site add SITE.toml`."
        return Reason(
            "no_pilots", count, "no pilot is connected and no site is registered", fix, task=example, stuck=True
        )
    nearest, *others = sorted(ruled_out, key=lambda found: (-_NEARNESS.index(found.key), -len(ruled_out[found])))
    message = _words(demand, nearest, ruled_out[nearest], now, is_everyone=not others)
    details = [_words(demand, found, ruled_out[found], now, is_everyone=False) for found in others[:5]]
    details += [_fix(demand, found) for found in others[:5] if found.key == "consent"]
    if may_pass:
        return Reason("not_yet", count, f"for now, {message}", None, details, example, nearest.key)
    return Reason("no_match", count, message, _fix(demand, nearest), details, example, nearest.key, stuck=True)


def _fix(demand: Demand, found: Mismatch) -> str:
    if found.key == "consent":
        return (
            f"If you trust {found.clause} with your tasks and their files, use `towline consent accept {found.clause}`."
        )
    if found.key == "requirements" and "GPUs_" in found.clause:
        return _GPU_FIX
    if found.key == "cpus" and demand.group.needs.mpi_ranks:
        return f"Lower mpi_ranks, or request_cpus, which is for each rank, {_MORE_ROOM} (--cpus)."
    return _FIXES[found.key]


def _words(demand: Demand, found: Mismatch, candidates: list[Candidate], now: float, *, is_everyone: bool) -> str:
    needs, who = demand.group.needs, _who(candidates, by_name=found.key != "users")
    if found.key in Resources._fields:
        largest = max(candidates, key=lambda each: getattr(each.offer.resources, found.key) * each.offer.nodes)
        room, spread = room_needed(demand.group, largest.offer, now), layout(demand.group, largest.offer, now)
        asked, offered = (_amount(found.key, sizes) for sizes in (room, largest.offer.resources))
        ranks = f" for its {needs.mpi_ranks} ranks" if needs.mpi_ranks and found.key in ("cpus", "memory") else ""
        ranks = f" on each of {len(spread)} nodes{ranks}" if spread[1:] else ranks
        noun = {"memory": " of memory", "disk": " of disk"}.get(found.key, "")
        return _too_much(f"asks {asked}{noun}{ranks}", f"largest {_kind(largest)}", offered, who, is_everyone)
    if found.key == "mpi_ranks_per_node":
        widest = max(candidates, key=lambda candidate: candidate.offer.nodes)
        asks = f"asks {len(layout(demand.group, widest.offer, now))} nodes"
        return _too_much(asks, "largest allocation", str(widest.offer.nodes), who, is_everyone)
    if found.key == "expected_runtime":
        longest = max(candidates, key=lambda candidate: candidate.offer.walltime)
        needed, offered = format_duration(demand.least_walltime), format_duration(longest.offer.walltime)
        return _too_much(f"needs {needed} to run", f"longest {_kind(longest)}", offered, who, is_everyone)
    return {
        "users": f"serving only other users rules out {who}",
        "consent": f"{found.clause} offers {who}, but you have not accepted {found.clause}",
        "sites": f"sites = {', '.join(needs.sites or ())} rules out {who}",
        "in_place": f"needs to share {found.clause} with the nodes, which rules out {who}",
        "inputs": f"needs a transfer plugin for {found.clause}://, which rules out {who}",
        "container": f"needs a container runtime for its image, which rules out {who}",
        "mpi_ranks": f"needs an MPI launcher (mpiexec), which rules out {who}",
        "requirements": f"the requirement {found.clause} rules out {who}{_values(demand, found, candidates)}",
        "start": f"it is declined by {who}, whose start expression needs {found.clause}",
    }[found.key]


def _too_much(asks: str, best: str, offered: str, who: str, is_everyone: bool) -> str:
    if is_everyone:
        return f"{asks}; the {best} has {offered}, which rules out {who}"
    return f"{asks}, which rules out {who}; the {best} of those has {offered}"


def _who(candidates: list[Candidate], *, by_name: bool) -> str:
    """The names of sites that serve only others are not the user's to know."""
    pilots = sum(candidate.is_pilot for candidate in candidates)
    sites = sorted({candidate.offer.site for candidate in candidates if not candidate.is_pilot})
    kinds = [counted(pilots, "pilot")] if pilots else []
    names = f" ({listed(sites)})" if by_name else ""
    return " and ".join([*kinds, counted(len(sites), "site") + names] if sites else kinds)


def _kind(candidate: Candidate) -> str:
    return "pilot" if candidate.is_pilot else "shape"


def _amount(key: str, resources: Resources) -> str:
    value = getattr(resources, key)
    return format_size(value) if key in ("memory", "disk") else counted(value, key[:-1].upper())


def _values(demand: Demand, found: Mismatch, candidates: list[Candidate]) -> str:
    """What the candidates have for the attributes that the clause reads."""
    if found.key != "requirements":
        return ""
    references = sorted(parse(found.clause).references())
    facts = []
    for name in dict.fromkeys(name for scope, name in references if scope == "target" or name not in demand.group.ad):
        values = [candidate.offer.ad.evaluate(name) for candidate in candidates]
        known = sorted({format_value(value) for value in values if value is not UNDEFINED})
        facts.append(f"{name} is {listed(known, 3)}" if known else _unadvertised(name, candidates))
    return f": {'; '.join(facts)}" if facts else ""


def _unadvertised(name: str, candidates: list[Candidate]) -> str:
    ad = candidates[0].offer.ad
    if name.lower() in (value.lower() for value in map(ad.lookup, ad.names) if isinstance(value, str)):
        return f'none advertises {name} (text needs quotes: "{name}")'
    typo = did_you_mean(name, ad.names)
    return f"none advertises {name}" + (f" ({typo})" if typo else "")
