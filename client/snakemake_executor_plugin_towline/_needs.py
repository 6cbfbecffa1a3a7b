"""What a Snakemake job asks for, in the keys of a task's description."""

import math
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError

from towline_core.errors import InputError

_MB = 2**20
# The resources that stand for keys of a submit file, for the broker's advice.
RESOURCES = {
    "request_cpus": "threads",
    "request_memory": "mem_mb",
    "request_disk": "disk_mb",
    "request_gpus": "gpu",
    "expected_runtime": "runtime",
    "allowed_execute_duration": "runtime",
    "`sites`": "towline_sites",
    "`requirements`": "towline_requirements",
}


def needs_of(job: Any, has_containers: bool) -> dict[str, Any]:
    """`job` may be a group of jobs. Snakemake itself starts their containers, on the node."""
    members = list(job.jobs) if job.is_group() else [job]
    minutes, gpus = _amount(job, "runtime"), _amount(job, "gpu", "gpus", "nvidia_gpu")
    in_container = has_containers and any(member.container_img_url for member in members)
    requirements = [*_own_requirements(job), *(["HasSingularity"] if in_container else [])]
    needs = {
        "cpus": max(job.threads, 1),
        "memory": _size(job, "mem"),
        "disk": None if all(map(_has_guessed_disk, members)) else _size(job, "disk"),
        "gpus": gpus and math.ceil(gpus),
        "expected_runtime": minutes and minutes * 60,
        "max_runtime": minutes and minutes * 60,
        "sites": str(job.resources.get("towline_sites") or "").replace(",", " ").split(),
        "requirements": " && ".join(requirements),
        "env": _gpu_access(job) if gpus and in_container else None,
    }
    return {key: value for key, value in needs.items() if value}


def _amount(job: Any, *names: str) -> float | None:
    """Of the first of these resources that the job has."""
    for name in names:
        value = job.resources.get(name)
        if value is None or value == "<TBD>":
            continue
        try:
            if 0 <= (amount := float(value)) < math.inf:
                return amount
        except ValueError:
            pass
        raise InputError(f"the resource {name} is {value!r}", fix="Give it a number, which is not negative.")
    return None


def _size(job: Any, name: str) -> int:
    return math.ceil((_amount(job, f"{name}_mb", f"{name}_mib") or 0) * _MB)


def _own_requirements(job: Any) -> list[str]:
    from towline_core.classad import parse  # every job starts Snakemake again, and has no use for the parser

    if not (written := job.resources.get("towline_requirements")):
        return []
    try:
        parse(str(written))
    except InputError as error:
        raise InputError(f"towline_requirements is {written!r}: {error.cause}", fix=error.fix) from None
    return [f"({written})"]


def _has_guessed_disk(job: Any) -> bool:
    """Snakemake's default is room for copies of the inputs, or else 50 GB. A job that runs in place needs neither."""
    if not (asked := _amount(job, "disk_mb", "disk_mib")):
        return True
    try:
        guess = max(2 * job.input.size_mb, 1000) if job.input else 50_000
    except (FileNotFoundError, WorkflowError):  # another job of its group has yet to make an input
        guess = 1000
    return bool(abs(asked - guess) <= 1)


def _gpu_access(job: Any) -> dict[str, str]:
    option = "ROCM" if str(job.resources.get("gpu_manufacturer")).lower() == "amd" else "NV"
    return {f"APPTAINER_{option}": "1", f"SINGULARITY_{option}": "1"}
