"""Start, list and terminate instances. They are found by their tags."""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites.adapter import FullError, Job, JobState, Launch, SiteError
from towline_sites.cloud.calls import route_for
from towline_sites.cloud.checks import check_shapes
from towline_sites.cloud.script import trial_launch
from towline_sites.ec2.api import Api, Record, RefusalError
from towline_sites.ec2.catalog import Catalog
from towline_sites.ec2.options import VOCABULARY
from towline_sites.ec2.request import TAG_KEY, run_request
from towline_sites.ec2.user_data import printed

_STATES: dict[str, JobState] = {"pending": "pending", "running": "running", "shutting-down": "ending"}
# EC2 is eventually consistent, so listings may lack a new instance for a while.
_SETTLING_SECONDS = 300.0


class Ec2Adapter:
    def __init__(self, spec: SiteSpec, folder: Path, *, timeout: float = 60.0) -> None:
        self._spec = spec
        self._timeout = timeout
        self._recent: dict[str, tuple[str, float]] = {}  # by tag: the instance, and when it will have settled

    @cached_property
    def _api(self) -> Api:
        return Api(VOCABULARY.of_site(self._spec), self._timeout)

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self._api)

    def check(self) -> None:
        VOCABULARY.of_site(self._spec)
        check_shapes(self._spec, self._rehearse)
        self.poll()

    def submit(self, launch: Launch) -> str:
        try:
            request = run_request(self._spec, launch, self._catalog)
        except SiteError as error:
            error.uncertain = False  # these were only questions
            raise
        instances = self._api.call("run_instances", **request).get("Instances")
        if not instances:
            raise SiteError("EC2 named no new instance", uncertain=True)
        instance_id: str = instances[0]["InstanceId"]
        self._recent[launch.tag] = instance_id, time.monotonic() + _SETTLING_SECONDS
        return instance_id

    def poll(self) -> dict[str, Job]:
        instances = self._instances("tag-key", TAG_KEY)
        ended = {_tag(each) for each in instances if each["State"]["Name"] == "terminated"}
        now = time.monotonic()
        self._recent = {tag: each for tag, each in self._recent.items() if tag not in ended and now < each[1]}
        unlisted = {tag: Job(instance_id, "pending") for tag, (instance_id, _) in self._recent.items()}
        return unlisted | {_tag(each): _job(each) for each in instances if each["State"]["Name"] != "terminated"}

    def cancel(self, job_ids: Iterable[str]) -> None:
        """One unknown id would fail the whole request."""
        if not (wanted := set(job_ids)):
            return
        if known := wanted & {each["InstanceId"] for each in self._instances("tag-key", TAG_KEY)}:
            self._api.call("terminate_instances", InstanceIds=sorted(known))

    def output(self, tag: str) -> str:
        lines = []
        with suppress(SiteError):
            for instance in self._instances(f"tag:{TAG_KEY}", tag):
                lines = [_reason(instance)]
                console = self._api.call("get_console_output", InstanceId=instance["InstanceId"])
                lines.insert(0, printed(console.get("Output", ""), tag))
        return "\n".join(filter(None, lines))

    def forget(self, tag: str) -> None:
        """EC2 drops a terminated instance, with its console, by itself."""

    def route(self) -> str | None:
        return route_for(self._api.endpoint())

    def _rehearse(self, shape: Shape) -> None:
        request = run_request(self._spec, trial_launch(shape), self._catalog)
        try:
            with suppress(FullError):
                self._api.call("run_instances", **request, DryRun=True)
        except RefusalError as error:
            if error.code == "UnauthorizedOperation":
                raise
            if error.code != "DryRunOperation":
                raise InputError(error.cause, fix="Correct that in the shape, or in the site's options.") from None

    def _instances(self, name: str, value: str) -> list[Record]:
        reservations = self._api.describe("instances", "Reservations", {name: [value]}, MaxResults=1000)
        return [instance for reservation in reservations for instance in reservation["Instances"]]


def _tag(instance: Record) -> str:
    return next((tag["Value"] for tag in instance.get("Tags", []) if tag["Key"] == TAG_KEY), "")


def _job(instance: Record) -> Job:
    """Somebody may have stopped it. It then still counts, and can still be cancelled."""
    state = instance["State"]["Name"]
    if state in _STATES:
        return Job(instance["InstanceId"], _STATES[state], _reason(instance) if state == "shutting-down" else "")
    return Job(instance["InstanceId"], "unknown", state)


def _reason(instance: Record) -> str:
    return str(instance.get("StateReason", {}).get("Message", ""))
