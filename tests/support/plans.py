"""Sites, queues and forecasts as plain values, for the planner."""

from itertools import count

from towline_broker.planner.outlook import Outlook, SiteOutlook
from towline_broker.planner.planner import make_plan
from towline_broker.scheduling.demand import Demand, Queue
from towline_broker.scheduling.offers import Terms, shape_offer
from towline_broker.tasks.catalog import Group
from towline_broker.tasks.needs import Needs
from towline_core.forecast import Forecast
from towline_core.site import SiteSpec

NOW, MINUTE, HOUR = 1_900_000_000.0, 60.0, 3600.0
GPU_NODE = {"cpus": 8, "gpus": 1, "watts": 100, "gpu_watts": 300, "gpu_model": {"max_clock": 1400}}
_ids = count(1)


def forecast(carbon, renewable=None, price=None):
    """`carbon` maps seconds from now to g/kWh, and the other columns are lists."""
    columns = (tuple(column) if column else None for column in (price, renewable))
    return Forecast(tuple(NOW + ahead for ahead in carbon), tuple(carbon.values()), *columns)


def site(name, rows, shape=None, running=(), pilots=(), queue_wait=0.0, **keys):
    """By default one allocation of four CPUs."""
    shapes = [{"cpus": 4, "walltime": 100 * HOUR, **(shape or {})}]
    spec = SiteSpec.from_dict({"name": name, "kind": "slurm", "max_allocations": 1, "shapes": shapes, **keys})
    offers = {each: shape_offer(spec, each, Terms(None), None) for each in spec.shapes}
    return SiteOutlook(spec, offers, forecast(rows) if isinstance(rows, dict) else rows, running, pilots, queue_wait)


def plain(tasks, runtime, **needs):
    number = next(_ids)
    return Demand(Group(number, number, 1, "ann", Needs(expected_runtime=runtime, **needs), NOW), tasks)


def flexible(tasks, runtime, within, **needs):
    return plain(tasks, runtime, optimize="carbon", finish_by=NOW + within, **needs)


def follow(demands, sites, after=0.0, limits=None, **outlook):
    """Plans, and leaves each demand with its timing."""
    for demand in demands:
        demand.timing = None
    queue = Queue(list(demands), limits or {})
    plan = make_plan(queue, Outlook(sites, **outlook), NOW + after)
    queue.follow(plan, NOW + after)
    return plan


def starting(demand):
    """How many lanes it may open at each site."""
    return {name: start.new_lanes for name, start in demand.timing.starts.items() if start}
