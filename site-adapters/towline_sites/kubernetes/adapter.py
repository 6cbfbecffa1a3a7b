"""Submit, list and cancel Jobs. All that is known of them is in the cluster, and a Job's id is its tag."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites.adapter import FullError, Job, Launch, SiteError
from towline_sites.cloud.calls import route_for
from towline_sites.cloud.checks import check_shapes
from towline_sites.cloud.script import trial_launch
from towline_sites.kubernetes import manifests, status
from towline_sites.kubernetes.api import Api, RefusalError
from towline_sites.kubernetes.manifests import TAG_LABEL, Manifest
from towline_sites.kubernetes.options import VOCABULARY

_BAD_OBJECT = (400, 404, 422)


class KubernetesAdapter:
    def __init__(self, spec: SiteSpec, folder: Path, *, timeout: float = 60.0) -> None:
        self._spec = spec
        self._timeout = timeout

    @cached_property
    def _api(self) -> Api:
        return Api(VOCABULARY.of_site(self._spec), self._timeout)

    def check(self) -> None:
        VOCABULARY.of_site(self._spec)
        check_shapes(self._spec, self._rehearse)
        self.poll()

    def submit(self, launch: Launch) -> str:
        """The Secret comes first, since a pod that finds none waits for the kubelet's next round."""
        job = manifests.job(self._spec, launch)
        self._api.call("create", "secret", body=manifests.secret(self._spec, launch))
        try:
            created = self._api.call("create", "job", body=job)
        except SiteError as error:
            if not error.uncertain:
                self._discard("secret", launch.tag)
            raise
        # Ownership only tidies up after a broker that never comes back to `forget`.
        with suppress(SiteError):
            self._api.call("patch", "secret", name=launch.tag, body=manifests.ownership(created))
        return launch.tag

    def poll(self) -> dict[str, Job]:
        jobs, pods = self._by_tag("job", TAG_LABEL), self._by_tag("pod", TAG_LABEL)
        found = (status.unfinished(tag, jobs.get(tag, {}), pods.get(tag, {})) for tag in jobs | pods)
        listing = {job.id: job for job in found if job}
        if podless := listing.keys() - pods.keys():
            refusals = self._refused_pods()
            listing |= {tag: replace(listing[tag], reason=refusals[tag]) for tag in podless & refusals.keys()}
        return listing

    def cancel(self, job_ids: Iterable[str]) -> None:
        for tag in job_ids:
            self._api.delete("job", tag)

    def output(self, tag: str) -> str:
        with suppress(SiteError):
            job, pod = (self._by_tag(resource, f"{TAG_LABEL}={tag}").get(tag, {}) for resource in ("job", "pod"))
            return status.last_words(job, pod)
        return ""

    def forget(self, tag: str) -> None:
        self._discard("job", tag)
        self._discard("secret", tag)

    def route(self) -> str | None:
        return route_for(self._api.server())

    def _rehearse(self, shape: Shape) -> None:
        launch = trial_launch(shape)
        objects = {"job": manifests.job(self._spec, launch), "secret": manifests.secret(self._spec, launch)}
        try:
            with suppress(FullError):
                for resource, body in objects.items():
                    self._api.call("create", resource, body=body, dry_run="All", field_validation="Strict")
        except RefusalError as error:
            if error.status not in _BAD_OBJECT:
                raise
            raise InputError(error.cause, fix="Correct that in the shape, or in the site's options.") from None

    def _by_tag(self, resource: str, selector: str) -> dict[str, Manifest]:
        items = self._api.list(resource, label_selector=selector)
        return {item["metadata"]["labels"][TAG_LABEL]: item for item in items}

    def _refused_pods(self) -> dict[str, str]:
        """Only an event says that a quota or a policy keeps a Job from making its pod."""
        with suppress(SiteError):
            events = self._api.list("event", field_selector="reason=FailedCreate,involvedObject.kind=Job")
            return {event["involvedObject"]["name"]: status.said(event) for event in events}
        return {}

    def _discard(self, resource: str, name: str) -> None:
        with suppress(SiteError):
            self._api.delete(resource, name)
