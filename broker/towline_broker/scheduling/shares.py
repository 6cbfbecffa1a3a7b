"""Fair share: what each user and group has used lately, and so who goes next."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import sqlalchemy as sa

from towline_broker.store.prepared import Prepared
from towline_broker.store.tables import user_groups, users
from towline_broker.store.writer import Tx

HALF_LIFE = 86400.0

_USERS = Prepared(
    sa.select(*users.c["id", "name", "group_name", "recent_cores", "recent_at"], user_groups.c.weight).outerjoin(
        user_groups, user_groups.c.name == users.c.group_name
    )
)
_RECENT = Prepared(sa.select(*users.c["recent_cores", "recent_at"]).where(users.c.id == sa.bindparam("user")))
_SET_RECENT = Prepared(users.update().where(users.c.id == sa.bindparam("user")))


@dataclass(frozen=True)
class Share:
    name: str
    recent_cores: float = 0.0
    group: str | None = None  # a user without one stands alone, with weight 1
    weight: float = 1.0


class Shares:
    """Among those who wait, cores in use tend toward weight / (1 + recent cores): between groups, then within each."""

    def __init__(self, by_user: Mapping[int, Share]) -> None:
        self.by_user = by_user
        self._members: defaultdict[str, list[int]] = defaultdict(list)
        for user_id, share in by_user.items():
            if share.group:
                self._members[share.group].append(user_id)

    def claim(self, user_id: int, cores_in_use: Mapping[int, int]) -> tuple[float, float]:
        """The lowest claim gets the next core."""
        share = self.by_user[user_id]
        members = self._members[share.group] if share.group else [user_id]
        group_cores = sum(cores_in_use.get(member, 0) for member in members)
        group_recent = sum(self.by_user[member].recent_cores for member in members)
        own = (cores_in_use.get(user_id, 0) + 1) * (1 + share.recent_cores)
        return (group_cores + 1) * (1 + group_recent) / share.weight, own


def load_shares(tx: Tx) -> Shares:
    return Shares(
        {
            user_id: Share(name, decayed(cores, tx.now - at), group, weight or 1.0)
            for user_id, name, group, cores, at, weight in _USERS.rows(tx)
        }
    )


def decayed(cores: float, seconds: float) -> float:
    return cores * math.pow(0.5, max(0.0, seconds) / HALF_LIFE)


def charged(cores: float, seconds: float, core_seconds: float) -> float:
    """Scaled so that N cores in use for ever come to N recent cores."""
    return decayed(cores, seconds) + core_seconds * math.log(2) / HALF_LIFE


def charge(tx: Tx, user_id: int, core_seconds: float) -> None:
    ((cores, at),) = _RECENT.rows(tx, user=user_id)
    _SET_RECENT.run(tx, user=user_id, recent_cores=charged(cores, tx.now - at, core_seconds), recent_at=tx.now)
