"""All that is done at one site, whether by the broker itself or by a site agent. Every method blocks."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites.adapter import Adapter, Job, Launch, SiteError
from towline_sites.batch import BatchAdapter
from towline_sites.kinds import open_adapter
from towline_sites.script import errand_script
from towline_sites.shell import Shell
from towline_sites.shell.words import expanding, word
from towline_sites.ways import Home, Link, Ways

_UNSPOOL_SECONDS = 600.0
_UNSPOOL_PAUSE = 60.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Order:
    tag: str
    shape: Shape
    walltime: float  # the shape's, or less
    token: str = field(repr=False)
    user: str | None = None  # whose Unix account it is to run under
    is_test: bool = False


@dataclass(frozen=True)
class Listing:
    jobs: dict[str, Job]
    unlisted: dict[str, str] = field(default_factory=dict)  # the users whose jobs could not be listed, and why


class Outpost:
    def __init__(self, spec: SiteSpec, folder: Path, home: Home) -> None:
        self._spec, self._home = spec, home
        self._adapter = open_adapter(spec, folder)
        self._ways = Ways(spec, self._adapter, home, folder)
        self._by_user: dict[str, Adapter] = {}
        self._collected_at = self._unspool_at = 0.0

    def check(self) -> str | None:
        """Raise unless every shape could be granted, and pilots would have a way home. Gives any sudo rule needed."""
        self._adapter.check()
        self._ways.check()
        return self._batch().sudo_rule() if self._spec.run_as else None

    def submit(self, order: Order) -> str:
        spec = self._spec
        if order.shape not in spec.shapes or order.walltime > order.shape.walltime:
            raise SiteError(f"site {spec.name} has no shape of {order.shape.describe()}")
        if order.user and spec.users and order.user not in spec.users:
            raise SiteError(f"{order.user} is not among the users of site {spec.name}")
        if order.is_test:
            self.check()
        args = [f"--idle-timeout={spec.idle_timeout}", f"--orphan-timeout={spec.orphan_timeout}", "--batch"]
        args += [*self._call_home(), *(["--self-test"] if order.is_test else [])]
        shape = replace(order.shape, walltime=order.walltime)
        return self._acting_for(order.user).submit(Launch(order.tag, shape, self._home.zipapp(), order.token, args))

    def poll(self, users: list[str]) -> Listing:
        listing = Listing(self._adapter.poll())
        for user in users:
            try:
                listing.jobs.update(self._acting_for(user).poll())
            except SiteError as error:
                listing.unlisted[user] = error.cause
        # After the listing: a job that it lacks has written all that it ever will.
        self._collect_spool()
        return listing

    def cancel(self, user: str | None, job_ids: list[str]) -> None:
        self._acting_for(user).cancel(job_ids)

    def conclude(self, tag: str) -> str:
        """Gives the end of what an allocation printed, and deletes it."""
        output = ""
        with suppress(SiteError):
            output = self._adapter.output(tag)
            self._adapter.forget(tag)
        return output

    def tend(self, has_allocations: bool) -> Link | None:
        """Keep relays up for as long as they are needed. A link counts only once what was spooled has come home."""
        if not has_allocations:
            self._ways.close(for_good=True)
            return None
        self._ways.keep_open()
        if self._ways.steady_since() > self._collected_at:
            self._collect_spool()
        return self._ways.link()

    def close(self) -> None:
        self._ways.close(for_good=False)

    def _call_home(self) -> list[str]:
        return [*self._ways.pilot_args(), f"--broker-id={self._home.identity}"]

    def _collect_spool(self) -> None:
        began = time.monotonic()
        if self._spec.spool and began >= self._unspool_at:
            shells = [gateway.shell for gateway in self._ways.gateways]
            for shell in self._ways.linked_shells() if len(shells) > 1 else shells:
                self._unspool(shell, expanding(self._spec.spool))
        self._collected_at = began

    def _unspool(self, shell: Shell, spool: str) -> None:
        look = f"ls -d -- {spool}/{word(self._home.identity)}*/* 2>/dev/null"
        if not shell.run(["bash", "-c", look], timeout=_UNSPOOL_PAUSE).stdout.strip():
            return
        arguments = f"unspool {' '.join(map(word, self._call_home()))} --spool {spool}"
        script = errand_script(self._spec, self._home.zipapp(), arguments)
        result = shell.run(["bash", "-s"], timeout=_UNSPOOL_SECONDS, stdin=script)
        if result.status:
            # The next pilot will try too, so this is no reason to stop using the site.
            log.warning("the spool of site %s could not be emptied: %s", self._spec.name, result.complaint)
            self._unspool_at = time.monotonic() + _UNSPOOL_PAUSE

    def _acting_for(self, user: str | None) -> Adapter:
        if user is None or not self._spec.run_as:
            return self._adapter
        if user not in self._by_user:
            self._by_user[user] = self._batch().acting_for(user)
        return self._by_user[user]

    def _batch(self) -> BatchAdapter:
        if not isinstance(self._adapter, BatchAdapter):
            raise InputError(f'kind = "{self._spec.kind}" takes no run_as', fix="Remove it.")
        return self._adapter
