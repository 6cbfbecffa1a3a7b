"""Why a DAG's nodes failed or wait, in the form of the broker's reasons."""

from collections import defaultdict
from typing import Any

from towline._dag.files import DagFiles, Standing
from towline_core.dag.memory import Progress, Stage
from towline_core.wording import counted

Reason = dict[str, Any]

_MOST_KINDS = 20


def node_reasons(files: DagFiles, standing: Standing, bundle: int) -> list[Reason]:
    reasons = []
    if standing.nodes.keys() & {"failed", "cancelled"} or standing.succeeded is not None:
        reasons = _troubles(files, standing, bundle)
    if standing.error:
        reasons.append(_remark("it has stopped: " + "\n".join(filter(None, standing.error)), _retry(bundle), True))
    elif standing.succeeded is None and not (files.plan().is_followed or files.has_driver()):
        reasons.append(_remark("it has not ended", "The same `run` command goes on with it.", True))
    elif standing.scripts:
        reasons.append(_remark(f"{counted(standing.scripts, 'script')} running or deferred", None, False))
    return reasons


def _troubles(files: DagFiles, standing: Standing, bundle: int) -> list[Reason]:
    memory = files.recall()
    alike: defaultdict[str, list[tuple[str, Progress]]] = defaultdict(list)
    for scope, nodes in memory.scopes.items():
        for name, progress in nodes.items():
            if progress.stage is Stage.FAILED:
                alike[(progress.trouble or "").partition("\n")[0]].append((scope + name, progress))
    reasons = []
    for message, failed in list(alike.items())[:_MOST_KINDS]:
        name, progress = failed[0]
        tries = f", in the last of {progress.retry + 1} tries" if progress.retry else ""
        details = (progress.trouble or "").splitlines()[1:]
        about = {"kind": "failed", "count": len(failed), "task": progress.failed_task, "node": name, "details": details}
        reasons.append(_remark(message + tries, _retry(bundle), True) | about)
    if halt := memory.halts.get(""):
        reasons.append(_remark(halt.cause, None, True))
    elif standing.succeeded is not None and (waiting := standing.nodes.get("waiting")):
        reasons.append(_remark(f"{counted(waiting, 'node')} never started, since a parent failed", None, True))
    return reasons


def _retry(bundle: int) -> str:
    return f"Once that is mended, `towline retry {bundle}` goes on after what succeeded."


def _remark(message: str, fix: str | None, is_stuck: bool) -> Reason:
    about = {"kind": "dag", "count": 0, "task": None, "node": None, "key": None}
    return {**about, "message": message, "details": [], "fix": fix, "stuck": is_stuck}
