"""Sites: adding, looking at, steering and testing them."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body
from starlette.responses import Response

from towline_broker.accounts import Caller, ForbiddenError, audit
from towline_broker.accounts.callers import confirm
from towline_broker.broker import Broker
from towline_broker.forecasts import keeping
from towline_broker.forecasts.describing import describe_forecast
from towline_broker.forecasts.sources import first_reading
from towline_broker.routes.base import Json, Number, TheBroker, TheDrivers, User
from towline_broker.sites import describing, management, trials
from towline_broker.sites.registry import KnownSite
from towline_broker.store.writer import Tx
from towline_core.errors import NotFoundError
from towline_core.forecast_reading import Reading
from towline_core.site import SiteSpec

router = APIRouter(prefix="/v1", tags=["sites"])

_COMMANDS = {"active": "resume", "paused": "pause", "draining": "drain"}


@router.post("/sites")
async def add(drivers: TheDrivers, caller: User, site: dict[str, Any], standing: bool = True) -> int:
    """Gives its id. A site that is not standing serves only the runs that name it.

    Beside the site's keys, `reading` may hold what its forecast file says.
    """
    sent = site.pop("reading", None)
    spec, broker = _spec_to_drive(caller, site), drivers.broker
    await broker.store.run(confirm, caller)  # the check runs the site's commands
    arrival = await first_reading(caller, spec, sent, has_agent=False)
    rule = await drivers.check(spec)

    def job(tx: Tx) -> int:
        site_id = management.save_site(tx, broker, caller, spec, standing=standing, sudo_rule=rule)
        keeping.begin(tx, broker, site_id, arrival)
        return site_id

    return await broker.store.run(job)


@router.put("/forecasts/{site_id}")
async def send_forecast(broker: TheBroker, caller: User, site_id: Number, reading: dict[str, Any]) -> None:
    """What one's own site's forecast file now says, for a broker that cannot read it."""
    checked = Reading.from_dict(reading)
    await broker.store.run(lambda tx: keeping.take_sent(tx, broker, _own(tx, broker, caller, site_id), checked))


@router.get("/forecasts/{site_id}")
async def show_forecast(broker: TheBroker, caller: User, site_id: Number) -> Response:
    """Of one's own site, by the id that adding it gave."""

    def job(tx: Tx) -> dict[str, Any] | None:
        return describe_forecast(tx, broker, _own(tx, broker, caller, site_id), is_keeper=True)

    return Json(await broker.store.run(job))


@router.get("/sites")
async def list_all(broker: TheBroker, caller: User) -> Response:
    """The sites that the caller may see."""
    return Json(await broker.store.run(describing.list_sites, broker, caller))


@router.get("/sites/{name:path}")
async def show(broker: TheBroker, caller: User, name: str) -> Response:
    """One site, with its allocations, estimates and last error."""

    def job(tx: Tx) -> dict[str, Any]:
        return describing.show_site(tx, broker, caller, management.find_site(tx, broker, caller, name))

    return Json(await broker.store.run(job))


@router.patch("/sites/{name:path}")
async def steer(
    broker: TheBroker,
    caller: User,
    name: str,
    mode: Annotated[Literal["active", "paused", "draining"], Body()],
    within: Annotated[float | None, Body(ge=0, le=1e9)] = None,
) -> None:
    """`within` is the seconds after which a site that is draining stops the tasks that are left."""

    def job(tx: Tx) -> None:
        drain_by = tx.now + within if mode == "draining" and within is not None else None
        site = management.find_own_site(tx, broker, caller, name)
        audit.record(tx, caller, f"site {_COMMANDS[mode]}", site.spec.name, about=site.owner_id, within=within)
        management.set_mode(tx, broker, site, mode, drain_by)

    await broker.store.run(job)


@router.delete("/sites/{name:path}")
async def remove(broker: TheBroker, caller: User, name: str) -> list[str]:
    """Gives the jobs that could not be cancelled."""

    def job(tx: Tx) -> list[str]:
        site = management.find_own_site(tx, broker, caller, name)
        audit.record(tx, caller, "site remove", site.spec.name, about=site.owner_id)
        return management.remove_site(tx, broker, site)

    return await broker.store.run(job)


@router.post("/site-tests")
async def begin_test(broker: TheBroker, caller: User, site: Annotated[str | dict[str, Any], Body(embed=True)]) -> str:
    """Takes a site's name, or a site that need not have been added. Gives the test's tag."""

    def job(tx: Tx) -> str:
        if isinstance(site, str):
            return trials.begin_trial(tx, broker, caller, management.find_own_site(tx, broker, caller, site))
        site_id = management.save_site(tx, broker, caller, _spec_to_drive(caller, site), standing=False)
        return trials.begin_trial(tx, broker, caller, broker.sites.all(tx)[site_id])

    return await broker.store.run(job)


@router.get("/site-tests/{tag}")
async def report_test(broker: TheBroker, caller: User, tag: str) -> Response:
    """How far a site's test has come."""
    return Json(await broker.store.run(trials.report_trial, broker, caller, tag))


@router.delete("/site-tests/{tag}")
async def end_test(broker: TheBroker, caller: User, tag: str) -> None:
    """Ends a site's test."""
    await broker.store.run(trials.end_trial, broker, caller, tag)


def _own(tx: Tx, broker: Broker, caller: Caller, site_id: int) -> KnownSite:
    site = broker.sites.all(tx).get(site_id)
    if site is None or site.owner_id != caller.user_id:
        raise NotFoundError(f"you have no site {site_id}")
    return site


def _spec_to_drive(caller: Caller, site: dict[str, Any]) -> SiteSpec:
    if not caller.admin:
        cause = f"only an admin may have the broker drive a site, and {caller.name} is not one"
        raise ForbiddenError(
            cause, fix="Drive it yourself, with `towline site agent SITE.toml`; then `site test NAME` works too."
        )
    return SiteSpec.from_dict(site)
