"""The two objects of an allocation, both named by its tag: a Job, and a Secret that holds its script."""

import base64
import math
from typing import Any

from towline_core.errors import InputError
from towline_core.site import Shape, SiteSpec
from towline_sites.adapter import Launch
from towline_sites.cloud.checks import Options
from towline_sites.cloud.script import fetching_script, refuse_oversize
from towline_sites.kubernetes.options import VOCABULARY

Manifest = dict[str, Any]

TAG_LABEL = "towline"
DEFAULT_IMAGE = "python:3.13-slim"
_GPU = "nvidia.com/gpu"
_NOBODY = 65534
_VARIABLE = "TOWLINE_SCRIPT"
# Linux allows a variable 128 KiB, with its name.
_LONGEST_SCRIPT = 128 * 1024 - len(_VARIABLE) - 2
# A pod's deadline counts from before its image is pulled, and a Job's from before its pod is scheduled.
_PULL_SECONDS = 900
_PENDING_SECONDS = 86400
_GRACE_SECONDS = 60
_KEPT_SECONDS = 3600
# `exec` wipes the variable from /proc too. Kubernetes would rewrite $$ and $(NAME) here, but not in a Secret's value.
_COMMAND = [
    "bash",
    "-c",
    f"towline_script=${_VARIABLE}; unset {_VARIABLE}; [[ -w $HOME ]] || export HOME=/tmp; "
    'exec bash -s < <(printf %s "$towline_script")',
]


def secret(spec: SiteSpec, launch: Launch) -> Manifest:
    script = fetching_script(spec, launch)
    refuse_oversize(script, _LONGEST_SCRIPT, "a container's variable")
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": launch.tag, "labels": {TAG_LABEL: launch.tag}},
        "immutable": True,
        "data": {"script": base64.b64encode(script.encode()).decode()},
    }


def job(spec: SiteSpec, launch: Launch) -> Manifest:
    shape, labels = launch.shape, {TAG_LABEL: launch.tag}
    pod = _pod(launch, VOCABULARY.of_shape(spec, shape))
    queue = {"kueue.x-k8s.io/queue-name": shape.queue} if shape.queue else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": launch.tag, "labels": labels | queue},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": pod["activeDeadlineSeconds"] + _PENDING_SECONDS,
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def ownership(owner: Manifest) -> Manifest:
    """A patch that has an object deleted along with this Job."""
    reference = {"apiVersion": "batch/v1", "kind": "Job", **{key: owner["metadata"][key] for key in ("name", "uid")}}
    return {"metadata": {"ownerReferences": [reference]}}


def _pod(launch: Launch, options: Options) -> Manifest:
    shape = launch.shape
    pod: Manifest = {
        "containers": [_container(launch, options)],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": math.ceil(shape.walltime) + _PULL_SECONDS,
        "terminationGracePeriodSeconds": _GRACE_SECONDS,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "runAsGroup": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    if shape.gpus:
        pod["tolerations"] = [{"key": _GPU, "operator": "Exists", "effect": "NoSchedule"}]
    pod |= options.get("pod", {})
    if shape.qos:
        pod["priorityClassName"] = shape.qos
    if shape.constraint:
        pod["nodeSelector"] = _node_labels(shape.constraint)
    return pod


def _container(launch: Launch, options: Options) -> Manifest:
    given = options.get("container", {})
    resources = given.get("resources", {})
    amounts = {key: resources.get(key, {}) | _amounts(launch.shape) for key in ("requests", "limits")}
    return {
        "name": "pilot",
        "image": options.get("image", DEFAULT_IMAGE),
        "command": _COMMAND,
        "env": [{"name": _VARIABLE, "valueFrom": {"secretKeyRef": {"name": launch.tag, "key": "script"}}}],
        # The end of a failed container's log then comes with the pod's status.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        **given,
        "resources": resources | amounts,
    }


def _amounts(shape: Shape) -> dict[str, str]:
    amounts = {"cpu": shape.cpus, "memory": shape.memory, _GPU: shape.gpus}
    return {name: str(amount) for name, amount in amounts.items() if amount}


def _node_labels(constraint: str) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in constraint.split(",")]
    if not all(equals for _, equals, _ in pairs):
        fix = 'Write it like constraint = "kubernetes.io/arch=amd64,pool=batch".'
        raise InputError(f"the constraint {constraint!r} is not a list of node labels", fix=fix)
    return {label.strip(): value.strip() for label, _, value in pairs}
