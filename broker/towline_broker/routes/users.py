"""Users, their tokens, quotas and consent, and the record of what they changed."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import Response

from towline_broker.accounts import audit, consent, quotas, roster, standing
from towline_broker.routes import tokens
from towline_broker.routes.base import Admin, Json, TheBroker, TheDrivers, User
from towline_core.errors import InputError

router = APIRouter(prefix="/v1", tags=["users"])
router.include_router(tokens.router)

_Quota = Annotated[int, Field(ge=0, lt=2**62, strict=True)] | None  # None: no limit
_Time = Annotated[float | None, Query(ge=-1e12, le=1e12)]


class NewUser(BaseModel):
    name: str
    admin: bool = False
    group: str | None = None


class UserChanges(BaseModel):
    """Only what is given changes."""

    model_config = ConfigDict(extra="forbid")
    group: str | None = None
    admin: bool = False
    disabled: bool = False
    max_queued: _Quota | Literal["default"] = None
    max_stored: _Quota | Literal["default"] = None


class DefaultQuotas(BaseModel):
    """Only what is given changes."""

    model_config = ConfigDict(extra="forbid")
    max_queued: _Quota = None
    max_stored: _Quota = None


@router.get("/users")
async def list_users(broker: TheBroker, caller: User) -> Response:
    """Everyone for an admin, and otherwise only the caller."""
    return Json(await broker.store.run(roster.list_users, caller))


@router.post("/users")
async def add_user(broker: TheBroker, caller: Admin, user: NewUser) -> dict[str, str]:
    """Gives the new user's first token. Only for an admin."""
    token = await broker.store.run(roster.add_user, user.name, admin=user.admin, group=user.group, by=caller)
    return {"user": user.name, "token": token}


@router.patch("/users/{name}")
async def set_user(drivers: TheDrivers, caller: Admin, name: str, changes: UserChanges) -> Response:
    """Gives the user as they now are, and what disabling them has stopped."""
    broker = drivers.broker
    ended = await broker.store.run(standing.change_user, broker, caller, name, _given(changes))
    done = await tokens.complete(drivers, caller, ended, "its owner was disabled")
    (user,) = await broker.store.run(roster.list_users, caller, name)
    return Json({**user, **{key: done[key] for key in ("pilots", "agents", "held_bundles")}})


@router.get("/quotas")
async def default_quotas(broker: TheBroker, caller: User) -> dict[str, int | None]:
    """For each user who has none of their own."""
    return await broker.store.run(quotas.defaults)


@router.patch("/quotas")
async def set_default_quotas(broker: TheBroker, caller: Admin, changes: DefaultQuotas) -> None:
    """For each user who has none of their own. Only for an admin."""
    await broker.store.run(quotas.set_defaults, caller, _given(changes))
    broker.work_appeared.fire()


@router.get("/consents")
async def providers(broker: TheBroker, caller: User) -> Response:
    """Those whom the caller has accepted, and others who offer sites or pilots."""
    return Json(await broker.store.run(consent.list_providers, broker, caller))


@router.put("/consents/{name}")
async def accept(broker: TheBroker, caller: User, name: str) -> None:
    """Lets this user's sites and pilots run the caller's tasks."""
    await broker.store.run(consent.accept, broker, caller, name)


@router.delete("/consents/{name}")
async def withdraw(broker: TheBroker, caller: User, name: str) -> None:
    """Takes that consent back."""
    await broker.store.run(consent.withdraw, broker, caller, name)


@router.get("/audit")
async def read_audit(
    broker: TheBroker,
    caller: User,
    user: str | None = None,
    since: _Time = None,
    until: _Time = None,
    before: Annotated[int | None, Query(ge=0, lt=2**62)] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 1000,
) -> Response:
    """A page, newest first. Times are Unix seconds, or if negative, seconds ago. `before` is an entry's id."""
    return Json(
        await broker.store.run(audit.read, caller, user=user, since=since, until=until, before=before, limit=limit)
    )


def _given(changes: BaseModel) -> dict[str, Any]:
    if not changes.model_fields_set:
        raise InputError("this request changes nothing")
    return changes.model_dump(exclude_unset=True)
