"""How an MPI task's ranks are spread over the nodes of an allocation."""

import math

from towline_broker.scheduling.offers import Offer
from towline_broker.tasks.needs import Needs

Layout = tuple[int, ...]  # the ranks on each node, most first; empty for a task without MPI


def lay_out(needs: Needs, offer: Offer) -> Layout:
    """As asked, or else evenly over the fewest nodes. If it cannot fit, the nearest that the offer comes."""
    ranks = needs.mpi_ranks
    if not ranks:
        return ()
    if per_node := needs.mpi_ranks_per_node:
        full, rest = divmod(ranks, per_node)
        return (per_node,) * full + ((rest,) if rest else ())
    most = needs.resources(1)._replace(disk=0, gpus=0).copies_in(offer.resources)
    nodes = min(math.ceil(ranks / max(most, 1)), offer.nodes)
    each, rest = divmod(ranks, nodes)
    return (each + 1,) * rest + (each,) * (nodes - rest)
