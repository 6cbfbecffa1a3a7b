"""What the broker must know of a task to place it and to judge its end. Tasks with equal needs form a group."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from towline_core.classad import Ad, Expression, Value, format_value, parse
from towline_core.deadlines import lacking_deadline
from towline_core.duplicates import check_duplicates
from towline_core.errors import InputError
from towline_wire.resources import Resources
from towline_wire.units import KB, MB

_Count = Annotated[int, Field(ge=0, lt=2**62)]
_Seconds = Annotated[float, Field(ge=0, lt=1e10)]
# Each request's attribute, and the bytes in that attribute's unit.
_REQUESTS = {
    "cpus": ("RequestCpus", 1),
    "memory": ("RequestMemory", MB),
    "disk": ("RequestDisk", KB),
    "gpus": ("RequestGpus", 1),
}
_VANILLA_UNIVERSE = 5


class Needs(BaseModel):
    """The keys are those of `TaskDescription`, and a request that is text is a ClassAd expression."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    cpus: _Count | str = 1
    memory: _Count | str = 0
    disk: _Count | str = 0
    gpus: _Count | Annotated[float, Field(gt=0, lt=1)] | str = 0
    mpi_ranks: Annotated[int, Field(ge=1, lt=2**20)] | None = None
    mpi_ranks_per_node: Annotated[int, Field(ge=1, lt=2**20)] | None = None
    container: bool = False
    image_kind: str | None = None  # registry, sif or folder, where the submitter can tell
    in_place: bool = False
    assumes_shared: bool = False  # it runs in place, in folders that no site has declared
    own_inputs: bool = False  # each task has some that take a while to fetch
    shared_paths: list[str] = []  # of the submitter's, which the node must see too
    schemes: list[str] = []  # of URLs for which the node must have a transfer plugin
    bulky: list[str] = []  # the keys of large inputs and images, which a node may have in its cache
    retry_memory: list[_Count] = []  # the larger requests to try, in order
    expected_runtime: _Seconds | None = None
    outlasted: _Seconds | None = None  # the wall time to insist on, after a shorter one has killed the task
    finish_by: _Seconds | None = None  # Unix seconds in a `Group`; it may be stored as a duration
    optimize: Literal["carbon"] | None = None  # it may wait or move, as far as `finish_by` allows
    checkpoints: bool = False  # it saves its state, so it may outlast any pilot
    duplicate_stragglers: bool = False
    crowd: Annotated[int, Field(ge=1, lt=2**62)] | None = None  # it may be killing pilots: how many such may share one
    requirements: str | None = None
    rank: str | None = None
    attributes: dict[str, str] = {}
    sites: list[str] | None = None
    priority: Annotated[int, Field(gt=-(2**62), lt=2**62)] = 0
    concurrency_limits: dict[str, Annotated[float, Field(gt=0, lt=1e18)]] = {}
    max_materialize: _Count | None = None
    max_retries: _Count | None = None
    success_exit_code: int = 0
    hold_after_failures: _Count = 20
    policy: dict[str, str] = {}

    @staticmethod
    def checked(values: Mapping[str, Any]) -> "Needs":
        """Needs that the matchmaker can rely on, whoever sent the values."""
        try:
            needs = Needs.model_validate({key: value for key, value in values.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{(first['loc'] or ['a key'])[0]} cannot be {first['input']!r}: {first['msg']}") from None
        if needs.optimize and needs.finish_by is None:
            raise lacking_deadline()
        check_duplicates(vars(needs))
        needs.expressions()
        needs.resources()
        return needs

    def stored(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def key(self) -> str:
        return hashlib.sha256(json.dumps(self.stored(), sort_keys=True).encode()).hexdigest()[:32]

    def expressions(self) -> list[Expression]:
        texts = [*expression_texts(dict(self)), *self.attributes.values()]
        return [parse(text) for text in texts]

    def resources(self, ranks: int | None = None) -> Resources:
        """Of the whole task on one node, or of so many of its ranks."""
        cpus, memory, disk, whole_gpus = map(self._request, _REQUESTS)
        gpus: Any = self.gpus if isinstance(self.gpus, float) else whole_gpus
        ranks = ranks or self.mpi_ranks or 1
        return Resources(max(cpus, 1) * ranks, memory * ranks, disk, gpus)

    def ad(self, **facts: Value) -> Ad:
        requests = {name: math.ceil(self._request(key) / unit) for key, (name, unit) in _REQUESTS.items()}
        given = {"JobUniverse": _VANILLA_UNIVERSE, "JobPrio": self.priority, "WantContainer": self.container}
        return self._own_ad().updated({**requests, **given, **facts})

    def _own_ad(self) -> Ad:
        requests = {name: (getattr(self, key), unit) for key, (name, unit) in _REQUESTS.items()}
        return Ad(
            {name: parse(text) for name, text in self.attributes.items()}
            | {name: parse(v) if isinstance(v, str) else math.ceil(v / unit) for name, (v, unit) in requests.items()}
        )

    def _request(self, key: str) -> int:
        request: float | str = getattr(self, key)
        if not isinstance(request, str):
            return math.ceil(request)
        name, unit = _REQUESTS[key]
        value = self._own_ad().evaluate(name)
        if isinstance(value, int | float) and 0 <= value * unit < 2**62:
            return math.ceil(value) * unit
        if key in ("memory", "disk") and format_value(value) == "undefined":
            return 0  # such as HTCondor's default, DiskUsage, which has no value before a first run
        fix = "A request must be a number, or an expression over the task's own attributes."
        raise InputError(f"request_{key} = {request} comes to {format_value(value)}", fix=fix)


def expression_texts(needs: Mapping[str, Any]) -> list[str]:
    """The expressions that may read a task's attributes."""
    candidates = [needs.get(key) for key in (*_REQUESTS, "requirements", "rank")]
    return [text for text in (*candidates, *(needs.get("policy") or {}).values()) if isinstance(text, str)]


def names_read(texts: Iterable[str], attributes: Mapping[str, str]) -> set[str]:
    """The lower-case names that the expressions read, directly or through the attributes."""
    by_lowercase = {name.lower(): text for name, text in attributes.items()}
    unread = list(texts)
    names: set[str] = set()
    while unread:
        for _, name in parse(unread.pop()).references():
            if name.lower() not in names:
                names.add(name.lower())
                unread += [by_lowercase[name.lower()]] if name.lower() in by_lowercase else []
    return names
