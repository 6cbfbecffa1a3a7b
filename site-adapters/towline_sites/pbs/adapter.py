"""The PBS and Torque adapters: qsub, qselect, qstat, qdel and pbsnodes."""

import math
import re
from collections.abc import Callable
from dataclasses import replace

from towline_core.site import Shape
from towline_sites.adapter import TAG_PREFIX, Job
from towline_sites.batch import BatchAdapter, System, job_number
from towline_sites.pbs import listings, options
from towline_sites.pbs.fit import Node, Queues, amount, check_nodes
from towline_sites.pbs.listings import Records
from towline_sites.script import Dialect

_PBS = System(
    name="PBS",
    probe="qstat -B",
    acting=("qsub", "qselect", "qstat", "qdel"),
    variables="PBS_",
    cancel=("qdel",),
    job_id=listings.JOB_ID,
    lost_contact=re.compile(
        r"(cannot|couldn't|unable to) (connect|communicate)|connection (refused|reset)|timed out|end of file"
        r"|protocol (error|failure)|communication failure|premature end of message|broken pipe",
        re.IGNORECASE,
    ),
    cancelled=re.compile(r"Unknown Job Id|nonexistent job id|Job has finished|Request invalid for state of job"),
)
_GONE = re.compile(r"Unknown Job Id(?: Error)? (\S+)|(\S+) Job has finished")


class _Family(BatchAdapter):
    """What PBS and Torque have kept from their common ancestor."""

    def poll(self) -> dict[str, Job]:
        # `qstat -u` cuts names short, and a listing of everybody's jobs can be huge.
        selected = self._run("qselect", "-u", self._account.name)
        if selected.status or "qselect:" in selected.stderr:
            raise self._failure(selected)
        job_ids = listings.JOB_ID.findall(selected.stdout)
        return listings.allocations(self._describe(job_ids)) if job_ids else {}

    def _describe(self, job_ids: list[str]) -> Records:
        """As text, since one odd variable spoils the JSON. qstat fails if a job has just ended, but lists the rest."""
        result = self._ask("qstat", "-f", *job_ids)
        jobs = listings.text_records(result.stdout, "Job Id: ")
        accounted = [job_id for job_id, job in jobs.items() if listings.is_whole(job)]
        accounted += [unknown or finished for unknown, finished in _GONE.findall(result.stderr)]
        if set(map(job_number, job_ids)) - set(map(job_number, accounted)):
            raise self._failure(result) if result.status else self._garbled("qstat", result.stdout)
        return jobs

    def _dialect(self, shape: Shape) -> Dialect:
        return options.dialect(shape)


class PbsAdapter(_Family):
    _SYSTEM = _PBS

    def _submit_command(self, shape: Shape, tag: str) -> list[str]:
        return ["qsub", *options.pbs_options(shape, tag)]

    def _shape_checker(self) -> Callable[[Shape], None]:
        servers = listings.json_records(self._answer("qstat", "-B", "-f", "-F", "json"), "Server")
        listed = listings.json_records(self._answer("qstat", "-Q", "-f", "-F", "json"), "Queue")
        limited = {"walltime": "walltime", "ncpus": "cpus", "mem": "memory", "ngpus": "gpus", "nodect": "nodes"}
        queues = Queues(next(iter(servers.values()), {}), listed, limited)
        nodes = [
            Node(
                cpus=amount(node.get("resources_available.ncpus", "")),
                memory=amount(node.get("resources_available.mem", "")),
                gpus=amount(node.get("resources_available.ngpus", "0")),
            )
            for node in self._nodes().values()
        ]

        def check(shape: Shape) -> None:
            options.pbs_options(shape, TAG_PREFIX)
            queues.check(shape, options.pbs_queue(shape))
            check_nodes(shape, nodes)

        return check

    def _hosts(self) -> list[str]:
        return [node.get("Mom", name).partition(",")[0] for name, node in self._nodes().items()]

    def _nodes(self) -> Records:
        """pbsnodes fails on a cluster that has no nodes until jobs wait."""
        return listings.json_records(self._ask("pbsnodes", "-a", "-F", "json").stdout, "nodes")


class TorqueAdapter(_Family):
    _SYSTEM = replace(_PBS, name="Torque")

    def _submit_command(self, shape: Shape, tag: str) -> list[str]:
        return ["qsub", *options.torque_options(shape, tag)]

    def _shape_checker(self) -> Callable[[Shape], None]:
        servers = listings.text_records(self._answer("qstat", "-B", "-f"), "Server: ")
        listed = listings.text_records(self._answer("qstat", "-Q", "-f"), "Queue: ")
        limited = {"walltime": "walltime", "mem": "memory", "nodect": "nodes"}
        queues = Queues(next(iter(servers.values()), {}), listed, limited)
        nodes = [Node(amount(node["np"]), math.inf, amount(node.get("gpus", "0"))) for node in self._nodes().values()]

        def check(shape: Shape) -> None:
            options.torque_options(shape, TAG_PREFIX)
            queues.check(shape, shape.queue)
            check_nodes(shape, nodes)

        return check

    def _hosts(self) -> list[str]:
        return list(self._nodes())

    def _nodes(self) -> Records:
        records = listings.text_records(self._ask("pbsnodes", "-a").stdout, "")
        return {name: node for name, node in records.items() if "np" in node}
