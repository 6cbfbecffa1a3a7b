"""Read the status of a Job and its pod. Either may be missing, which is written as {}."""

from collections.abc import Iterator

from towline_sites.adapter import Job
from towline_sites.kubernetes.manifests import Manifest

_FINAL_PHASES = ("Succeeded", "Failed")
_FINAL_CONDITIONS = ("Complete", "Failed")


def unfinished(tag: str, job: Manifest, pod: Manifest) -> Job | None:
    """The pod's word counts first: its Job may lag behind, or be deleted while the pilot hands back its tasks."""
    phase = pod.get("status", {}).get("phase")
    if phase in _FINAL_PHASES or (not pod and _ending_conditions(job)):
        return None
    if not job or any("deletionTimestamp" in each.get("metadata", {}) for each in (job, pod)):
        return Job(tag, "ending")
    if phase == "Running":
        return Job(tag, "running")
    if not pod:
        return Job(tag, "pending", "Suspended: the Job waits to be admitted" if job["spec"].get("suspend") else "")
    unscheduled = [each for each in _conditions(pod) if (each["type"], each["status"]) == ("PodScheduled", "False")]
    reason = next(map(said, [*unscheduled, *_container_states(pod, "waiting")]), "")
    return Job(tag, "pending" if phase == "Pending" else "unknown", reason)


def last_words(job: Manifest, pod: Manifest) -> str:
    lines = [said(pod["status"])] if pod else [said(each) for each in _ending_conditions(job)]
    for ended in _container_states(pod, "terminated"):
        if ended["exitCode"]:
            lines += [ended.get("message", "").strip(), f"{ended.get('reason', 'Error')}: status {ended['exitCode']}"]
    return "\n".join(filter(None, lines))


def said(remark: Manifest) -> str:
    """A condition, a container's state or an event, in Kubernetes' words."""
    return ": ".join(filter(None, (remark.get("reason"), remark.get("message"))))


def _conditions(item: Manifest) -> list[Manifest]:
    return list(item.get("status", {}).get("conditions", []))


def _ending_conditions(job: Manifest) -> list[Manifest]:
    return [each for each in _conditions(job) if each["type"] in _FINAL_CONDITIONS and each["status"] == "True"]


def _container_states(pod: Manifest, state: str) -> Iterator[Manifest]:
    for key in ("initContainerStatuses", "containerStatuses"):
        for container in pod.get("status", {}).get(key, []):
            if state in container.get("state", {}):
                yield container["state"][state]
