"""What a pilot offers, or what a site's shape would offer once its pilot runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from towline_broker.lifetimes.estimates import Estimate
from towline_core.classad import Ad, Expression, parse
from towline_core.site import Shape, SiteSpec
from towline_wire.resources import Resources
from towline_wire.sync import PilotDescription
from towline_wire.units import KB, MB

NO_SITE = "local"
UNKNOWN_SIZE = 2**62
_CLOUDS = ("kubernetes", "ec2")

# Lower-case prefixes of the attributes that only a running pilot can tell, and of those that differ between nodes.
_DETECTED = (
    *("opsys", "arch", "microarch", "has_", "gpus_", "cuda"),
    *("hassingularity", "hascontainer", "hasdocker", "hassif", "containerruntimes", "hasmpi", "hasfiletransferplugin"),
)
_PER_NODE = ("machine", "name", "disk", "totaldisk")
# A pilot's site comes from its token, never from what it says.
_OF_THE_TOKEN = ("glidein_site", "glidein_resourcename")


@dataclass(frozen=True)
class Terms:
    """Whom a pilot or a site serves."""

    users: frozenset[str] | None  # None: everyone
    trusted: bool = False  # its users trust each other, so a bare task binds it to no one
    bundles: frozenset[int] | None = None  # None: any of its users' bundles
    closes_at: float = math.inf  # it takes only tasks that are known to end before this time
    provider: str = ""  # its owner
    accepted_by: frozenset[str] | None = None  # the users who let it run their tasks; None: everyone, as for an admin's

    def names(self, user: str) -> bool:
        return self.users is None or user in self.users

    def is_accepted_by(self, user: str) -> bool:
        return self.accepted_by is None or user in self.accepted_by

    def serves(self, user: str) -> bool:
        return self.names(user) and self.is_accepted_by(user)


@dataclass(eq=False)
class Offer:
    site: str
    terms: Terms
    resources: Resources
    ad: Ad
    walltime: float = math.inf
    nodes: int = 1  # of its allocation
    launcher: str = "mpiexec"
    shared_paths: tuple[str, ...] = ()
    may_share_more: bool = True
    schemes: frozenset[str] | None = None  # None: not known yet
    images: frozenset[str] | None = None  # the kinds that it can run; likewise
    containers: bool = True
    mpi: bool = True
    volatile: bool = False
    unknown: tuple[str, ...] = ()  # prefixes of attributes that cannot be known yet
    estimate: Estimate | None = None  # of its site and shape; None without history
    verdicts: dict[int, Any] = field(default_factory=dict)  # the matcher's cache


def pilot_offer(
    description: PilotDescription, terms: Terms, site: SiteSpec | None, walltime: float | None, nodes: int = 1
) -> Offer:
    resources = Resources(*description["resources"])
    host = {"Machine": description["host"], "Name": description["host"]}
    own = {name: parse(text) for name, text in description["expressions"].items() if name.lower() not in _OF_THE_TOKEN}
    offer = _offer(site, terms, resources, description, {**host, **own})
    offer.walltime, offer.nodes = walltime or math.inf, nodes
    return offer


def shape_offer(site: SiteSpec, shape: Shape, terms: Terms, seen: PilotDescription | None) -> Offer:
    """`seen` is the latest pilot of this shape. Without one we hope for the best, and learn from the first."""
    sized = Resources(*seen["resources"]) if seen else Resources(0, UNKNOWN_SIZE)
    resources = Resources(shape.cpus, shape.memory or sized.memory, UNKNOWN_SIZE, shape.gpus)
    offer = _offer(site, terms, resources, seen, {})
    window = (shape.reservation_end or math.inf) - (shape.reservation_start or 0.0)
    offer.walltime, offer.nodes = min(shape.walltime, window), shape.nodes
    offer.unknown = (
        _PER_NODE if seen else (*_PER_NODE, *_DETECTED, *(() if shape.memory else ("memory", "totalmemory")))
    )
    return offer


def _offer(
    site: SiteSpec | None, terms: Terms, resources: Resources, node: PilotDescription | None, own: Mapping[str, Any]
) -> Offer:
    name = site.name if site else NO_SITE
    containers, mpi = (node["containers"], node["mpi"]) if node else (True, True)
    mpi |= bool(site and site.mpi != "mpiexec")
    detected = {
        key: value for key, value in (node["attributes"] if node else {}).items() if key.lower() not in _OF_THE_TOKEN
    }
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
    offer = Offer(name, terms, resources, Ad(attributes), containers=containers, mpi=mpi, volatile=volatile)
    if node:
        offer.schemes = frozenset(str(detected.get("HasFileTransferPluginMethods", "")).lower().split(","))
        offer.images = frozenset(node["images"]) if "images" in node else None
        # The pilot of a run is on the submitter's own machine.
        offer.shared_paths = ("/",) if terms.bundles else tuple(node.get("shared_paths", ()))
    if site:
        offer.launcher = site.mpi
        offer.shared_paths = site.shared_paths
        offer.may_share_more = not (site.shared_paths or site.kind in _CLOUDS)
    return offer
