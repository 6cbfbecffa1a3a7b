"""What a pilot offers, or what a site's shape would offer once its pilot runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from towline_core.classad import Ad, Expression, parse
from towline_core.site import Shape, SiteSpec
from towline_wire.resources import Resources
from towline_wire.sync import PilotDescription
from towline_wire.units import KB, MB

NO_SITE = "local"
UNKNOWN_SIZE = 2**62

# Lower-case prefixes of the attributes that only a running pilot can tell, and of those that differ between nodes.
_DETECTED = ("opsys", "arch", "microarch", "has_", "gpus_", "cuda", "hassingularity", "hascontainer", "hasmpi")
_PER_NODE = ("machine", "name", "disk", "totaldisk")


@dataclass(frozen=True)
class Terms:
    """Whom a pilot or a site serves."""

    users: frozenset[str] | None  # None: everyone
    trusted: bool = False  # its users trust each other, so a bare task binds it to no one
    bundles: frozenset[int] | None = None  # None: any of its users' bundles
    closes_at: float = math.inf  # it takes only tasks that are known to end before this time


@dataclass(eq=False)
class Offer:
    site: str
    terms: Terms
    resources: Resources
    ad: Ad
    walltime: float = math.inf
    containers: bool = True
    mpi: bool = True
    volatile: bool = False
    unknown: tuple[str, ...] = ()  # prefixes of attributes that cannot be known yet
    verdicts: dict[int, Any] = field(default_factory=dict)  # the matcher's cache


def pilot_offer(description: PilotDescription, terms: Terms, site: SiteSpec | None, walltime: float | None) -> Offer:
    resources = Resources(*description["resources"])
    host = {"Machine": description["host"], "Name": description["host"]}
    own = {name: parse(text) for name, text in description["expressions"].items()}
    offer = _offer(site, terms, resources, description, {**host, **own})
    offer.walltime = walltime or math.inf
    return offer


def shape_offer(site: SiteSpec, shape: Shape, terms: Terms, seen: PilotDescription | None) -> Offer:
    """`seen` is the latest pilot of this shape. Without one we hope for the best, and learn from the first."""
    sized = Resources(*seen["resources"]) if seen else Resources(0, UNKNOWN_SIZE)
    resources = Resources(shape.cpus, shape.memory or sized.memory, UNKNOWN_SIZE, shape.gpus)
    offer = _offer(site, terms, resources, seen, {})
    window = (shape.reservation_end or math.inf) - (shape.reservation_start or 0.0)
    offer.walltime = min(shape.walltime, window)
    offer.unknown = (
        _PER_NODE if seen else (*_PER_NODE, *_DETECTED, *(() if shape.memory else ("memory", "totalmemory")))
    )
    return offer


def _offer(
    site: SiteSpec | None, terms: Terms, resources: Resources, node: PilotDescription | None, own: Mapping[str, Any]
) -> Offer:
    name = site.name if site else NO_SITE
    containers, mpi = (node["containers"], node["mpi"]) if node else (True, True)
    detected = node["attributes"] if node else {}
    sizes = {
        "Cpus": resources.cpus,
        "Memory": resources.memory // MB,
        "Disk": resources.disk // KB,
        "GPUs": resources.gpus,
    }
    attributes: dict[str, Any] = {
        **{key: value for key, value in detected.items() if isinstance(value, bool | int | float | str)},
        **sizes,
        **{f"Total{key}": value for key, value in sizes.items()},
        "GLIDEIN_Site": name,
        "GLIDEIN_ResourceName": name,
        "HasFileTransfer": True,
        "HasSingularity": containers,
        "HasContainer": containers,
        "HasMPI": mpi,
        **(site.attributes if site else {}),
        **({"Start": parse(site.start)} if site and site.start else {}),
        **own,
    }
    volatile = any(value.volatile for value in attributes.values() if isinstance(value, Expression))
    return Offer(name, terms, resources, Ad(attributes), containers=containers, mpi=mpi, volatile=volatile)
