"""Parse what qstat and pbsnodes print, into the attributes of each job, queue, server or node."""

import json
import re
from typing import Any

from towline_sites.adapter import TAG_PREFIX, Job, JobState

# By name. Resources are spelt as in `qstat -f`, such as "resources_max.walltime".
Records = dict[str, dict[str, str]]

JOB_ID = re.compile(r"^(\d+(?:\[\d*\])?(?:\.[A-Za-z0-9][\w.-]*)?)[ \t\r]*$", re.MULTILINE)

_ATTRIBUTE = re.compile(r" +([\w.]+) = (.*)")
_STATES: dict[str, JobState] = {**dict.fromkeys("QHWT", "pending"), "R": "running", "E": "ending"}
_FINISHED = ("F", "C")  # Torque goes on listing a completed job for a while


def text_records(text: str, heading: str) -> Records:
    """Each record starts with a line of the heading and its name. A tab continues the line before."""
    records: Records = {}
    attributes: dict[str, str] = {}
    for line in text.replace("\n\t", "").split("\n"):
        if start := re.fullmatch(rf"{heading}(\S+)\s*", line):
            attributes = records.setdefault(start[1], {})
        elif attribute := _ATTRIBUTE.fullmatch(line):
            # A job's variables may hold lines that look like attributes, but they come after those that we read.
            attributes.setdefault(attribute[1], attribute[2])
    return records


def json_records(text: str, section: str) -> Records:
    """Nothing, if the JSON is invalid: PBS lets odd values spoil it."""
    start = re.search(r'\{\s*"\w+"\s*:', text)  # past any banner
    try:
        document, _ = json.JSONDecoder(strict=False).raw_decode(text, start.start() if start else len(text))
    except ValueError:
        return {}
    return {name: _flattened(attributes) for name, attributes in document.get(section, {}).items()}


def _flattened(attributes: dict[str, Any]) -> dict[str, str]:
    flat = {}
    for name, value in attributes.items():
        if isinstance(value, dict):
            flat.update({f"{name}.{resource}": str(amount) for resource, amount in value.items()})
        else:
            flat[name] = str(value)
    return flat


def is_whole(job: dict[str, str]) -> bool:
    return bool(job.get("Job_Name") and job.get("job_state"))


def allocations(jobs: Records) -> dict[str, Job]:
    return {
        job["Job_Name"]: _job(job_id, job["job_state"], job.get("comment", ""))
        for job_id, job in jobs.items()
        if is_whole(job) and job["Job_Name"].startswith(TAG_PREFIX) and job["job_state"] not in _FINISHED
    }


def _job(job_id: str, letter: str, comment: str) -> Job:
    state = _STATES.get(letter)
    if state is None:
        return Job(job_id, "unknown", f"state {letter} {comment}".strip())
    # Once a job has started, its comment only says where.
    return Job(job_id, state, (comment or ("held" if letter == "H" else "")) if state == "pending" else "")
