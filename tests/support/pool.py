"""The real broker and the pilot's real protocol logic, without HTTP or processes, on a clock that tests move."""

import asyncio
import json
import secrets
from collections import Counter

import msgspec
import pytest
import sqlalchemy as sa

from towline_broker import accounts
from towline_broker.broker import Broker
from towline_broker.pilots import leases, membership
from towline_broker.pilots.sync import Call, sync_together
from towline_broker.sites import allocations, describing, management, planning
from towline_broker.store import tables
from towline_broker.store.blobs import BlobStore
from towline_broker.store.engine import open_store
from towline_broker.store.sqlite import open_database
from towline_broker.store.writer import Store
from towline_broker.tasks import control, deliveries, listing, submission
from towline_broker.tasks.counts import state_counts
from towline_broker.why.explain import explain_bundle, explain_task
from towline_core.lifecycle import Cause, State
from towline_core.site import Shape, SiteSpec
from towline_pilot.holdings import Holdings
from towline_sites import Job
from towline_sites.outpost import Listing
from towline_wire.sync import SyncRequest
from towline_wire.units import GB

LEASE = 60


class Pool:
    def __init__(self, folder, url=None):
        """With a URL, the store is in PostgreSQL."""
        self.now = 1_700_000_000.0
        self.location = url or folder / "towline.db"
        self._folder = folder
        self._open()
        self._callers = {}
        self.user("alice", admin=True)

    def _open(self):
        self.store = self._open_store()
        self.broker = Broker(self.store, BlobStore(self._folder / "blobs"), LEASE, lambda call: call())
        self.do(membership.restore_sessions, self.broker)

    def _open_store(self):
        if isinstance(self.location, str):
            return open_store(self.location, lambda: self.now)
        return Store(open_database(self.location, exclusive=False), lambda: self.now)

    def restart(self):
        self.store.close()
        self._open()

    def close(self):
        self.store.close()

    def do(self, job, *args, **kwargs):
        return self.store.submit(job, *args, **kwargs).result()

    def rows(self, query):
        return self.do(lambda tx: tx.db.execute(query).all())

    def pass_time(self, seconds):
        self.now += seconds
        self.do(leases.age_leases, self.broker, seconds)

    def user(self, name, *, admin=False, group=None):
        if name not in self._callers:
            token = self.do(accounts.add_user, name, admin=admin, group=group)
            self._callers[name] = self.do(accounts.authenticate, token)
        return self._callers[name]

    def submit(self, count=1, *, user="alice", rows=None, command=None, late_values=False, **needs):
        caller, key = self.user(user), secrets.token_hex(8)
        template = {"command": command or {}, "needs": needs, "delivery": {}, "late_values": late_values}
        self.do(submission.open_draft, caller, key, None, None)
        for first in range(0, count, 10_000):
            chunk = {
                "first": first,
                "size": min(10_000, count - first),
                "rows": rows,
                "template": not first and template,
            }
            self.do(submission.add_tasks, self.broker, self.do(submission.find_draft, caller, key), [chunk])
        return self.do(submission.publish, self.broker, caller, key, count, {})

    def pilot(self, *, users=(), trusted=False, token=None, joined=True, **description):
        token = token or self.do(membership.issue_pilot_token, self.user("alice"), list(users), trusted)
        pilot = Pilot(self, self.do(accounts.authenticate, token), **description)
        return pilot.sync() if joined else pilot

    def site(self, *shapes, name="cluster", **settings):
        spec = SiteSpec(name, "slurm", shapes or (Shape(4, 3600),), **settings)
        self.do(management.save_site, self.broker, self.user("alice"), spec, standing=True)
        return Site(self, next(site.id for site in self.do(self.broker.sites.all).values() if site.spec.name == name))

    def act(self, cause, bundle, index=None):
        return asyncio.run(control.move_tasks(self.broker, bundle, self._range(bundle, index), cause, "alice"))

    def edit(self, bundle, index=None, **changes):
        return asyncio.run(control.edit_tasks(self.broker, bundle, self._range(bundle, index), changes))

    def states(self, bundle):
        return self.do(state_counts, bundle)

    def task(self, bundle, index=0):
        return self.do(listing.list_tasks, bundle, range(index, index + 1))[0]

    def outputs(self, bundle):
        """Of the first delivery."""
        return self.do(deliveries.next_page, self.broker, bundle, 0, again=False)[0]["outputs"]

    def why(self, bundle, index=None):
        return (
            self.do(explain_bundle, self.broker, bundle)
            if index is None
            else self.do(explain_task, self.broker, bundle, index)
        )

    def check(self):
        """What must hold after any job."""
        tasks = self.rows(tables.tasks.select())
        counted = Counter((task.group_id, State(task.state).label) for task in tasks)
        counted += Counter((task.group_id, "ready") for task in tasks if task.state == State.QUEUED and not task.loan)
        names = ("ready", *(state.label for state in State))
        groups = self.rows(tables.task_groups.select())
        assert counted == Counter({(group.id, name): getattr(group, name) for group in groups for name in names})
        attempts = Counter(map(tuple, self.rows(sa.select(*tables.attempts.c["bundle_id", "idx"]))))
        events = tables.events.c
        accepted = sa.select(events.bundle_id, events.idx).where(events.cause == Cause.SUCCEEDED.value)
        successes = Counter(map(tuple, self.rows(accepted)))
        seated = {}
        for seat in self.rows(tables.seats.select().where(tables.seats.c.result.is_(None))):
            seated.setdefault((seat.bundle_id, seat.idx), []).append(seat.pilot_id)
        for task in tasks:
            assert attempts[task.bundle_id, task.idx] == task.attempts
            assert successes[task.bundle_id, task.idx] == (task.state == State.DONE)
            assert task.state != State.RUNNING or task.loan == tables.Loan.LENT
            holders = [task.pilot_id] if task.pilot_id else seated.pop((task.bundle_id, task.idx), [])
            assert not task.loan or (holders and set(holders) <= self.broker.pool.sessions.keys())
        assert seated == {}

    def _range(self, bundle, index):
        return listing.task_range(self.do(listing.find_bundle, self.user("alice"), bundle), index)


class Pilot:
    def __init__(
        self, pool, caller, cpus=1, memory=8 * GB, disk=100 * GB, gpus=0, walltime=None, relayed=False, **traits
    ):
        description = {
            "host": "node",
            "account": "nobody",
            "resources": [cpus, memory, disk, gpus],
            "walltime": walltime,
            "containers": True,
            "mpi": True,
            "attributes": {},
            "expressions": {},
            "checks": {},
            **traits,
        }
        self.name = secrets.token_hex(8)
        self.holdings = Holdings(self.name, description, [str(number) for number in range(gpus)])
        self.told_to_stop = []
        self.caller = caller
        self._pool, self._relayed = pool, relayed
        self._deadline = walltime and pool.now + walltime

    @property
    def running(self):
        """Each as (bundle, index)."""
        return sorted(grant[:2] for grant in self.holdings.running)

    def request(self):
        time_left = self._deadline and self._deadline - self._pool.now
        return self.holdings.next_request(self._pool.now, time_left) | {"relayed": self._relayed}

    def deliver(self, request):
        """The broker's reply, with both messages as JSON carries them."""
        received = msgspec.convert(json.loads(json.dumps(request)), SyncRequest)
        (answer,) = self._pool.do(sync_together, self._pool.broker, [Call(self.caller, received)])
        if isinstance(answer, Exception):
            raise answer
        return json.loads(json.dumps(answer))

    def sync(self):
        """Report, start what fits, and report that too."""
        while True:
            request = self.request()
            self.told_to_stop = self.holdings.apply(request, self.deliver(request), self._pool.now)
            self.start_what_fits()
            if self.holdings.in_step and not self.holdings.has_starts:
                return self

    def start_what_fits(self):
        while self.holdings.phase == "working":
            for task in self.holdings.upcoming():
                task.staged = True
            if not self.holdings.start_next(self._pool.now):
                break

    def end(self, task, outcome="exited", **result):
        if task.grant in self.holdings.running:
            self.holdings.vacate(task)
            result = {"outcome": outcome, "runtime": self._pool.now - task.since, **result}
            result |= {"exit_code": 0} if outcome == "exited" and not {"exit_code", "signal"} & result.keys() else {}
        else:
            result = {"outcome": "returned"}
        self.holdings.end(task, result, self._pool.now)

    def end_all(self, outcome="exited", **result):
        for task in list(self.holdings.running.values()):
            self.end(task, outcome, **result)
        return self

    def leave(self, outcome="evicted"):
        self.holdings.phase = "leaving"
        self.end_all(outcome).sync()


class Site:
    """Stands in for the driver and the batch system: `jobs` is the queue."""

    def __init__(self, pool, site_id):
        self.id = site_id
        self.jobs = {}
        self.requests = []
        self._pool = pool

    def step(self):
        return self._pool.do(planning.next_steps, self._pool.broker, self.id)

    def provision(self, reason="Resources"):
        """Submit all that is asked for, and give the shapes."""
        shapes = []
        while request := self.step().order:
            self.requests.append(request)
            self.jobs[request.tag] = Job(str(len(self.requests)), "pending", reason)
            self._pool.do(allocations.record_submission, request.tag, str(len(self.requests)))
            shapes.append(request.shape)
        return shapes

    def poll(self, output=""):
        for gone in self._pool.do(allocations.record_listing, self._pool.broker, self.id, Listing(self.jobs)):
            self._pool.do(allocations.record_end, self._pool.broker, gone.tag, output)

    def start(self, number=0, **description):
        request = self.requests[number]
        self.jobs[request.tag] = Job(self.jobs[request.tag].id, "running")
        return self._pool.pilot(token=request.token, cpus=request.shape.cpus, walltime=request.walltime, **description)

    def steer(self, mode, drain_by=None):
        self._manage(management.set_mode, mode=mode, drain_by=drain_by)

    def show(self):
        return self._manage(describing.show_site, self._pool.user("alice"))

    def remove(self):
        return self._manage(management.remove_site)

    def _manage(self, job, *before, **options):
        broker = self._pool.broker
        return self._pool.do(lambda tx: job(tx, broker, *before, broker.sites.all(tx)[self.id], **options))

    def to_cancel(self):
        return list(self.step().to_cancel)

    def lose_all_jobs(self, output=""):
        self.jobs.clear()
        self.poll(output)
        self.poll(output)


def simulate(pool, pilots, seconds, runtime, step=0.05):
    """Run every task for `runtime(bundle)` seconds. Yields the running tasks after each step."""
    for _ in range(round(seconds / step)):
        pool.now += step
        for pilot in pilots:
            ended = [
                task for task in pilot.holdings.running.values() if pool.now - task.since >= runtime(task.grant[0])
            ]
            for task in ended:
                pilot.end(task)
            if ended or not pilot.holdings.running:
                pilot.sync()
        yield [task for pilot in pilots for task in pilot.running]


@pytest.fixture
def pool(request, tmp_path, store_url):
    from support.pair import Pair  # it builds on this module

    pool = (Pair if request.node.callspec.params["store_url"] == "pair" else Pool)(tmp_path, store_url)
    yield pool
    try:
        pool.check()
    finally:
        pool.close()
