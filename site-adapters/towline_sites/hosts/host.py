"""One host, and the requests that the keeper program answers there."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from importlib.resources import files
from typing import Any

from towline_core.site import Shape, SiteSpec
from towline_sites.adapter import Launch, OutageError, SiteError
from towline_sites.hosts.room import Booking, Room
from towline_sites.logs import HomeLogs
from towline_sites.script import Dialect, batch_script, errand_script
from towline_sites.shell import SshShell
from towline_sites.shell.words import word

_GRACE_SECONDS = 30
_ANSWER = re.compile(r'^\{"cpus": .*"started": \w+\}$', re.MULTILINE)


def grace(shape: Shape) -> int:
    """The seconds from TERM to KILL."""
    return min(_GRACE_SECONDS, math.ceil(shape.walltime))


class Host:
    def __init__(self, name: str, spec: SiteSpec, timeout: float) -> None:
        self.name = name
        self.shell = SshShell(name, spec.ssh_options)
        self.logs = HomeLogs(self.shell)
        self._spec = spec
        self._timeout = timeout
        self._errand = errand_script(spec, files(__package__).joinpath("keeper.py").read_bytes(), "")

    def look(self, cancel: Iterable[str] = ()) -> Room:
        """After sending TERM to the allocations with these tags."""
        return _room(self._ask({"cancel": list(cancel)}))

    def start(self, launch: Launch, room: Room) -> tuple[bool, Room]:
        """Whether it started, which it does not if the host has gained an allocation since `room` was seen."""
        shape = replace(launch.shape, memory=room.memory_for(launch.shape))
        dialect = Dialect(host=word(self.name.removeprefix("ssh://").rpartition("@")[2]))
        start = {
            "record": {"tag": launch.tag, "cpus": shape.cpus, "memory": shape.memory, "gpus": shape.gpus},
            "beside": list(room.bookings),
            "walltime": math.ceil(shape.walltime),
            "grace": grace(shape),
            "script": batch_script(self._spec, replace(launch, shape=shape), dialect, self.logs.prepare(launch.tag)),
        }
        state = self._ask({"start": start})
        return state["started"], _room(state)

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            result = self.shell.run(["bash", "-s"], timeout=self._timeout, stdin=self._errand + json.dumps(request))
        except OutageError:
            raise
        except SiteError as error:
            cause = f"{self.name}: {error.cause}"
            raise OutageError(cause, fix="Check that host.", uncertain=error.uncertain) from None
        if answer := _ANSWER.search(result.stdout):
            return dict(json.loads(answer[0]))
        # With status 1, the errand or the keeper has said why it did nothing.
        raise SiteError(replace(result, command=self.name).complaint, uncertain=result.status != 1)


def _room(state: dict[str, Any]) -> Room:
    bookings = {
        each["tag"]: Booking(each["cpus"], each["memory"], each["gpus"], each["ending"])
        for each in state["allocations"]
    }
    return Room(state["cpus"], state["memory"], state["gpus"], bookings)
