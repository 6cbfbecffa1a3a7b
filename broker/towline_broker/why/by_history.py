"""Words for what history says of the places that could run some tasks."""

from collections.abc import Iterable, Iterator

from towline_broker.lifetimes.describing import percent, roughly, wait_in_words
from towline_broker.lifetimes.estimates import SHORT_WAIT, SLOW_STAGING
from towline_broker.scheduling.demand import Demand
from towline_broker.scheduling.matching import Place, obstacle
from towline_broker.scheduling.offers import Offer
from towline_broker.sites.registry import KnownSite
from towline_broker.why.reason import Reason


def passed_over(demand: Demand, what: str, places: Iterable[Place], now: float) -> Reason:
    """For places none of which is worth a try."""
    steering = demand.steering
    assert steering
    best = max((place.odds(demand, now) for place in places), key=lambda odds: odds.chance)
    reaching = "its next checkpoint" if steering.exposure < steering.runtime else "its end"
    odds = f"a task of {roughly(steering.runtime)} would reach {reaching} {percent(best.chance)} of the time"
    if best.chance < steering.least_chance:
        cause = f"{odds}, and steadier pilots will finish the bundle about as soon"
    elif best.staging > steering.most_staging:
        cause = f"staging would take {roughly(best.staging)}, and the pilots that have the data will be done first"
    else:
        cause = f"at that age {odds}, against {percent(best.new_chance)} on a new pilot"
    return Reason("odds", demand.ready, f"{what} passed over: {cause}")


def estimates_for(demand: Demand, sites: Iterable[KnownSite], now: float) -> list[str]:
    """A line for each site that fits, unless its pilots come at once, need no staging and last."""
    lines = []
    for site in (site for site in sites if site.in_use):
        for offer in (offer for offer in site.offers.values() if not obstacle(demand, offer, now)):
            if facts := list(_facts(demand, offer, now)):
                lines.append(f"At site {site.spec.name}, {'; '.join(facts)}.")
    return list(dict.fromkeys(lines))


def _facts(demand: Demand, offer: Offer, now: float) -> Iterator[str]:
    if (known := offer.estimate) is None:
        return
    if known.wait and known.wait.seconds >= SHORT_WAIT:
        yield f"allocations wait {wait_in_words(known.wait)}"
    if (staging := known.staging.seconds(demand.group.needs.bulky)) >= SLOW_STAGING:
        yield f"this data takes about {roughly(staging)} to stage"
    if known.survival.is_mortal:
        yield f"pilots live about {roughly(known.survival.mean_left(0.0, offer.walltime))}"
        if demand.steering:
            chance = Place(offer=offer).odds(demand, now).chance
            yield f"{percent(chance)} of new ones last through {roughly(demand.steering.exposure)} of work"
