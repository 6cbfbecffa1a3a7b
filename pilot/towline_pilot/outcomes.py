"""Amend a slot's report by what only the pilot knows."""

from __future__ import annotations

from typing import Any

from towline_pilot.folders import remove_tree
from towline_pilot.holdings import Task
from towline_pilot.mpi import was_broken
from towline_pilot.slot import Report
from towline_pilot.staging import Staged

_USE = ("runtime", "cpu_joules", "gpu_joules", "gpu_clock")


def interpret(task: Task, report: Report, staged: Staged) -> None:
    result = report["result"]
    if result["outcome"] == "stopped":
        result["outcome"] = task.stopping or "evicted"
    elif result["outcome"] != "exited" or not result.get("exit_code"):
        return
    elif "gang" in task.command and was_broken(result["exit_code"], report["stderr_tail"]):
        result["outcome"] = "evicted"
    elif staged.image and (failure := staged.image.diagnose(result["exit_code"], report["stderr_tail"])):
        result["error"], result["blames_node"] = str(failure), failure.blames_node


def void(report: Report) -> None:
    """The batch system may have ended the task, so only what it used counts."""
    used: Any = {key: value for key, value in report["result"].items() if key in _USE}
    report["result"] = used | {"outcome": "evicted"}
    for _, _, path in report["spilled"]:
        remove_tree(path)
    report["spilled"] = []
