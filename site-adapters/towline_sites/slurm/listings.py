"""Ask squeue and sinfo for exact fields, and parse their answers. Their JSON changes between releases."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from towline_sites.adapter import TAG_PREFIX, Job, JobState, SiteError

# Job names and reasons may hold any printable character, and names even newlines.
_FIELD, _RECORD = "\x1f", "\x1e"

_STATES: dict[str, JobState] = {
    **dict.fromkeys(("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD"), "pending"),
    **dict.fromkeys(("RUNNING", "RESIZING", "SIGNALING"), "running"),
    **dict.fromkeys(("COMPLETING", "STAGE_OUT", "COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "PREEMPTED"), "ending"),
}


@dataclass(frozen=True)
class Listing:
    """A table that a command prints. Its heading shows where a banner ends, and that an empty answer is real."""

    command: str
    fields: str  # the letters of --format
    heading: str  # of the first field

    @property
    def format(self) -> str:
        return "--format=" + _FIELD.join(f"%{letter}" for letter in self.fields) + _RECORD

    def rows(self, text: str) -> list[list[str]]:
        *records, rest = text.split(_RECORD)
        rows = [record.lstrip("\n").split(_FIELD) for record in records]
        whole = rows and not rest.strip() and all(len(row) == len(self.fields) for row in rows)
        if not whole or not rows[0][0].endswith(self.heading):
            raise self.garbled(text)
        return rows[1:]

    def garbled(self, answer: str | Sequence[str]) -> SiteError:
        cause = f"cannot understand the answer of {self.command}: {answer[-300:]!r}"
        return SiteError(cause, fix=f"Check that {self.command} is Slurm's own command.")


JOBS = Listing("squeue", "iTjr", "JOBID")
NODE_GROUPS = Listing("sinfo", "PlsDcmGt", "PARTITION")
NODE_ADDRESSES = Listing("sinfo", "Po", "PARTITION")


@dataclass(frozen=True)
class NodeGroup:
    """Nodes of one partition that are alike, with that partition's limits."""

    queue: str
    is_default: bool
    max_minutes: float
    min_nodes: int
    max_nodes: float
    count: int
    cpus: int
    megabytes: int
    gpus: int
    in_service: bool


def parse_jobs(text: str) -> dict[str, Job]:
    jobs = {}
    for row in JOBS.rows(text):
        job_id, state, name, reason = row
        if not re.match(r"\d", job_id):
            raise JOBS.garbled(row)
        if name.startswith(TAG_PREFIX):
            reason = "" if reason == "None" else reason
            known = _STATES.get(state)
            jobs[name] = Job(job_id, known or "unknown", reason if known else f"{state} {reason}".strip())
    return jobs


def parse_node_groups(text: str) -> list[NodeGroup]:
    return [_node_group(row) for row in NODE_GROUPS.rows(text)]


def _node_group(row: list[str]) -> NodeGroup:
    queue, limit, job_size, count, cpus, megabytes, gres, state = row
    fewest, _, most = job_size.partition("-")
    try:
        return NodeGroup(
            queue=queue.removesuffix("*"),
            is_default=queue.endswith("*"),
            max_minutes=_minutes(limit),
            min_nodes=_number(fewest),
            max_nodes=float("inf") if most == "infinite" else _number(most or fewest),
            count=_number(count),
            cpus=_number(cpus),
            megabytes=_number(megabytes),
            gpus=sum(map(_number, re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)*(\d+K?)(?=[(,]|$)", gres))),
            in_service=state in ("idle", "mix", "alloc", "comp"),
        )
    except ValueError:
        raise NODE_GROUPS.garbled(row) from None


def _number(text: str) -> int:
    """sinfo may shorten 2048 to 2K."""
    text = text.removesuffix("+")
    return round(float(text[:-1]) * 1024) if text.endswith("K") else int(text)


def _minutes(limit: str) -> float:
    """Limits read `infinite`, `n/a` or [[days-]hours:]minutes:seconds."""
    if limit in ("infinite", "n/a"):
        return float("inf")
    fields = reversed(re.split("[-:]", limit))
    return sum(int(field) * unit for field, unit in zip(fields, (1, 60, 3600, 86400), strict=False)) / 60
